"""The standby's own side: wait, fork, and become the caller. Linux only."""

import atexit
import fcntl
import gc
import marshal
import os
import resource
import signal
import socket
import struct
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from idkmesh.forkserver.client import MAX_DESCRIPTORS, address_in, interpreter

_NAMESPACES = ("mnt", "user", "net", "pid")
_RIGHTS = ("Uid", "Gid", "Groups", "CapEff", "NoNewPrivs", "Seccomp", "Seccomp_filters")


def serve(home: Path, load: Callable[[], None]) -> None:
    """Returns in each fork when its work is done, and in the standby itself once its code is out of date."""
    started = time.time_ns()
    # A thread has a priority of its own, so loading yields to the service's start and forks do not.
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(19,)) as loader:
        loader.submit(load).result()
    ours = [module for name, module in sys.modules.items() if name.startswith("idkmesh.")]
    code = [sysconfig.get_path("purelib"), *(module.__file__ for module in ours if module.__file__)]
    gc.collect()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        with address_in(str(home)) as address:
            Path(address).unlink(missing_ok=True)
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        while True:
            connection, _ = listener.accept()
            if _has_changed(code, started):
                return
            if _try_to_fork():
                break
            connection.close()
    _work_for(connection)


def _has_changed(paths: list[str], since_ns: int) -> bool:
    try:
        return any(os.stat(path).st_ctime_ns >= since_ns for path in paths)  # noqa: PTH116
    except OSError:
        return True


def _try_to_fork() -> bool:
    """True in the fork."""
    try:
        return os.fork() == 0
    except OSError:
        return False


def _status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}


def _standing(pid: int) -> list[object]:
    status = _status(pid)
    return [
        *(Path(f"/proc/{pid}/ns/{name}").readlink() for name in _NAMESPACES),
        *map(status.get, _RIGHTS),
    ]


def _work_for(connection: socket.socket) -> None:
    try:
        connection, function = _become_the_caller(connection)
        connection.sendall(b" ")
    except (OSError, EOFError, ValueError, KeyError, KeyboardInterrupt):
        os._exit(0)
    code = 1

    @atexit.register  # The first to be registered is the last to run.
    def report() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        # Whoever reads the caller's output should not wait for our memory to be freed.
        os.closerange(0, 3)
        with suppress(OSError):
            connection.send(bytes([code]))
        os._exit(code)

    try:
        resolve_name(function)()
        code = 0
    except SystemExit as ending:
        code = ending.code % 256 if isinstance(ending.code, int) else int(ending.code is not None)
        raise


def _become_the_caller(connection: socket.socket) -> tuple[socket.socket, str]:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    caller = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    # A caller in somebody's sandbox must not get out of it through us.
    if _standing(caller) != _standing(os.getpid()):
        raise PermissionError
    os.umask(int(_status(caller)["Umask"], 8))
    for limit in (value for name, value in vars(resource).items() if name.startswith("RLIMIT_")):
        resource.setrlimit(limit, resource.prlimit(caller, limit))
    connection.sendall(marshal.dumps((os.getpid(), interpreter())))
    _, (lifeline, folder, *descriptors), _, _ = socket.recv_fds(connection, 1, MAX_DESCRIPTORS + 2)
    with connection.makefile("rb") as request:
        function, sys.argv, environment, numbers = marshal.load(request)
    os.fchdir(folder)
    os.close(folder)
    os.environb.clear()
    os.environb.update(environment)
    time.tzset()
    tempfile.tempdir = None
    own = _take_over(dict(zip(numbers, descriptors, strict=True)), lifeline, connection.detach())
    _die_with(own[0])
    return socket.socket(fileno=own[1]), function


def _die_with(lifeline: int) -> None:
    """Nothing is ever written to this pipe. When its other end closes, the kernel kills us."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(lifeline, 1)
        raise EOFError


def _take_over(descriptors: dict[int, int], *own: int) -> list[int]:
    """Give the caller's descriptors their numbers. Returns the new numbers of `own`."""

    def out_of_the_way(descriptor: int) -> int:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max(descriptors) + 1)
        os.close(descriptor)
        return moved

    kept = [*map(out_of_the_way, own)]
    for number, descriptor in {number: out_of_the_way(each) for number, each in descriptors.items()}.items():
        os.dup2(descriptor, number)
        os.close(descriptor)
    # The old streams remember what kind of file they were opened on.
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        buffering = 1 if name == "stderr" or old.write_through or os.isatty(number) else -1
        new = open(number, old.mode, buffering, old.encoding, old.errors, "\n", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
    return kept
