"""The folder of one local run, which holds all the state that its supervisor and the workers share."""

import asyncio
import json
import os
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

from idkmesh.execution import awake
from idkmesh.util.files import write_durably, write_once

_NEVER = b"never"
_HEARTBEAT = struct.Struct("3d")


@dataclass(frozen=True)
class ProcessExit:
    """How an agent's process ended, as its supervisor saw it."""

    code: int | None = None
    stopped_by: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Heartbeat:
    """When a supervisor last ran, its total time asleep, and when it last woke. Times are Unix times."""

    at: float
    slept_seconds: float = 0
    woke_at: float = 0

    def advanced_to(self, now: float) -> "Heartbeat":
        """The next heartbeat. A long gap since this one, from sleep or a change of the clock, counts as sleep."""
        if 0 <= (gap := now - self.at) <= awake.LONGEST_TICK_SECONDS:
            return Heartbeat(now, self.slept_seconds, self.woke_at)
        return Heartbeat(now, self.slept_seconds + gap, now)


@dataclass(frozen=True)
class RunFolder:
    """The files of one local run, and the ways to find, watch and stop its supervisor."""

    path: Path

    @property
    def start_record(self) -> Path:
        """A file that is written only once, and decides whether the run starts.

        Either the supervisor writes its process id, or a worker writes "never" first to forbid the start.
        """
        return self.path / "fate"

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def diagnostics(self) -> Path:
        return self.path / "supervisor.log"

    @property
    def remains(self) -> Path:
        """The file that saves the run's collected result."""
        return self.path / "remains.json"

    @property
    def connection(self) -> Path:
        """The connection's settings when the run started, so that the run survives an edit to config.toml."""
        return self.path / "connection.json"

    @property
    def delegation(self) -> str:
        return self.path.name.rpartition("-r")[0]

    def is_uncollected(self) -> bool:
        return self._lifeline.exists() and not self.remains.exists()

    @property
    def attachments(self) -> Path:
        return self.path / "attachments"

    @property
    def exchange(self) -> Path:
        """The only subfolder that the sandbox can see. It holds the instruction and the agent's question."""
        return self.path / "exchange"

    @property
    def _lifeline(self) -> Path:
        """A named pipe that is open exactly while the supervisor lives, since the kernel closes it on any exit.

        The pipe's modification time is the last renewal of the lease.
        """
        return self.path / "lifeline"

    def claim(self) -> int | None:
        """Make this process the run's only supervisor, and return the descriptor that shows it to be alive.

        Returns None if the run already has a supervisor, or its start was forbidden.
        """
        with suppress(FileExistsError):
            os.mkfifo(self._lifeline, 0o600)
        lifeline = os.open(self._lifeline, os.O_RDWR)
        pid = str(os.getpid()).encode()
        return (
            lifeline if not self.start_record.exists() and write_once(self.start_record, pid) == pid else None
        )

    def pid_or_forbid_start(self) -> int | None:
        """Return the supervisor's process id.

        If no supervisor has claimed the run yet, forbid any from doing so, even one that is starting now, and return
        None.
        """
        self.path.mkdir(exist_ok=True)
        start_record = write_once(self.start_record, _NEVER)
        return None if start_record == _NEVER else int(start_record)

    @contextmanager
    def _open_lifeline(self) -> Iterator[int | None]:
        """Yield a descriptor for reading the named pipe that the supervisor keeps open while it lives.

        Yields None if no supervisor is alive.
        """
        try:
            descriptor = os.open(self._lifeline, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            yield None
            return
        try:
            try:
                os.read(descriptor, 1)
                held = False
            except BlockingIOError:
                held = True
            yield descriptor if held else None
        finally:
            os.close(descriptor)

    def is_alive(self) -> bool:
        with self._open_lifeline() as descriptor:
            return descriptor is not None

    async def ends_within(self, seconds: float) -> bool:
        loop, closed = asyncio.get_running_loop(), asyncio.Event()
        with self._open_lifeline() as descriptor:
            if descriptor is None:
                return True
            loop.add_reader(descriptor, closed.set)
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(closed.wait(), seconds)
            finally:
                loop.remove_reader(descriptor)
        return not self.is_alive()

    async def stop(self, grace_seconds: float = 5) -> bool:
        """Stop the supervisor, which also ends its sandbox. Returns True if the run has stopped or can never start."""
        if (supervisor := self.pid_or_forbid_start()) is None:
            return True
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            # Signal only a supervisor that still holds its pipe open. Its process id cannot have been reused by
            # another process.
            if self.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(supervisor, stop_signal)
                    os.kill(supervisor, signal.SIGCONT)
            if await self.ends_within(grace_seconds):
                return True
        return False

    def beat(self, heartbeat: Heartbeat) -> None:
        """Save the heartbeat. The file is overwritten in place, so that saving also works on a full disk."""
        with suppress(OSError):
            descriptor = os.open(self.path / "heartbeat", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, _HEARTBEAT.pack(*astuple(heartbeat)))
            finally:
                os.close(descriptor)

    def heartbeat(self) -> Heartbeat | None:
        with suppress(FileNotFoundError, struct.error):
            return Heartbeat(*_HEARTBEAT.unpack((self.path / "heartbeat").read_bytes()))
        return None

    def is_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP has frozen the supervisor."""
        import psutil

        with suppress(psutil.Error, FileNotFoundError, ValueError):
            supervisor = int(self.start_record.read_bytes())
            return self.is_alive() and psutil.Process(supervisor).status() == psutil.STATUS_STOPPED
        return False

    def is_unresponsive(self) -> bool:
        last = self.heartbeat()
        limit = awake.SUSPECT_SECONDS * max(1, awake.machine_load())
        return self.is_stopped() or (last is not None and time.time() - last.at > limit and self.is_alive())

    def resume(self) -> None:
        if self.is_stopped():
            with suppress(ProcessLookupError):
                os.kill(int(self.start_record.read_bytes()), signal.SIGCONT)

    def renew_lease(self) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._lifeline)

    def lease_renewal(self) -> int | None:
        with suppress(OSError):
            return self._lifeline.stat().st_mtime_ns
        return None

    def record(self, outcome: ProcessExit) -> None:
        write_durably(self.path / "outcome.json", json.dumps(asdict(outcome)).encode())

    def outcome(self) -> ProcessExit | None:
        with suppress(FileNotFoundError):
            return ProcessExit(**json.loads((self.path / "outcome.json").read_bytes()))
        return None
