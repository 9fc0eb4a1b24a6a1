"""Stored results of setup."""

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
from idkmesh.execution.workspaces.tree import CHECKOUT, FOLDER, HOME, Plan
from idkmesh.util.disk import try_lock

_MANIFEST, _PARTIAL = "manifest", "partial"
_FILES_A_BATCH = 256
_COPIERS = 8
_REMEMBERED_ANCESTRY = 256


@dataclass(frozen=True)
class SetupResult:
    folder: Path
    origin: str
    """The commit that it was made on."""
    made: Plan
    """Files, and every folder above them."""
    removed: frozenset[str]
    hosts: frozenset[str]
    time: float
    newer: frozenset[str] = frozenset()
    """Files that differ between the origin and the commit that it is now used for."""

    def downloads(self) -> "SetupResult":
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
    objects: Objects, shelf: Path, commit: str, inputs: tuple[str, ...], using: ExitStack, base: str | None
) -> SetupResult | None:
    """A result on `shelf` whose inputs are the same at `commit`. It stays on disk while `using` is open.

    Setup may have copied anything from its checkout, so a result must have been made in the history of `base`.
    """
    for folder in _by_last_use(shelf, "*"):
        with ExitStack() as attempt:
            if (
                attempt.enter_context(try_lock(folder, shared=True)) is None
                or not (folder / _MANIFEST).exists()
            ):
                continue
            result = SetupResult(folder, **marshal.loads((folder / _MANIFEST).read_bytes()))
            if base and not await _is_ancestor(objects, result.origin, base):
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
    """Remembered, since the agent's checkout and each of the verifier's ask the same."""
    if (answer := ancestor == commit or _ancestry.get((ancestor, commit))) is None:
        if len(_ancestry) > _REMEMBERED_ANCESTRY:
            _ancestry.clear()
        code, _ = await objects.git.run("merge-base", "--is-ancestor", ancestor, commit, ok=(0, 1, 128))
        answer = _ancestry[ancestor, commit] = not code
    return answer


def _matches(patterns: tuple[str, ...], paths: list[str]) -> bool:
    from pathspec import GitIgnoreSpec

    return any(map(GitIgnoreSpec.from_lines(patterns).match_file, paths))


def store_result(
    shelf: Path,
    root: Path,
    *,
    origin: str,
    touched: Plan,
    removed: frozenset[str],
    hosts: frozenset[str],
    start: SetupResult | None,
    using: ExitStack,
) -> SetupResult:
    """Copy what setup `touched` in `root`, on top of its `start`. The caller holds the shelf's lock."""
    inherited = {path: token for path, token in (start.made if start else {}).items() if path not in removed}
    made = _with_folders(inherited | touched)
    partial = shelf / _PARTIAL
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
    result = SetupResult(shelf / secrets.token_hex(8), origin, made, removed, hosts, time.time())
    fields = {name: value for name, value in vars(result).items() if name not in ("folder", "newer")}
    (partial / _MANIFEST).write_bytes(marshal.dumps(fields))
    using.enter_context(try_lock(partial, shared=True))
    partial.rename(result.folder)
    return result


def _with_folders(plan: Plan) -> Plan:
    nearest = {path.rpartition("/")[0] for path in plan} - {""}
    return plan | {folder: FOLDER for each in nearest for folder in (each, *parents(each))}


def _copy_all(source: str, target: str, paths: Sequence[str]) -> list[str]:
    """Returns those that are not kept. Nine tenths of the time are the kernel's, so threads share it."""

    def copy(start: int) -> list[str]:
        batch = paths[start : start + _FILES_A_BATCH]
        return [path for path in batch if not _copy(f"{source}/{path}", f"{target}/{path}")]

    with ThreadPoolExecutor(min(_COPIERS, os.cpu_count() or 1)) as copiers:
        return [path for left in copiers.map(copy, range(0, len(paths), _FILES_A_BATCH)) for path in left]


def _copy(source: str, target: str) -> bool:
    """False for sockets and the like, which are not kept."""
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
    """Half the system calls of `shutil.copy2`, for trees of many small files."""
    reader = os.open(source, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        writer = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777 | stat.S_IRUSR)
        try:
            done = 0
            if sys.platform == "linux":  # Btrfs, XFS and ZFS then share the blocks.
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
    # `Path.glob` fails when another process removes a folder meanwhile.
    for result in map(folder.joinpath, glob.glob(pattern, root_dir=folder)):  # noqa: PTH207
        with suppress(FileNotFoundError):
            if result.name != _PARTIAL:
                used[result] = result.stat().st_mtime
    return dict(sorted(used.items(), key=lambda item: -item[1]))


def spare_results(shelves: Path, *, keep: int, used_since: float = 0) -> Iterator[Path]:
    """Withdraws each result but the `keep` latest, and those unused since then, for the caller to remove."""
    for rank, (folder, used) in enumerate(_by_last_use(shelves, "*/*").items()):
        if rank >= keep or used < used_since:
            with try_lock(folder) as lock:
                if lock is not None:
                    (folder / _MANIFEST).unlink(missing_ok=True)
                    yield folder
    for shelf in list(shelves.glob("*")):
        with try_lock(shelf) as lock:
            if lock is not None:
                yield shelf / _PARTIAL
                with suppress(OSError):
                    shelf.rmdir()
