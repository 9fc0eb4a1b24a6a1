"""Resets a pooled checkout, so that nothing from its previous use remains."""

import os
import shutil

from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.entries import ATTRIBUTES, EXECUTABLE, mode_of
from idkmesh.execution.git.index import move_index
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import Git, records
from idkmesh.execution.sandbox import remove_tree
from idkmesh.execution.workspaces.setups import SetupResult
from idkmesh.execution.workspaces.slot import Slot, SlotState
from idkmesh.execution.workspaces.stamps import FolderListings, differing, list_known_folders, scan, stamp_of
from idkmesh.execution.workspaces.tree import FOLDER, ContentPlan, Part, Tree
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.disk import in_thread

_LFS_CONTENT = "content of "
# The key in `SlotState.indexes` that records the git attributes from outside the commit, such as
# .git/info/attributes, with which the files were checked out.
_OUTSIDE_ATTRIBUTES = "attributes"


class Reset:
    """Makes a slot hold exactly one commit and one setup result, and writes only the paths that differ."""

    def __init__(
        self, objects: Objects, slot: Slot, lock: int, tree: Tree, setup: SetupResult | None
    ) -> None:
        self._objects, self._slot, self._tree, self._setup = objects, slot, tree, setup
        self._git = Git(slot.folder, objects.git.env, locks=(lock,))

    async def run(self) -> SlotState:
        slot = self._slot
        listings = slot.recent_listings()
        before = await in_thread(self._begin)
        (state, missing), _ = await gather_or_cancel(
            in_thread(self._clear, before, listings), self._read_trees(before)
        )
        await in_thread(self._make_folders, state, missing)
        for part in self._tree.parts:
            await self._check_out(part, state, missing)
        await in_thread(self._finish, state, missing)
        await in_thread(slot.save, state)
        return state

    def _begin(self) -> SlotState:
        """Load the checkout's saved state, then delete its file, so that a crash in this reset forces a full reset."""
        slot = self._slot
        before = slot.load()
        slot.forget()
        if not before.plan:
            remove_tree(slot.folder / "indexes")
        for folder in (slot.root, slot.folder / "indexes"):
            folder.mkdir(exist_ok=True)
        return before

    async def _read_trees(self, before: SlotState) -> None:
        # Do not reuse git indexes that version 0.1.0 wrote, because they may still name another branch's folders.
        # That version's saved state lacks this key.
        reusable = before.indexes if _OUTSIDE_ATTRIBUTES in before.indexes else {}
        for part in self._tree.parts:
            index = self._slot.index_file(part)
            indexed_commit = reusable.get(part.prefix) if index.exists() else None
            await move_index(
                self._objects, self._git.with_env(GIT_INDEX_FILE=index), indexed_commit, part.commit
            )

    def _plan(self) -> ContentPlan:
        plan = self._tree.files | dict.fromkeys(self._tree.folders, FOLDER)
        for part in self._tree.parts:
            for path, pointer in part.listing.lfs.items():
                if pointer.file_in(self._objects.lfs).exists():
                    plan[part.prefix + path] = _LFS_CONTENT + part.listing.files[path]
        if self._setup:
            for path in self._setup.removed:
                plan.pop(path, None)
            plan |= self._setup.made
        return plan

    def _clear(self, before: SlotState, listings: FolderListings) -> tuple[SlotState, list[str]]:
        """Remove the paths that were modified or are no longer wanted. Returns the paths to create, parents first."""
        root, plan, stamps = self._slot.root, self._plan(), before.stamps
        fresh = list_known_folders(root, stamps, lambda path: path not in listings)
        found = scan(root, lambda path, stamp: stamps.get(path) == stamp, listings | fresh)
        replanned = differing(before.plan, plan)
        stale = differing(stamps, found) | replanned
        # A changed .gitattributes can alter how any file below it is checked out, so write those files again.
        if affected_folders := tuple(
            path.removesuffix(ATTRIBUTES) for path in replanned if path.endswith(f"/{ATTRIBUTES}")
        ):
            stale.update(
                path
                for path in self._tree.files
                if path.startswith(affected_folders) and plan.get(path) != FOLDER
            )
        attributes = Conversion.load(self._objects).attributes
        if attributes != before.indexes.get(_OUTSIDE_ATTRIBUTES, ""):
            stale.update(path for path in self._tree.files if plan.get(path) != FOLDER)
        for path in sorted(stale, reverse=True):
            if found.pop(path, None) is not None:
                remove_tree(root / path)
        indexes = {part.prefix: part.commit for part in self._tree.parts} | {_OUTSIDE_ATTRIBUTES: attributes}
        state = SlotState(plan, found, indexes, before.origin, before.changed | stale)
        return state, sorted(path for path in stale if path in plan)

    def _make_folders(self, state: SlotState, missing: list[str]) -> None:
        for path in missing:
            if state.plan[path] == FOLDER:
                (self._slot.root / path).mkdir()

    async def _check_out(self, part: Part, state: SlotState, missing: list[str]) -> None:
        start, files, work_tree = len(part.prefix), part.listing.files, self._slot.root / part.prefix
        inside = [(path[start:], state.plan[path]) for path in missing if path.startswith(part.prefix)]
        if plain := [path for path, planned in inside if files.get(path) == planned]:
            git = self._git.in_work_tree(work_tree, self._slot.index_file(part))
            # It is safe to run git in this work tree, since every file that an earlier use modified has been
            # removed.
            await git.with_config("checkout.workers=0")(
                "checkout-index", "-f", "-u", "-z", "--stdin", stdin=records(plain)
            )
        for path, planned in inside:
            if path in part.listing.lfs and planned.startswith(_LFS_CONTENT):
                await in_thread(
                    shutil.copyfile, part.listing.lfs[path].file_in(self._objects.lfs), work_tree / path
                )
                (work_tree / path).chmod(0o755 if mode_of(files[path]) == EXECUTABLE else 0o644)

    def _finish(self, state: SlotState, written: list[str]) -> None:
        root, setup = self._slot.root, self._setup
        if setup:
            setup.restore([path for path in written if setup.made.get(path, FOLDER) != FOLDER], root)
            # Make changed sources newer than the cached setup result. Build tools and Python's bytecode cache
            # compare modification times, some in whole seconds.
            later = int(setup.time) + 1
            for path in setup.newer & self._tree.files.keys():
                if (root / path).lstat().st_mtime < later:
                    os.utime(root / path, (later, later), follow_symlinks=False)
                    written.append(path)
        state.stamps.update((path, stamp_of(root, path)) for path in written)
        state.changed = state.changed.union(written)
