"""One local run on disk: all that a supervisor and any number of workers share."""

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
    """When a supervisor last ran, how long it has slept in all, and when it last woke. Times are Unix times."""

    at: float
    slept_seconds: float = 0
    woke_at: float = 0

    def advanced_to(self, now: float) -> "Heartbeat":
        """A gap between two beats is time asleep, or a change of the system's clock."""
        if 0 <= (gap := now - self.at) <= awake.LONGEST_TICK_SECONDS:
            return Heartbeat(now, self.slept_seconds, self.woke_at)
        return Heartbeat(now, self.slept_seconds + gap, now)


@dataclass(frozen=True)
class RunFolder:
    """The files of one local run, and the ways to find, watch and stop its supervisor."""

    path: Path

    @property
    def fate(self) -> Path:
        """Written once, by the supervisor with its process id or by whoever rules the run out."""
        return self.path / "fate"

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def diagnostics(self) -> Path:
        return self.path / "supervisor.log"

    @property
    def remains(self) -> Path:
        return self.path / "remains.json"

    @property
    def connection(self) -> Path:
        """Its connection's table as it was at the start, so that the run outlives an edit to config.toml."""
        return self.path / "connection.json"

    @property
    def delegation(self) -> str:
        return self.path.name.rpartition("-r")[0]

    def is_uncollected(self) -> bool:
        return self._lifeline.exists() and not self.remains.exists()

    @property
    def exchange(self) -> Path:
        """The only part that the sandbox sees."""
        return self.path / "exchange"

    @property
    def _lifeline(self) -> Path:
        """A pipe that the supervisor holds open. The kernel closes it, however the process ends."""
        return self.path / "lifeline"

    def claim(self) -> bool:
        """Become this run's one supervisor."""
        with suppress(FileExistsError):
            os.mkfifo(self._lifeline, 0o600)
        os.open(self._lifeline, os.O_RDWR)
        mine = str(os.getpid()).encode()
        return not self.fate.exists() and write_once(self.fate, mine) == mine

    def started_or_never_will(self) -> int | None:
        """The supervisor's process id. None rules out any start, also one that is under way."""
        self.path.mkdir(exist_ok=True)
        fate = write_once(self.fate, _NEVER)
        return None if fate == _NEVER else int(fate)

    @contextmanager
    def _listening(self) -> Iterator[int | None]:
        """The lifeline's reading end while a supervisor holds the other."""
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
        with self._listening() as descriptor:
            return descriptor is not None

    async def ends_within(self, seconds: float) -> bool:
        loop, closed = asyncio.get_running_loop(), asyncio.Event()
        with self._listening() as descriptor:
            if descriptor is None:
                return True
            loop.add_reader(descriptor, closed.set)
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(closed.wait(), seconds)
            finally:
                loop.remove_reader(descriptor)
        return not self.is_alive()

    async def stop(self, patience_seconds: float = 5) -> bool:
        """True once the run is not running and never will. The sandbox dies with its supervisor."""
        if (supervisor := self.started_or_never_will()) is None:
            return True
        for order in (signal.SIGTERM, signal.SIGKILL):
            # While the lifeline is held, that process id cannot have passed to another process.
            if self.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(supervisor, order)
                    os.kill(supervisor, signal.SIGCONT)
            if await self.ends_within(patience_seconds):
                return True
        return False

    def beat(self, heartbeat: Heartbeat) -> None:
        """Overwrites the file in place, which also works on a full disk."""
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
            supervisor = int(self.fate.read_bytes())
            return self.is_alive() and psutil.Process(supervisor).status() == psutil.STATUS_STOPPED
        return False

    def is_unresponsive(self) -> bool:
        last = self.heartbeat()
        patience = awake.SUSPECT_SECONDS * max(1, awake.machine_load())
        return self.is_stopped() or (
            last is not None and time.time() - last.at > patience and self.is_alive()
        )

    def resume(self) -> None:
        if self.is_stopped():
            with suppress(ProcessLookupError):
                os.kill(int(self.fate.read_bytes()), signal.SIGCONT)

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
