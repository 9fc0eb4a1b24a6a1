"""The kinds of token, their permissions and limits, and a repository that moves."""

import time

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import RateLimited, Unavailable
from idkmesh.connectors.github import rate_limits
from idkmesh.connectors.github.client import Client
from idkmesh.domain.errors import IdkmeshError
from tests.support.github_access import WRITING


async def test_an_installation_token_learns_its_account_and_explains_its_expiry(hub, repo):
    hub.token_file.write_text(hub.app_token()["token"])
    assert await repo.tracker.own_login() == "mesh-app[bot]"
    number = hub.user_id("mesh-app[bot]")
    assert (await repo.author()).email == f"{number}+mesh-app[bot]@users.noreply.127.0.0.1"
    assert "lasts only an hour" in await repo.driver.describe(repo.host, {})
    hub.tokens.clear()
    with pytest.raises(IdkmeshError, match="Set `app_id`"):
        await repo.tracker.recent()


async def test_the_probe_names_each_missing_permission_and_changes_nothing(hub, app, connect):
    async def faults(*denied):
        hub.denied = set(denied)
        found = await connect(repositories=["octo/app"]).health(["github"])
        return " ".join(fault.detail for fault in found["github"])

    assert (await faults(), await faults("checks")) == ("", "")
    found = await faults(*WRITING, "checks", "actions")
    for name in ("contents of octo/app", "issues", "pull requests", "commit statuses", "actions or checks"):
        assert name in found
    assert "issues" not in await faults("statuses")
    assert (app.issues, list(app.branches()), any(app.statuses.values())) == ({}, ["main"], False)


async def test_all_pages_of_checks_are_read(app, repo):
    head = app.tip()
    for number in range(105):
        app.check_run(head, "success", name=f"job {number}")
        app.set_status(head, "success", f"status {number}")
    assert len({each.name for each in await repo.ci_results(head)}) == 210


@pytest.mark.parametrize("denied", [(), ("checks",), ("actions",)])
async def test_a_failed_job_is_read_as_far_as_the_token_may(hub, app, repo, denied):
    hub.denied, head = set(denied), app.tip()
    app.check_run(head, "failure", name="lint", log="an earlier run")
    app.check_run(head, "success", name="lint", log="")
    app.check_run(head, "failure", name="test", annotations=[("a.py", 3, "Wrong")], log="boom")
    (failure,) = (each for each in await repo.ci_results(head) if each.state == "failure")
    details = await repo.ci_details(failure)
    assert (failure.name, details.log) == ("test", "" if "actions" in denied else "boom")
    assert [each.path for each in details.annotations] == ([] if "checks" in denied else ["a.py"])
    assert not any(call.has_credentials for call in hub.requests if "/storage/" in call.path)


@pytest.mark.parametrize("as_app", [False, True])
async def test_a_repository_is_followed_after_a_transfer_and_a_reuse_of_its_name(hub, app, connect, as_app):
    if as_app:
        key = rsa.generate_private_key(65537, 2048)
        hub.app_key = key.public_key()
        hub.token_file.write_bytes(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        )
    registry = connect(**{"app_id": hub.app_id} if as_app else {})

    def forge():
        return registry.drivers["github"].forge(registry.host, "octo/app")

    made, during = app.open_issue("A task"), forge()
    issue = await during.tracker.issue(1)
    app.rename("acme/tool")
    await during.tracker.write_comment(issue, [], None, "Hello")
    assert [each.body for each in made.comments] == ["Hello"]

    app.rename("acme/last")
    usurper = hub.create("acme/tool", {"other.txt": "x"})
    during.forget_credentials()
    assert await Clone(forge()).default_branch() == ("main", app.tip())
    app.push("fix", {"a": "b"})
    pull = await forge().create_pull("octo/app", "fix", base="main", title="Fix", body="", draft=False)
    assert (pull.head_repository, await forge().pull_from("octo/app", "fix")) == ("octo/app", pull)
    assert usurper.issues == {}

    app.delete()
    with pytest.raises(IdkmeshError, match="was deleted"):
        await forge().tracker.recent()


async def test_the_hours_writes_are_counted_across_processes_and_reads_go_on(hub, repo, monkeypatch):
    monkeypatch.setattr(rate_limits, "WRITES_AN_HOUR", 2)
    for name in "ab":
        await repo.tracker.create_label(name, "ededed", "")
    other, label = Client(repo.host.home, repo.driver, repo.name), {"name": "c"}
    with pytest.raises(Unavailable, match="in an hour") as refusal:
        await other.write("POST", "/repos/octo/app/labels", label)
    assert await repo.tracker.labels() == ["a", "b"]
    monkeypatch.setattr(time, "time", refusal.value.until.timestamp)
    await other.write("POST", "/repos/octo/app/labels", label)


def test_the_wait_doubles_while_a_secondary_limit_recurs(tmp_path, monkeypatch):
    now, waits = 1_800_000_000, []
    monkeypatch.setattr(time, "time", lambda: now)
    for calm in (0, 0, 0, 3600, 0):
        now += calm
        with pytest.raises(RateLimited) as limit:
            rate_limits.RateLimits(tmp_path).raise_if_reported(403, {}, "exceeded a secondary rate limit")
        waits.append(limit.value.until.timestamp() - now)
        now += waits[-1]
    assert waits == [60, 120, 240, 60, 120]
