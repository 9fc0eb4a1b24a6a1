"""Hands a process's work to the standby. Every command loads this first, so it imports next to nothing."""

import marshal
import os
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

MAX_DESCRIPTORS = 200
_GREETING_SECONDS = 0.5


@contextmanager
def address_in(home: str) -> Iterator[str]:
    """A short name for the socket, however deep the home is."""
    folder = os.open(f"{home}/service", os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/standby"
    finally:
        os.close(folder)


def interpreter() -> list[object]:
    """What a process cannot change once it has started."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("PYTHON"))
    return [sys.prefix, __file__, settings, sys.getfilesystemencoding(), sys.stderr.encoding]


class Fork:
    """A fork of the standby. It is killed when this is closed, or when our process ends."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        self._connection, self._pid = connection, pid
        self._lifeline = os.pipe()

    def close(self) -> None:
        self._connection.close()
        for end in self._lifeline:
            os.close(end)

    @classmethod
    def of(cls, home: str) -> "Fork | None":
        """None unless a standby answers that runs the very same program."""
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError, EOFError, ValueError), address_in(home) as address:
            connection.settimeout(_GREETING_SECONDS)
            connection.connect(address)
            with connection.makefile("rb") as greeting:
                pid, theirs = marshal.load(greeting)
            if theirs == interpreter():
                connection.settimeout(None)
                return cls(connection, pid)
        connection.close()
        return None

    def start(
        self, function: str, arguments: Sequence[str], descriptors: Mapping[int, int], folder: int
    ) -> None:
        """Call `module:function` with our environment. `descriptors` says which of ours it has under which number."""
        request = function, list(arguments), dict(os.environb), list(descriptors)
        with suppress(ConnectionError):  # It was killed, which the caller learns when it waits.
            socket.send_fds(self._connection, [b" "], [self._lifeline[0], folder, *descriptors.values()])
            self._connection.sendall(marshal.dumps(request))

    def has_started(self) -> bool:
        """False if it could not take our place, and has done nothing."""
        with suppress(ConnectionError):
            return bool(self._connection.recv(1))
        return False

    def wait_and_relay_signals(self) -> int | None:
        """Pass Ctrl-C and Ctrl-Z on until it ends. Returns its exit code, or None if it was killed."""

        def pause(*_: object) -> None:
            self._send(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            self._send(signal.SIGCONT)

        for order, handler in (
            (signal.SIGINT, lambda *_: self._send(signal.SIGINT)),
            (signal.SIGTSTP, pause),
        ):
            if signal.getsignal(order) != signal.SIG_IGN:
                signal.signal(order, handler)
        with suppress(ConnectionError):
            return next(iter(self._connection.recv(1)), None)
        return None

    def _send(self, order: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, order)


def inherited_descriptors() -> dict[int, int]:
    """Beyond the usual three, a shell passes one for each `<(command)`."""
    found = {}
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):
            if os.get_inheritable(number):
                found[number] = number
    return found
