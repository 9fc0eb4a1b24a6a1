"""Computes the stamps of one folder's entries. A stamp is an integer that changes whenever its path is modified.

A file's stamp is positive, and is a hash of its change time, inode and size. A folder's stamp is negative, and
encodes its permissions. Helper processes load this file by itself, so it must not import from idkmesh.
"""

import errno
import marshal
import os
import sys
from os import lstat
from stat import S_ISDIR

Stamps = dict[str, int]
Entries = tuple[Stamps, list[str]]
"""The stamp (metadata hash) of each entry in one folder, and the paths of the subfolders."""

UNREADABLE = 0
"""The value used in place of a metadata hash for a folder that cannot be entered, or that is nested too deeply."""
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
MOVED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
"""The errors of a system call whose file has just been deleted, or replaced by another kind of file."""
BATCHES = 128
"""How many parts the folders are divided into when several processes list them."""
_POSITIVE = 2**62 - 1


def stamp_from(status: os.stat_result, root: str, path: str) -> int:
    if not S_ISDIR(status.st_mode):
        return hash((status.st_ctime_ns, status.st_ino, status.st_size)) & _POSITIVE | 1
    try:
        # Count extended attributes, so that adding one, such as a default ACL, counts as a change to the folder.
        extended = len(os.listxattr(f"{root}/{path}", follow_symlinks=False))
    except (OSError, AttributeError):  # macOS has no listxattr
        extended = 0
    return -(status.st_mode | extended << 16)


def open_beneath(root: str, path: str) -> int:
    """Open a folder under `root` without following any symlink. The empty path means `root` itself."""
    folder = os.open(root, OPEN_FOLDER)
    for name in filter(None, path.split("/")):
        try:
            inner = os.open(name, OPEN_FOLDER, dir_fd=folder)
        finally:
            os.close(folder)
        folder = inner
    return folder


def entries_of(root: str, path: str) -> Entries:
    folder, prefix = open_beneath(root, path), f"{path}/" if path else ""
    stamps: Stamps = {}
    subfolders = []
    try:
        for name in os.listdir(folder):  # noqa: PTH208
            inner = prefix + name
            try:
                stamps[inner] = stamp = stamp_from(lstat(name, dir_fd=folder), root, inner)
                if stamp < 0:
                    subfolders.append(inner)
            except PermissionError:
                stamps[inner] = UNREADABLE
            except OSError as error:
                if error.errno not in MOVED:
                    raise
    finally:
        os.close(folder)
    return stamps, subfolders


def entries_of_batches(root: str, paths: list[str], tickets: int) -> dict[str, Entries]:
    """The entries of the folders in each batch whose number this process reads from the pipe `tickets`.

    A folder that cannot be read is skipped, and `scan` handles its error later.
    """
    found = {}
    while ticket := os.read(tickets, 1):
        for path in paths[ticket[0] :: BATCHES]:
            try:
                found[path] = entries_of(root, path)
            except OSError:
                continue
    return found


def helper_main() -> None:
    """The main function of a helper process that `stamps.list_in_parallel` starts."""
    root, paths, tickets = marshal.loads(sys.stdin.buffer.read())
    sys.stdout.buffer.write(marshal.dumps(entries_of_batches(root, paths, tickets), 2))
    sys.stdout.flush()
    os._exit(0)
