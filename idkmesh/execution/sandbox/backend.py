"""The base class of the backends. It handles the environment, log, ports, limits and clean-up."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution import awake
from idkmesh.execution.output import CappedLog, tail
from idkmesh.execution.proxy.settings import CA_VARIABLES, HostSettings
from idkmesh.execution.proxy.streams import CHUNK_BYTES, serving
from idkmesh.execution.sandbox.commands import programs_in_command, programs_in_line
from idkmesh.execution.sandbox.files import scratch_folder
from idkmesh.execution.sandbox.launch import Exit, Launch, Sandbox, StopReason, WritableFolder, start_failure
from idkmesh.execution.sandbox.missing import hidden_needs
from idkmesh.execution.sandbox.mounts import VisiblePaths
from idkmesh.execution.sandbox.port_forwards import PortForwards
from idkmesh.execution.sandbox.services import Services
from idkmesh.execution.sandbox.toolchains import Toolchains
from idkmesh.execution.sandbox.usage import ResourceMonitor

USER = "idkmesh"
_STDOUT = ".idkmesh-stdout"
_SEARCHED_OUTPUT_BYTES = 64 * 1024
_SHORT_READ_BYTES, _PAUSE_SECONDS = 4096, 0.01
_VISIBILITY_VERSION = 2
"""Part of the cache key of setup and check results.

Increase it whenever the sandbox starts to hide more paths, so that the cached results are recomputed.
"""
BASE_ENV = {
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "SHELL": "/bin/sh",
    "USER": USER,
    "LOGNAME": USER,
    "GIT_AUTHOR_NAME": USER,
    "GIT_AUTHOR_EMAIL": f"{USER}@localhost",
    "GIT_COMMITTER_NAME": USER,
    "GIT_COMMITTER_EMAIL": f"{USER}@localhost",
    "GIT_TERMINAL_PROMPT": "0",
    "UV_LINK_MODE": "copy",  # The home and the checkout are separate mounts, so hard links fail.
}

SandboxFactory = Callable[[Toolchains, HostSettings], Sandbox]
"""Makes a sandbox for the host's present toolchains and package settings."""


@dataclass(frozen=True)
class LaunchResources:
    """The files and ports that a backend connects its command to. `stack` is closed when the launch ends."""

    stack: AsyncExitStack
    scratch: Path
    temporary: str
    """The path at which the command sees `scratch / "tmp"`."""
    stdin: int
    output: int
    port_forwards: PortForwards


@dataclass(frozen=True)
class RunningCommand:
    """A command that has started, with the means to stop it and the loopback ports to serve for it."""

    process: asyncio.subprocess.Process
    """Exits only after all of its descendants have exited."""
    root_pid: int
    kill: Callable[[], None]
    listeners: Mapping[int, socket.socket]


