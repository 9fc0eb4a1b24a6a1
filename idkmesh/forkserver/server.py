"""The fork server itself: it accepts a connection, forks, and adopts the caller's environment. Linux only."""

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

_LOADING_BEGAN_NS = time.time_ns()
_NAMESPACES = ("mnt", "user", "net", "pid")
_PRIVILEGES = ("Uid", "Gid", "Groups", "CapEff", "NoNewPrivs", "Seccomp", "Seccomp_filters")


def serve(home: Path, load: Callable[[], None], load_after_seconds: float = 0) -> None:
    """Fork a child for each client's command. With `load_after_seconds`, serve for that long before calling `load`.

    In a child, this returns when the command is done. In the server, it returns when the installed code has changed.
    """
    if not load_after_seconds:
        # Import in a low-priority thread, so that the imports do not slow the service's start. Priority is per thread,
        # so forked children keep the normal priority.
        with ThreadPoolExecutor(1, initializer=os.nice, initargs=(19,)) as loader:
            loader.submit(load).result()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        with address_in(str(home)) as address:
            Path(address).unlink(missing_ok=True)
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        try:
            connection = _fork_for_each_client(listener, load_after_seconds or None)
        except TimeoutError:
            load()
            connection = _fork_for_each_client(listener, None)
    if connection:
        _run_command(connection)


def _fork_for_each_client(listener: socket.socket, seconds: float | None) -> socket.socket | None:
    """Returns the client's connection in a child, and None in the server once the installed code has changed.

    Raises `TimeoutError` in the server after `seconds`.
    """
    ours = [module for name, module in sys.modules.items() if name.startswith("idkmesh.")]
    code = [sysconfig.get_path("purelib"), *(module.__file__ for module in ours if module.__file__)]
    gc.collect()
    gc.freeze()
    deadline = seconds and time.monotonic() + seconds
    while True:
        listener.settimeout(deadline and max(deadline - time.monotonic(), 1e-6))
        connection, _ = listener.accept()
        if _has_changed(code):
            connection.close()
            return None
        if _try_to_fork():
            return connection
        connection.close()


def _has_changed(paths: list[str]) -> bool:
    try:
        return any(os.stat(path).st_ctime_ns >= _LOADING_BEGAN_NS for path in paths)  # noqa: PTH116
    except OSError:
        return True


def _try_to_fork() -> bool:
    """Fork. Returns True in the child, and False in the parent or if the fork failed."""
    try:
        return os.fork() == 0
    except OSError:
        return False


def _status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}


def _namespaces_and_privileges(pid: int) -> list[object]:
    status = _status(pid)
    return [
        *(Path(f"/proc/{pid}/ns/{name}").readlink() for name in _NAMESPACES),
        *map(status.get, _PRIVILEGES),
    ]


def _run_command(connection: socket.socket) -> None:
    try:
        connection, function = _adopt_caller_environment(connection)
        connection.sendall(b" ")
    except (OSError, EOFError, ValueError, KeyError, KeyboardInterrupt):
        os._exit(0)
    code = 1

    @atexit.register  # Exit handlers run in reverse order, so this one runs last.
    def report() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        # Close the output now, so that its reader need not wait while this process's memory is freed.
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


def _adopt_caller_environment(connection: socket.socket) -> tuple[socket.socket, str]:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    caller = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    # Refuse a caller with other namespaces or privileges, so that a sandboxed process cannot escape through
    # the server.
    if _namespaces_and_privileges(caller) != _namespaces_and_privileges(os.getpid()):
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
    own = _install_descriptors(dict(zip(numbers, descriptors, strict=True)), lifeline, connection.detach())
    _die_when_closed(own[0])
    return socket.socket(fileno=own[1]), function


def _die_when_closed(lifeline: int) -> None:
    """Have the kernel kill this process when the caller's end of the pipe closes.

    Nothing is ever written to the pipe.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(lifeline, 1)
        raise EOFError


def _install_descriptors(descriptors: dict[int, int], *own: int) -> list[int]:
    """Move the caller's descriptors to the numbers that they have in the caller.

    Returns the new numbers of `own`.
    """

    def move_above_targets(descriptor: int) -> int:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max(descriptors) + 1)
        os.close(descriptor)
        return moved

    kept = [*map(move_above_targets, own)]
    for number, descriptor in {
        number: move_above_targets(each) for number, each in descriptors.items()
    }.items():
        os.dup2(descriptor, number)
        os.close(descriptor)
    # Reopen the standard streams, because the old objects remember whether they were opened on a terminal, a pipe or
    # a file.
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        buffering = 1 if name == "stderr" or old.write_through or os.isatty(number) else -1
        new = open(number, old.mode, buffering, old.encoding, old.errors, "\n", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
    return kept
