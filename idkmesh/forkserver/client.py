"""Hands a command to the fork server. Every command imports this first, so it has few imports of its own."""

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
    """Yield a path to the fork server's socket that fits the length limit for socket paths, for any home."""
    folder = os.open(f"{home}/service", os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/standby"
    finally:
        os.close(folder)


def interpreter() -> list[object]:
    """The Python settings that are fixed at start-up. A client uses the fork server only if theirs are equal."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("PYTHON"))
    return [sys.prefix, __file__, settings, sys.getfilesystemencoding(), sys.stderr.encoding]


class Fork:
    """A child of the fork server that runs one command.

    It is killed when this object is closed or this process ends.
    """

    def __init__(self, connection: socket.socket, pid: int) -> None:
        self._connection, self._pid = connection, pid
        self._lifeline = os.pipe()

    def close(self) -> None:
        self._connection.close()
        for end in self._lifeline:
            os.close(end)

    @classmethod
    def of(cls, home: str) -> "Fork | None":
        """Connect to the home's fork server.

        Returns None if it does not answer, or runs another installation.
        """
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
        """Call `function`, given as `module:name`, in the fork, with this process's environment.

        `descriptors` maps each file descriptor number in the fork to a descriptor of this process.
        """
        request = function, list(arguments), dict(os.environb), list(descriptors)
        with suppress(ConnectionError):  # The fork was killed. The caller finds that out when it waits.
            socket.send_fds(self._connection, [b" "], [self._lifeline[0], folder, *descriptors.values()])
            self._connection.sendall(marshal.dumps(request))

    def has_started(self) -> bool:
        """Whether the fork has begun the command. If not, the fork did nothing, and the caller may run it instead."""
        with suppress(ConnectionError):
            return bool(self._connection.recv(1))
        return False

    def wait_and_relay_signals(self) -> int | None:
        """Forward Ctrl-C and Ctrl-Z until the fork ends. Returns its exit code, or None if it was killed."""

        def pause(*_: object) -> None:
            self._send(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            self._send(signal.SIGCONT)

        for signal_number, handler in (
            (signal.SIGINT, lambda *_: self._send(signal.SIGINT)),
            (signal.SIGTSTP, pause),
        ):
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, handler)
        with suppress(ConnectionError):
            return next(iter(self._connection.recv(1)), None)
        return None

    def _send(self, signal_number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal_number)


def inherited_descriptors() -> dict[int, int]:
    """The inheritable descriptors: the standard three, and one that the shell passes for each `<(command)`."""
    found = {}
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):
            if os.get_inheritable(number):
                found[number] = number
    return found
