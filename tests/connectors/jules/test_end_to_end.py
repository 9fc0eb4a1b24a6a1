"""The command line, Temporal and the verifier, with the fake Jules as the agent."""

import os

import pytest

from tests.support.jules import Session
from tests.support.mesh import CHECK, eventually, toml_table
from tests.support.models import files_holding
from tests.support.repos import git

RIGHT = {"value.txt": "right\n"}


def fix(session):
    session.finish(RIGHT)


def connect(mesh, hub, jules, github=None, **keys):
    app = hub.create("octo/app", mesh.repo)
    git(mesh.repo, "remote", "add", "origin", app.clone_url)
    mesh.configure(hub.connection(**github or {}), jules.connection(**keys))
    return app


def test_a_plan_and_a_question_reach_one_session_although_every_reply_is_lost(shared_mesh, hub, jules):
    connect(shared_mesh, hub, jules, plan_approval=True)
    jules.script = lambda session: session.ask("Which value?", then=fix)
    jules.lose_replies(times=99)
    shown = shared_mesh.run(code=3)
    name = shown["id"]
    assert (shown["reason"], shown["runs"][0]["state"]) == ("question_pending", "WAITING_HUMAN")
    assert shared_mesh.get(name).reservation and "1. Read" in shown["detail"]
    shared_mesh.cli("answer", name, "approve")
    shared_mesh.until(name, lambda d: d.detail == "The agent asks: Which value?")
    shared_mesh.cli("answer", name, "The right one")
    d = shared_mesh.wait_until_idle(name)
    (run,), (session,) = d.runs, jules.sessions
    assert (d.state, run.token) == ("awaiting_human_decision", 3)
    assert (session.approvals, session.messages) == (1, ["The right one"])
    assert "agent: Which value?" in shared_mesh.cli("logs", name).stdout
    assert not files_holding(shared_mesh.home, jules.key)


@pytest.mark.long
def test_a_message_reaches_the_session_that_is_at_work(shared_mesh, hub, jules):
    connect(shared_mesh, hub, jules)
    jules.script = Session.work
    shared_mesh.working(name := shared_mesh.start())

    shared_mesh.cli("tell", name, "Mind the tabs")
    shared_mesh.until(name, lambda d: not d.undelivered)
    (session,) = jules.sessions
    fix(session)

    d = shared_mesh.wait_until_idle(name)
    assert (d.state, len(d.runs), len(session.messages)) == ("awaiting_human_decision", 1, 1)


def test_a_session_that_never_ends_is_stopped_by_the_progress_limit(shared_mesh, hub, jules):
    connect(shared_mesh, hub, jules)
    shared_mesh.policy(CHECK + toml_table("limits", progress="0.3s"))
    d = shared_mesh.wait_until_idle(name := shared_mesh.start())
    assert (d.reason, d.runs[0].state, bool(d.reservation)) == ("outcome_unknown", "UNKNOWN", True)
    assert "`progress` limit" in d.detail and [session.archived for session in jules.sessions] == [True]
    jules.script = fix
    shared_mesh.cli("reconcile", name, "--stopped")
    # On a busy machine, such a short limit can stop the second run too.
    d = shared_mesh.until(
        name, lambda d: len(d.runs) == 2 and d.state in ("awaiting_human_decision", "blocked")
    )
    assert (d.runs[0].state, len(jules.sessions)) == ("EXHAUSTED", 2)


@pytest.mark.long
def test_no_output_is_candidate_missing_and_a_failed_candidate_is_fixed(shared_mesh, hub, jules):
    app = connect(shared_mesh, hub, jules)
    shared_mesh.policy(CHECK + toml_table("limits", max_attempts_per_tier=3))
    scripts = iter([Session.finish, lambda s: s.finish({"value.txt": "nearly\n"}), fix])
    jules.script = lambda session: next(scripts)(session)
    failures = [run["failure"] for run in shared_mesh.run()["runs"]]
    assert failures == ["candidate_missing", "verification_failed", None]
    assert (
        app.read("value.txt", jules.sessions[2].base) == "nearly"
        and "holds nearly" in jules.sessions[2].prompt
    )
    assert list(app.branches()) == ["main"]


