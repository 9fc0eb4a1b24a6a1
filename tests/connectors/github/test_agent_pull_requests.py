import base64

import pytest

from idkmesh.connectors.forge import lookup
from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.github import agent_pull_requests
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.work import Source
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git.process import Git
from tests.support.repos import git, make_repo


@pytest.fixture
async def source(repo):
    remote = Clone(repo)
    branch, base = await remote.default_branch()
    made = Source(repository=repo.url, project=repo.project, base=base, branch=branch)
    await repo.host.mirror(made).import_commit(remote.repository, base)
    return made


async def confirm(repo, source, url, **options):
    return (await agent_pull_requests.confirm_pull_request(repo, source, url, producer="test", **options))[0]


async def test_a_pull_request_from_a_deleted_fork_is_fetched_by_its_pull_ref(app, repo, source):
    fork = app.fork("someone")
    head = fork.push("fix", {"value.txt": "right\n"})
    pull = app.open_pull("fix", fork=fork)
    fork.delete()
    app.push("main", {"other.txt": "main has moved on"})
    candidate = await confirm(repo, source, pull.html_url)
    found = candidate.pull_request
    assert (candidate.type, found.repository, found.number) == ("pull_request", "octo/app", pull.number)
    assert (found.head_sha, found.head_repository) == (head, None)
    assert await load_bundle(repo.host, source, candidate) == head


async def test_a_pull_ref_that_lags_is_replaced_by_a_fetch_by_sha(app, repo, source):
    head = app.push("fix", {"value.txt": "right\n"})
    pull = app.open_pull("fix")
    git(app.bare, "update-ref", f"refs/pull/{pull.number}/head", source.base)
    assert (await confirm(repo, source, pull.html_url)).commit == head


async def test_a_url_that_github_does_not_confirm_is_refused(hub, app, repo, source):
    app.push("release", {"release.txt": "x"})
    app.push("aside", {"value.txt": "right\n"})
    app.push("main", {"later.txt": "x"})
    app.push("late", {"value.txt": "right\n"})
    before = len(hub.requests)
    for url in (f"{hub.url}/octo/other/pull/1", f"{hub.url}/octo/app/pull/1/../../x", "", repo.url):
        with pytest.raises(Refused, match="is not a pull request of"):
            await confirm(repo, source, url)
    assert len(hub.requests) == before
    for url, why in {
        f"{repo.url}/pull/99": "has no pull request 99",
        app.open_pull("aside", base="release").html_url: "aimed at release",
        app.open_pull("late").html_url: "does not start from the base",
    }.items():
        with pytest.raises(Refused, match=why):
            await confirm(repo, source, url)


async def test_a_pinned_branch_survives_a_lost_reply_and_uploads_nothing(hub, app, repo, source):
    hub.lose_replies("POST .*git/refs")
    with pytest.raises(Unavailable):
        await agent_pull_requests.pin_branch(repo, "pin", source.base)
    await agent_pull_requests.pin_branch(repo, "pin", source.base)
    assert app.tip("pin") == source.base
    with pytest.raises(Refused, match="Push it"):
        await agent_pull_requests.pin_branch(repo, "unpushed", "1" * 40)
    with pytest.raises(Refused, match="another commit"):
        await agent_pull_requests.pin_branch(repo, "pin", app.push("main", {"a": "b"}))
    for _ in range(2):
        await Clone(repo).delete_branch("pin")
    assert list(app.branches()) == ["main"]


async def test_a_local_task_finds_its_repository_by_its_remote(hub, connect, tmp_path):
    registry, local = connect(), make_repo(tmp_path / "local", {"a": "b"})
    source = Source(repository=str(local), project="p", base="0" * 40)
    git(local, "remote", "add", "elsewhere", "git@example.invalid:octo/app.git")
    with pytest.raises(Refused, match="no git remote"):
        await agent_pull_requests.repository_of(registry.host, registry.drivers, source)
    git(local, "remote", "add", "a", "git@127.0.0.1:someone/app.git")
    git(local, "remote", "add", "origin", f"{hub.url}/Octo/App.git")
    assert (
        await agent_pull_requests.repository_of(registry.host, registry.drivers, source)
    ).name == "octo/app"


