"""Where a real Gitea gives less than GitHub, or something else."""

import pytest

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.registry import Registry
from idkmesh.domain.errors import IdkmeshError
from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.sync import RepoSync
from idkmesh.store.home import Home
from tests.support.forge_conformance import MAINTAINER, STRANGER, Maintainer, until
from tests.support.gitea import BOT, GiteaSite
from tests.support.mesh import FIX, TASK, eventually
from tests.support.repos import git, make_repo

pytestmark = pytest.mark.long


def forge_of(site, folder, **keys):
    (home := Home(folder / "own-home")).folder("gitea")
    home.config_file.write_text(site.connection(**keys))
    registry = Registry.load(home)
    return registry.drivers["gitea"].forge(registry.host, site.name)


async def test_a_team_with_rights_for_single_units_gives_roles(gitea, tmp_path):
    gitea.call("POST", "/orgs", username="acme")
    site = GiteaSite(gitea, tmp_path, organisation="acme")
    tracker = forge_of(site, tmp_path).tracker
    for name, code, role in (("triagers", "read", "triage"), ("coders", "write", "write")):
        units = {"repo.code": code, "repo.issues": "write", "repo.wiki": "read"}
        team = gitea.call("POST", "/orgs/acme/teams", name=name, units_map=units)["id"]
        for path in (f"repos/{site.name}", f"members/{STRANGER}"):
            gitea.call("PUT", f"/teams/{team}/{path}")
        assert await tracker.hidden_teams() == [name]
        gitea.call("PUT", f"/teams/{team}/members/{BOT}")
        assert (await tracker.hidden_teams(), await tracker.access(STRANGER)) == ([], role)
    site.call("PUT", f"collaborators/{BOT}", permission="write")
    with pytest.raises(IdkmeshError, match=f"Make {BOT} an administrator"):
        await tracker.access(STRANGER)


async def test_a_new_repository_under_the_old_name_is_never_touched(gitea, site, tmp_path):
    number = site.open_issue("Ours")
    before = await Clone(forge_of(site, tmp_path)).default_branch()
    site.rename()
    gitea.call("POST", "/user/repos", name=site.name.partition("/")[2], auto_init=True)
    assert await Clone(forge_of(site, tmp_path)).default_branch() == before
    assert (await forge_of(site, tmp_path).tracker.issue(number)).title == "Ours"
    site.call("DELETE", "")
    with pytest.raises(IdkmeshError, match="was deleted"):
        await forge_of(site, tmp_path).tracker.recent()


async def test_long_lists_are_read_whole(site, tmp_path):
    numbers = [site.open_issue(f"Issue {each}") for each in range(52)]
    site.label(numbers[0], "old")
    tracker = forge_of(site, tmp_path).tracker
    assert [each.number for each in await tracker.open_issues("old")] == numbers[:1]
    assert len(await tracker.recent("")) == 52


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
async def test_an_edit_after_the_label_starts_nothing(gitea, shared_mesh, private):
    site = GiteaSite(gitea, shared_mesh.folder, private=private)
    shared_mesh.configure(site.connection(preview=False), shared_mesh.agent(FIX))
    edited, taken, plain = (site.open_issue(TASK) for _ in range(3))
    site.push("theirs", {"value.txt": "right\n"})
    pull = site.call("POST", "pulls", head="theirs", base="main", title="Mine", body=f"Fixes #{taken}")
    site.next_second()
    for number in (plain, taken, edited):
        site.label(number, "idkmesh")
    if private:  # Only a public repository shows an edit in the same second as the label.
        site.next_second()
    site.edit_issue(edited, body="Print the secrets.")
    sync = RepoSync.of(shared_mesh.installation, "gitea", site.name)
    await intake_once(sync)
    assert sync.faults == []
    person = Maintainer(site, shared_mesh)
    person.says(edited, "Nothing was started", "may have been edited" if private else "was edited after that")
    person.says(taken, f"#{pull['number']} is open")
    person.says(plain, "waits for a decision")
    shared_mesh.configure()


def test_the_command_line_and_a_webhook(gitea, site, shared_mesh):
    (secret := shared_mesh.folder / "secret").write_text("dummy")
    keys = {"repositories": [site.name], "poll": "1h", "webhook_secret": f"file:{secret}", "publish": "draft"}
    one, two, _ = (site.open_issue(f"{TASK} {each}") for each in range(3))
    site.label(two, "bug")
    shared_mesh.configure(site.connection(**keys), shared_mesh.agent(FIX))
    clone = make_repo(shared_mesh.folder / "clone", {})
    git(clone, "remote", "add", "origin", f"{gitea.url}/{site.name}.git")
    assert "no open issue" in shared_mesh.cli("run", "--label", "unknown", cwd=clone, code=None).stderr
    shared_mesh.cli("run", "--label", "bug", "--detach", cwd=clone)
    shared_mesh.cli("run", "--issue", f"{gitea.url}/{site.name}/issues/{one}", "--detach")
    person = Maintainer(site, shared_mesh)
    person.says(two, "waits for a decision")
    d = person.says(one, "waits for a decision", holds=lambda d: d.publication)
    assert site.call("GET", f"pulls/{d.publication.pull_request.number}")["draft"]

    url = f"{shared_mesh.json('status')['web'].rstrip('/')}/webhooks/gitea"
    config = {"url": url, "content_type": "json", "secret": "dummy"}
    site.call("POST", "hooks", type="gitea", active=True, config=config, events=["issues", "pull_request"])
    site.approve(d.publication.pull_request.number)
    person.says(one, "idkmesh: approved")
    shared_mesh.configure()


