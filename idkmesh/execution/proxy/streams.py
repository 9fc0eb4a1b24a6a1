"""Copies bytes between a sandbox's loopback ports and sockets outside it."""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

CHUNK_BYTES = 256 * 1024
MAX_CONNECTIONS = 256
_MAX_SOCKET_PATH = 103  # The limit on macOS. Linux allows 107.


@contextmanager
def short_socket_path(path: Path) -> Iterator[str]:
    """Yield a path to the unix socket that fits the system's length limit, using a temporary symlink if needed."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(prefix="idkmesh-", dir="/tmp") as private:
        link = Path(private, "d")
        link.symlink_to(path.parent.absolute())
        yield str(link / path.name)


async def splice(one: Stream, other: Stream) -> None:
    """Copy both ways until both sides are done, or one breaks."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()

    try:
        async with asyncio.TaskGroup() as copies:
            copies.create_task(copy(one[0], other[1]))
            copies.create_task(copy(other[0], one[1]))
    except* OSError:
        pass


def forward_to(path: Path) -> Handler:
    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with short_socket_path(path) as name:
            outside = await asyncio.open_unix_connection(name)
        with closing(outside[1]):
            await splice((reader, writer), outside)

    return forward


@asynccontextmanager
async def serving(listener: socket.socket, handler: Handler) -> AsyncIterator[None]:
    """Serve a listening socket. Leaving the context closes its connections too."""
    connections: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            await handler(reader, writer)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= MAX_CONNECTIONS:  # Each one uses a file descriptor of idkmesh's own process.
            writer.close()
            return
        task = asyncio.create_task(serve(reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)

    server = await asyncio.start_server(accept, sock=listener, backlog=1024)
    try:
        yield
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)  # noqa: TID251
