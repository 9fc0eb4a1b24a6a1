"""The backend for `sandbox = "none"`: a cleared environment, a private home and limits, but no isolation."""

import asyncio
import marshal
import os
import socket
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from idkmesh.execution.sandbox.backend import Backend, LaunchResources, RunningCommand, SandboxFactory
from idkmesh.execution.sandbox.launch import Launch, WritableFolder, start_failure

_PARENT_SCRIPT = Path(__file__).with_name("bare_parent.py")


@dataclass(frozen=True, repr=False)
class Bare(Backend):
    """Runs a command directly on the host, under a parent process that kills its descendants at the end."""

    name = "none"
    fixed_paths = False
    hides_host: ClassVar[bool] = False

    def inside(self, place: WritableFolder, host_path: Path) -> str:
        return str(host_path.absolute())

    def _temporary(self, scratch: Path, stack: AsyncExitStack) -> str:
        return str(scratch / "tmp")

    def _confinement(self, launch: Launch, resources: LaunchResources) -> list[str]:
        """The arguments, such as `sandbox-exec`, to put before the command to confine it. This backend has none.

        The confining program is the first process that gets the command's environment.
        """
        return []

    async def _start(self, launch: Launch, resources: LaunchResources) -> RunningCommand:
        def listen(port: int) -> socket.socket:
            listener = resources.stack.enter_context(socket.create_server(("127.0.0.1", port)))
            # asyncio does not set TCP_NODELAY here, and without it a streamed reply stalls for 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener

        listeners = {port: listen(port) for port in launch.forwards}
        await _reserve_ports(launch, resources.stack)
        if launch.network:
            proxy = listen(0)
            port = proxy.getsockname()[1]
            listeners[port] = proxy
            await resources.port_forwards.open_proxy(port)
        for name, text in resources.port_forwards.files.items():
            (resources.scratch / name).parent.mkdir(exist_ok=True)
            (resources.scratch / name).write_text(text)
        env = self._environment(launch) | resources.port_forwards.environment(str(resources.scratch))
        env |= {"TMPDIR": resources.temporary, **launch.env}
        command = [
            *self._confinement(launch, resources),
            "/bin/sh",
            "-c",
            'exec "$@"',
            "sandbox",
            *launch.command,
        ]

        if sys.platform != "linux":
            resources.stack.push_async_callback(asyncio.to_thread, kill_orphans, resources.temporary)
        control, theirs = socket.socketpair()
        resources.stack.enter_context(control)
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", _PARENT_SCRIPT),
                stdin=resources.stdin,
                stdout=resources.output,
                stderr=theirs.fileno(),
                cwd=launch.checkout,
                env={},
                start_new_session=True,
            )
        control.sendall(marshal.dumps((list(map(str, command)), env)))
        return RunningCommand(process, process.pid, control.close, listeners)


async def find(progress: bool) -> list[SandboxFactory]:
    return [Bare]


async def _reserve_ports(launch: Launch, stack: AsyncExitStack) -> None:
    """Lock each service's port and check that it is free, since services share the host's loopback here."""
    for port, name in sorted({port: each.name for each in launch.services for port in each.ports}.items()):
        from idkmesh.util.disk import locked

        await stack.enter_async_context(locked(Path(tempfile.gettempdir(), f"idkmesh-{os.getuid()}-{port}")))
        for address in ("127.0.0.1", "::1"):
            with suppress(OSError), socket.create_connection((address, port), timeout=1):
                break
        else:
            continue
        raise start_failure(f"port {port} is in use on this machine. Free it, or change [services.{name}].")


def kill_orphans(temporary: str) -> None:
    """Kill the processes that a command left behind, recognised by their TMPDIR or working directory.

    Linux does not need this search, because there the parent process adopts orphans and kills them.
    """
    import psutil

    real = os.path.realpath(temporary)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("TMPDIR") == temporary or process.cwd().startswith(f"{real}/"):
                process.kill()
