"""A command that runs in a fork of the fork server behaves like one that runs as its own process."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import idkmesh
from idkmesh.forkserver.client import Fork
from tests.support.freezing import frozen, parts_of
from tests.support.mesh import FIX, TASK, eventually, toml_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fork server is for Linux")


def fork_server_of(mesh):
    """Wait until a fork server listens. The service supervisor may have just replaced one that a test froze."""

    def listening():
        fork_server = parts_of(mesh).get("fork server")
        return fork_server and any(each.laddr for each in fork_server.net_connections("unix")) and fork_server

    return eventually(listening)


@pytest.fixture
def fork_server(shared_mesh):
    return fork_server_of(shared_mesh)


def forks_of(mesh, fork_server):
    """The forks that run commands. The service's first worker is a child of the fork server too."""
    worker = parts_of(mesh).get("worker")
    return [child for child in fork_server.children() if child != worker]


def catches(pid, signal_number):
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(mask, 16) >> (signal_number - 1) & 1


def start_waiting(shared_mesh, fork_server, **options):
    """Start `idkmesh wait`. Returns the command's process, and the fork that does its work."""
    shared_mesh.configure(shared_mesh.agent("await_cue never"))
    name = shared_mesh.start()
    shared_mesh.working(name)
    eventually(lambda: not forks_of(shared_mesh, fork_server))
    command = shared_mesh.spawn("wait", name, **options)
    assert "Following" in command.stderr.readline()
    [fork] = forks_of(shared_mesh, fork_server)
    # The fork can print before its caller is ready to forward signals. SIGTSTP's handler is the last to be set.
    eventually(lambda: catches(command.pid, signal.SIGTSTP))
    return command, fork


def test_a_fork_has_the_callers_folder_files_and_exit_code(shared_mesh, fork_server):
    shared_mesh.configure(shared_mesh.agent(FIX))
    task, writer = os.pipe()
    command = shared_mesh.spawn("run", "--file", f"/dev/fd/{task}", "--json", pass_fds=[task])
    os.close(task)
    eventually(lambda: forks_of(shared_mesh, fork_server))
    os.write(writer, f"{TASK} in é".encode())
    os.close(writer)
    shown = json.loads(command.communicate()[0])
    assert (command.returncode, shown["title"], shown["repository"]) == (
        0,
        f"{TASK} in é",
        str(shared_mesh.repo),
    )
    assert "No delegation has the id" in shared_mesh.cli("show", "nothing", code=2).stderr


def test_a_fork_has_the_callers_environment_and_terminal(shared_mesh, fork_server):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]

    def on_a_terminal(**env):
        ours, theirs = pty.openpty()
        assert shared_mesh.spawn("diff", name, stdout=theirs, env={"TERM": "xterm"} | env).wait() == 0
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen:  # noqa: PTH123
            return screen.read(4096)

    assert b"\x1b[32m+right" in on_a_terminal()
    assert b"\x1b[32m" not in on_a_terminal(NO_COLOR="1")
    east, west = (shared_mesh.cli("events", name, env={"TZ": zone}).stdout for zone in ("EAST-5", "WEST+5"))
    assert east != west


def test_a_command_fails_if_its_output_cannot_be_written(shared_mesh, fork_server):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]
    reader, unread = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full, os.fdopen(unread, "w") as closed:
        for arguments in (("diff", name), ("list", "--json")):
            said = shared_mesh.cli(*arguments, stdout=full, code=1).stderr
            assert said.startswith("No space left")
            assert said.count("\n") == 1
        assert not shared_mesh.cli("diff", name, stdout=closed, code=1).stderr


@pytest.mark.parametrize("unusual", ["63</dev/null", ">&- 2>&-"])
def test_a_caller_with_unusual_descriptors_runs_without_the_fork_server(shared_mesh, fork_server, unusual):
    line = ["bash", "-c", f'ulimit -n 64; exec "$0" -m idkmesh list {unusual}', sys.executable]
    assert (
        subprocess.run(line, env=shared_mesh.env, stdin=subprocess.DEVNULL, capture_output=True).returncode
        == 0
    )


