"""Builds a git object directory (a "store") for each imported commit, with only that commit's history.

The mirror's main object directories mix every branch and candidate, so a sandbox is given a per-commit store instead.
A commit's store consists of hard links to the packs of its nearest ancestor's store, plus one pack with the commits
in between. A new base therefore costs only as much as the commits that it adds, however long the history is.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import lines
from idkmesh.util.disk import locked, try_lock

# The ancestors this many commits back also get an object store, called an anchor. The store of an older commit or a
# sibling branch can then reuse a nearby anchor's packs.
_ANCHOR_DISTANCES = (8192, 512, 32)
_ANCHOR = "anchor"
_PACKS_BEFORE_REPACK = 24
_UNUSED_SECONDS = 7 * 24 * 3600


def pack_files(store: Path) -> set[str]:
    return set(os.listdir(f"{store}/pack"))  # noqa: PTH208 - this runs for every checkout, and Path is slower


def link_packs(source: Path, store: Path) -> set[str]:
    """Hard-link the packs of `source` into `store`, and return their file names.

    Git sees a pack as soon as its .idx file exists, so the .idx files are linked last.
    """
    names = pack_files(source)
    for name in sorted(names - pack_files(store), key=lambda name: name.endswith(".idx")):
        os.link(f"{source}/pack/{name}", f"{store}/pack/{name}")
    return names


async def repack(objects: Objects, store: Path, max_packs: int) -> None:
    if sum(name.endswith(".idx") for name in pack_files(store)) > max_packs:
        await objects.writing_to(store)(
            "repack", "-d", "-n", "-q", "--geometric=2", "--no-write-bitmap-index"
        )


class HistoryBuilder:
    """Builds per-commit stores from the objects in `source`. The caller must hold the lock on `objects.imports`."""

    def __init__(self, objects: Objects, source: Path) -> None:
        self._objects, self._source = objects, source
        self._is_import = source != objects.history
        self.is_partial = not self._is_import or any(source.glob("pack/*.promisor"))
        """Whether the source may lack objects, as a partial clone does."""

    async def build(self, commit: str) -> bool:
        """Build the object stores of the commit and of a few of its ancestors. False if the source lacks the commit."""
        folder = self._objects.histories
        folder.mkdir(exist_ok=True)
        for depth in (_ANCHOR_DISTANCES[-1], _ANCHOR_DISTANCES[0]):
            chain = await self._first_parents(commit, depth + 1)
            nearest = next((n for n, each in enumerate(chain) if (folder / each).is_dir()), None)
            if nearest is not None or len(chain) <= depth:
                break
        nearest_distance = len(chain) if nearest is None else nearest
        # If stores exist but none is for an ancestor, history was rewritten or this is another branch. The next
        # base is then likely to have the same parent, so build a store for the parent too.
        parent = (1,) if nearest is None and any(folder.iterdir()) else ()
        ancestor = None if nearest is None else chain[nearest]
        for distance in (*_ANCHOR_DISTANCES, *parent, 0):
            if distance < nearest_distance:
                await self._make(chain[distance], ancestor, is_anchor=distance > 0)
                ancestor = chain[distance]
        return bool(chain)

    async def build_tags(self, commit: str, tags: bytes) -> None:
        """Put the commit's tags in a separate object store, so that later bases do not inherit a deleted tag."""
        if (store := _tag_store(self._objects, tags)) and not store.is_dir():
            with self._objects.scratch() as scratch:
                revisions = [*_tag_ids(tags), f"^{commit}"]
                await self._objects.copy(revisions, source=[self._source], into=scratch / "store")
                self._add_to_mirror(scratch / "store")
                (scratch / "store").rename(store)

    async def complete_tree(self, commit: str, store: Path) -> bool:
        """Add the commit's files that a partial clone has fetched since the import. False if some are still missing."""
        objects = self._objects
        missing = ("rev-list", "--objects", "--no-walk", "--quiet", "--missing=print", commit, "--")
        if not await objects.writing_to(store)(*missing):
            return True
        with objects.scratch() as scratch:
            await objects.copy([(await objects.commit(commit)).tree], source=[self._source], into=scratch)
            self._add_to_mirror(scratch)
            link_packs(scratch, store)
        return not await objects.writing_to(store)(*missing)

    async def _first_parents(self, commit: str, count: int) -> list[str]:
        git = self._objects.writing_to(
            self._objects.history, reading=[self._source] if self._is_import else []
        )
        options = ("--first-parent", f"--max-count={count}", "--ignore-missing")
        return (await git.text("rev-list", *options, commit, "--")).split()

    async def _make(self, commit: str, ancestor: str | None, *, is_anchor: bool) -> None:
        objects, revisions = self._objects, [commit, f"^{ancestor}"] if ancestor else [commit]
        with objects.scratch() as scratch:
            store = scratch / "store"
            (store / "pack").mkdir(parents=True)
            if self.is_partial:
                await objects.copy(revisions, source=[self._source, objects.history], into=store)
            else:
                git = objects.writing_to(store, reading=[self._source, objects.history])
                await git(
                    "pack-objects",
                    "--quiet",
                    "--revs",
                    "--window=0",
                    store / "pack" / "pack",
                    stdin=lines(revisions),
                )
            self._add_to_mirror(store)
            if ancestor:
                link_packs(objects.histories / ancestor, store)
                await repack(objects, store, _PACKS_BEFORE_REPACK)
            if objects.is_imported(commit):
                await self.complete_tree(commit, store)
            if is_anchor:
                (store / _ANCHOR).touch()
            store.rename(objects.histories / commit)

    def _add_to_mirror(self, store: Path) -> None:
        """Also link imported packs into the mirror's main store, so that deleting a per-commit store loses nothing."""
        if self._is_import:
            link_packs(store, self._objects.history)


async def link_history(objects: Objects, imported: str, target: Path) -> set[str]:
    """Hard-link the packs with an imported commit's history and tags into `target`. Returns their names."""
    tags = objects.tags_of(imported)
    stores = list(filter(None, (objects.histories / imported, _tag_store(objects, tags))))
    while True:
        with ExitStack() as held:
            if all(held.enter_context(try_lock(store, shared=True)) is not None for store in stores):
                for store in stores:
                    os.utime(store)
                return set().union(*(link_packs(store, target) for store in stores))
        async with locked(objects.imports):
            builder = HistoryBuilder(objects, objects.history)
            if not await builder.build(imported):
                raise objects.missing(imported)
            await builder.build_tags(imported, tags)


def unused_histories(objects: Objects) -> Iterator[Path]:
    """Move aside the per-commit object stores that were unused for a week, and yield each for the caller to delete."""
    with try_lock(objects.imports) as lock:
        if lock is None:
            return
        used = {store: store.stat().st_mtime for store in objects.histories.glob("*")}
        # Always keep the two most recently used stores, normally one for a commit and one for its tags.
        for store in sorted(used, key=used.__getitem__)[:-2]:
            if used[store] < time.time() - _UNUSED_SECONDS and not (store / _ANCHOR).exists():
                with try_lock(store) as held, objects.scratch() as scratch:
                    if held is not None:
                        yield store.rename(scratch / "store")


def _tag_ids(tags: bytes) -> list[str]:
    return sorted({line.split()[0].decode() for line in tags.splitlines()})


def _tag_store(objects: Objects, tags: bytes) -> Path | None:
    digest = hashlib.sha256(lines(_tag_ids(tags))).hexdigest()[:32]
    return objects.histories / f"tags-{digest}" if tags else None
