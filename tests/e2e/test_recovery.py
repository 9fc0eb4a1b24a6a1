"""Running work survives the death of any idkmesh process. These tests kill those processes."""

import asyncio
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from tests.support.freezing import frozen, parts_of
from tests.support.mesh import CHECK, FIX, TASK, eventually, toml_table
from tests.support.repos import git

HALF_THEN_WAIT = (
    f'if [ -e half.txt ]; then echo "$TASK" > told.txt; {FIX}; else echo half > half.txt; await_cue never; fi'
)


def test_one_agent_goes_on_through_every_kind_of_restart(mesh):
    mesh.configure(mesh.agent(f"await_cue go; {FIX}", max_concurrency=1))
    name = mesh.start()
    mesh.until(name, lambda d: d.reservation)
    queued = mesh.start(task="Fix the value, too")
    mesh.until(queued, lambda d: d.admission)
    mesh.working(name)
    [agent] = mesh.agents()

    def lose_temporals_database():
        mesh.cli("down")
        shutil.rmtree(mesh.home / "temporal")
        assert [row["state"] for row in mesh.json("list")] == ["queued", "waiting_for_agent"]
        mesh.cli("up")

    def damage_temporals_database():
        mesh.cli("down")
        for file in (mesh.home / "temporal").glob("temporal.db*"):
            file.write_bytes(b"not a database" * 1000)
        mesh.cli("up")

    def kill_everything():
        mesh.kill("service supervisor", "worker", "temporal")
        mesh.cli("wait", name, "--timeout", "0", code=4)

    for restart in (
        lambda: mesh.kill("worker"),
        lambda: mesh.kill("worker", "temporal"),
        kill_everything,
        lose_temporals_database,
        damage_temporals_database,
    ):
        token = mesh.get(name).runs[0].token
        restart()
        mesh.until(name, lambda d, token=token: d.runs[0].token > token and d.runs[0].state == "RUNNING")
        assert mesh.agents() == [agent]
    mesh.kill("temporal")
    mesh.cue()
    for each in (name, queued):
        assert [run.is_verified for run in mesh.wait_until_idle(each).runs] == [True]
    assert mesh.json("approve", name)["branch"]
    assert mesh.json("ledger", "verify")["ok"]


async def test_a_reset_in_temporal_starts_nothing_again(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"await_cue go; {FIX}"))
    name = shared_mesh.start()
    shared_mesh.working(name)
    agents, client = shared_mesh.agents(), (await shared_mesh.installation.temporal()).client

    async def reset(to):
        history = await client.get_workflow_handle(name).fetch_history()
        tasks = [
            event.event_id
            for event in history.events
            if event.HasField("workflow_task_completed_event_attributes")
        ]
        await client.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace="default",
                workflow_execution=WorkflowExecution(workflow_id=name),
                workflow_task_finish_event_id=tasks[to],
                request_id=str(uuid4()),
            )
        )

    for to in (-2, 0):
        await reset(to)
    assert shared_mesh.agents() == agents
    shared_mesh.cue()
    shared_mesh.wait_until_idle(name)
    await reset(0)
    assert [run["state"] for run in shared_mesh.json("approve", name)["runs"]] == ["SUCCEEDED"]


def test_when_the_supervisor_dies_a_new_run_resumes_from_the_checkpoint(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(HALF_THEN_WAIT))
    shared_mesh.policy(CHECK + "[limits]\ncheckpoint = 0.1")
    name = shared_mesh.start()
    shared_mesh.until(name, lambda d: d.runs and d.runs[0].state == "CHECKPOINTED")
    os.kill(shared_mesh.run_folder(name).pid_or_forbid_start(), signal.SIGKILL)
    d = shared_mesh.wait_until_idle(name)
    assert [(run.state, run.failure, run.tier) for run in d.runs] == [
        ("FAILED", "worker_lost", "T1"),
        ("SUCCEEDED", None, "T1"),
    ]
    assert "resumes from the last checkpoint" in shared_mesh.cli("diff", name).stdout
    assert shared_mesh.agents() == []


@pytest.mark.long
@pytest.mark.ci
def test_an_agent_that_no_worker_comes_back_for_is_stopped_and_later_resumed(mesh):
    mesh.configure(toml_table("service", recovery_window="3s"), mesh.agent(HALF_THEN_WAIT))
    name = mesh.start()
    mesh.working(name)
    parts = parts_of(mesh)
    with frozen(parts["service supervisor"], parts["worker"]):
        eventually(lambda: not mesh.agents())
    assert [run.failure for run in mesh.wait_until_idle(name).runs] == ["worker_lost", None]