def test_a_secrets_command_can_ask_on_the_terminal(shared_mesh, fork_server):
    asked = shared_mesh.folder / "asked"
    secret = f"cmd:sh -c ': </dev/tty && touch {asked}'"
    shared_mesh.configure(toml_table("cluster", ledger=secret, artifacts=shared_mesh.folder.as_uri()))
    ours, theirs = pty.openpty()
    try:
        line = ["setsid", "--ctty", "--wait", sys.executable, "-m", "idkmesh", "list"]
        subprocess.run(line, env=shared_mesh.env, stdin=theirs, capture_output=True)
    finally:
        shared_mesh.configure()
        os.close(ours)
        os.close(theirs)
    assert asked.exists()


def test_ctrl_c_detaches(shared_mesh, fork_server):
    command, _ = start_waiting(shared_mesh, fork_server)
    command.send_signal(signal.SIGINT)
    assert "Detached" in command.communicate()[1]
    assert command.returncode == 130


def test_a_fork_pauses_and_dies_with_the_caller(shared_mesh, fork_server):
    command, fork = start_waiting(shared_mesh, fork_server)
    command.send_signal(signal.SIGTSTP)
    eventually(lambda: fork.status() == psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
    command.send_signal(signal.SIGCONT)
    eventually(lambda: fork.status() != psutil.STATUS_STOPPED)
    command.kill()
    command.communicate()
    eventually(lambda: not fork.is_running())


def test_a_command_fails_if_its_fork_is_killed(shared_mesh, fork_server):
    command, fork = start_waiting(shared_mesh, fork_server)
    fork.kill()
    assert "was killed" in command.communicate()[1]
    assert command.returncode == 1


def test_a_frozen_fork_server_holds_nothing_up(shared_mesh, fork_server):
    shared_mesh.configure(shared_mesh.agent(FIX))
    with frozen(fork_server):
        assert shared_mesh.run()["state"] == "awaiting_human_decision"


def test_the_fork_server_refuses_a_caller_with_other_privileges_or_settings(shared_mesh, fork_server):
    def is_served(first="", **env):
        ask = f"{first}\nfrom {Fork.__module__} import Fork\nprint(bool(Fork.of({str(shared_mesh.home)!r})))"
        return subprocess.check_output([sys.executable, "-c", ask], env=shared_mesh.env | env) == b"True\n"

    eventually(is_served)
    assert not is_served(PYTHONPATH=str(shared_mesh.folder))
    assert not is_served("import ctypes; ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)")  # no_new_privs


def test_a_killed_fork_server_comes_back_and_an_outdated_service_is_reported(mesh):
    assert not mesh.json("up")["outdated"]
    first = fork_server_of(mesh)
    (mesh.home / "service" / "standby").unlink()
    first.kill()
    eventually(lambda: not first.is_running())
    assert fork_server_of(mesh) != first
    upgraded = shutil.copytree(Path(idkmesh.__file__).parent, mesh.folder / "new" / "idkmesh")
    there = {"PYTHONPATH": str(upgraded.parent)}
    assert not mesh.json("status", env=there)["outdated"]
    (upgraded / "more.py").write_text("NEW = 1\n")
    for command in ("status", "doctor"):
        assert "another version" in mesh.cli(command, env=there, code=None).stdout


def test_the_fork_server_exits_once_its_code_is_out_of_date(tmp_path):
    (tmp_path / "service").mkdir()
    (code := tmp_path / "idkmesh_part.py").touch()
    serve = f"""
import pathlib, sys, time, types
from idkmesh.forkserver.server import serve
part = sys.modules["idkmesh.part"] = types.ModuleType("part")
part.__file__ = {str(code)!r}
serve(pathlib.Path({str(tmp_path)!r}), lambda: None)"""
    with subprocess.Popen([sys.executable, "-c", serve]) as process:
        try:
            eventually(lambda: Fork.of(str(tmp_path))).close()
            serving_at = time.time_ns()
            # File timestamps can lag the clock by a tick, so write until the change is dated after the start.
            eventually(lambda: code.write_text("upgraded") and code.stat().st_ctime_ns >= serving_at)
            assert not Fork.of(str(tmp_path))
            assert process.wait(30) == 0
        finally:
            process.kill()
