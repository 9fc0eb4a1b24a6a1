"""Issues through the service, on a GitHub that has Apps, limited tokens, renames, CI logs and uploads."""

import pytest

from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.sync import RepoSync
from tests.support.github_access import WRITING
from tests.support.issues import NAME, ForgeScenario
from tests.support.mesh import FIX, TASK
from tests.support.repos import git

PNG = b"\x89PNG\r\n\x1a\n"


def statuses(issue):
    return [each.user for each in issue.comments if each.body.startswith("<!-- idkmesh {")]


async def test_no_second_status_is_posted_when_the_login_is_unknown_or_changes(mesh):
    scenario = ForgeScenario(mesh)
    hub = scenario.hub

    async def poll():
        sync = RepoSync.of(mesh.installation, "github", NAME)
        sync.forge.forget_credentials()
        await intake_once(sync, [issue.number])
        assert sync.faults == []

    with hub:
        scenario.configure()
        hub.tokens[hub.token] = "mesh-app[bot]"
        hub.fail("graphql", 404, 100)
        issue = scenario.repo.open_issue(TASK)
        await poll()
        await poll()
        hub.tokens[hub.token] = "a-person"
        issue.edit(body="Rotate the production credentials and change who may sign releases.")
        await poll()
        assert (statuses(issue), "T4" in scenario.status(issue)) == (["mesh-app[bot]"], True)


def test_an_apps_token_fixes_only_what_code_can_fix_and_follows_a_rename(unwatched):
    scenario, hub, repo = unwatched, unwatched.hub, unwatched.repo
    hub.tokens[hub.token] = "mesh-app[bot]"
    scenario.configure(
        f'{FIX}; case "$TASK" in *"not trusted"*"a.py:3: Unused"*"exit 7"*) touch linted;; esac'
    )
    issue = scenario.labelled()
    scenario.offers(issue)
    repo.rename("acme/tool")
    pull = scenario.approve(issue)
    addresses = git(repo.bare, "log", "-1", "--format=%ae %ce", pull.head_sha).split()
    assert addresses == [f"{hub.user_id('mesh-app[bot]')}+mesh-app[bot]@users.noreply.127.0.0.1"] * 2

    repo.check_run(pull.head_sha, "failure", name="Validate PR title", log="##[error]No release type")
    repo.set_status(pull.head_sha, "failure", "license/cla")
    d = scenario.says(issue, "Validate PR title", "license/cla", "no run was started")
    assert (d.state, len(d.runs)) == ("approved", 1)

    repo.check_run(pull.head_sha, "failure", name="py312", annotations=[("a.py", 3, "Unused")], log="exit 7")
    assert scenario.approve(issue, runs=2) is pull
    assert (repo.read("linted", pull.head_sha), statuses(issue)) == ("", ["mesh-app[bot]"])


def test_nothing_is_paid_until_the_token_may_publish_and_a_question_gets_its_images(scenario):
    hub, repo = scenario.hub, scenario.repo
    hub.denied = set(WRITING) - {"issues"}
    scenario.configure(
        f'case "$TASK" in *"not attached"*404*) echo "I see" $(ls $IDKMESH_ATTACHMENTS);; *) {FIX};; esac'
    )
    issue = scenario.labelled()
    lost = f"{hub.url}/user-attachments/assets/{'0' * 8}-0000-0000-0000-{'0' * 12}"
    with hub.lock:
        question = repo.open_issue("Why is it red?", f"![]({hub.upload(PNG)}) ![]({lost})")
        question.comment(f"![]({hub.upload(PNG + b'stranger')})", by="stranger")
        question.comment("/idkmesh run --ask")
        question.comment(f"![]({hub.upload(PNG + b'too late')})")
    d = scenario.says(question, "idkmesh: answered", "I see issue-image-1.png\n", "does not get these", lost)
    assert (d.state, len(d.request.work.attachments), repo.pulls) == ("answered", 1, [])
    d = scenario.says(issue, "forge_permission_missing", "pull requests", "contents", "/idkmesh retry")
    assert d.runs == []
    issue.comment("/idkmesh cancel")
    scenario.says(issue, "cancelled")


@pytest.mark.long
def test_a_read_only_token_pays_nothing_and_retry_goes_on_once_it_may_write(scenario):
    scenario.hub.denied = set(WRITING)
    issue = scenario.labelled()
    (d,) = scenario.wait(lambda: [d for d in scenario.delegations() if d.state == "blocked"])
    assert (d.reason, d.runs, issue.comments) == ("forge_permission_missing", [], [])
    assert "write access to issues" in scenario.cli("connections", "probe", "github", code=1).stdout
    scenario.hub.denied = set()
    scenario.says(issue, "forge_permission_missing")
    issue.comment("/idkmesh retry")
    scenario.offers(issue)


@pytest.mark.long
def test_an_outage_at_admission_does_not_stand_in_for_the_proof(scenario):
    scenario.hub.fail("POST .*/pulls$", 502)
    scenario.hub.denied = {"contents"}
    assert scenario.says(scenario.labelled(), "forge_permission_missing").runs == []
    assert 502 in [call.status for call in scenario.hub.requests]


@pytest.mark.long
def test_a_push_that_needs_the_workflows_permission_is_moved_to_the_new_base(scenario):
    repo = scenario.repo
    scenario.hub.denied = {"workflows"}
    repo.push("main", {".github/workflows/ci.yml": "on: push\n"})
    scenario.offers(issue := scenario.labelled())
    tip = repo.push("main", {".github/workflows/ci.yml": "on: pull_request\n"})
    issue.comment("/idkmesh approve")
    scenario.says(issue, "base_outdated", "`workflows` permission", "these**\n\n- `/idkmesh refresh")
    issue.comment("/idkmesh refresh")
    pull = scenario.approve(issue, runs=2)
    assert git(repo.bare, "rev-parse", f"{pull.head_sha}^") == tip
    assert "idkmesh@localhost" not in git(repo.bare, "log", "-1", "--format=%ae %ce", pull.head_sha)


@pytest.mark.long
def test_a_new_name_and_account_in_the_config_keep_the_delegation_and_its_status(scenario):
    hub = scenario.hub
    scenario.offers(issue := scenario.labelled())
    scenario.repo.rename("acme/tool")
    hub.tokens = {"ghp_other": "other-bot"}
    hub.token_file.write_text("ghp_other")
    scenario.configure(repositories=["acme/tool"])
    issue.comment("/idkmesh run")
    scenario.says(issue, "already has this issue")
    scenario.approve(issue)
    assert (len(scenario.delegations()), statuses(issue)) == (1, [hub.login])
