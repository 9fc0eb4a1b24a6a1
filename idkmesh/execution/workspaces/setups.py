"""The cache of setup results: the files that `setup` wrote in a checkout and its home."""

import glob
import marshal
import os
import secrets
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.names import parents
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.sandbox import remove_tree
from idkmesh.execution.workspaces.caches import is_download
from idkmesh.execution.workspaces.tree import CHECKOUT, FOLDER, HOME, ContentPlan
from idkmesh.util.disk import try_lock

_MANIFEST, _PARTIAL = "manifest", "partial"
_FILES_PER_BATCH = 256
_COPIERS = 8
_ANCESTRY_CACHE_SIZE = 256


@dataclass(frozen=True)
class SetupResult:
    """What one run of `setup` created and removed, and the hosts that it reached."""

    folder: Path
    origin: str
    """The commit on which setup ran."""
    made: ContentPlan
    """The files that setup wrote, and every folder above them."""
    removed: frozenset[str]
    hosts: frozenset[str]
    time: float
    outages: frozenset[str] = frozenset()
    """The package index failures that setup met, although it exited with 0. A result with any is never reused."""
    lacks_packages: bool = False
    """Whether those index failures probably kept some packages from being installed."""
    newer: frozenset[str] = frozenset()
    """The files that differ between `origin` and the commit for which the result is being reused."""

    def downloads(self) -> "SetupResult":
        """The part of this result that consists of download caches in the home."""
        files = {
            path: token
            for path, token in self.made.items()
            if token != FOLDER and path.startswith(HOME) and is_download(path.removeprefix(HOME))
        }
        return replace(self, made=_with_folders(files), removed=frozenset(), newer=frozenset())

    def restore(self, paths: Sequence[str], root: Path) -> None:
        _copy_all(f"{self.folder}/files", str(root), paths)

    def overlaps(self, path: str) -> bool:
        """Whether applying the result would hide a change to this file."""
        if path in self.made or path in self.removed:
            return True
        return any(each in self.removed or self.made.get(each, FOLDER) != FOLDER for each in parents(path))


async def find_result(
    objects: Objects,
    cache_folder: Path,
    commit: str,
    inputs: tuple[str, ...],
    using: ExitStack,
    base: str | None,
) -> SetupResult | None:
    """Find a cached setup result whose input files are unchanged at `commit`.

    The result cannot be evicted while `using` is open. If `base` is given, the result must come from `base` or an
    ancestor, because setup may have copied files from its checkout, which would leak another branch.
    """
    for folder in _by_last_use(cache_folder, "*"):
        with ExitStack() as attempt:
            if (
                attempt.enter_context(try_lock(folder, shared=True)) is None
                or not (folder / _MANIFEST).exists()
            ):
                continue
            result = SetupResult(folder, **marshal.loads((folder / _MANIFEST).read_bytes()))
            if result.outages or (base and not await _is_ancestor(objects, result.origin, base)):
                continue
            changed = [each.path for each in await raw_changes(objects, result.origin, commit)]
            newer = frozenset(CHECKOUT + path for path in changed)
            if not changed or not (_matches(inputs, changed) or any(map(result.overlaps, newer))):
                os.utime(folder)
                using.push(attempt.pop_all())
                return replace(result, newer=newer)
    return None


_ancestry: dict[tuple[str, str], bool] = {}


async def _is_ancestor(objects: Objects, ancestor: str, commit: str) -> bool:
    """Whether `commit` descends from `ancestor`. Cached, because every checkout for one task asks the same."""
    if (answer := ancestor == commit or _ancestry.get((ancestor, commit))) is None:
        if len(_ancestry) > _ANCESTRY_CACHE_SIZE:
            _ancestry.clear()
        code, _ = await objects.git.run("merge-base", "--is-ancestor", ancestor, commit, ok=(0, 1, 128))
        answer = _ancestry[ancestor, commit] = not code
    return answer


def _matches(patterns: tuple[str, ...], paths: list[str]) -> bool:
    from pathspec import GitIgnoreSpec

    return any(map(GitIgnoreSpec.from_lines(patterns).match_file, paths))


