"""Jobs in a repository that is renamed, and with a token that expires."""

import time

import pytest

from idkmesh.service.github_actions import job
from idkmesh.service.github_actions.runtime import JobRuntime
from idkmesh.service.github_actions.settings import Settings
from idkmesh.store.home import Home
from tests.support.mesh import FIX


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_later_job_finishes_a_delegation_after_a_transfer_and_a_change_of_token(actions):
    actions.configure(actions.mesh.agent(FIX))
    issue = actions.labelled()
    actions.job()
    actions.repo.rename("acme/tool")
    actions.hub.tokens[actions.hub.token] = "mesh-app[bot]"
    issue.comment("/idkmesh approve")
    assert list(actions.job()["moved"].values()) == ["approved"]
    assert (len(actions.repo.pulls), len(issue.comments)) == (1, 2)
    assert "idkmesh: approved" in actions.status(issue)


@pytest.mark.parametrize(("login", "minutes"), [("github-actions[bot]", 100), ("mesh-app[bot]", 50)])
async def test_a_job_ends_before_an_apps_token_expires(actions, monkeypatch, tmp_path, login, minutes):
    hub = actions.hub
    hub.tokens[hub.token] = login
    actions.configure()
    variables = {"REPOSITORY": actions.repo.name, "API_URL": hub.base_url, "TOKEN": hub.token}
    for name, value in variables.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    monkeypatch.setenv("IDKMESH_KEY", actions.secret)
    settings, runtime = Settings.from_environment(), JobRuntime(Home(tmp_path / "runner"))
    made = job._Job(runtime, settings, await settings.configure(runtime))
    deadline = await made._before_token_expires(time.monotonic() + 6000)
    assert (minutes - 5) * 60 < deadline - time.monotonic() <= minutes * 60
