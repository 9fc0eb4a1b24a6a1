import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import RateLimited, Rejected, Unavailable
from idkmesh.connectors.github.client import Client
from idkmesh.connectors.github.driver import GitHubDriver
from idkmesh.connectors.github.rate_limits import limited_until
from idkmesh.domain.errors import UsageError


async def test_a_write_is_sent_once_whatever_goes_wrong(hub, app, repo):
    app.open_issue("A task")
    issue = await repo.tracker.issue(1)
    hub.fail("POST", 502)
    with pytest.raises(Unavailable):
        await repo.tracker.write_comment(issue, [], None, "first")
    hub.lose_replies("POST")
    with pytest.raises(Unavailable):
        await repo.tracker.write_comment(issue, [], None, "second")
    assert sum(call.method == "POST" for call in hub.requests) == 2
    # `issue` was read before the comment existed, so its comment count is 0, as in a listing that lags.
    assert [comment.body for comment in await repo.tracker.comments(issue)] == ["second"]


async def test_long_lists_are_read_whole_and_unchanged_ones_cost_nothing(hub, app, repo):
    made = app.open_issue("A task")
    for number in range(100):
        made.label(f"label {number}")
    assert len(await repo.tracker.events(1)) == 100
    counted = len(hub.counted())
    assert len(await repo.tracker.events(1)) == 100
    assert len(hub.counted()) == counted
    made.label("one more")
    assert (await repo.tracker.events(1))[-1].label == "one more"
    for number in range(60):
        app.open_issue(f"Task {number}")
    assert (len(await repo.tracker.recent()), len(await repo.tracker.recent(since=""))) == (50, 61)


async def test_a_server_that_ignores_pagination_is_not_read_for_ever(hub, app, repo, monkeypatch):
    monkeypatch.setattr(hub, "_page", lambda call, reply: (reply, {}))
    for number in range(100):
        app.ensure_label(f"label {number}")
    assert (len(await repo.tracker.labels()), len(hub.requests)) == (100, 3)


@pytest.mark.parametrize("secondary", [False, True])
async def test_a_rate_limit_also_stops_a_process_that_starts_later(hub, repo, secondary):
    hub.limit(600, secondary=secondary)
    with pytest.raises(RateLimited) as first:
        await repo.tracker.recent()
    with pytest.raises(RateLimited) as second:
        await Client(repo.host.home, repo.driver, repo.name).get("/user")
    assert (len(hub.requests), second.value.until) == (1, first.value.until)


def test_a_refusal_is_not_taken_for_a_rate_limit():
    assert limited_until(403, {"x-ratelimit-remaining": "41"}, "Resource not accessible") is None


async def test_a_replaced_token_is_picked_up_and_a_revoked_one_is_named(hub, repo):
    await repo.tracker.recent()
    hub.tokens = {"ghp_new": hub.login}
    with pytest.raises(Rejected, match="401: Bad credentials") as refusal:
        await repo.tracker.recent()
    assert hub.token not in str(refusal.value)
    hub.token_file.write_text("\ufeffghp_new\r\n")
    assert await repo.tracker.recent() == []


async def test_an_app_works_with_a_token_for_the_one_repository(hub, app, connect):
    key = rsa.generate_private_key(65537, 2048)
    hub.app_key, registry = key.public_key(), connect(app_id=hub.app_id, repositories=["Octo/app"])
    (fault,) = (await registry.health(["github"]))["github"]
    assert "is not an App's private key" in fault.detail
    hub.token_file.write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    assert await registry.health(["github"]) == {"github": []}
    repo = registry.drivers["github"].forge(registry.host, "octo/app")
    assert await Clone(repo).default_branch() == ("main", app.tip())
    assert (await repo.client.login(), hub.requests[-1].login) == ("mesh-app[bot]",) * 2
    assert [call.json for call in hub.requests if "access_tokens" in call.path] == [{"repositories": ["app"]}]


async def test_the_token_of_an_actions_job_knows_its_name(hub, repo):
    hub.tokens[hub.token] = "github-actions[bot]"
    assert await repo.client.login() == "github-actions[bot]"


@pytest.mark.parametrize(
    ("base_url", "remote", "name"),
    [
        ("https://api.github.com", "git@github.com:Octo/App.git", "octo/app"),
        ("https://api.github.com", "ssh://git@ssh.github.com:443/octo/app", "octo/app"),
        ("https://api.github.com", "https://me@github.com/octo/app.js/issues/3", "octo/app.js"),
        ("https://api.github.com", "https://github.com.example.invalid/octo/app", None),
        ("https://api.github.com", "https://github.com/octo/../app", None),
        ("https://git.example.invalid/api/v3", "https://git.example.invalid/octo/app.git", "octo/app"),
        ("https://git.example.invalid/api/v3", "https://github.com/octo/app", None),
        ("https://api.acme.ghe.com", "acme@acme.ghe.com:octo/app.git", "octo/app"),
    ],
)
def test_remotes_are_matched_to_their_host(base_url, remote, name):
    assert GitHubDriver(driver="github", secret="env:UNUSED", base_url=base_url).name_in(remote) == name


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"base_url": "http://api.github.com"}, "unencrypted"),
        ({"base_url": "https://github.com"}, "leave it out"),
        ({"repositories": ["app"]}, "OWNER/NAME"),
        ({"webhook_secret": "hunter2"}, "not the secret"),
        ({"lable": "x"}, "Did you mean `label`"),
    ],
)
def test_a_wrong_setting_is_refused_when_the_file_is_read(connect, keys, words):
    with pytest.raises(UsageError, match=words):
        connect(**keys)
