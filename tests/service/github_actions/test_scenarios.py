"""Jobs with embedded Temporal, each on an empty machine. `-s` prints the figures."""

import re
import signal
import time
from pathlib import Path

import psutil
import pytest

from idkmesh.service.github_actions.ref import REF
from idkmesh.service.github_actions.scaffold import CONFIG_FILE
from tests.support.issues import LABEL
from tests.support.jules import FakeJules
from tests.support.mesh import CHECK, FIX, eventually
from tests.support.model_server import ModelServer, review
from tests.support.models import model_table
from tests.support.repos import git, make_repo

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

RIGHT = {"value.txt": "right\n"}
UNITS = {
    "idkmesh.toml": """
[checks.tests]
run = "python3 -B -m unittest -q"

[[routing.rules]]
labels = ["hosted"]
tier = "T2"
""",
    "units/__init__.py": "",
    "test_units.py": """import importlib, pkgutil, unittest, units

class Units(unittest.TestCase):
    def test_each_has_its_factor(self):
        for module in pkgutil.iter_modules(units.__path__):
            self.assertEqual(importlib.import_module(f"units.{module.name}").FACTOR, int(module.name[1:]))
""",
}
ADD_UNIT = r"""N=$(echo "$TASK" | sed -n 's/^Add unit \([0-9]*\)$/\1/p'); echo "FACTOR = $N" > units/u$N.py"""


@pytest.fixture
def jules(actions):
    with FakeJules(actions.hub) as made:
        yield made


def test_ten_issues_go_from_label_to_merged_in_a_repository_that_init_set_up(actions, jules):
    hub, mesh, checkout = actions.hub, actions.mesh, make_repo(actions.mesh.folder / "units", UNITS)
    made = mesh.json("init", "--github", "--from", f"https://127.0.0.1/idkmesh@{'0' * 40}", cwd=checkout)
    actions.secret, config = Path(made["secret"]["file"]).read_text().strip(), checkout / CONFIG_FILE
    agents = mesh.agent(ADD_UNIT, tiers=["T1"], max_concurrency=5) + jules.connection(
        tiers=["T2"], max_concurrency=3
    )
    config.write_text(re.sub("# base_url.*", f'base_url = "{hub.base_url}"', config.read_text()) + agents)
    git(checkout, "add", ".")
    git(checkout, "commit", "-m", "Add idkmesh")
    repo = actions.repo = hub.create("acme/units", checkout)

    def job(what):
        began, asked = time.monotonic(), len(hub.counted())
        actions.job()
        took, requests = time.monotonic() - began, len(hub.counted()) - asked
        print(f"\n{what}: {took:.0f} s, {requests} requests, {actions.pushes()} pushes so far", end="")

    def finish_sessions():
        for session in (each for each in jules.sessions if each.is_running):
            number = re.search(r"Add unit (\d+)", session.prompt)[1]
            session.finish({f"units/u{number}.py": f"FACTOR = {number}\n"})

    def showing(words):
        return sum(words in actions.status(issue) for issue in issues)

    issues = [repo.open_issue(f"Add unit {number}") for number in range(10)]
    for number, issue in enumerate(issues):
        if number % 2:
            issue.label("hosted")
        issue.label(LABEL)
    job("dispatch ten")
    assert (showing("waits for a decision"), len(jules.sessions)) == (5, 3)
    job("nothing new")
    assert len(jules.sessions) == 3, "the three slots are held across jobs"
    for waiting in (8, 10):
        finish_sessions()
        job("collect")
        assert (showing("waits for a decision"), len(jules.sessions)) == (waiting, 5)
    for issue in issues:
        issue.comment("/idkmesh approve")
    job("publish ten")
    for pull in repo.pulls:
        pull.merge(squash=pull.number % 2)
    job("record ten merges")
    job("idle")

    done = actions.imported()
    assert [(d.state, d.merged_as_verified, len(d.runs)) for d in done] == [("integrated", True, 1)] * 10
    assert [d.runs[0].connection for d in done] == ["small", "jules"] * 5
    assert (len(repo.pulls), len(jules.sessions), showing("idkmesh: merged")) == (10, 5, 10)
    assert [(issue.state, len(issue.comments)) for issue in issues] == [("closed", 2)] * 10
    assert [repo.read(f"units/u{n}.py") for n in range(10)] == [f"FACTOR = {n}" for n in range(10)]
    assert [len(repo.statuses[pull.head_sha]) for pull in repo.pulls] == [1] * 10
    print(f"\nthe ref's history: {git(repo.bare, 'rev-list', '--objects', '--disk-usage', REF)} bytes")

    shown = [sorted(set(issue.labels) - {LABEL, "hosted"}) for issue in issues]
    for name in list(repo.labels):
        repo.delete_label(name)
    job("rebuild labels")
    assert [sorted(issue.labels) for issue in issues] == shown and all(shown) and LABEL in repo.labels


