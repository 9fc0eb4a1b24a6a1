"""A copied, moved or restored home acts only on itself, and its work goes on."""

import fcntl
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from idkmesh.store.home import Home
from idkmesh.workers.embedded.service_info import (
    HomeIdentity,
    Process,
    ServiceInfo,
    read_service_info,
    service_info_file,
    supervisor_lock,
)
from tests.support.freezing import frozen, parts_of
from tests.support.mesh import FIX, Mesh, eventually
from tests.support.repos import git

STORAGE_DOCS = Path(__file__).parents[2] / "docs" / "storage.md"
SLOW_ON_REQUEST = f'git log -1 >/dev/null || exit 1; case "$TASK" in *slowly*) await_cue go;; esac; {FIX}'


@pytest.fixture
def other(tmp_path):
    """A second installation, whose home does not exist yet."""
    made = Mesh(tmp_path / "other")
    shutil.rmtree(made.home)
    yield made
    made.close()


def follow_the_docs(mesh, heading):
    """Runs the shell commands under that heading of docs/storage.md."""
    script = re.search(rf"### {heading}\n.*?```sh\n(.*?)```", STORAGE_DOCS.read_text(), re.DOTALL)[1]
    command = f'idkmesh() {{ "{sys.executable}" -m idkmesh "$@"; }}\n{script}'
    subprocess.run(["sh", "-ec", command], cwd=mesh.folder, env=mesh.env, check=True, capture_output=True)


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


@pytest.mark.parametrize("names_its_home", [True, False], ids=["today", "0.1.0"])
def test_a_copy_does_not_see_the_originals_service(tmp_path, names_its_home):
    original, copy = Home(tmp_path / "original"), Home(tmp_path / "copy")
    home = HomeIdentity.of(original) if names_its_home else None
    service = ServiceInfo(keeper=Process.of(os.getpid()), web="", home=home)
    service_info_file(original).write_text(service.model_dump_json())
    with supervisor_lock(original).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.copytree(original.root, copy.root)
        assert (read_service_info(original), read_service_info(copy)) == (service, None)


@pytest.mark.long
def test_a_copy_of_a_running_home_acts_only_on_itself(mesh, other):
    mesh.configure(mesh.agent(SLOW_ON_REQUEST))
    waiting, working = mesh.run()["id"], mesh.start(task="Fix the value slowly")
    mesh.working(working)
    parts, agents = parts_of(mesh), mesh.agents()
    with frozen(parts["worker"]):  # Freeze the worker, so that it removes no file while `cp` runs.
        subprocess.run(["cp", "-a", mesh.home, other.home], check=True)
    other.repo = mesh.repo

    assert not other.json("status")["running"]
    other.cli("down")
    assert other.json("approve", waiting)["state"] == "approved"
    other.cli("cancel", working)
    assert other.wait_until_idle(working).state == "cancelled"
    other.cli("down")
    assert (parts_of(mesh), mesh.agents()) == (parts, agents)
    assert mesh.get(waiting).state == "awaiting_human_decision"
    mesh.cue()
    assert [run.is_verified for run in mesh.wait_until_idle(working).runs] == [True]

    mesh.close()
    shutil.rmtree(mesh.home)
    assert [run["verification"]["verdict"] for run in other.run(task="Fix it again")["runs"]] == ["passed"]


@pytest.mark.long
def test_a_worker_ends_with_its_service_and_so_never_serves_a_copy(mesh):
    mesh.cli("up")
    extra = mesh.spawn("worker", "--role", "verifier")
    try:
        eventually(lambda: any(each.raddr for each in Process.of(extra.pid).find().net_connections()))
        mesh.cli("down")
        assert "the worker ends" in extra.communicate(timeout=60)[1]
    finally:
        extra.kill()


