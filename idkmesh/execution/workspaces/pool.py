"""The pool of reusable checkouts, called slots.

A slot is in use while a process holds its lock, or while it contains a claim file that reserves it for a run.
"""

import itertools
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from idkmesh.execution.git import Mirror
from idkmesh.execution.git.histories import unused_histories
from idkmesh.execution.sandbox import Sandbox, remove_tree
from idkmesh.execution.workspaces.preparation import KEPT_RESULTS, OWN, SHARED, Preparation
from idkmesh.execution.workspaces.recipe import Recipe
from idkmesh.execution.workspaces.setups import evict_results
from idkmesh.execution.workspaces.slot import Slot
from idkmesh.execution.workspaces.workspace import Workspace
from idkmesh.util.disk import in_thread, try_lock, write_atomically

_DAY = 24 * 3600


class Workspaces:
    """The pool of checkouts of one mirror."""

    def __init__(self, mirror: Mirror, sandbox: Sandbox) -> None:
        self._objects = mirror.objects
        self._sandbox = sandbox
        self._folder = mirror.folder / "checkouts"

    async def prepare(self, holder: str, *, base: str, commit: str, recipe: Recipe, log: Path) -> Workspace:
        """Claim a checkout of `commit` for `holder`, replacing any earlier claim of that holder.

        The claim lasts until `release`, even if this process exits.
        """
        await self.release(holder)
        with self._free_slot() as (slot, lock):
            write_atomically(slot.claim_file(holder), holder.encode())
            try:
                return await self._fill(Workspace(self._objects, slot, base, commit, recipe), lock, log)
            except BaseException:
                slot.claim_file(holder).unlink(missing_ok=True)
                raise

    @asynccontextmanager
    async def borrowed(
        self, *, base: str, commit: str, recipe: Recipe, log: Path, setup_of: str | None = None
    ) -> AsyncIterator[Workspace]:
        """A checkout that is released when the block ends or this process dies.

        `setup_of` names another commit whose setup result may be reused, unless the declared setup inputs differ.
        """
        with self._free_slot() as (slot, lock):
            workspace = Workspace(self._objects, slot, base, commit, recipe)
            workspace = await self._fill(workspace, lock, log, setup_of)
            try:
                yield workspace
            finally:
                workspace.remove_granted_files()

    def held_by(self, holder: str) -> Workspace | None:
        """The checkout that `holder` has claimed. None unless a `prepare` for that holder has finished."""
        held = (
            Workspace.load(self._objects, slot) for slot in self._slots() if slot.claim_file(holder).exists()
        )
        return max(filter(None, held), key=lambda workspace: workspace.claimed_at, default=None)

    async def release(self, holder: str) -> None:
        for slot in self._slots():
            if slot.claim_file(holder).exists() and (workspace := Workspace.load(self._objects, slot)):
                workspace.remove_granted_files()
            slot.claim_file(holder).unlink(missing_ok=True)

    async def prune(self, keep: Callable[[str], bool]) -> int:
        """Delete idle checkouts, checkouts whose holder `keep` rejects, and old setup results.

        Returns the bytes freed.
        """
        freed = 0
        for slot in self._slots():
            with try_lock(slot.folder) as lock:
                if lock is not None and ((holder := slot.holder()) is None or not keep(holder)):
                    slot.ready_file.unlink(missing_ok=True)
                    slot.forget()
                    freed += await in_thread(_remove, slot.folder)
        return freed + await in_thread(lambda: sum(map(_remove, self._leftovers())))

    def _leftovers(self) -> Iterator[Path]:
        objects, now = self._objects, time.time()
        yield from evict_results(objects.folder / OWN, keep=0)
        yield from evict_results(
            objects.folder / SHARED, keep=KEPT_RESULTS[SHARED], used_since=now - 7 * _DAY
        )
        yield from unused_histories(objects)
        packs = (store.glob("pack/tmp_*") for store in (objects.history, objects.private))
        # Also yield temporary files that are over a day old, which killed processes left behind.
        for path in [*objects.scratch_root.glob("*"), *itertools.chain(*packs)]:
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < now - _DAY:
                    yield path

    def _slots(self) -> list[Slot]:
        return [Slot(folder) for folder in self._folder.glob("[0-9]*")]

    @contextmanager
    def _free_slot(self) -> Iterator[tuple[Slot, int]]:
        """Lock the free slot with the lowest number, which is the most likely to hold a recent checkout."""
        for number in itertools.count():
            slot = Slot(self._folder / str(number))
            slot.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with try_lock(slot.folder) as lock:
                if lock is not None and slot.holder() is None:
                    slot.ready_file.unlink(missing_ok=True)
                    yield slot, lock
                    return

    async def _fill(
        self, workspace: Workspace, lock: int, log: Path, setup_of: str | None = None
    ) -> Workspace:
        try:
            workspace = await Preparation(self._sandbox, workspace, lock, log, setup_of).run()
            workspace.save()
        except BaseException:
            workspace.remove_granted_files()
            raise
        return workspace


def _remove(path: Path) -> int:
    """Delete a file or folder, and return the bytes freed."""
    size = path.stat().st_blocks * 512 if path.is_file() else 0
    with suppress(OSError, RecursionError):
        for folder, folders, files in os.walk(path):
            for name in (*folders, *files):
                status = os.lstat(f"{folder}/{name}")
                # Deleting one of several hard links to a pack frees nothing.
                if status.st_nlink == 1 or stat.S_ISDIR(status.st_mode):
                    size += status.st_blocks * 512
    remove_tree(path)
    return size
