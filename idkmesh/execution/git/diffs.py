"""Compares two commits. The mirror has no work tree, so a candidate's `.gitattributes` cannot hide a change."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from idkmesh.execution.git.entries import SUBMODULE, TREE, make_entry
from idkmesh.execution.git.names import printable
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import split_records
from idkmesh.util.disk import replacing

Status = Literal["added", "modified", "deleted", "renamed"]
_STATUS: dict[str, Status] = {"A": "added", "M": "modified", "T": "modified", "D": "deleted", "R": "renamed"}
_ABSENT = "000000"
_CACHED_DIFFS = 4


@dataclass(frozen=True)
class FileChange:
    """One changed file, with its line counts and size."""

    path: str
    old_path: str | None
    """Set for a rename."""
    status: Status
    old_mode: str | None
    """Such as `100644`, `100755`, `120000` (symlink) or `160000` (submodule); None where there is no file."""
    new_mode: str | None
    added: int
    deleted: int
    """`added` and `deleted` count lines. Both are 0 for a binary file."""
    binary: bool
    size: int
    """Bytes of the new content; 0 when deleted."""


@dataclass(frozen=True)
class RawChange:
    """One line of `git diff-tree --raw`."""

    old_mode: str
    new_mode: str
    old_id: str
    new_id: str
    status: str
    old_path: str
    path: str

    @property
    def old(self) -> str | None:
        return None if self.old_mode == _ABSENT else make_entry(self.old_mode, self.old_id)

    @property
    def new(self) -> str | None:
        return None if self.new_mode == _ABSENT else make_entry(self.new_mode, self.new_id)


def parse_raw(output: bytes) -> tuple[list[RawChange], list[list[str]]]:
    """Parse the output of `--raw -z`. Also returns the added and deleted line counts, if `--numstat` was given."""
    changes, counts = [], []
    fields = iter(split_records(output))
    for field in fields:
        if field.startswith(":"):
            old_mode, new_mode, old_id, new_id, status = field[1:].split()
            old_path = next(fields)
            path = next(fields) if status[0] == "R" else old_path
            changes.append(RawChange(old_mode, new_mode, old_id, new_id, status[0], old_path, path))
        else:
            *count, path = field.split("\t", 2)
            counts.append(count)
            if not path:  # a rename: its two names follow
                next(fields), next(fields)
    return changes, counts


_diff_cache: dict[tuple[object, ...], bytes] = {}
_last_changes: dict[tuple[Path, str, str], list[FileChange]] = {}


async def _diff_tree(objects: Objects, old: str, new: str, *options: str) -> bytes:
    """Run `git diff-tree`. Recent results are cached, because a run asks for the same diff several times."""
    key = objects.folder, old, new, options
    if (output := _diff_cache.get(key)) is None:
        output = _diff_cache[key] = await objects.git("diff-tree", "-r", "-z", *options, old, new, "--")
        for oldest in list(_diff_cache)[:-_CACHED_DIFFS]:
            _diff_cache.pop(oldest, None)
    return output


async def raw_changes(objects: Objects, old: str, new: str, *, folders: bool = False) -> list[RawChange]:
    """List the changed paths. Renames and line counts are not computed, so git reads no file's content."""
    found = [] if old == new else parse_raw(await _diff_tree(objects, old, new, "-t"))[0]
    return [each for each in found if folders or TREE not in (each.old_mode, each.new_mode)]


async def changes(objects: Objects, base: str, commit: str) -> list[FileChange]:
    """List the changed files. The last list is kept, because the verifier asks for it again after discovery."""
    key = objects.folder, base, commit
    if (found := _last_changes.get(key)) is None:
        found = await _read_changes(objects, base, commit)
        _last_changes.clear()
        _last_changes[key] = found
    return list(found)


async def _read_changes(objects: Objects, base: str, commit: str) -> list[FileChange]:
    raw, counts = parse_raw(await _diff_tree(objects, base, commit, "-M", "--raw", "--numstat"))
    sizes = await objects.sizes(each.new_id for each in raw if each.new and each.new_mode != SUBMODULE)
    return [
        FileChange(
            path=printable(each.path),
            old_path=printable(each.old_path) if each.status == "R" else None,
            status=_STATUS[each.status],
            old_mode=each.old_mode if each.old else None,
            new_mode=each.new_mode if each.new else None,
            added=0 if added == "-" else int(added),
            deleted=0 if deleted == "-" else int(deleted),
            binary=added == "-",
            size=sizes.get(each.new_id, 0),
        )
        for each, (added, deleted) in zip(raw, counts, strict=True)
    ]


async def write_diff(objects: Objects, base: str, commit: str, destination: Path) -> None:
    git = objects.git.with_config("core.quotePath=false")
    with replacing(destination) as temporary, temporary.open("wb") as patch:
        await git("diff-tree", "-p", "-M", "--binary", base, commit, "--", stdout=patch)
