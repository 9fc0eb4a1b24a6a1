"""Locks and writes that stay consistent if the process is killed at any point."""

import asyncio
import fcntl
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def try_lock(folder: Path, *, shared: bool = False) -> Iterator[int | None]:
    """Try to lock `folder`. Yields the lock's file descriptor, or None if the folder is locked already or is gone.

    The kernel releases the lock when its holder dies, so a lock is never stale. The holder may delete the folder.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        yield None
        return
    try:
        held = False
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            held = os.path.samestat(os.fstat(descriptor), folder.stat())
        yield descriptor if held else None
    finally:
        os.close(descriptor)


@asynccontextmanager
async def locked(folder: Path) -> AsyncIterator[int]:
    """Make `folder` and wait for its lock."""
    delay = 0.001
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with try_lock(folder) as descriptor:
            if descriptor is not None:
                yield descriptor
                return
        await asyncio.sleep(delay)
        delay = min(delay * 2, 0.05)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def read_words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except FileNotFoundError:
        return []


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but if the caller is cancelled, wait for the thread to finish first.

    Otherwise the caller could release a lock while the thread still changes the files that the lock protects.
    """
    task = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
