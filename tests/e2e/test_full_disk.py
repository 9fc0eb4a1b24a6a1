"""On a full disk each command says so, and nothing is lost."""

import asyncio
import os
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest

from idkmesh.store.disk_space import full_disk, wait_for_free_space
from tests.support.disks import CannotMount, filled, small_disk
from tests.support.mesh import FIX, TASK, Mesh, eventually


@pytest.fixture
def small_home(tmp_path):
    """An installation whose home is on a small disk of its own."""
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(small_disk(tmp_path / "disk", 64))
        except CannotMount as error:
            pytest.skip(f"cannot mount a tmpfs: {error}")
        mesh = Mesh(tmp_path, disk / "home")
        stack.callback(mesh.close)
        yield mesh, disk


@pytest.mark.parametrize(
    ("blocks", "free_blocks", "files", "free_files", "words"),
    [
        (9000, 10, 900, 800, "40 kB"),
        (9000, 8000, 900, 0, "inodes"),
        (9000, 8000, 0, 0, None),
        (0, 0, 0, 0, None),
    ],
)
def test_a_disk_is_full_without_blocks_or_inodes(
    tmp_path, monkeypatch, blocks, free_blocks, files, free_files, words
):
    figures = (4096, 4096, blocks, free_blocks, free_blocks, files, free_files, free_files, 0, 255)
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result(figures))
    reason = full_disk(tmp_path / "not" / "made")
    assert words in reason if words else reason is None


async def test_a_step_waits_while_the_disk_is_briefly_full(small_home):
    _, disk = small_home
    assert not await wait_for_free_space(disk)
    with filled(disk):
        waiting = asyncio.create_task(wait_for_free_space(disk))
        await asyncio.sleep(0.3)
        assert not waiting.done()
    assert await waiting and not full_disk(disk)


def says_full(mesh, *command, code=None):
    result = mesh.cli(*command, code=code)
    return " ".join((result.stdout + result.stderr).split()).count("is full: 0 kB are free") == 1


def test_up_gives_the_reason(small_home):
    mesh, disk = small_home
    with filled(disk):
        assert says_full(mesh, "up", code=1)


@pytest.mark.long
def test_every_command_gives_the_reason_and_work_continues_once_space_is_freed(small_home):
    mesh, disk = small_home
    mesh.configure(mesh.agent(f'{FIX}; case "$TASK" in *slowly*) await_cue go;; esac'))
    waiting, working = mesh.run()["id"], mesh.start(task="Fix the value slowly")
    mesh.working(working)
    with filled(disk):
        for command in (["run", f"{TASK} again"], ["status"], ["doctor"]):
            assert says_full(mesh, *command), command
        mesh.cue()
        mesh.kill("temporal", "worker")
        time.sleep(3)
    assert [run.is_verified for run in mesh.wait_until_idle(working).runs] == [True]
    eventually(lambda: not mesh.json("status")["faults"])
    with filled(disk):
        mesh.cli("down", code=None)
    assert not mesh.json("status")["running"]
    with filled(disk):
        for command in (["up"], ["up", "--foreground"], ["approve", waiting], ["run", "More"], ["doctor"]):
            assert says_full(mesh, *command), command
    assert mesh.json("approve", waiting)["branch"]
    assert not list(mesh.home.glob("temporal/unreadable-*"))
    assert mesh.json("ledger", "verify")["ok"]


@pytest.mark.long
def test_an_agent_that_ran_out_of_space_and_cleaned_up_is_not_blamed(small_home):
    mesh, disk = small_home
    fail = "await_cue full; head -c 99999 /dev/zero > big || { rm big; sleep 1; await_cue freed; exit 1; }"
    mesh.configure(mesh.agent(f"test -e {mesh.cues}/freed || {{ {fail}; }}; {FIX}"))
    mesh.working(name := mesh.start())
    with filled(disk):
        mesh.cue("full")
        time.sleep(3)
    mesh.cue("freed")
    assert [run.failure for run in mesh.wait_until_idle(name).runs] == ["worker_lost", None]


@pytest.mark.long
def test_gc_frees_space_on_a_disk_that_has_none(small_home):
    mesh, disk = small_home
    mesh.configure(mesh.agent(FIX))
    name = mesh.run()["id"]
    mesh.cli("down")
    with closing(sqlite3.connect(mesh.home / "ledger/ledger.db")) as ledger:
        ledger.execute("PRAGMA wal_checkpoint")
    assert not list(mesh.home.glob("ledger/*-shm")), "SQLite needs space to create this file again"
    with filled(disk):
        freed = mesh.json("gc")
    assert freed["bytes"] and freed["runs"] == 1
    assert mesh.json("approve", name)["branch"]
