"""Reads files from a folder that a sandbox may be changing at the same time. No symlink is followed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from idkmesh.execution.git.commits import Content
from idkmesh.execution.git.entries import EXECUTABLE, FILE, SYMLINK
from idkmesh.execution.workspaces.folder_stamps import MOVED, open_beneath

SIZE_LIMIT = 2 * 1024**3


@contextmanager
def opened_folder(root: Path, path: str) -> Iterator[int]:
    folder = open_beneath(str(root), path)
    try:
        yield folder
    finally:
        os.close(folder)


def copy_out(root: Path, path: str, copy: Path, limit: int = SIZE_LIMIT) -> Content | None:
    """Copy one file or symlink to `copy`. None if `path` is neither. Raises `OSError(EFBIG)` above `limit` bytes."""
    parent, _, name = path.rpartition("/")
    with ExitStack() as opened:
        try:
            folder = opened.enter_context(opened_folder(root, parent))
            mode = os.lstat(name, dir_fd=folder).st_mode
            if stat.S_ISLNK(mode):
                return Content(SYMLINK, os.readlink(os.fsencode(name), dir_fd=folder))
            if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
                return None
            source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        except OSError as error:
            if error.errno in MOVED:
                return None
            raise
        opened.callback(os.close, source)
        status = os.fstat(source)
        if not stat.S_ISREG(status.st_mode):
            return None
        if (left := status.st_size) > limit:
            raise OSError(errno.EFBIG, "File too large", path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as target:
            while left and (chunk := os.read(source, min(left, 1 << 20))):
                left -= target.write(chunk)
    return Content(EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE, copy)