async def test_the_token_is_in_no_file_or_argument_list(hub, app, repo, monkeypatch):
    commands, start = [], Git._start

    def recorded(self, arguments, *rest):
        commands.append(str([*self.options, *arguments]))
        return start(self, arguments, *rest)

    monkeypatch.setattr(Git, "_start", recorded)
    remote = Clone(repo)
    base = (await remote.default_branch())[1]
    mirror = repo.host.mirror(Source(repository=repo.url, project=repo.project, base=base))
    await mirror.import_commit(remote.repository, base)
    assert await remote.push(mirror, await mirror.graft(base, {"new.txt": b"x"}), repo.name, "work")
    assert not await remote.push(mirror, await mirror.graft(base, {"new.txt": b"y"}), repo.name, "work")
    assert app.read("new.txt", "work") == "x"
    await repo.tracker.recent()
    seen = "".join(commands).encode()
    seen += b"".join(file.read_bytes() for file in repo.host.home.root.rglob("*") if file.is_file())
    assert hub.token.encode() not in seen
    assert base64.b64encode(f"x-access-token:{hub.token}".encode()) not in seen
    del hub.tokens[hub.token]
    with pytest.raises(IdkmeshError, match="refused git access"):
        await remote.default_branch()


async def test_a_pull_request_with_no_pull_ref_yet_is_fetched_by_its_sha(app, repo, source):
    head = app.push("fix", {"value.txt": "right\n"})
    pull = app.open_pull("fix")
    git(app.bare, "update-ref", "-d", f"refs/pull/{pull.number}/head")
    assert (await confirm(repo, source, pull.html_url)).commit == head


async def test_a_branch_is_pinned_by_git_where_the_api_cannot(hub, app, repo):
    hub.fail("git/refs", 404, times=2)
    await agent_pull_requests.pin_branch(repo, "pin", app.tip())
    with pytest.raises(IdkmeshError, match="does not have that"):
        await agent_pull_requests.pin_branch(repo, "unpushed", "1" * 40)
    assert app.branches() == {"main": app.tip(), "pin": app.tip()}


@pytest.mark.parametrize("scheme", ["file", "http"])
async def test_behind_a_gateway_the_api_says_where_the_repository_is(
    hub, app, repo, connect, tmp_path, scheme
):
    moved = hub.create("git/app", app.bare)
    hub.fail(r"(?i) /octo/app\.git/", 404, times=10**6)
    app.clone_url = moved.bare.as_uri() if scheme == "file" else moved.clone_url
    app.html_url = "https://pages.example.invalid/Octo/app"
    remote = Clone(repo)
    branch, base = await remote.default_branch()
    source = Source(repository=repo.url, project=repo.project, base=base, branch=branch)
    await (mirror := repo.host.mirror(source)).import_commit(remote.repository, base)
    assert await remote.push(mirror, head := await mirror.graft(base, {"new.txt": b"x"}), repo.name, "work")
    assert moved.tip("work") == head
    assert sum(call.status == 404 for call in hub.requests) == 1

    git(app.bare, "fetch", "-q", moved.bare, "work:work")
    assert (await confirm(repo, source, app.open_pull("work").html_url)).commit == head
    with pytest.raises(Refused, match="is not a pull request of"):
        await confirm(repo, source, "https://other.example.invalid/octo/app/pull/1")
    for url, found in {
        f"{app.html_url}.git": [("github", "octo/app")],
        "git@example.invalid:octo/app": [],
    }.items():
        assert await lookup.match_urls(repo.host, [url], connect().drivers) == found


async def test_the_token_is_not_sent_to_an_unencrypted_public_address(app, repo):
    app.clone_url = "http://git.example.com/octo/app.git"
    await repo.refresh_git_url(repo.name)
    assert repo.git_url(repo.name) == f"{repo.url}.git"
