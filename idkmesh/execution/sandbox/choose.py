"""Picks a backend from the table, and uses it only after it passes a self-test."""

import asyncio
import os
import platform
import socket
import tempfile
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.output import tail
from idkmesh.execution.proxy.settings import HostSettings
from idkmesh.execution.sandbox.backend import SandboxFactory
from idkmesh.execution.sandbox.backends import AUTO, backends_for
from idkmesh.execution.sandbox.bubblewrap import START_SECONDS, own_python
from idkmesh.execution.sandbox.launch import Launch, Sandbox
from idkmesh.execution.sandbox.toolchains import Toolchains, discover_toolchains

_RUN_BARE = 'To run agents with no isolation instead, set `sandbox = "none"` in config.toml.'
_SELF_TEST_SCRIPT = """
import _socket, os, sys
for reach in (os.stat, open, lambda path: os.open(path, os.O_WRONLY)):
    try:
        reach(sys.argv[1])
    except OSError:
        continue
    sys.exit("a file of the host shows inside")
if _socket.socket().connect_ex(("127.0.0.1", int(sys.argv[2]))) == 0:
    sys.exit("a port of the host answers inside")
os.mkdir("ran")
"""

_working: dict[str, SandboxFactory] = {}
"""The backend that passed the self-test, for each `sandbox` setting."""


async def working_sandbox(kind: str = AUTO, progress: bool | None = None) -> Sandbox:
    """Return a sandbox that has passed the self-test.

    The self-test runs once in a process, but the host's toolchains and package settings are read on every call.
    """
    toolchains, settings = await asyncio.to_thread(_read_host, dict(os.environ), Path.home())
    if kind not in _working:
        _working[kind] = await _first_working(kind, toolchains, settings, bool(progress))
    return _working[kind](toolchains, settings)


def _read_host(environ: dict[str, str], home: Path) -> tuple[Toolchains, HostSettings]:
    from idkmesh.execution.proxy.host_settings import host_settings

    return discover_toolchains(environ, home), host_settings(environ, home)


async def _first_working(
    kind: str, toolchains: Toolchains, settings: HostSettings, progress: bool
) -> SandboxFactory:
    system = platform.system()
    cause = (
        f"There is no sandbox for {system}. Run idkmesh in a Linux VM or WSL 2"
        if kind == AUTO
        else f'The sandbox "{kind}" does not run on {system}. Set `sandbox = "{AUTO}"` in config.toml'
    )
    for spec in backends_for(kind, system):
        try:
            factories = await spec.find(progress)
        except IdkmeshError as error:
            cause = str(error).rstrip(".")
            continue
        for factory in factories:
            try:
                if spec.isolates:
                    await self_test(factory(toolchains, settings))
            except IdkmeshError as error:
                cause = f"{error} {spec.remedy()}"
            else:
                return factory
    raise IdkmeshError(f"{cause}\n{_RUN_BARE}", FailureCode.SANDBOX_FAILURE)


async def self_test(sandbox: Sandbox) -> None:
    """Raise unless the sandbox can run a command, and blocks that command from a file and a port of the host."""
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as port:
        folder = Path(name)
        canary, work, log = folder / "canary", folder / "work", folder / "log"
        canary.touch()
        work.mkdir()
        python = own_python()
        command = [
            str(python[0]),
            "-I",
            "-S",
            "-c",
            _SELF_TEST_SCRIPT,
            str(canary),
            str(port.getsockname()[1]),
        ]
        ended = await sandbox.run(
            Launch(
                command=command, checkout=work, home=work, log=log, read=python, timeout_seconds=START_SECONDS
            )
        )
        if ended.code != 0 or not (work / "ran").exists():
            cause = " ".join(tail(log, 300).split()) or "the command did not run"
            raise IdkmeshError(f"The sandbox failed its test: {cause}.", FailureCode.SANDBOX_FAILURE)
