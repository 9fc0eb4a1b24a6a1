"""The preloader: a fork of the service's process that imports the worker's modules while Temporal starts.

It then forks the first worker, and itself becomes the first fork server, so the three share one set of imports.
The supervisor starts any later worker or fork server as a new program.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from idkmesh.workers.embedded.launch import wait_for_release


class Preloader:
    """The supervisor's side of the preloader."""

    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.pid = pid
        self._channel = channel

    async def run_worker(self, web_socket: int, on_spawn: Callable[[int], None]) -> None:
        """Have the worker forked, and return when it ends, or when the preloader ends without having forked it."""
        loop = asyncio.get_running_loop()
        with self._channel, suppress(ConnectionError):
            socket.send_fds(self._channel, [b" "], [2, web_socket])
            self._channel.setblocking(False)
            if pid := await loop.sock_recv(self._channel, 32):
                on_spawn(int(pid))
                await loop.sock_sendall(self._channel, b" ")
                await loop.sock_recv(self._channel, 1)

    async def wait(self) -> int:
        """Wait until the process ends, and return its exit code."""
        _, status = await asyncio.to_thread(os.waitpid, self.pid, 0)
        return os.waitstatus_to_exitcode(status)


def fork_worker(channel: socket.socket) -> int | None:
    """In the preloader, fork when the supervisor asks.

    Returns the web server's socket in the worker, and None in the preloader. The worker must keep `channel` open,
    because the supervisor takes its closing as the worker's end.
    """
    [web_socket] = wait_for_release(channel)
    if os.fork():
        channel.close()
        os.close(web_socket)
        return None
    # Wait until the supervisor has recorded this process, so that no worker runs that `down` cannot find.
    with suppress(ConnectionError):
        channel.sendall(b"%d" % os.getpid())
        if channel.recv(1):
            return web_socket
    os._exit(0)
