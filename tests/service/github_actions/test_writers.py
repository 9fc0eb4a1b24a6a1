"""Writers of acceptance tests inside jobs."""

import pytest

from tests.support.mesh import CHECK, FIX, eventually

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

SCRIPTS = """[checks.scripts]
run = 'for script in tests/*.sh; do [ ! -e "$script" ] || sh "$script" || exit 1; done'
"""
WRITE = "mkdir tests; echo 'grep -qx right value.txt' > tests/test_value.sh"


def configure(actions, script):
    actions.repo.push("main", {"idkmesh.toml": CHECK + SCRIPTS})
    actions.configure(
        actions.mesh.agent(FIX), actions.mesh.agent(script, "writer", duties=["tests"]), window=5
    )


def test_a_job_stays_for_its_writer_and_the_ref_keeps_the_tests(actions):
    configure(actions, f"sleep 5; {WRITE}")
    issue = actions.labelled()
    actions.job()
    d, writer = actions.imported()
    assert (d.state, writer.state) == ("awaiting_human_decision", "finished")
    assert b"grep -qx" in actions.copy.artifacts.read(d.writer_outcome.tests.files[0].digest)
    assert "waits for a decision" in actions.status(issue) and len(issue.comments) == 1


def test_the_next_job_goes_on_without_a_writer_that_was_interrupted(actions):
    configure(actions, "await_cue never")
    actions.labelled()
    job = actions.start()
    eventually(lambda: list(job.machine.glob("idkmesh-*/runs/tests-for-*/log")), 200)
    job.terminate()
    actions.finish(job)
    actions.job()
    d, writer = actions.imported()
    assert (d.state, d.writer_outcome.why_none, len(writer.runs)) == (
        "awaiting_human_decision",
        "writer_failed",
        1,
    )