@dataclass(frozen=True, repr=False)
class Backend(ABC):
    """A sandbox whose commands are processes of the host.

    It stores the host's toolchains and settings, so a pickled copy behaves the same in the run's supervisor.
    """

    toolchains: Toolchains
    settings: HostSettings
    name: ClassVar[str]
    fixed_paths: ClassVar[bool]
    hides_host: ClassVar[bool] = True

    @abstractmethod
    def inside(self, place: WritableFolder, host_path: Path) -> str: ...

    @abstractmethod
    def _temporary(self, scratch: Path, stack: AsyncExitStack) -> str: ...

    @abstractmethod
    async def _start(self, launch: Launch, resources: LaunchResources) -> RunningCommand: ...

    def fingerprint(self, lines: Iterable[str]) -> str:
        indexes = {
            name: to for name, to in self.settings.env.items() if name not in (*CA_VARIABLES, "SSL_CERT_DIR")
        }
        settings = [sorted(each.items()) for each in (indexes, self.settings.files, self.toolchains.env)]
        parts = [self.name, _VISIBILITY_VERSION, settings, self.toolchains.versions(lines)]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    async def run(self, launch: Launch) -> Exit:
        _validate(launch)
        services = (line for each in launch.services for line in (each.run, each.ready))
        programs = [*programs_in_command(launch.command)]
        programs += [
            name for line in (*launch.project_commands, *services) for name in programs_in_line(line)
        ]
        backend = replace(self, toolchains=self.toolchains.for_launch(programs, launch.read, launch.hide))
        log_start = _file_size(launch.log)
        try:
            ended = await backend._run(launch)
        except IdkmeshError as error:
            # If a service failed to start, the error quotes its output. Search that output for programs that the
            # sandbox hides.
            if notes := hidden_needs(str(error), backend.toolchains) if self.hides_host else []:
                raise IdkmeshError("\n".join([str(error), *notes]), error.code) from error
            raise
        if ended.code and self.hides_host:
            return replace(ended, notes=(*ended.notes, *backend._report_hidden_needs(launch, log_start)))
        return ended

    async def _run(self, launch: Launch) -> Exit:
        began = time.monotonic()
        port_forwards = PortForwards(launch, self.settings)
        stack = AsyncExitStack()
        try:
            try:
                running, meter, services = await self._open(launch, port_forwards, stack)
            except (OSError, OverflowError) as error:
                raise start_failure(f"{error}.") from error
            if services:
                await _until_ready(services, running, meter)
                began = time.monotonic()
            stopped_by = await _wait(running, meter, launch.timeout_seconds)
        finally:
            await _run_shielded(stack.aclose())
        code = None if stopped_by else running.process.returncode
        code = 128 - code if code and code < 0 else code
        return Exit(
            code, stopped_by, time.monotonic() - began, *port_forwards.hosts(), *port_forwards.outages()
        )

    async def _open(
        self, launch: Launch, port_forwards: PortForwards, stack: AsyncExitStack
    ) -> tuple[RunningCommand, ResourceMonitor, Services | None]:
        # The scratch folder lies beside the home, because the host's /tmp is often small or in memory.
        scratch = await stack.enter_async_context(scratch_folder(launch.home.absolute().parent))
        (scratch / "tmp").mkdir()
        meter = ResourceMonitor(launch.limits, scratch, list(writable_folders(launch).values()))
        log = stack.enter_context(closing(CappedLog(launch.log, launch.limits.output_bytes, launch.redact)))
        output = stack.enter_context(_pipe_to(log.write))
        temporary, services = self._temporary(scratch, stack), None
        if streams := launch.streams:
            # Backends join standard error to standard output, so a named pipe separates the output again.
            stack.enter_context(_pipe_to(streams.receive, scratch / "tmp" / _STDOUT))
            redirect = ("/bin/sh", "-c", 'exec "$@" >"$0"', f"{temporary}/{_STDOUT}")
            launch = replace(launch, command=(*redirect, *launch.command))
        stdin = streams.stdin if streams else stack.enter_context(_open_stdin(launch.stdin, scratch))
        await port_forwards.open_host_ports()
        if launch.services:
            checkout = self.inside("checkout", launch.checkout)
            services = Services(launch, scratch / "tmp", checkout, stack)
            shares_ports = bool(launch.host_ports) or not self.fixed_paths
            launch = replace(
                launch, command=services.before(launch.command, temporary, shares_ports=shares_ports)
            )
        running = await self._start(
            launch, LaunchResources(stack, scratch, temporary, stdin, output, port_forwards)
        )
        stack.push_async_callback(running.process.wait)
        stack.callback(running.kill)
        for port, listener in running.listeners.items():
            await stack.enter_async_context(serving(listener, port_forwards.handlers[port]))
        return running, meter, services

    def _views(self, launch: Launch, needed: Sequence[Path]) -> tuple[VisiblePaths, VisiblePaths]:
        """Return two sets of host paths for the sandbox: the default ones, and the explicitly granted ones.

        Only the granted paths stay visible inside a folder that the launch hides.
        """
        usual = VisiblePaths(set(self.toolchains.view.shown), dict(self.toolchains.view.links))
        for setting in self.settings.read:
            if not self.toolchains.is_shared(Path(os.path.realpath(setting))):
                usual.add(setting)
        explicit = VisiblePaths()
        for path in (*launch.read, *needed):
            explicit.add(path)
        return usual, explicit

    def _environment(self, launch: Launch) -> dict[str, str]:
        home = self.inside("home", launch.home)
        path = self.toolchains.visible_path() if self.hides_host else self.toolchains.path
        env = BASE_ENV | self.toolchains.env
        # mise's list of trusted folders is in the user's real home, which the sandbox lacks. Trusting the checkout
        # adds no risk, because the sandbox runs the checkout's code anyway.
        if "MISE_DATA_DIR" in env:
            env["MISE_TRUSTED_CONFIG_PATHS"] = self.inside("checkout", launch.checkout)
        return env | {"HOME": home, "PATH": os.pathsep.join([*path, f"{home}/.local/bin"])}

    def _report_hidden_needs(self, launch: Launch, log_start: int) -> list[str]:
        """If the failed command missed a program that the sandbox hides, log how to make that program visible."""
        written = min(_file_size(launch.log) - log_start, _SEARCHED_OUTPUT_BYTES)
        notes = hidden_needs(tail(launch.log, max(written, 0)), self.toolchains)
        if notes:
            with suppress(OSError), launch.log.open("a", errors="replace") as log:
                log.writelines(f"\nidkmesh sandbox: {note}\n" for note in notes)
        return notes


