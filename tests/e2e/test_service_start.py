"""The service's process loads beside the command that needs it, and shares its imports with the first worker."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from idkmesh.workers.embedded.loader import loader_of, through_loader
from tests.support.freezing import parts_of
from tests.support.mesh import FIX, eventually

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the preloader and the loader are for Linux")


def service_processes(mesh):
    found = []
    for process in psutil.process_iter(["cmdline"]):
        if "idkmesh.cli.service" in (process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                found += [process] * (process.environ().get("IDKMESH_HOME") == str(mesh.home.resolve()))
    return found


def run_until_it_reads_its_task(mesh):
    """Start `run`, which waits for its task on standard input. Returns it, with the service's process and its fork."""
    mesh.configure(mesh.agent(FIX))
    command = mesh.spawn("run", "--file", "-", stdin=subprocess.PIPE)
    [launched] = eventually(psutil.Process(command.pid).children)
    [preloader] = eventually(launched.children)
    return command, launched, preloader


@on_linux
@pytest.mark.parametrize("ending", ["a mistake", "a kill"])
def test_a_command_that_ends_before_it_needs_the_service_leaves_nothing(mesh, ending):
    command, *_ = run_until_it_reads_its_task(mesh)
    assert len(service_processes(mesh)) == 2
    if ending == "a kill":
        command.kill()
    command.communicate("")
    assert command.returncode == (-signal.SIGKILL if ending == "a kill" else 2)
    eventually(lambda: not service_processes(mesh))
    assert [path.name for path in mesh.home.iterdir()] == ["config.toml"]


@on_linux
@pytest.mark.long
@pytest.mark.parametrize("victim", ["the service's process", "the preloader"])
def test_a_task_runs_although_a_process_that_was_launched_ahead_is_killed(mesh, victim):
    command, launched, preloader = run_until_it_reads_its_task(mesh)
    (preloader if victim == "the preloader" else launched).kill()
    output, _ = command.communicate("Fix the value")
    assert command.returncode == 0, output
    eventually(lambda: len(parts_of(mesh)) == 4)
    mesh.cli("down")
    eventually(lambda: not service_processes(mesh))


@on_linux
def test_temporal_runs_through_the_loader_under_its_own_name(shared_mesh):
    temporal = parts_of(shared_mesh)["temporal"]
    loader = loader_of(Path(temporal.cmdline()[1]))
    assert (temporal.name(), Path(temporal.exe())) == ("temporal", loader.resolve())


def test_a_script_a_damaged_program_and_a_small_program_run_directly(tmp_path):
    for start in (b"#!/bin/sh\n", b"\x7fELF\x02\x01" + b"\xff" * 58):
        (program := tmp_path / "program").write_bytes(start)
        os.truncate(program, 200 * 1024**2)
        with through_loader(program) as command:
            assert command == [program]
    with through_loader(Path("/bin/sh")) as command:
        assert command == [Path("/bin/sh")]