@pytest.mark.parametrize("limit", ["timeout", "progress"])
def test_an_agent_that_waits_for_ever_ends_at_its_limit_and_its_work_is_kept(shared_mesh, limit):
    shared_mesh.configure(
        shared_mesh.agent("test -e half.txt && echo more > more.txt; echo half > half.txt; await_cue never")
    )
    shared_mesh.policy(CHECK + f'[limits]\n{limit} = "1.5s"')
    d = shared_mesh.run(code=3)
    assert [(run["state"], run["failure"]) for run in d["runs"]] == [("EXHAUSTED", "timeout")] * 2
    assert limit in d["detail"] and "split the task" in d["detail"]
    assert len({run["checkpoint"]["tree"] for run in d["runs"]}) == 2
    assert shared_mesh.agents() == []


def test_an_agent_that_dies_or_loses_its_checkout_fails_with_a_cause_and_frees_its_slot(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("await_cue never", max_concurrency=1))
    shared_mesh.policy(CHECK + "[limits]\nmax_runs = 2")
    name = shared_mesh.start()
    shared_mesh.working(name)
    os.kill(shared_mesh.agents()[0], signal.SIGKILL)
    d = shared_mesh.working(name, runs=2)
    workspaces = asyncio.run(shared_mesh.installation.registry.host.workspaces(d.source))
    shutil.rmtree(workspaces.held_by(d.runs[1].dispatch.id).checkout)
    d = shared_mesh.wait_until_idle(name)
    assert [run.failure for run in d.runs] == ["agent_failed", "sandbox_failure"]
    assert (d.reason, d.reservation, shared_mesh.agents()) == ("runs_exhausted", None, [])


@pytest.mark.parametrize("source", ["command", "temporal"])
async def test_cancelling_leaves_no_process(shared_mesh, source):
    shared_mesh.configure(
        shared_mesh.agent(
            f"trap '' TERM; setsid sh -c 'sleep 1000; :' {shared_mesh.marker} & echo half > half.txt; await_cue never"
        )
    )
    name = shared_mesh.start()
    shared_mesh.working(name)
    if source == "command":
        shared_mesh.cli("cancel", name)
    else:
        await (await shared_mesh.workflow(name)).cancel()
    d = shared_mesh.wait_until_idle(name)
    assert (d.state, d.runs[0].state, d.reservation, shared_mesh.agents()) == (
        "cancelled",
        "CANCELLED",
        None,
        [],
    )
    assert d.runs[0].checkpoint
    assert shared_mesh.types(name).index("run.cancel_requested") < shared_mesh.types(name).index("run.ended")


def test_a_question_waits_for_its_answer(shared_mesh):
    ask = "touch half.txt; echo Which colour? > $IDKMESH_QUESTION"
    asks = f'case "$TASK" in *"Use blue"*) test -e half.txt && {FIX};; *) {ask};; esac'
    shared_mesh.configure(shared_mesh.agent(asks))
    d = shared_mesh.run(code=3)
    assert (d["reason"], d["runs"][0]["state"]) == ("question_pending", "WAITING_HUMAN")
    assert "Which colour?" in d["detail"]
    shared_mesh.cli("answer", d["id"], "Use blue")
    assert len(shared_mesh.json("wait", d["id"])["runs"]) == 2


async def backs_off_since_the_last_signal(mesh, name):
    history = await (await mesh.workflow(name)).fetch_history()
    timer, signal = "timer_started_event_attributes", "workflow_execution_signaled_event_attributes"
    kinds = (event.WhichOneof("attributes") for event in reversed(history.events))
    return next(kind for kind in kinds if kind in (timer, signal)) == timer


def test_a_run_with_an_unknown_outcome_keeps_its_slot_until_reconciled(shared_mesh):
    working = shared_mesh.agent(f"await_cue go; {FIX}")
    shared_mesh.configure(working)
    shared_mesh.policy(CHECK + "[limits]\ncheckpoint = 0.1")
    name = shared_mesh.start()
    shared_mesh.working(name)
    shared_mesh.configure()
    shared_mesh.run_folder(name).connection.unlink()
    d = shared_mesh.json("cancel", name)
    assert (d["reason"], d["runs"][0]["state"]) == ("outcome_unknown", "UNKNOWN")
    assert shared_mesh.get(name).reservation
    assert "reconcile" in shared_mesh.cli("retry", name, code=1).stderr
    # Any signal makes the workflow query the run again. Wait until it backs off before restoring the connection.
    eventually(lambda: asyncio.run(backs_off_since_the_last_signal(shared_mesh, name)))
    shared_mesh.configure(working)
    shared_mesh.cli("reconcile", name)
    # Without `reconcile`, the workflow would ask again only after a minute.
    assert shared_mesh.until(name, lambda d: not d.is_open, seconds=40).runs[0].state == "CANCELLED"
    assert shared_mesh.agents() == []