def writable_folders(launch: Launch) -> dict[WritableFolder, Path]:
    folders: dict[WritableFolder, Path] = {"checkout": launch.checkout, "home": launch.home}
    return folders | {"exchange": launch.exchange} if launch.exchange else folders


def _file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _validate(launch: Launch) -> None:
    if not launch.command:
        raise start_failure("the command is empty.")
    # Bubblewrap's options are separated by NUL, so a NUL in a value would inject an option.
    if any("\0" in text for text in (*launch.command, *launch.env.values())):
        raise start_failure("the command or its environment holds a NUL character. Remove it.")
    for name in launch.env:
        if not name or "=" in name or "\0" in name:
            raise start_failure(f"{name!r} cannot be the name of an environment variable. Rename it.")
    for place, folder in writable_folders(launch).items():
        if not folder.is_dir():
            raise start_failure(f"its {place} folder {folder} is missing.")
    for path in launch.read:
        if not os.access(path, os.F_OK):
            raise start_failure(f"{path} does not exist. Create it, or remove it from `read`.")


@contextmanager
def _open_stdin(path: Path | None, scratch: Path) -> Iterator[int]:
    """Open a copy of `path` as standard input.

    Given the original, the command could write to it through /proc/self/fd/0.
    """
    with tempfile.TemporaryFile(dir=scratch) if path else Path(os.devnull).open("rb") as file:
        if path:
            with path.open("rb") as source:
                shutil.copyfileobj(source, file)
            file.seek(0)
        yield file.fileno()


@contextmanager
def _pipe_to(receive: Callable[[bytes], None], name: Path | None = None) -> Iterator[int]:
    """A pipe into `receive`. Closing does not wait for end of file, since a stray process may hold the pipe."""
    if name:
        os.mkfifo(name, 0o600)
        read, write = os.open(name, os.O_RDONLY | os.O_NONBLOCK), os.open(name, os.O_WRONLY)
    else:
        read, write = os.pipe()
    os.set_blocking(read, False)
    with suppress(OSError, AttributeError):
        fcntl.fcntl(read, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)

    loop, pause = asyncio.get_running_loop(), None

    def drain() -> int:
        with suppress(BlockingIOError):
            receive(chunk := os.read(read, 4 * CHUNK_BYTES))
            return len(chunk)
        return 0

    def on_readable() -> None:
        nonlocal pause
        # A test runner may print one dot at a time. Let such output collect, rather than wake up for each dot.
        if drain() < _SHORT_READ_BYTES:
            loop.remove_reader(read)
            pause = loop.call_later(_PAUSE_SECONDS, loop.add_reader, read, on_readable)

    loop.add_reader(read, on_readable)
    try:
        yield write
    finally:
        if pause:
            pause.cancel()
        loop.remove_reader(read)
        drain()
        os.close(read)
        os.close(write)


async def _until_ready(services: Services, running: RunningCommand, meter: ResourceMonitor) -> None:
    ready = asyncio.create_task(services.until_ready())
    ended = asyncio.create_task(_wait(running, meter, None))
    try:
        await asyncio.wait([ready, ended], return_when=asyncio.FIRST_COMPLETED)
        if ready.done():
            return ready.result()
        limit = ended.result()
        raise services.failure(f"it passed the `{limit}` limit" if limit else "its sandbox ended")
    finally:
        ready.cancel()
        ended.cancel()


async def _wait(
    running: RunningCommand, meter: ResourceMonitor, timeout_seconds: float | None
) -> StopReason | None:
    ended = asyncio.create_task(running.process.wait())
    exceeded = asyncio.create_task(meter.exceeded(running.root_pid))
    try:
        with suppress(TimeoutError):
            async with awake.timeout(timeout_seconds):
                await asyncio.wait([ended, exceeded], return_when=asyncio.FIRST_COMPLETED)
        if exceeded.done():
            return exceeded.result()
        if not ended.done():
            return "timeout"
    finally:
        ended.cancel()
        exceeded.cancel()
    return "disk" if await asyncio.to_thread(meter.disk_exceeded) else None


async def _run_shielded(work: Awaitable[None]) -> None:
    """Finish `work` even if this task is cancelled, and raise the cancellation afterwards."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
