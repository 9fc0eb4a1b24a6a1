"""Computes the stamps of one folder's entries. A stamp is an integer that changes whenever its path is modified.

A file's stamp is positive, and is a hash of its change time, inode and size. A folder's stamp is negative, and
encodes its permissions. Helper processes load this file by itself, so it must not import from idkmesh.
"""

import errno
import marshal
import os
import sys
from hashlib import blake2b
from operator import attrgetter
from os import lstat
from stat import S_ISDIR

Stamps = dict[str, int]
Entries = tuple[Stamps, list[str]]
"""The stamp (metadata hash) of each entry in one folder, and the paths of the subfolders."""
Metadata = tuple[dict[str, os.stat_result], Stamps]
"""By name: the status of each file in one folder, and the stamp of each subfolder or unreadable entry."""

UNREADABLE = 0
"""The value used in place of a metadata hash for a folder that cannot be entered, or that is nested too deeply."""
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
MOVED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
"""The errors of a system call whose file has just been deleted, or replaced by another kind of file."""
BATCHES = 128
"""How many parts the folders are divided into when several processes list them."""
_POSITIVE = 2**62 - 1
_signs_of_change = attrgetter("st_ctime_ns", "st_ino", "st_size")


def stamp_from(status: os.stat_result, root: str, path: str) -> int:
    if not S_ISDIR(status.st_mode):
        return hash(_signs_of_change(status)) & _POSITIVE | 1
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
    return _entries(root, path, _metadata(root, path))


def _metadata(root: str, path: str) -> Metadata:
    folder, files, others = open_beneath(root, path), {}, {}
    try:
        for name in os.listdir(folder):  # noqa: PTH208
            try:
                if S_ISDIR((status := lstat(name, dir_fd=folder)).st_mode):
                    others[name] = stamp_from(status, root, f"{path}/{name}")
                else:
                    files[name] = status
            except PermissionError:
                others[name] = UNREADABLE
            except OSError as error:
                if error.errno not in MOVED:
                    raise
    finally:
        os.close(folder)
    return files, others


def _entries(root: str, path: str, metadata: Metadata) -> Entries:
    (files, others), prefix = metadata, f"{path}/" if path else ""
    stamps = {(inner := prefix + name): stamp_from(status, root, inner) for name, status in files.items()}
    stamps.update((prefix + name, stamp) for name, stamp in others.items())
    return stamps, [prefix + name for name, stamp in others.items() if stamp < 0]


def _digest(metadata: Metadata) -> bytes:
    """Changes when any entry does. The hash is cryptographic, because a sandbox chooses the names."""
    files, others = metadata
    content = "/".join(files), list(map(_signs_of_change, files.values())), others
    return blake2b(marshal.dumps(content, 2), digest_size=16).digest()


def list_batches(
    root: str, known: list[tuple[str, bytes | None]], tickets: int
) -> dict[str, tuple[bytes, Entries] | None]:
    """List the folders in each batch whose number this process reads from the pipe `tickets`.

    `known` has each folder with its last digest. A folder gets None if that digest still holds, and otherwise its new
    digest and entries. A folder that cannot be read is skipped, and `scan` handles its error later.
    """
    found = {}
    while ticket := os.read(tickets, 1):
        for path, last in known[ticket[0] :: BATCHES]:
            try:
                digest = _digest(metadata := _metadata(root, path))
            except OSError:
                continue
            found[path] = None if digest == last else (digest, _entries(root, path, metadata))
    return found


def helper_main() -> None:
    """The main function of a helper process that `stamps.list_in_parallel` starts."""
    sys.stdout.buffer.write(marshal.dumps(list_batches(*marshal.loads(sys.stdin.buffer.read())), 2))
    sys.stdout.flush()
    os._exit(0)
