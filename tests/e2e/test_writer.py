"""A model writes the acceptance tests, beside the agent that makes the change."""

import sys
from pathlib import Path
from shlex import quote

import pytest

from idkmesh.execution.sandbox import paths_needed_by_program
from idkmesh.presentation.evidence import evidence_of
from idkmesh.store.audit import audit
from tests.e2e.test_copies_and_backups import follow_the_docs
from tests.support.mesh import eventually, toml_table
from tests.support.repos import make_repo
from tests.support.web import Html, visitor

PYTHON = str(Path(sys.executable).resolve())
TASK = "Make double(2) return 4"
HEAD = "import unittest\nfrom sums import double\n\n\nclass Double(unittest.TestCase):\n"
HIDDEN = HEAD + "    def test_other_numbers(self):\n        self.assertEqual(double(7), 14)\n"
FIX = "printf 'def double(n):\\n    return 2 * n\\n' > sums.py; echo Doubled. > $IDKMESH_SUMMARY"
WRITE = f"printf %s {quote(HIDDEN)} > test_hidden.py; echo One test. > $IDKMESH_SUMMARY"


def project(mesh, *agents, policy=""):
    files = {
        "sums.py": "def double(n):\n    return n\n",
        "test_sums.py": HEAD + "    def test_zero(self):\n        self.assertEqual(double(0), 0)\n",
        "idkmesh.toml": toml_table("checks.tests", run=f"{PYTHON} -m unittest") + policy,
    }
    mesh.repo = make_repo(mesh.folder / "sums", files)
    mesh.configure(toml_table("grants", read=[*map(str, paths_needed_by_program(PYTHON))]), *agents)


def writer(mesh, script=WRITE, **keys):
    return mesh.agent(script, name="writer", duties=["tests"], **keys)


def test_the_writer_works_beside_the_implementer_and_neither_sees_the_other(shared_mesh):
    implement = f"test $IDKMESH_DUTY = change && await_cue go && ! grep -rq other_numbers . && {FIX}"
    write = f'test $IDKMESH_DUTY = tests && await_cue tests && ! grep -q "2 \\* n" sums.py && {WRITE}; touch stray.py'
    project(
        shared_mesh,
        shared_mesh.agent(implement, cost_usd_per_run=1),
        writer(shared_mesh, write, cost_usd_per_run=0.25),
    )
    assert shared_mesh.run("--dry-run", task=TASK)["writer"] == {
        "connection": "writer",
        "allowance_usd": 0.25,
    }
    name = shared_mesh.start("--connection", "small", task=TASK)
    shared_mesh.until(name, lambda d: [run.state for run in (*d.writer_runs, *d.runs)] == ["RUNNING"] * 2)
    shared_mesh.cue("go")
    shared_mesh.until(name, lambda d: d.awaits_tests)
    shared_mesh.cue("tests")
    d = shared_mesh.wait_until_idle(name)

    shown = shared_mesh.json("show", name)
    runs = [(run["duty"], run["connection"], run["summary"], run["cost_usd"]) for run in shown["runs"]]
    assert runs == [("tests", "writer", "One test.", 0.25), ("change", "small", "Doubled.", 1)]
    assert (shown["state"], shown["cost_usd"]) == ("awaiting_human_decision", 1.25)
    assert [file.path for file in d.writer_outcome.tests.files] == ["test_hidden.py"]
    assert shown["evidence"]["proof"] == "independent"
    assert "test_hidden" not in shared_mesh.cli("diff", name).stdout
    listed = [row for row in shared_mesh.json("list") if row["repository"] == d.source.repository]
    assert [(row["id"], row["cost_usd"]) for row in listed] == [(name, 1.25)]
    assert shared_mesh.get(shown["writer"]).state == "finished"
    browser = visitor(shared_mesh)
    page = Html(browser.get(f"/delegations/{name}")).text
    assert "Doubled." in page and "Acceptance tests: writer" in page
    assert browser.get(f"/delegations/{shown['writer']}").status_code == 200


@pytest.mark.parametrize(
    ("script", "why_none", "words"),
    [
        ("echo It needs a person to look. > $IDKMESH_SUMMARY", "untestable", "It needs a person to look."),
        ("echo broken; exit 3", "writer_failed", "exited with code 3"),
        pytest.param("echo Which? > $IDKMESH_QUESTION", "writer_failed", "Which?", marks=pytest.mark.long),
    ],
)
def test_the_delegation_goes_on_without_tests(shared_mesh, script, why_none, words):
    project(shared_mesh, shared_mesh.agent(FIX), writer(shared_mesh, script))
    d = shared_mesh.wait_until_idle(shared_mesh.start(task=TASK))
    assert (d.state, d.writer_outcome.why_none, len(d.writer_runs)) == (
        "awaiting_human_decision",
        why_none,
        1,
    )
    assert any(words in "".join(item.lines) for item in evidence_of(d).attention)


