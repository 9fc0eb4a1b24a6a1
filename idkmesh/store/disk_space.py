"""Detects a full disk directly, because SQLite, git and Temporal report it inconsistently or not at all."""

import asyncio
import os
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError

# Temporal's database and the ledger need about this much to start.
_LEAST_BYTES = 8 * 1024**2
_LEAST_FILES = 32
_WAIT_SECONDS, _POLL_SECONDS = 15, 0.1


class DiskFull(IdkmeshError):
    """The service cannot start until the home's disk has free space."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, FailureCode.TOOL_FAILURE)


def full_disk(home: Path) -> str | None:
    """If the disk that holds `home` is almost full, a message with the cause and the remedy. Otherwise None."""
    try:
        disk = os.statvfs(next(folder for folder in (home, *home.parents) if folder.exists()))
    except OSError:
        return None
    # Root may also use the blocks that a file system reserves.
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    if disk.f_blocks and free < _LEAST_BYTES:
        lack = f"{free // 1024} kB are free"
    elif disk.f_files and disk.f_favail < _LEAST_FILES:
        lack = "it has no inodes left for new files"
    else:
        return None
    return f"The disk that holds {home} is full: {lack}. Free some space there, then try again."


def require_free_space(home: Path) -> None:
    if reason := full_disk(home):
        raise DiskFull(reason)


async def wait_for_free_space(home: Path) -> bool:
    """If the disk is full, wait a short while for space. Returns whether the disk was full.

    A step has only a few tries before it blocks for a person, and a briefly full disk must not use them up.
    """
    if not full_disk(home):
        return False
    for _ in range(round(_WAIT_SECONDS / _POLL_SECONDS)):
        await asyncio.sleep(_POLL_SECONDS)
        if not full_disk(home):
            break
    return True