def test_racing_jobs_start_one_session_and_write_one_comment(actions, jules):
    actions.configure("[ceilings]\nspend_usd_max_per_day = 1.5", jules.connection(cost_usd_per_run=1))
    issue = actions.labelled()
    racers = [actions.start(), actions.start(), actions.start("--preview", issue=issue)]
    assert sum(bool(actions.finish(each)["moved"]) for each in racers) == 1
    assert (len(jules.sessions), len(issue.comments)) == (1, 1)
    actions.labelled()
    actions.job()
    assert [len(d.runs) for d in actions.imported()] == [1, 0], "the day's budget is held across jobs"


@pytest.mark.parametrize("output", ["patch", "pull_request"])
def test_a_question_a_revision_and_a_push_are_each_handled_by_a_new_job(actions, jules, output):
    def job():
        return list(actions.job()["moved"].values())

    actions.configure(jules.connection(output=output))
    issue, repo = actions.labelled(), actions.repo
    assert job() == ["waiting_for_agent"]
    jules.sessions[0].ask("Which value?", then=lambda session: session.work())
    assert (job(), job(), "Which value?" in actions.status(issue)) == (["blocked"], [], True)
    issue.comment("/idkmesh answer The right one")
    assert (job(), len(jules.calls("sendMessage"))) == (["waiting_for_agent"], 1)
    jules.sessions[0].finish(RIGHT)
    assert job() == ["awaiting_human_decision"]
    issue.comment("/idkmesh approve")
    assert job() == ["approved"]

    (pull,) = repo.pulls
    repo.push("main", {"later.txt": "main moves on"})
    pull.review("CHANGES_REQUESTED", "Add a note")
    assert job() == ["waiting_for_agent"]
    jules.sessions[1].finish({"note.txt": "note\n"})
    assert job() == ["awaiting_human_decision"]
    issue.comment(f"/idkmesh approve --subject {actions.imported()[0].subject[:19]}")
    assert (job(), repo.read("note.txt", pull.head_sha)) == (["approved"], "note")
    repo.push(pull.head_ref, {"more.txt": "a person's"})
    assert job() == ["awaiting_human_decision"]
    pull.merge()
    assert (job(), actions.imported()[0].merged_as_verified, len(repo.pulls)) == (["integrated"], True, 1)


def test_a_job_that_is_killed_as_the_provider_takes_its_call_is_recovered(actions, jules):
    actions.configure(jules.connection(), window=12)
    issue, create = actions.labelled(), jules._create

    def create_and_kill(request):
        reply = create(request)
        actions.kill(actions.started[0])
        return reply

    jules._create = create_and_kill
    actions.start().wait(200)
    (d,) = actions.imported()
    assert (d.runs[0].state, d.runs[0].handle, len(jules.sessions)) == ("DISPATCHED", None, 1)
    actions.configure(jules.connection())
    jules.sessions[0].finish(RIGHT)
    assert actions.job()["moved"] == {d.id: "awaiting_human_decision"}
    assert (len(jules.sessions), len(issue.comments), len(actions.imported()[0].runs)) == (1, 1, 1)


def test_no_provider_is_called_while_the_claim_cannot_be_pushed(actions, jules, capsys):
    actions.configure(jules.connection(), window=20)
    actions.labelled()
    hook = actions.repo.bare / "hooks" / "update"
    hook.parent.mkdir(exist_ok=True)
    # Let the job take and renew the lock. Refuse only a tree with an artifact, which here is a dispatch's
    # instruction.
    hook.write_text(f'#!/bin/sh\n[ "$1" != {REF} ] || ! git ls-tree -r $3 | grep -Eq "/[0-9a-f]{{32}}$"\n')
    hook.chmod(0o755)
    assert "could not be pushed" in actions.job(code=1)["error"]["message"]
    assert (jules.sessions, "TMPRL1104" in capsys.readouterr().out) == ([], False)