def store_result(
    cache_folder: Path,
    root: Path,
    *,
    origin: str,
    touched: ContentPlan,
    removed: frozenset[str],
    hosts: frozenset[str],
    outages: frozenset[str],
    lacks_packages: bool,
    start: SetupResult | None,
    using: ExitStack,
) -> SetupResult:
    """Cache the files that setup `touched` in `root`, together with the `start` result that setup began with.

    The caller must hold the lock on `cache_folder`.
    """
    inherited = {path: token for path, token in (start.made if start else {}).items() if path not in removed}
    made = _with_folders(inherited | touched)
    partial = cache_folder / _PARTIAL
    remove_tree(partial)
    (partial / "files").mkdir(parents=True)
    fresh = []
    for path in sorted(made):
        target = f"{partial}/files/{path}"
        if made[path] == FOLDER:
            Path(target).mkdir()
        elif start and path not in touched:
            os.link(f"{start.folder}/files/{path}", target, follow_symlinks=False)
        else:
            fresh.append(path)
    for path in _copy_all(str(root), f"{partial}/files", fresh):
        del made[path]
    result = SetupResult(
        cache_folder / secrets.token_hex(8),
        origin,
        made,
        removed,
        hosts,
        time.time(),
        outages,
        lacks_packages,
    )
    fields = {name: value for name, value in vars(result).items() if name not in ("folder", "newer")}
    (partial / _MANIFEST).write_bytes(marshal.dumps(fields))
    using.enter_context(try_lock(partial, shared=True))
    partial.rename(result.folder)
    return result


def _with_folders(plan: ContentPlan) -> ContentPlan:
    nearest = {path.rpartition("/")[0] for path in plan} - {""}
    return plan | {folder: FOLDER for each in nearest for folder in (each, *parents(each))}


def _copy_all(source: str, target: str, paths: Sequence[str]) -> list[str]:
    """Copy files, and return the paths that were skipped.

    Threads help, since 90% of the time is spent in the kernel.
    """

    def copy(start: int) -> list[str]:
        batch = paths[start : start + _FILES_PER_BATCH]
        return [path for path in batch if not _copy(f"{source}/{path}", f"{target}/{path}")]

    with ThreadPoolExecutor(min(_COPIERS, os.cpu_count() or 1)) as copiers:
        return [path for left in copiers.map(copy, range(0, len(paths), _FILES_PER_BATCH)) for path in left]


def _copy(source: str, target: str) -> bool:
    """Copy a file or symlink. Returns False for a socket, pipe or device, which is skipped."""
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)  # noqa: PTH115, PTH211 - Path would rewrite the link's text
    elif stat.S_ISREG(status.st_mode):
        if not status.st_mode & stat.S_IRUSR:
            Path(source).chmod(status.st_mode & 0o777 | stat.S_IRUSR)
        _copy_file(source, target, status)
    else:
        return False
    return True


def _copy_file(source: str, target: str, status: os.stat_result) -> None:
    """Copy with half the system calls of `shutil.copy2`, which matters for trees of many small files."""
    reader = os.open(source, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        writer = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777 | stat.S_IRUSR)
        try:
            done = 0
            if sys.platform == "linux":  # On Btrfs, XFS and ZFS, copy_file_range shares the blocks.
                with suppress(OSError):
                    done = os.copy_file_range(reader, writer, status.st_size)
            while done < status.st_size and (chunk := os.pread(reader, min(status.st_size, 1 << 20), done)):
                done += os.write(writer, chunk)
            os.utime(writer, ns=(status.st_atime_ns, status.st_mtime_ns))
        finally:
            os.close(writer)
    finally:
        os.close(reader)


def _by_last_use(folder: Path, pattern: str) -> dict[Path, float]:
    used = {}
    # Use `glob.glob`, because `Path.glob` raises if another process removes a folder during the search.
    for result in map(folder.joinpath, glob.glob(pattern, root_dir=folder)):  # noqa: PTH207
        with suppress(FileNotFoundError):
            if result.name != _PARTIAL:
                used[result] = result.stat().st_mtime
    return dict(sorted(used.items(), key=lambda item: -item[1]))


def evict_results(cache_root: Path, *, keep: int, used_since: float = 0) -> Iterator[Path]:
    """Invalidate old results, and yield their folders for the caller to delete.

    A result is old if it is not among the `keep` most recently used, or was last used before `used_since`.
    """
    for rank, (folder, used) in enumerate(_by_last_use(cache_root, "*/*").items()):
        if rank >= keep or used < used_since:
            with try_lock(folder) as lock:
                if lock is not None:
                    (folder / _MANIFEST).unlink(missing_ok=True)
                    yield folder
    for cache_folder in list(cache_root.glob("*")):
        with try_lock(cache_folder) as lock:
            if lock is not None:
                yield cache_folder / _PARTIAL
                with suppress(OSError):
                    cache_folder.rmdir()
