"""The embedded service: Temporal and the workers, each started again if it dies or hangs."""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.operator import ServiceSettings
from idkmesh.execution import awake
from idkmesh.store.disk_space import DiskFull
from idkmesh.store.home import Home
from idkmesh.util.files import write_durably
from idkmesh.workers.embedded import probes
from idkmesh.workers.embedded.dev_server import LOOPBACK, DevServer
from idkmesh.workers.embedded.preloader import Preloader
from idkmesh.workers.embedded.service_info import (
    HomeIdentity,
    Process,
    ServiceInfo,
    TemporalInfo,
    installed_code,
    read_service_info,
    service_info_file,
    supervisor_lock,
)

STOP_SECONDS = 5
# Seconds between health checks of a process that answers. The long pause keeps an idle service's CPU use low.
_PROBE_SECONDS = 10

log = logging.getLogger(__name__)


def end_processes(processes: Iterable[Process], timeout_seconds: float = STOP_SECONDS) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        for process in filter(None, (each.find() for each in processes)):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)
                process.resume()  # Resume a frozen process, so that it can handle the signal.
        deadline = time.monotonic() + timeout_seconds
        while any(each.find() for each in processes) and time.monotonic() < deadline:
            time.sleep(0.01)


class ServiceSupervisor:
    """The service's first process. It starts the service's other processes, and restarts any that dies or hangs."""

    def __init__(
        self, home: Home, settings: ServiceSettings, temporal: Path | None, preloader: Preloader | None = None
    ) -> None:
        self._home = home
        self._settings = settings
        self._preloader = preloader
        self._server = DevServer(temporal, home.folder("temporal")) if temporal else None
        self._children: dict[str, Process] = {}
        self._temporal: TemporalInfo | None = None
        self._address: str | None = None
        self._code = installed_code()
        self._identity = HomeIdentity.of(home)
        self._silent: set[str] = set()
        self._announced = b""

    async def serve(self) -> None:
        """Runs until it is told to stop, or until its home is moved, replaced or deleted."""
        lock = FileLock(supervisor_lock(self._home))
        try:
            lock.acquire(timeout=0.2)  # `read_service_info` may hold the lock for an instant.
        except Timeout:
            raise Refused("The service of this home is already running. See `idkmesh status`.") from None
        if orphans := read_service_info(self._home):
            end_processes(orphans.parts)
        self._web = self._listen()
        self._file = service_info_file(self._home)
        stop = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
        self._announce()
        jobs = [self._run_worker(), self._watch("worker", self._worker_answers)]
        if self._server:
            jobs.insert(0, self._restart_on_exit("Temporal", self._start_temporal))
            jobs.append(self._watch("temporal", self._temporal_answers))
        if sys.platform == "linux":
            jobs += [self._run_fork_server(), self._watch("fork server", self._fork_server_answers)]
        tasks = {asyncio.create_task(job) for job in (*jobs, stop.wait())}
        try:
            while not stop.is_set() and self._identity.is_in_place():
                done, tasks = await asyncio.wait(tasks, timeout=1, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                # Write the service's file again if a full disk made the write fail, or a restore replaced the
                # file.
                if not self._is_announced():
                    self._announce()
        finally:
            for task in tasks:
                task.cancel()
            # Stop the worker before Temporal, so that it can disconnect cleanly. Agents keep running under
            # their own supervisors.
            for name in ("fork server", "worker", "temporal"):
                await asyncio.to_thread(end_processes, [p for n, p in self._children.items() if n == name], 3)
            if self._identity.is_in_place():
                self._file.unlink(missing_ok=True)

    async def _restart_on_exit(
        self, name: str, start: Callable[[], Awaitable[asyncio.subprocess.Process]]
    ) -> None:
        pause = 0.0
        while True:
            started = time.monotonic()
            try:
                code = await (await start()).wait()
            except DiskFull:
                await asyncio.sleep(1)
                continue
            pause = 0 if time.monotonic() - started > 10 else min(pause + 0.25, 5)
            log.warning("%s ended with %s, and is started again", name, code)
            await asyncio.sleep(pause)

    async def _watch(self, name: str, probe: Callable[[], Awaitable[bool]]) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            await self._await_answer(name, probe)
            if name in self._silent:
                self._silent.discard(name)
                self._announce()

    async def _await_answer(self, name: str, probe: Callable[[], Awaitable[bool]]) -> None:
        """Probe the named process until it answers. If it hangs, kill it, so that it is restarted."""

        async def ask_until_answered() -> None:
            while not await probe():
                await asyncio.sleep(1)

        asking = asyncio.create_task(ask_until_answered())
        # Both count unanswered time. `silence` is reset for each new process, and decides when to kill it. `overall`
        # is never reset, so a process that fails at every start is still reported as not answering.
        watched, silence, overall = None, awake.Silence(), awake.Silence()
        try:
            while not (await asyncio.wait([asking], timeout=1))[0]:
                if (part := self._children.get(name)) != watched:
                    watched, silence = part, awake.Silence()
                for each in (silence, overall):
                    each.count(answered=False, is_stopped=self._is_stopped(name), load=awake.machine_load())
                if overall.is_suspect and name not in self._silent:
                    self._silent.add(name)
                    self._announce()
                if silence.is_hung and part and (process := part.find()):
                    log.warning("The %s process does not answer, and is killed", name)
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        finally:
            asking.cancel()

    def _is_stopped(self, name: str) -> bool:
        return name in self._children and self._children[name].is_stopped()

    async def _fork_server_answers(self) -> bool:
        """Whether the fork server is healthy, which only means that no signal has frozen it.

        The server only accepts connections and forks, so it cannot hang in any other way.
        """
        return not self._is_stopped("fork server")

    async def _worker_answers(self) -> bool:
        """Probe the worker over HTTP, which it serves on the same event loop that runs its activities."""
        host, port = self._web.getsockname()[:2]
        return await probes.answers(LOOPBACK if host == "0.0.0.0" else host, port, probes.HTTP_GREETING)

    async def _temporal_answers(self) -> bool:
        assert self._server
        return await probes.answers(LOOPBACK, self._server.port, probes.GRPC_GREETING)

    async def _start_temporal(self) -> asyncio.subprocess.Process:
        assert self._server
        self._temporal = None
        self._announce()
        process = await self._server.start(lambda pid: self._adopt("temporal", pid))
        self._temporal = TemporalInfo(
            process=self._children["temporal"], address=self._server.address, ui=self._server.ui
        )
        self._announce()
        before, self._address = self._address, self._server.address
        if before and before != self._address and "worker" in self._children:
            await asyncio.to_thread(end_processes, [self._children["worker"]])
        return process

    async def _run_worker(self) -> None:
        if self._preloader:
            self._adopt("fork server", self._preloader.pid)
            await self._preloader.run_worker(self._web.fileno(), lambda pid: self._adopt("worker", pid))
            log.warning("The worker ended, and is started again")
        await self._restart_on_exit("The worker", self._start_worker)

    async def _start_worker(self) -> asyncio.subprocess.Process:
        descriptor = self._web.fileno()
        return await self._start(
            "worker", "idkmesh", "worker", "--web-socket", str(descriptor), pass_fds=[descriptor]
        )

    async def _run_fork_server(self) -> None:
        """Restart the fork server when it exits after a package change or is killed.

        After a crash it is not restarted, because commands also work without it.
        """
        process = self._preloader or await self._start("fork server", "idkmesh.cli.fork_server")
        while await process.wait() <= 0:
            await asyncio.sleep(1)
            process = await self._start("fork server", "idkmesh.cli.fork_server")

    async def _start(
        self, name: str, *arguments: str, pass_fds: Sequence[int] = ()
    ) -> asyncio.subprocess.Process:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", *arguments),
            env=os.environ | {"IDKMESH_HOME": str(self._home.root)},
            stdin=asyncio.subprocess.DEVNULL,
            pass_fds=pass_fds,
            cwd="/",
        )
        self._adopt(name, process.pid)
        return process

    def _adopt(self, name: str, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            self._children[name] = Process.of(pid)
        self._announce()

    def _announce(self) -> None:
        host, port = self._web.getsockname()[:2]
        service = ServiceInfo(
            keeper=Process.of(os.getpid()),
            web=f"http://{host}:{port}",
            code=self._code,
            temporal=self._temporal,
            workers=tuple(process for name, process in self._children.items() if name == "worker"),
            uses_a_cluster=self._server is None,
            parts=tuple(self._children.values()),
            home=self._identity,
            silent=tuple(sorted(self._silent)),
        )
        self._announced = service.model_dump_json().encode()
        with suppress(OSError):  # The main loop tries again.
            if self._identity.is_in_place():
                write_durably(self._file, self._announced)

    def _is_announced(self) -> bool:
        with suppress(OSError):
            return self._file.read_bytes() == self._announced
        return False

    def _listen(self) -> socket.socket:
        """Open the web server's listening socket.

        The previous port is reused if it is free, because remote workers are configured with that port.
        """
        host, remembered = self._settings.web_host, self._home.folder("service") / "web-port"
        wanted = self._settings.web_port or (int(remembered.read_text()) if remembered.exists() else 0)
        for port in (wanted,) if self._settings.web_port else (wanted, 0):
            with suppress(OSError):
                listener = socket.create_server((host, port), backlog=1024)
                with suppress(OSError):
                    write_durably(remembered, str(listener.getsockname()[1]).encode())
                return listener
        raise UsageError(
            f"Cannot listen on {host}:{wanted}. Change `web_host` or `web_port` under [service]."
        )