@pytest.mark.long
def test_a_run_survives_a_renamed_connection_and_an_invalid_config(mesh):
    script = f"await_cue go; {FIX}"
    mesh.configure(mesh.agent(script))
    name = mesh.start()
    mesh.working(name)
    mesh.configure(mesh.agent(script, "renamed"))
    mesh.start(task="Fix the value, too")
    mesh.configure("oops =")
    mesh.cli("down")
    mesh.cue()
    assert [run["verification"]["verdict"] for run in mesh.json("wait", name)["runs"]] == ["passed"]
    assert "config.toml" in mesh.cli("run", TASK, code=2).stderr


def test_a_secret_that_changes_at_each_reading_still_stays_out_of_the_candidate(shared_mesh):
    shared_mesh.configure(
        shared_mesh.agent(f"echo $KEY > note.txt; {FIX}", secret="cmd:date +dummy-%s%N", secret_env="KEY")
    )
    assert shared_mesh.run(code=3)["reason"] == "policy_denied"


def test_a_flood_of_hostile_output_is_capped_and_never_interpreted(shared_mesh):
    flood = "printf '\\033]0;title\\007\\033[2J\\377\\n'; head -c 50000000 /dev/zero | tr '\\0' x; echo; echo the end"
    shared_mesh.configure(shared_mesh.agent(f"{flood}; {FIX}"))
    shared_mesh.policy(CHECK + '[limits]\noutput = "64KB"')
    log = shared_mesh.cli("logs", shared_mesh.run(task="Fix \x1b[31m the value")["id"]).stdout
    assert len(log) < 80_000 and log.endswith("the end\n")
    assert "\x1b" not in log + shared_mesh.cli("list").stdout and "\x07" not in log


def test_a_locked_ledger_delays_work_and_loses_none(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"await_cue go; {FIX}"))
    name = shared_mesh.start()
    shared_mesh.working(name)
    with closing(sqlite3.connect(shared_mesh.home / "ledger" / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        shared_mesh.cue()
        assert shared_mesh.json("wait", name, "--timeout", "2", code=4)["state"] == "waiting_for_agent"
    assert [run.is_verified for run in shared_mesh.wait_until_idle(name).runs] == [True]


async def test_canaries_are_out_of_reach_and_a_granted_secret_is_stored_nowhere(mesh):
    canaries = {"CANARY": f"env-{uuid4().hex}", "GRANTED": f"granted-{uuid4().hex}"}
    in_a_file = f"file-{uuid4().hex}"
    (mesh.folder / "user" / ".netrc").write_text(in_a_file)
    mesh.env |= canaries
    snoops = f"env; cat /proc/*/environ {mesh.folder}/user/.netrc {mesh.home}/config.toml; echo key is $KEY"
    leaks = (
        'case "$TASK" in *leak*) echo $KEY > leak.txt;; *ask*me*now*) echo $KEY > $IDKMESH_QUESTION;; esac'
    )
    script = f"{snoops}; {leaks}; {FIX}"
    mesh.configure(mesh.agent(script, secret="env:GRANTED", secret_env="KEY"))
    quiet, leaking, asking = (
        mesh.run(task=task, code=None) for task in (TASK, "Fix a leak", "Fix it, ask me now")
    )
    assert [d["reason"] for d in (quiet, leaking, asking)] == [None, "policy_denied", "question_pending"]
    log = mesh.cli("logs", quiet["id"]).stdout
    assert "key is " in log and "driver" not in log

    histories = [
        (await (await mesh.workflow(d["id"])).fetch_history()).events for d in (quiet, leaking, asking)
    ]
    mesh.cli("down")
    stored = [event.SerializeToString() for events in histories for event in events]
    stored += [path.read_bytes() for path in mesh.home.rglob("*") if path.is_file()]
    for secret in (*canaries.values(), in_a_file):
        assert not any(secret.encode() in content for content in stored)


def test_gc_frees_disk_and_keeps_evidence_and_running_work(mesh):
    mesh.configure(mesh.agent(f'{FIX}; case "$TASK" in *slowly*) await_cue go;; esac'))
    waiting, running = mesh.run()["id"], mesh.start(task="Fix the value slowly")
    mesh.working(running)
    stray = mesh.installation.artifacts.path(mesh.installation.artifacts.put(b"named by no event"))
    for _, file in mesh.installation.artifacts.stored():
        os.utime(file, (0, 0))
    freed = mesh.json("gc")
    assert (freed["artifacts"], freed["runs"], stray.exists()) == (1, 1, False)
    mesh.cue()
    assert [run.is_verified for run in mesh.wait_until_idle(running).runs] == [True]
    assert mesh.json("ledger", "verify")["ok"]
    assert git(mesh.repo, "show", mesh.json("approve", waiting)["branch"] + ":value.txt") == "right"
