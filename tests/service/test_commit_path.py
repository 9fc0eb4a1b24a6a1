"""Every ledger write reports telemetry and wakes queues, and no ledger call blocks the heartbeat loop."""

import asyncio
import re
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from sqlalchemy import Engine, event

import idkmesh
from idkmesh.domain.operator import Ceilings
from idkmesh.policy.lifecycle import before_run, decisions, groups
from idkmesh.service.background import tasks
from idkmesh.service.installation import Installation
from idkmesh.store import batches
from idkmesh.store.home import Home
from idkmesh.workflows.names import Signal
from tests.support.lifecycle import PERSON, created
from tests.support.mesh import CHECK, FIX
from tests.support.repos import git


@pytest.fixture
def installation(tmp_path):
    """A ledger in which `second` waits for `first`."""
    installation = Installation(Home(tmp_path))
    ledger = installation.ledger
    ledger.create("first", created("first"))
    ledger.create("second", created("second", after="first"))
    with ledger.transaction("second", caller_wakes_queues=True) as change:
        before_run.route(change, Ceilings(), PERSON)
        assert groups.held_by_predecessor(change, change.other("first"))
    return installation


def cancel_first(ledger):
    with ledger.transaction("first") as change:
        decisions.cancel(change, "owner")


def raise_a_batch_cap(ledger):
    with ledger.database.writing() as connection:
        batches.set_limits(connection, "batch", 1, 5)


def test_only_the_ledger_writes_a_delegations_tables():
    package = Path(idkmesh.__file__).parent
    write = re.compile(r"\b(insert|update|delete)\((schema\.)?(events|delegations|runs|waiters)\)")
    writers = {file for file in package.rglob("*.py") if write.search(file.read_text())}
    assert writers == {
        package / "store" / f"{name}.py" for name in ("ledger", "entries", "snapshots", "queues")
    }
    call = re.compile(
        r"\bstore(\.| import .*)snapshots\b|\b(save_waiters|insert_entries|insert_delegation)\(|import append\b"
    )
    assert {file.parent.name for file in package.rglob("*.py") if call.search(file.read_text())} == {"store"}


def test_a_change_is_reported_once_it_is_stored_and_only_then(installation, monkeypatch):
    report, ledger = Mock(), installation.ledger
    monkeypatch.setattr("idkmesh.store.ledger.reporter", lambda: report)
    with pytest.raises(ZeroDivisionError), ledger.transaction("first") as change:
        decisions.cancel(change, "owner")
        raise ZeroDivisionError
    assert not report.committed.called and not ledger.wake_up_requested_at()
    cancel_first(ledger)
    [(journal, state_before, _)] = [call.args for call in report.committed.call_args_list]
    assert (state_before, journal.delegation.state) == ("created", "cancelled")


@pytest.mark.parametrize("write", [cancel_first, raise_a_batch_cap])
async def test_a_write_by_another_process_wakes_the_queue_with_no_sql_on_the_loop(
    installation, monkeypatch, write
):
    woken, threads = asyncio.Queue(), set()
    temporal = AsyncMock()
    monkeypatch.setattr(tasks.WorkflowReconciler, "reconcile", lambda _: asyncio.Event().wait())
    temporal.start.side_effect = lambda d, signal: woken.put_nowait((d.id, signal))
    monkeypatch.setattr(tasks, "ROUND_SECONDS", 0.01)

    def note_thread(*_):
        threads.add(threading.current_thread())

    event.listen(Engine, "before_cursor_execute", note_thread)
    serving = asyncio.create_task(tasks.BackgroundTasks(installation, temporal).serve())
    try:
        async with asyncio.timeout(60):
            for _ in ("the first round", "the periodic look at every queue"):
                await woken.get()
            await asyncio.to_thread(lambda: write(Installation(installation.home).ledger))
            assert await woken.get() == ("second", Signal.ROOM_MADE)
    finally:
        serving.cancel()
        event.remove(Engine, "before_cursor_execute", note_thread)
    assert threads and threading.current_thread() not in threads


def locked(home):
    connection = sqlite3.connect(home.folder("ledger") / "ledger.db", isolation_level=None, timeout=60)
    connection.execute("BEGIN IMMEDIATE")
    return closing(connection)


async def test_writers_that_wait_for_the_lock_leave_threads_for_other_work(installation):
    ledger = installation.ledger
    with locked(installation.home):
        waiting = [
            asyncio.create_task(ledger.commit("first", lambda change: change.ignore("test", "why")))
            for _ in range(40)
        ]
        await asyncio.sleep(0)
        assert await asyncio.to_thread(str, "free") == "free"
        assert (await ledger.read(ledger.get, "first")).ignored == 0
        assert not any(task.done() for task in waiting)
    await asyncio.wait(waiting)
    assert ledger.get("first").ignored == 40


@pytest.mark.long
async def test_a_locked_ledger_costs_a_healthy_run_no_lease(mesh):
    mesh.configure(mesh.agent(f'case "$TASK" in *slowly*) await_cue go;; esac; {FIX}'))
    mesh.policy(CHECK + "[limits]\nlease = 5")
    approved = mesh.json("approve", mesh.run()["id"])
    name = mesh.working(mesh.start(task="Fix the value slowly")).id
    with locked(mesh.installation.home):
        git(mesh.repo, "merge", approved["branch"])  # The worker notices this, and wants to write.
        await asyncio.sleep(15)
    mesh.until(approved["id"], lambda d: d.state == "integrated")
    mesh.cue()
    assert mesh.wait_until_idle(name).state == "awaiting_human_decision"
    assert not [kind for kind in mesh.types(name) if "expired" in kind]