@pytest.mark.parametrize("ending", ["killed", "cancelled"])
def test_a_local_run_resumes_from_its_checkpoint_and_sees_no_secret(actions, ending):
    mesh = actions.mesh
    script = (
        "echo words-of-the-log; "
        f"if [ -e half.txt ]; then {FIX}; else env > half.txt; cat /proc/[0-9]*/environ >> half.txt; "
        "await_cue never; fi"
    )
    actions.repo.push("main", {"idkmesh.toml": f"{CHECK}[limits]\ncheckpoint = 0.5\n"})
    actions.configure(mesh.agent(script), window=12)
    issue, first = actions.labelled(), actions.start()
    eventually(mesh.agents, 200)
    second = actions.start()
    eventually(lambda: any(d.runs and d.runs[0].checkpoint for d in actions.imported()), 200)
    assert ([len(d.runs) for d in actions.imported()], second.poll()) == ([1], None)
    if ending == "killed":
        actions.kill(first)
    else:
        first.send_signal(signal.SIGINT)
        assert actions.finish(first)["interrupted"]
    actions.finish(second)

    (d,) = actions.imported()
    assert (d.state, [run.failure for run in d.runs]) == ("awaiting_human_decision", ["worker_lost", None])
    assert d.runs[1].dispatch.start_from == d.runs[0].checkpoint and len(issue.comments) == 1
    stored = b"".join(file.read_bytes() for _, file in actions.copy.artifacts.stored())
    assert b"words-of-the-log" not in stored and not mesh.agents()
    if ending == "cancelled":
        issue.comment("/idkmesh approve")
        actions.job()
        seen = git(actions.repo.bare, "cat-file", "blob", f"{actions.repo.pulls[0].head_sha}:half.txt")
        assert "IDKMESH_RUN=" in seen and actions.hub.token not in seen and actions.secret not in seen


def test_work_cancelled_between_jobs_does_not_get_the_freed_slot(actions, jules):
    actions.configure(jules.connection(max_concurrency=1))
    actions.labelled()
    actions.job()
    cancelled, closed, _ = (actions.labelled(f"Fix value {number}") for number in range(3))
    actions.job()
    jules.sessions[0].finish(RIGHT)
    cancelled.comment("/idkmesh cancel")
    closed.close()
    actions.hub.fail("^GET .*/issues$")
    assert (actions.job(code=1)["moved"], len(jules.sessions)) == ({}, 1)
    answer = actions.hub.answer
    # Add latency, as the real GitHub has.
    actions.hub.answer = lambda call, headers: time.sleep(0 if call.is_git else 0.5) or answer(call, headers)
    actions.job()
    assert [len(d.runs) for d in actions.imported()] == [1, 0, 0, 1] and len(jules.sessions) == 2


def test_a_session_that_cannot_be_polled_fails_the_job_and_is_not_abandoned(actions, jules):
    actions.configure(jules.connection())
    actions.labelled()
    actions.job()
    jules.sessions[0].finish(RIGHT)
    key = jules.key_file.read_text()
    jules.key_file.write_text("")
    assert "is empty" in actions.job(code=1)["faults"][0]
    jules.key_file.write_text(key)
    assert (list(actions.job()["moved"].values()), len(jules.sessions)) == (["awaiting_human_decision"], 1)


def test_a_machine_that_dies_in_the_checks_does_not_take_the_agents_result_with_it(actions):
    mesh, seconds = actions.mesh, f"300.{time.time_ns()}"
    slow = f'[checks.slow]\nrun = "grep -q wrong value.txt || sleep {seconds}"\n'
    actions.repo.push("main", {"idkmesh.toml": CHECK + slow})
    actions.configure(mesh.agent(FIX), window=600)
    actions.labelled()
    first = actions.start()
    eventually(lambda: any(p.info["cmdline"] == ["sleep", seconds] for p in psutil.process_iter(["cmdline"])))
    actions.kill(first)
    assert actions.imported()[0].runs[0].candidate


def test_a_review_whose_job_died_is_not_paid_for_again(actions):
    def kill_and_answer(request):
        actions.kill(actions.started[0])
        return review(request)

    mesh, rule = actions.mesh, '[[routing.rules]]\nlabels = ["peak"]\ntier = "T4"\n'
    actions.repo.push("main", {"idkmesh.toml": CHECK + rule})
    with ModelServer(kill_and_answer) as server:
        reviewer = model_table(mesh, server, "anthropic", tiers=["T4"])
        actions.configure(mesh.agent(FIX, tiers=["T4"], max_risk="high"), reviewer, window=12)
        issue = actions.repo.open_issue("Fix the value")
        issue.label("peak")
        issue.label(LABEL)
        actions.start().wait(200)
        assert len(server.turns) == 1
        assert list(actions.job()["moved"].values()) == ["blocked"]
        d = actions.imported()[0]
        assert (len(server.turns), d.reason, d.runs[0].review.lost) == (1, "inconclusive", True)
        assert d.cost_usd > 0.01


def test_a_later_job_verifies_again_without_the_logs(actions):
    actions.repo.push("main", {"idkmesh.toml": ""})
    actions.configure(actions.mesh.agent(f"echo words-of-the-log; {FIX}"))
    issue = actions.labelled()
    assert list(actions.job()["moved"].values()) == ["blocked"]
    actions.repo.push("main", {"idkmesh.toml": CHECK})
    issue.comment("/idkmesh retry --refresh-policy")
    assert list(actions.job()["moved"].values()) == ["awaiting_human_decision"]
    assert [len(d.runs) for d in actions.imported()] == [1]
