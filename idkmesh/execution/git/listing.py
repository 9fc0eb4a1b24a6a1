"""Lists the paths in a commit, with a cache of recent listings."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.entries import ATTRIBUTES, SYMLINK, id_of, mode_of
from idkmesh.execution.git.lfs import POINTER_LIMIT, Pointer
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import Git, GitFailed, records, split_records
from idkmesh.util.aio import gather_or_cancel

_MAX_CACHED_PATHS = 300_000


@dataclass(eq=False)
class Listing:
    """The files, folders, submodules and LFS pointers of one commit. Files and submodules map to git entries."""

    files: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    submodules: dict[str, str] = field(default_factory=dict)
    lfs: dict[str, Pointer] = field(default_factory=dict)
    uses_lfs: bool = False

    def entry(self, path: str) -> str | None:
        return self.files.get(path) or self.submodules.get(path)

    def add(self, entries: Iterable[tuple[str, str]]) -> None:
        for entry, path in entries:
            if entry[7] == "b":
                self.files[path] = entry
            elif entry[7] == "t":
                self.folders.add(path)
            else:
                self.submodules[path] = entry


_remembered: dict[tuple[tuple[Path, str], str], Listing] = {}


async def list_commit(objects: Objects, commit: str) -> Listing:
    """List a commit. The result is cached and shared by the whole process, so callers must not modify it."""
    # The cache key includes the user's attributes, because they decide which files are in LFS.
    mirror = objects.folder, Conversion.load(objects).attributes
    listing = _remembered.pop((mirror, commit), None)
    if listing is None:
        _, listing = await gather_or_cancel(
            objects.commit(commit), _list_from_cached(objects, mirror, commit)
        )
        listing = listing or await _list_in_full(objects, commit)
        listing.uses_lfs |= "filter=lfs" in mirror[1]
        if listing.uses_lfs:
            listing.lfs = await _pointers(objects, commit, listing)
    while sum(len(each.files) + 1000 for each in _remembered.values()) > _MAX_CACHED_PATHS:
        del _remembered[next(iter(_remembered))]
    _remembered[mirror, commit] = listing
    return listing


async def _list_in_full(objects: Objects, commit: str) -> Listing:
    listing, output = Listing(), await objects.git("ls-tree", "-r", "-t", "-z", commit)
    await asyncio.to_thread(listing.add, (record.partition("\t")[::2] for record in split_records(output)))
    listing.uses_lfs = ATTRIBUTES.encode() in output and await _uses_lfs(objects, listing)
    return listing


async def _list_from_cached(objects: Objects, mirror: tuple[Path, str], commit: str) -> Listing | None:
    """Build the listing by applying a diff to the last cached listing, which is fast for nearby commits.

    Returns None if any cached listing has submodules, because the last listing may then be a submodule's.
    """
    earlier = [(known, each) for (where, known), each in _remembered.items() if where == mirror]
    if not earlier or any(each.submodules for _, each in earlier):
        return None
    known, old = earlier[-1]
    try:
        changes = await raw_changes(objects, known, commit, folders=True)
    except GitFailed:  # The mirror was deleted and made again.
        return None
    listing = Listing(dict(old.files), set(old.folders), uses_lfs=old.uses_lfs)
    for change in (change for change in changes if change.old):
        listing.files.pop(change.path, None)
        listing.folders.discard(change.path)
    listing.add((change.new, change.path) for change in changes if change.new)
    if any(change.path.endswith(ATTRIBUTES) for change in changes):
        listing.uses_lfs = await _uses_lfs(objects, listing)
    return listing


async def _uses_lfs(objects: Objects, listing: Listing) -> bool:
    rules = await objects.blobs(
        id_of(entry) for path, entry in listing.files.items() if path.endswith(ATTRIBUTES)
    )
    return any(b"filter=lfs" in text for text in rules.values())


async def _pointers(objects: Objects, commit: str, listing: Listing) -> dict[str, Pointer]:
    with objects.scratch() as scratch:
        git = objects.git.in_work_tree(scratch, scratch / "index")
        await git("read-tree", commit)
        filters = await attributes(git, listing.files, "--cached", "filter")
    ids = {
        path: id_of(listing.files[path])
        for path, found in filters.items()
        if found["filter"] == "lfs" and mode_of(listing.files[path]) != SYMLINK
    }
    sizes = await objects.sizes(ids.values())
    small = await objects.blobs(each for each, size in sizes.items() if size < POINTER_LIMIT)
    return {path: pointer for path, each in ids.items() if (pointer := Pointer.parse(small.get(each, b"")))}


async def attributes(git: Git, paths: Iterable[str], *arguments: str) -> dict[str, dict[str, str]]:
    """Run `git check-attr`. Returns the attributes that are specified, for each path that has any."""
    fields = split_records(await git("check-attr", "-z", "--stdin", *arguments, stdin=records(paths)))
    found: dict[str, dict[str, str]] = {}
    for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if value != "unspecified":
            found.setdefault(path, {})[name] = value
    return found
