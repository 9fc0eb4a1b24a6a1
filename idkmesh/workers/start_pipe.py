"""A named pipe that tells this home's control worker about a new delegation.

The pipe spares `run` from importing Temporal's client, which takes longer than the rest of the command. A
lost message only causes a delay, because the worker also polls the ledger for new delegations.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from idkmesh.store.home import Home


def _pipe(home: Home) -> Path:
    return home.folder("service") / "doorbell"


def request_start(home: Home, delegation_id: str) -> bool:
    """Send the delegation's id to the worker. Returns False if no worker reads the pipe."""
    try:
        with open(os.open(_pipe(home), os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:  # noqa: PTH123
            return bool(pipe.write(f"{delegation_id}\n".encode()))
    except OSError:
        return False


async def start_requests(home: Home) -> AsyncIterator[list[str]]:
    """Yield the ids that were sent since the last read.

    No id is split: each write is atomic, and each read empties the pipe.
    """
    with suppress(FileExistsError):
        os.mkfifo(_pipe(home), 0o600)
    reader = asyncio.StreamReader()
    # Open for writing too. Otherwise the pipe would reach end of file whenever no command has it open.
    with _pipe(home).open("r+b", buffering=0) as pipe:
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        while received := await reader.read(2**24):
            yield received.decode().split()
