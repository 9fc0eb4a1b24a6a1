"""Safely reads and deletes the files that a sandboxed command left behind.

They may include symlinks, named pipes, folders without permissions and very deep trees.
"""

import asyncio
import os
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_SCRATCH = "sandbox-tmp"


def read_untrusted_file(folder: Path, relative: str, max_bytes: int) -> bytes | None:
    """The first `max_bytes` of a regular file in `folder`, or None when there is no such file."""
    try:
        root = os.path.realpath(folder)
        *parents, name = Path(os.path.realpath(Path(root, relative), strict=True)).relative_to(root).parts
        # Open one path component at a time without following symlinks, because the command may still be running and
        # may have added a symlink since the path was resolved.
        with ExitStack() as opened:
            fd = os.open(root, _FOLDER)
            opened.callback(os.close, fd)
            for parent in parents:
                fd = os.open(parent, _FOLDER, dir_fd=fd)
                opened.callback(os.close, fd)
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
            opened.callback(os.close, fd)
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                return None
            with os.fdopen(fd, "rb", closefd=False) as file:
                return file.read(min(max_bytes, status.st_size))
    except (OSError, ValueError, RecursionError):
        return None


def remove_tree(path: Path) -> None:
    """Remove `path`, whatever it is, if it is there. No command may still be running in it."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    fd = os.open(path, _FOLDER)
    try:
        # The tree may be deeper than the recursion and open-file limits, so walk it with one descriptor.
        waiting = [_remove_files(fd)]
        while waiting[-1] or len(waiting) > 1:
            if waiting[-1]:
                os.chmod(waiting[-1][-1], 0o700, dir_fd=fd)
                fd = _enter_folder(fd, waiting[-1][-1])
                waiting.append(_remove_files(fd))
            else:
                waiting.pop()
                fd = _enter_folder(fd, "..")
                os.rmdir(waiting[-1].pop(), dir_fd=fd)
    finally:
        os.close(fd)
    path.rmdir()


@asynccontextmanager
async def scratch_folder(parent: Path) -> AsyncIterator[Path]:
    """Make a temporary folder in `parent`. On exit, delete it and any such folders that dead processes left there."""
    scratch = Path(tempfile.mkdtemp(prefix=f"{_SCRATCH}.{os.getpid()}.", dir=parent))
    try:
        yield scratch
    finally:
        await asyncio.to_thread(_remove_scratch, scratch)


def _remove_scratch(scratch: Path) -> None:
    """Delete `scratch` and the temporary folders of dead processes.

    Errors are ignored, so that a folder that cannot be deleted does not fail the command.
    """
    with suppress(OSError):
        remove_tree(scratch)
    for other in scratch.parent.glob(f"{_SCRATCH}.*.*"):
        with suppress(OSError, ValueError):
            try:
                os.kill(int(other.name.split(".")[1]), 0)
            except ProcessLookupError:
                remove_tree(other)


def _enter_folder(fd: int, name: str) -> int:
    entered = os.open(name, _FOLDER, dir_fd=fd)
    os.close(fd)
    return entered


def _remove_files(fd: int) -> list[str]:
    """Delete everything in the open folder except its subfolders, and return the subfolders' names."""
    folders = []
    for entry in list(os.scandir(fd)):
        if entry.is_dir(follow_symlinks=False):
            folders.append(entry.name)
        else:
            os.unlink(entry.name, dir_fd=fd)
    return folders