@pytest.mark.long
def test_ten_creates_that_are_refused_at_once_are_queued(mesh, hub, jules):
    connect(mesh, hub, jules, max_concurrency=10, max_runs_per_day=10)
    mesh.policy(CHECK + toml_table("limits", max_runs=1))
    jules.slots, jules.script = 0, fix
    names = [mesh.start(task=f"Fix the value, way {number}") for number in range(10)]
    for name in names:
        mesh.until(name, lambda d: d.runs and d.state == "queued")
    jules.slots = 10
    ended = [
        mesh.until(name, lambda d: d.state in ("blocked", "awaiting_human_decision"), 200) for name in names
    ]
    assert {d.state for d in ended} == {"awaiting_human_decision"} and len(jules.sessions) == 10


@pytest.mark.long
def test_a_waiting_session_outlives_a_restart_is_answered_elsewhere_and_is_cancelled(mesh, hub, jules):
    connect(mesh, hub, jules)
    jules.script = lambda session: session.ask("Which?", then=lambda session: session.ask("Why?"))
    name = mesh.run(code=3)["id"]
    mesh.kill("worker")
    jules.sessions[0].hear("Answered in the web app")
    mesh.until(name, lambda d: d.detail == "The agent asks: Why?")
    assert "idkmesh cancel" in mesh.cli("reject", name, code=1).stderr
    mesh.cli("cancel", name, code=None)
    d = mesh.until(name, lambda d: d.reason == "outcome_unknown")
    assert d.runs[0].state == "UNKNOWN" and d.reservation
    jules.sessions[0].fail()
    mesh.cli("reconcile", name)
    d = mesh.until(name, lambda d: d.state == "cancelled")
    assert not d.reservation and len(jules.sessions) == 1


@pytest.mark.long
def test_an_answer_that_is_lost_on_the_way_is_asked_for_again(shared_mesh, hub, jules):
    connect(shared_mesh, hub, jules)
    shared_mesh.policy(CHECK + toml_table("limits", lease="5s"))
    jules.script = lambda session: session.ask("Which?", then=fix)
    jules.fail(":sendMessage")
    shared_mesh.cli("answer", name := shared_mesh.run(code=3)["id"], "Blue")
    shared_mesh.until(name, lambda d: "did not arrive" in (d.detail or ""))
    assert len(jules.calls(":sendMessage")) == 1
    shared_mesh.cli("answer", name, "Green")
    assert shared_mesh.wait_until_idle(name).state == "awaiting_human_decision" and jules.sessions[
        0
    ].messages == ["Green"]


@pytest.mark.long
def test_a_pull_request_that_jules_opened_is_verified_revised_and_merged(mesh, hub, jules):
    app = connect(mesh, hub, jules, {"repositories": ["octo/app"], "poll": 0.2}, output="pull_request")
    jules.script = fix
    name = mesh.json("run", "--issue", app.open_issue("Fix the value").number)["id"]
    d, (pull,) = mesh.until(name, lambda d: d.publication), app.pulls
    assert (
        d.candidate_run.manifest.candidate.pull_request.head_sha == pull.head_sha
        and d.candidate_run.is_verified
    )
    assert pull.base_ref == "main" and set(app.branches()) == {"main", pull.head_ref}
    jules.script = lambda session: session.finish({"notes.txt": "Why\n"})
    mesh.cli("revise", name, "Add a note")
    d = mesh.until(name, lambda d: len(d.runs) == 2 and d.state == "awaiting_human_decision")
    mesh.cli("approve", name, "--subject", d.subject)
    eventually(lambda: mesh.get(name).is_in_review)
    pull.merge()
    mesh.until(name, lambda d: d.state == "integrated")
    assert (app.read("notes.txt"), app.read("value.txt"), app.pulls) == ("Why", "right", [pull])


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.skipif("IDKMESH_LIVE_JULES" not in os.environ, reason="opt in as docs/jules.md says")
def test_live(mesh):
    mesh.env |= {name: os.environ[name] for name in ("JULES_API_KEY", "GITHUB_TOKEN")}
    mesh.configure(
        toml_table("connections.github", driver="github", secret="env:GITHUB_TOKEN"),
        toml_table("connections.jules", driver="jules", secret="env:JULES_API_KEY"),
    )
    git(mesh.folder, "clone", os.environ["IDKMESH_LIVE_JULES"], "live")
    mesh.repo = mesh.folder / "live"
    check = toml_table("checks.greeting", run="grep -qx hello greeting.txt")
    mesh.policy(check + toml_table("limits", max_runs=1, timeout="45m"))
    name = mesh.start(task="Add a file greeting.txt whose only line is: hello")
    d = mesh.until(name, lambda d: d.state in ("blocked", "awaiting_human_decision"), 3000)
    assert d.state == "awaiting_human_decision", d.detail
