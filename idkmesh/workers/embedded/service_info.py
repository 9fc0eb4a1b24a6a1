"""The file in which a running service lists its processes and addresses."""

import fcntl
from contextlib import suppress
from pathlib import Path

import psutil

from idkmesh.domain.model import Model, digest_of
from idkmesh.store.home import Home

OUTDATED = "It runs another version of idkmesh than this command. Run `idkmesh down` and `idkmesh up`."


class Process(Model):
    """A process id with its start time, so that a reused id is not mistaken for the process."""

    pid: int
    born: float

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid=pid, born=_start_time(psutil.Process(pid)))

    def find(self) -> psutil.Process | None:
        """The live process, or None if it has exited or its id now belongs to another process."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_start_time(process) - self.born) < 0.005 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def is_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP has frozen the process."""
        with suppress(psutil.Error):
            return (process := self.find()) is not None and process.status() == psutil.STATUS_STOPPED
        return False


def _start_time(process: psutil.Process) -> float:
    # On Linux, use the time since boot, which does not change when the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


class HomeIdentity(Model):
    """Which home a service belongs to. A copy of the home has another inode, and a moved home another path."""

    path: str
    inode: tuple[int, int]

    @classmethod
    def of(cls, home: Home) -> "HomeIdentity":
        status = home.folder("service").stat()
        return cls(path=str(home.root), inode=(status.st_dev, status.st_ino))

    def is_in_place(self) -> bool:
        """Whether the home is still at its path, and has not been moved, replaced or deleted."""
        with suppress(OSError):
            status = Path(self.path, "service").stat()
            return (status.st_dev, status.st_ino) == self.inode
        return False


class TemporalInfo(Model):
    """The embedded Temporal server's process and addresses."""

    process: Process
    address: str
    ui: str


class ServiceInfo(Model):
    """What a running service publishes about itself."""

    keeper: Process
    """The service supervisor's process."""
    web: str
    code: str = ""
    temporal: TemporalInfo | None = None
    workers: tuple[Process, ...] = ()
    parts: tuple[Process, ...] = ()
    uses_a_cluster: bool = False
    home: HomeIdentity | None = None
    silent: tuple[str, ...] = ()
    """The names of the processes that have not answered the supervisor's probes lately."""

    @property
    def is_supervised(self) -> bool:
        """Whether the supervisor can restart a failed process: it is not frozen, and its home has not moved."""
        return not self.keeper.is_stopped() and (self.home is None or self.home.is_in_place())

    @property
    def is_ready(self) -> bool:
        return (
            (self.temporal is not None or self.uses_a_cluster) and bool(self.workers) and self.is_supervised
        )

    @property
    def is_outdated(self) -> bool:
        return self.code != installed_code()


def installed_code() -> str:
    """A digest of idkmesh's source files. Unlike the version number, it differs between commits of one version."""
    sources = sorted(Path(__file__).parents[2].rglob("[!.]*.py"))
    return digest_of(b"".join(map(Path.read_bytes, sources)))


def service_info_file(home: Home) -> Path:
    return home.folder("service") / "presence.json"


def supervisor_lock(home: Home) -> Path:
    return home.folder("service") / "keeper.lock"


def service_log(home: Home) -> Path:
    return home.folder("service") / "service.log"


def read_service_info(home: Home) -> ServiceInfo | None:
    """Read the file that this home's service last wrote. A crash leaves the file, and a clean stop deletes it.

    A file that was copied from another home names that home's processes, and is ignored.
    """
    with suppress(FileNotFoundError, ValueError):
        service = ServiceInfo.model_validate_json(service_info_file(home).read_bytes())
        if service.home.inode == HomeIdentity.of(home).inode if service.home else _is_locked(home):
            return service
    return None


def _is_locked(home: Home) -> bool:
    """Whether a supervisor holds this home's lock.

    Version 0.1.0 does not record its home in the service's file. The lock shows instead that the file belongs to this
    home, because no process holds the lock in a copy of a home.
    """
    with supervisor_lock(home).open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def running(home: Home) -> ServiceInfo | None:
    service = read_service_info(home)
    return service if service and service.keeper.find() else None
