"""Finds the paths that a sandbox modified, without reading any content or following any symlink.

Each file has a "stamp": a hash of its metadata, including the change time (ctime), which no program can set. After
`wait_for_clock_tick`, any write, chmod, link or rename therefore changes the stamp.
"""

import marshal
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from idkmesh.execution.workspaces.folder_stamps import (
    BATCHES,
    MOVED,
    UNREADABLE,
    Entries,
    Stamps,
    entries_of,
    list_batches,
    stamp_from,
)

T = TypeVar("T")
FolderListings = dict[str, Entries]
"""The entries of each folder that has already been listed."""

PATHS_PER_PROCESS = 8_000
"""With fewer paths than this, starting a helper process takes longer than it saves."""
_MAX_PROCESSES = 8
_DEPTH_LIMIT = 200
_REMEMBERED_CHECKOUTS = 4
_HELPER = (
    *(sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c"),
    "import sys; sys.path.append(sys.argv[1]); import folder_stamps; folder_stamps.helper_main()",
    Path(__file__).parent,
)


def stamp_of(root: Path, path: str) -> int:
    return stamp_from(os.lstat(f"{root}/{path}"), str(root), path)


def scan(root: Path, enter: Callable[[str, int], bool], listings: FolderListings | None = None) -> Stamps:
    """Return the metadata hash of each path under `root`, descending only into the folders that `enter` accepts.

    Files may change during the scan. A folder that is already in `listings` is not listed again. The others are added
    to `listings`.
    """
    listings = {} if listings is None else listings
    top, pending = entries_of(str(root), "")
    found = dict(top)
    while pending:
        path = pending.pop()
        try:
            if path.count("/") == _DEPTH_LIMIT:
                found[path] = UNREADABLE
            elif enter(path, found[path]):
                stamps, folders = listings[path] = listings.get(path) or entries_of(str(root), path)
                found |= stamps
                pending += folders
        except PermissionError:
            found[path] = UNREADABLE
        except OSError as error:
            if error.errno not in MOVED:
                raise
            del found[path]
    return found


def list_known_folders(root: Path, known: Stamps, is_wanted: Callable[[str], object]) -> FolderListings:
    """Listings for `scan` to start from: those of the wanted folders among the paths of an earlier scan."""
    folders = [path for path, stamp in known.items() if stamp < 0]
    wanted = list(filter(is_wanted, folders))
    return list_in_parallel(root, wanted, len(known) * len(wanted) // max(len(folders), 1))


def list_in_parallel(root: Path, folders: Collection[str], paths: int) -> FolderListings:
    """List `folders`, which hold about `paths` entries, with up to one process for each core.

    Threads would not help, because of the GIL. Returns nothing if there are too few entries to share out.
    """
    shares = min(os.cpu_count() or 1, _MAX_PROCESSES, paths // PATHS_PER_PROCESS)
    if shares < 2:
        return {}
    earlier, helpers = _earlier_listings(root), []
    last = earlier.copy()  # Another thread may be listing the same checkout.
    known = [(path, last[path][0] if path in last else None) for path in sorted(folders)]
    with ExitStack() as stack:
        # Each process takes the next batch when it is free, so that none waits for a slower one.
        tickets, dispenser = os.pipe()
        stack.callback(os.close, tickets)
        with open(dispenser, "wb") as pipe:  # noqa: PTH123
            pipe.write(bytes(range(BATCHES)))
        with suppress(OSError):  # If a helper cannot start, the other processes take its share.
            for _ in range(1, shares):
                request = stack.enter_context(tempfile.TemporaryFile())
                request.write(marshal.dumps((str(root), known, tickets)))
                request.seek(0)
                helper = subprocess.Popen(_HELPER, stdin=request, stdout=subprocess.PIPE, pass_fds=[tickets])
                helpers.append(stack.enter_context(helper))
        found = list_batches(str(root), known, tickets)
        for helper in helpers:
            assert helper.stdout
            with suppress(EOFError, ValueError):
                found |= marshal.loads(helper.stdout.read())
    listed = {path: new or last[path] for path, new in found.items()}
    if len(earlier) > 3 * len(listed):  # Most of those folders are probably gone.
        earlier.clear()
    earlier.update(listed)
    return {path: entries for path, (_, entries) in listed.items()}


@lru_cache(maxsize=_REMEMBERED_CHECKOUTS)
def _earlier_listings(root: Path) -> dict[str, tuple[bytes, Entries]]:
    """The digest and entries of each folder when it was last listed. An unchanged folder is cheaper to confirm."""
    return {}


def differing(before: Mapping[str, T], after: Mapping[str, T]) -> set[str]:
    return {path for path, _ in before.items() ^ after.items()}


def wait_for_clock_tick(clock: Path) -> None:
    """Wait until the file system's clock advances, so that any later change gets a new change time."""
    clock.touch()
    start = clock.stat().st_ctime_ns
    while True:
        clock.touch()
        if clock.stat().st_ctime_ns != start:
            return
        time.sleep(0.001)
