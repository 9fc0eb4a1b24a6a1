"""Launches the service's process in two steps: it first loads its modules, and starts work only when released.

A command that will probably need the service can therefore have it load beside the command's own imports. Until
the release, the process changes nothing. This module is imported before the command line, so it imports little.
"""

import atexit
import fcntl
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress


class Launch:
    """A service process for one home. It is killed if this process exits without releasing it."""

    def __init__(self, home: str, log: int = subprocess.DEVNULL) -> None:
        self.home = home
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "idkmesh.cli.service"],
                env=os.environ | {"IDKMESH_HOME": home},
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        atexit.register(self.abandon)

    def release(self, log: int) -> None:
        """Let the process start the service, with its output going to the file descriptor `log`."""
        atexit.unregister(self.abandon)
        with self._channel, suppress(ConnectionError):  # The caller notices that the process has ended.
            socket.send_fds(self._channel, [b" "], [log])

    def abandon(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)


_ahead: list[Launch] = []


def launch_ahead(home: str) -> None:
    """Launch the process now, for a later call of `start_service`."""
    with suppress(OSError):
        # Of several commands that start at once, only one launches ahead. It keeps the lock until it exits.
        fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        _ahead.append(Launch(os.path.realpath(home)))


def abandon_ahead() -> None:
    """End the process that was launched ahead, because another command has started the service."""
    while _ahead:
        _ahead.pop().abandon()


def start_service(home: str, log: int) -> subprocess.Popen[bytes]:
    """Release the process that was launched ahead for this home, or else a new one."""
    launch = _ahead.pop() if _ahead else None
    if not (launch and launch.home == home and launch.process.poll() is None):
        launch = Launch(home, log)
    launch.release(log)
    return launch.process


def wait_for_release(channel: socket.socket) -> list[int]:
    """Wait in the launched process, and send its output to the first file descriptor that arrives.

    Returns the other descriptors. Exits if the launching process has ended.
    """
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 2)
    if not descriptors:
        os._exit(0)
    log, *others = descriptors
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    return others
