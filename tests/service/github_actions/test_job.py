"""Single jobs that are quick enough for the default suite."""

import pytest

from idkmesh.domain.errors import UsageError
from idkmesh.policy.forge import labels
from idkmesh.service.github_actions.scaffold import CONFIG_FILE
from idkmesh.service.github_actions.settings import Settings
from idkmesh.store.ledger_ref.key import new_secret
from tests.support.issues import LABEL
from tests.support.mesh import FIX, TASK, toml_table


def test_a_job_takes_a_labelled_issue_to_a_verified_candidate(actions):
    actions.configure(actions.mesh.agent(FIX))
    actions.labelled()
    outcome = actions.job("--minutes", "2")
    assert (outcome["interrupted"], list(outcome["moved"].values())) == (False, ["awaiting_human_decision"])


def test_a_stranger_gets_a_preview_and_dispatches_nothing_and_deleted_labels_come_back(actions):
    # The preview job has no provider's key, and must not report the connection as unavailable for that.
    actions.configure(actions.mesh.agent(FIX, secret="env:NOT_IN_THIS_JOB", secret_env="KEY"))
    repo = actions.repo
    issue = repo.open_issue(TASK, by="stranger")
    actions.job("--preview", issue=issue)
    shown = set(issue.labels)
    assert "route:ready" in shown

    issue.label(LABEL, by="stranger")
    issue.comment("/idkmesh run", by="stranger")
    for name in shown:
        repo.delete_label(name)
    assert actions.job(NOT_IN_THIS_JOB="dummy")["moved"] == {}
    assert "dispatcher" in actions.status(issue)
    assert (set(issue.labels), len(issue.comments), list(repo.branches())) == ({*shown, LABEL}, 2, ["main"])


def test_the_first_job_does_not_spend_the_hours_requests_on_old_issues(actions):
    actions.configure()
    for number in range(150):
        actions.repo.open_issue(f"Old {number}").comment("Me too")
    actions.job()
    assert {LABEL, *labels.FIXED} <= set(actions.repo.labels) and len(actions.hub.counted()) < 80


async def test_a_config_that_would_leak_a_secret_or_lose_the_ledger_is_refused(actions, monkeypatch):
    async def configure(secret):
        given = {"GITHUB_REPOSITORY": actions.repo.name, "GITHUB_API_URL": actions.hub.base_url}
        for name, value in (given | {"GITHUB_TOKEN": actions.hub.token, "IDKMESH_KEY": secret}).items():
            monkeypatch.setenv(name, value)
        return await Settings.from_environment().configure(actions.mesh.installation)

    agent = actions.mesh.agent
    actions.repo.push("elsewhere", {CONFIG_FILE: "# on another branch"}, start="main")
    with pytest.raises(UsageError, match="main has no"):
        await configure(actions.secret)
    for table, words in (
        ('sandbox = "none"', "Without a sandbox"),
        (agent(FIX, sandbox="none"), "could read the job's secrets"),
        (agent(FIX, secret="env:GITHUB_TOKEN", secret_env="KEY"), "never enter the sandbox"),
        (toml_table("cluster", address="127.0.0.1:1"), "cannot join a cluster"),
        ("sandbx = 1", f"^{CONFIG_FILE} on main: sandbx is not a known key"),
    ):
        actions.configure(table)
        with pytest.raises(UsageError, match=words):
            await configure(actions.secret)
    actions.configure()
    for secret, words in (
        (new_secret(), "Store the right key"),
        ("x", "not hold a ledger key"),
        ("", "not set"),
    ):
        with pytest.raises(UsageError, match=words):
            await configure(secret)
    assert await configure(f"{actions.secret}\r\n") == "github"