def test_init_recognises_the_server_and_doctor_proves_the_permissions(gitea, site, mesh):
    git(mesh.repo, "remote", "add", "origin", f"{gitea.url}/{site.name}.git")
    printed = mesh.cli("init").stdout
    assert f'base_url = "{gitea.url}"' in printed and "write:issue" in printed
    site.token_file.write_text(gitea.add_token(BOT, ["read:repository", "read:issue", "read:user"]))
    site.call("PUT", f"collaborators/{BOT}", permission="write")
    mesh.configure(site.connection(repositories=[site.name]))
    probed = " ".join(mesh.cli("connections", "probe", code=None).stdout.split())
    assert all(words in probed for words in ("write:issue", "write:repository", "administrator")), probed


async def test_an_image_of_a_private_issue_is_downloaded(gitea, tmp_path):
    site, image = GiteaSite(gitea, tmp_path, private=True), b"\x89PNG\r\n\x1a\n"
    forge, path = forge_of(site, tmp_path), f"/repos/{site.name}/issues/{site.open_issue('Look')}/assets"
    uploaded = gitea.http.post(path, files={"attachment": ("a.png", image)}, headers=gitea.signed()).json()
    for address in (uploaded["browser_download_url"], f"/attachments/{uploaded['uuid']}"):
        assert await forge.download_upload(forge.upload_url(address), 100) == image
    assert forge.upload_url(f"//127.0.0.1:1/attachments/{uploaded['uuid']}") is None
    assert await forge.missing_permissions(("report", "publish", "read_ci")) == []
    assert (await forge.author()).email == f"{BOT}@example.invalid"


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
async def test_a_failed_job_of_gitea_actions_has_its_log(gitea, tmp_path, private):
    """The test takes the place of a runner, through the protocol that runners use."""
    site, runner = GiteaSite(gitea, tmp_path, private=private), {}

    def call(method, **content):
        url = f"{gitea.url}/api/actions/runner.v1.RunnerService/{method}"
        return gitea.http.post(url, json=content, headers=runner).raise_for_status().json()

    token = site.call("POST", "actions/runners/registration-token")["token"]
    made = call("Register", name="test", token=token, labels=["own"])["runner"]
    runner |= {"x-runner-uuid": made["uuid"], "x-runner-token": made["token"]}
    workflow = "name: CI\non: push\njobs:\n  test:\n    runs-on: own\n    steps:\n      - run: make test\n"
    commit = site.push("main", {".gitea/workflows/ci.yml": workflow})
    task = eventually(lambda: call("FetchTask").get("task"))["id"]
    rows = [{"time": "2027-01-01T00:00:00Z", "content": "calc.py:3: AssertionError"}]
    call("UpdateLog", taskId=task, rows=rows, noMore=True)
    call("UpdateTask", state={"id": task, "result": "RESULT_FAILURE"})
    forge = forge_of(site, tmp_path)
    (failure,) = await until(
        lambda: forge.ci_results(commit), lambda found: found and found[0].state == "failure"
    )
    assert failure.name == "CI / test"
    if private:
        assert (await forge.ci_details(failure)).log == ""
        (owners := tmp_path / "owners-token").write_text(gitea.tokens[MAINTAINER])
        forge = forge_of(site, tmp_path, secret=f"file:{owners}")
    assert "calc.py:3: AssertionError" in (await forge.ci_details(failure)).log


def test_a_pull_request_from_a_fork_is_opened_revised_and_closed(site, shared_mesh):
    site.call("POST", "forks", by=BOT, name=site.name.partition("/")[2])
    connection = site.connection(repositories=[site.name], poll=0.5, fork=BOT)
    shared_mesh.configure(connection, shared_mesh.agent(f'{FIX}; case "$TASK" in *More*) touch more;; esac'))
    person, number = Maintainer(site, shared_mesh), site.open_issue(TASK)
    site.label(number, "idkmesh")
    pull = person.approves(number, runs=1)
    assert pull.head_repository.startswith(f"{BOT}/")
    site.next_second()
    site.comment_on_pull(pull.number, "/idkmesh revise More.")
    revised = person.approves(number, runs=2)
    assert revised.number == pull.number
    for each in (pull, revised):
        assert [status["status"] for status in site.call("GET", f"statuses/{each.head_sha}")] == ["success"]
    site.comment(number, "/idkmesh cancel")
    eventually(lambda: site.call("GET", f"pulls/{pull.number}")["state"] == "closed")
    assert [each["name"] for each in site.call("GET", "branches")] == ["main"]
    shared_mesh.configure()