@pytest.mark.long
def test_a_home_that_is_moved_in_mid_run_keeps_its_agent(mesh, other):
    mesh.configure(mesh.agent(SLOW_ON_REQUEST))
    name = mesh.start(task="Fix the value slowly")
    mesh.working(name)
    parts = parts_of(mesh)
    mesh.home.rename(other.home)
    other.repo = mesh.repo
    other.cli("up")
    assert not parts["service supervisor"].is_running() or parts["service supervisor"].status() == "zombie"
    mesh.cue()
    assert [run.is_verified for run in other.wait_until_idle(name).runs] == [True]
    assert other.json("approve", name)["branch"]


def test_a_ledger_that_goes_back_in_time_is_noticed_and_goes_on_without_a_second_run(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(SLOW_ON_REQUEST))
    ledger, backup = shared_mesh.home / "ledger" / "ledger.db", shared_mesh.folder / "backup.db"
    name = shared_mesh.start(task="Fix the value slowly")
    shared_mesh.working(name)
    copy_database(ledger, backup)
    shared_mesh.cue()
    candidate, parts = shared_mesh.wait_until_idle(name).candidate_run.candidate, parts_of(shared_mesh)
    eventually(lambda: shared_mesh.json("doctor", code=None)["ok"])
    with frozen(
        parts["service supervisor"], parts["worker"]
    ):  # Freeze the service, or the worker would repair the difference before `doctor` sees it.
        copy_database(backup, ledger)
        said = shared_mesh.cli("doctor", code=1).stdout
    assert f"{name} is waiting_for_agent in the ledger, but its workflow is at" in " ".join(said.split())
    d = shared_mesh.wait_until_idle(name)
    assert ([run.candidate for run in d.runs], d.reservation) == ([candidate], None)


@pytest.mark.long
def test_a_revision_after_a_restore_adopts_only_work_done_for_the_same_words(mesh):
    mesh.configure(mesh.agent(f'{FIX}; echo "$TASK" | grep -o "colour [a-z]*" > note; date +%N >> note'))
    name = mesh.run()["id"]
    follow_the_docs(mesh, "Back up")

    def revised(words):
        mesh.cli("revise", name, words)
        eventually(lambda: mesh.json("show", name, code=None)["state"] == "awaiting_human_decision")
        note = mesh.cli("diff", name).stdout
        follow_the_docs(mesh, "Restore")
        return note

    first = revised("Use the colour red")
    assert "+colour red" in first and "+colour blue" in revised("Use the colour blue")
    assert revised("Use the colour red") == first


@pytest.mark.long
def test_the_documented_backup_restores_over_its_home_and_into_an_empty_one(mesh, other):
    mesh.configure(mesh.agent(f'case "$TASK" in *later*) await_cue never;; esac; {SLOW_ON_REQUEST}'))
    waiting, working = mesh.run()["id"], mesh.start(task="Fix the value slowly")
    mesh.working(working)
    follow_the_docs(mesh, "Back up")
    mesh.cue()
    candidate = mesh.wait_until_idle(working).candidate_run.candidate
    mesh.working(later := mesh.start(task="Fix the value later"))

    follow_the_docs(mesh, "Restore")
    del mesh.installation.ledger  # The cached ledger still has the old database open.
    d = mesh.wait_until_idle(working)
    assert ([run.candidate for run in d.runs], d.reservation) == ([candidate], None)
    assert not mesh.installation.ledger.has(later)
    eventually(lambda: not mesh.agents())
    eventually(lambda: mesh.json("doctor", code=None)["ok"])
    assert mesh.json("ledger", "verify")["ok"]
    mesh.close()

    shutil.copy(mesh.folder / "idkmesh-backup.tar.gz", other.folder)
    other.repo = mesh.repo
    follow_the_docs(other, "Restore")
    assert [run.failure for run in other.wait_until_idle(working).runs] == ["worker_lost", None]
    assert "+right" in other.cli("diff", waiting).stdout
    for name in (waiting, working):
        assert git(mesh.repo, "show", other.json("approve", name)["branch"] + ":value.txt") == "right"
    assert other.json("ledger", "verify")["ok"]
