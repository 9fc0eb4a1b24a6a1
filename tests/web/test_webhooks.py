import hmac

import httpx
import pytest
from fastapi import FastAPI

from idkmesh.store.home import Home
from idkmesh.web.problems import answer_errors_as_problems
from idkmesh.web.webhooks import MAX_BODY_BYTES, webhook_router
from tests.support.issues import ForgeScenario
from tests.support.mesh import toml_table

# The example from GitHub's documentation.
SECRET, BODY = "It's a Secret to Everybody", b"Hello, World!"
SIGNATURE = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
LARGE = b" " * (MAX_BODY_BYTES + 1)


@pytest.mark.parametrize(
    ("event", "body", "signature", "status"),
    [
        ("issues", BODY, SIGNATURE, 202),
        ("issues", BODY + b"!", SIGNATURE, 403),
        ("issues", BODY, "", 403),
        ("issues", BODY, "sha256=é", 403),
        ("issues", BODY, f"sha256={hmac.digest(b'', BODY, 'sha256').hex()}", 403),
        ("star", BODY, SIGNATURE, 204),
        ("issues", LARGE, f"sha256={hmac.digest(SECRET.encode(), LARGE, 'sha256').hex()}", 413),
    ],
    ids=["signed", "altered", "unsigned", "not-ascii", "empty-key", "unknown-event", "oversized"],
)
async def test_only_a_signed_and_relevant_event_wakes_the_poller(tmp_path, event, body, signature, status):
    home, app = Home(tmp_path), FastAPI()
    (tmp_path / "secret").write_text(SECRET)
    keys = {"driver": "github", "secret": "env:UNUSED", "base_url": "http://127.0.0.1:1"}
    home.config_file.write_text(
        toml_table("connections.hooked", webhook_secret=f"file:{tmp_path}/secret", **keys)
        + toml_table("connections.unset", webhook_secret="env:NEVER_SET", **keys)
        + toml_table("connections.polled", **keys)
    )
    answer_errors_as_problems(app)
    app.include_router(webhook_router(home))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
        headers = {"X-GitHub-Event": event, "X-Hub-Signature-256": signature.encode("latin-1")}
        assert (await client.post("/webhooks/github", content=body, headers=headers)).status_code == status
    woken = [
        name for name in ("hooked", "unset", "polled") if (tmp_path / "github" / f"wake-{name}").exists()
    ]
    assert woken == ["hooked"] * (status == 202)


def test_a_doubled_webhook_dispatches_once_long_before_the_next_poll(shared_mesh):
    scenario = ForgeScenario(shared_mesh)
    (secret := shared_mesh.folder / "secret").write_text(SECRET)
    with scenario.hub:
        scenario.configure(poll="1h", webhook_secret=f"file:{secret}")
        scenario.wait(lambda: len(scenario.hub.requests) >= 2)
        scenario.hub.hook(
            f"{scenario.json('status')['web'].rstrip('/')}/webhooks/github", SECRET, lambda _: 2
        )
        scenario.approve(scenario.labelled())
        assert (len(scenario.delegations()), len(scenario.repo.pulls)) == (1, 1)
        shared_mesh.configure()
