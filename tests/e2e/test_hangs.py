"""A hung process is reported and restarted, `cancel` works without it, and sleep harms no run."""

import asyncio
import sqlite3
import time
from contextlib import closing, suppress

import psutil
import pytest

from idkmesh.domain.codes import Action
from idkmesh.domain.errors import IdkmeshError
from idkmesh.service.delegations import cancelling, decisions
from idkmesh.service.installation import Installation
from idkmesh.store import database
from idkmesh.workers.embedded.service_info import running
from idkmesh.workers.embedded.supervisor import ServiceSupervisor
from tests.support.freezing import every_process_of, frozen, parts_of, supervisors_of
from tests.support.mesh import CHECK, FIX, eventually, toml_table


def faults_of_doctor(mesh):
    checks = mesh.json("doctor", code=None)["checks"]
    return " ".join(check["detail"] for check in checks if check["status"] == "fault")


def test_with_the_service_frozen_status_says_so_and_a_cancel_stops_the_agent(shared_mesh, monkeypatch):
    monkeypatch.setattr(cancelling, "SERVICE_SECONDS", 0.1)
    shared_mesh.configure(shared_mesh.agent("await_cue never"))
    d, parts = shared_mesh.working(shared_mesh.start()), parts_of(shared_mesh)
    [(supervisor, _)] = supervisors_of(shared_mesh)
    signal = decisions.sign(shared_mesh.installation, d, decisions.DecisionRequest(Action.CANCEL))
    # With the service supervisor frozen too, nothing is restarted, so the cancel cannot have gone through the service.
    with frozen(parts["service supervisor"], parts["temporal"], parts["worker"], supervisor):
        said = shared_mesh.cli("status").stdout
        assert all(
            words in said for words in ("not healthy", "temporal process", "worker process", d.runs[0].id)
        )
        assert asyncio.run(decisions.send(shared_mesh.installation, d, signal)).cancelling
        assert shared_mesh.agents() == []
    d = shared_mesh.until(d.id, lambda d: not d.is_open)
    assert (d.state, [run.state for run in d.runs], d.reservation) == ("cancelled", ["CANCELLED"], None)
    assert parts_of(shared_mesh)["service supervisor"] == parts["service supervisor"]


def test_a_cancel_that_the_ledger_cannot_store_still_stops_the_agent_and_says_so(shared_mesh, monkeypatch):
    monkeypatch.setattr(cancelling, "SERVICE_SECONDS", 0.1)
    monkeypatch.setattr(database, "_LOCK_WAIT_SECONDS", 0.1)
    shared_mesh.configure(shared_mesh.agent("await_cue never"))
    d, installation = shared_mesh.working(shared_mesh.start()), Installation(shared_mesh.installation.home)
    signal = decisions.sign(installation, d, decisions.DecisionRequest(Action.CANCEL))
    with closing(sqlite3.connect(shared_mesh.home / "ledger" / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(IdkmeshError, match="agent was stopped, but the decision is not recorded"):
            asyncio.run(decisions.send(installation, d, signal))
        assert shared_mesh.agents() == []


async def test_a_part_that_is_not_stopped_but_never_answers_is_reported_and_killed(mesh, monkeypatch):
    monkeypatch.setattr("idkmesh.execution.awake.SUSPECT_SECONDS", 0.001)
    monkeypatch.setattr("idkmesh.execution.awake.HUNG_SECONDS", 0.001)
    supervisor = ServiceSupervisor(mesh.installation.home, mesh.installation.registry.config.service, None)
    monkeypatch.setattr(supervisor, "_announce", lambda: None)
    hung = await asyncio.create_subprocess_exec("sleep", "100")
    supervisor._adopt("worker", hung.pid)
    watching = asyncio.create_task(supervisor._await_answer("worker", asyncio.Event().wait))
    assert await hung.wait() == -9
    watching.cancel()
    assert supervisor._silent == {"worker"}


@pytest.mark.long
def test_each_frozen_part_is_restarted_and_the_same_agent_finishes(mesh):
    mesh.configure(mesh.agent(f"await_cue go; {FIX}"))
    name = mesh.start()
    mesh.working(name)
    agents = mesh.agents()
    for part in ("temporal", "worker", "fork server", "service supervisor"):
        process = eventually(lambda part=part: parts_of(mesh).get(part))
        with frozen(process):
            if part == "service supervisor":
                assert "frozen" in faults_of_doctor(mesh)
                mesh.cli("up")
            eventually(lambda part=part, process=process: parts_of(mesh).get(part) not in (None, process))
        eventually(lambda: not mesh.json("status")["faults"])
    [(supervisor, folder)] = supervisors_of(mesh)
    with frozen(supervisor):
        mesh.cue()
        eventually(lambda: not folder.is_stopped())
    assert mesh.agents() in (agents, [])
    assert [run.is_verified for run in mesh.wait_until_idle(name).runs] == [True]
    assert faults_of_doctor(mesh) == ""


@pytest.mark.long
def test_the_cancel_command_with_temporal_frozen(mesh):
    mesh.configure(mesh.agent("await_cue never"))
    name = mesh.start()
    mesh.working(name)
    with frozen(parts_of(mesh)["temporal"]):
        mesh.cli("cancel", name)
        assert mesh.agents() == []
        assert mesh.wait_until_idle(name).state == "cancelled"


@pytest.mark.long
def test_sleep_past_every_limit_ends_no_agent_and_no_check_and_restarts_nothing(mesh):
    limit = 6
    slow_check = f"if grep -q slow value.txt; then until [ -e {mesh.cues}/go ]; do sleep 0.06; done; fi"
    mesh.configure(
        toml_table("service", recovery_window=limit),
        toml_table("grants", read=[str(mesh.cues)]),
        mesh.agent(
            f'case "$TASK" in *checked*) {FIX}; echo slow >> value.txt;; *) await_cue go; {FIX};; esac',
            max_concurrency=2,
        ),
    )
    mesh.policy(
        CHECK
        + toml_table("checks.slow", run=slow_check, timeout=limit)
        + toml_table("limits", progress=limit, timeout=limit, lease=limit)
    )
    mesh.cli("up")
    checked, working = mesh.start(task="Fix the checked value"), mesh.start()
    mesh.working(working)
    eventually(lambda: _runs(mesh, ["sleep", "0.06"]))
    before = running(mesh.installation.home)
    with frozen(*every_process_of(mesh)):
        time.sleep(limit + 0.5)
    time.sleep(1.2)  # A limit that counted the sleep would end the work now.
    mesh.cue()
    for name in (working, checked):
        [run] = mesh.wait_until_idle(name).runs
        assert (run.verification.verdict, run.verifier_outages) == ("passed", 0)
    assert running(mesh.installation.home).parts == before.parts


def _runs(mesh, command):
    with suppress(psutil.NoSuchProcess):
        return any(process.cmdline() == command for process in parts_of(mesh)["worker"].children(True))
    return False