def test_cancelling_stops_the_writer_too(shared_mesh):
    project(shared_mesh, shared_mesh.agent("await_cue never"), writer(shared_mesh, "await_cue never"))
    name = shared_mesh.start(task=TASK)
    eventually(lambda: len(shared_mesh.agents()) == 2)
    shown = shared_mesh.json("cancel", name, code=None)
    assert [run["state"] for run in shown["runs"]] == ["CANCELLED", "CANCELLED"]
    assert shared_mesh.agents() == []


@pytest.mark.long
def test_racers_share_one_writer_and_its_cost(shared_mesh):
    racers = (shared_mesh.agent(FIX, name="one"), shared_mesh.agent("await_cue never", name="two"))
    project(shared_mesh, *racers, writer(shared_mesh, cost_usd_per_run=0.5))
    won = shared_mesh.get(shared_mesh.run("--race", 2, task=TASK)["id"])
    [lost] = shared_mesh.installation.ledger.rivals(won)
    assert won.writer == lost.writer and won.acceptance_tests
    assert (won.cost_usd, lost.cost_usd) == (0.25, 0.25)


@pytest.mark.long
def test_a_batch_on_one_connection_gets_tests_for_each_task_within_its_budget(shared_mesh):
    both = f"if [ $IDKMESH_DUTY = tests ]; then {WRITE}; else {FIX}; fi"
    project(shared_mesh, shared_mesh.agent(both, duties=["change", "tests"], cost_usd_per_run=0.5))
    tasks = shared_mesh.folder / "tasks.jsonl"
    tasks.write_text("".join(f'{{"title": "Make double({n}) return {2 * n}"}}\n' for n in range(1, 5)))
    shared_mesh.cli("run", "--batch", tasks, "--budget", 20)
    rows = [row for row in shared_mesh.json("list") if row["repository"] == str(shared_mesh.repo)]
    assert [row["cost_usd"] for row in rows] == [1] * 4
    assert all(shared_mesh.get(row["id"]).acceptance_tests for row in rows)
    assert shared_mesh.json("report", "--repository", shared_mesh.repo)["totals"]["cost_usd"] == 4


@pytest.mark.long
def test_a_writer_without_room_does_not_hold_the_candidate(shared_mesh):
    project(shared_mesh, shared_mesh.agent(FIX), writer(shared_mesh, "await_cue never", max_concurrency=1))
    shared_mesh.until(shared_mesh.start(task=TASK), lambda d: d.writer_runs)
    d = shared_mesh.wait_until_idle(shared_mesh.start(task="Make double(3) return 6"))
    assert (d.state, d.writer_outcome.why_none) == ("awaiting_human_decision", "no_connection")
    assert "1 of 1 slots" in d.writer_outcome.detail


@pytest.mark.long
def test_the_writer_survives_a_kill_and_gc_keeps_its_tests(mesh):
    project(mesh, mesh.agent(FIX), writer(mesh, f"await_cue go; {WRITE}"))
    name = mesh.start(task=TASK)
    mesh.until(name, lambda d: d.awaits_tests and d.writer_runs and d.writer_runs[0].state == "RUNNING")
    mesh.kill("worker", "temporal")
    mesh.cli("gc")
    mesh.cue()
    d = mesh.wait_until_idle(name)
    assert (d.state, len(d.writer_runs), len(d.acceptance_tests)) == ("awaiting_human_decision", 1, 1)
    mesh.cli("gc")
    assert audit(mesh.installation.ledger, mesh.installation.artifacts).faults == []


def test_closing_words_are_bounded_free_of_secrets_and_shown_as_a_claim(shared_mesh):
    (secret := shared_mesh.folder / "key").write_text("s3cret-value")
    script = f"{FIX}; {{ echo The key is $KEY; seq 20000; }} > $IDKMESH_SUMMARY"
    project(shared_mesh, shared_mesh.agent(script, secret=f"file:{secret}", secret_env="KEY"))
    d = shared_mesh.wait_until_idle(shared_mesh.start(task=TASK))
    assert d.runs[0].summary.startswith("The key is [redacted]") and len(d.runs[0].summary) <= 8000
    assert d.writer is d.writer_outcome is None
    assert "own claim, unchecked\n  The key is [redacted]" in shared_mesh.cli("show", d.id).stdout


@pytest.mark.long
def test_a_restored_ledger_takes_up_the_writer_that_ran_since_the_backup(mesh):
    write = f"await_cue go; {WRITE}; date +#%N >> test_hidden.py"
    project(mesh, mesh.agent(FIX), writer(mesh, write))
    name = mesh.start(task=TASK)
    mesh.until(name, lambda d: d.awaits_tests and d.writer_runs and d.writer_runs[0].state == "RUNNING")
    follow_the_docs(mesh, "Back up")
    mesh.cue()
    tests = mesh.wait_until_idle(name).writer_outcome.tests

    follow_the_docs(mesh, "Restore")
    del mesh.installation.ledger
    d = mesh.wait_until_idle(name)
    assert (d.writer_outcome.tests, len(d.writer_runs)) == (tests, 1)
    assert mesh.json("ledger", "verify")["ok"]
