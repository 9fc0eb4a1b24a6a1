"""Records the state of a checkout after setup and build, which is the state in which the agent gets it."""

import marshal
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.staging import entry_of
from idkmesh.execution.workspaces.dotgit import exclusions
from idkmesh.execution.workspaces.folder_stamps import Stamps
from idkmesh.execution.workspaces.safe_reads import copy_out, opened_folder
from idkmesh.execution.workspaces.setups import SetupResult
from idkmesh.execution.workspaces.slot import Slot, SlotState
from idkmesh.execution.workspaces.stamps import differing
from idkmesh.execution.workspaces.tree import CHECKOUT, Tree
from idkmesh.util.disk import write_atomically


@dataclass(frozen=True)
class InitialState:
    """What a checkout held when its agent started. A snapshot compares the checkout with this."""

    stamps: Stamps
    rewritten: dict[str, str]
    """The git entries of the tracked files that setup or build changed.

    If the agent runs the build again and gets the same content, that is not counted as its edit.
    """
    setup_folder: str | None
    """The folder of the cached setup result."""
    by_build: Collection[str]
    """The paths that the build changed."""


def record_initial_state(
    objects: Objects, slot: Slot, tree: Tree, state: SlotState, built: Stamps, setup: SetupResult | None
) -> None:
    """Save the checkout's state after setup and build, so that the agent's edits can be found later.

    `built` has each path's stamp (metadata hash) after the build. Only the stamps that differ from `state` are saved.
    """
    by_build = set() if built is state.stamps else differing(state.stamps, built)
    made = by_build.union(setup.made if setup else ())
    rewritten = {}
    if tracked := [path for path in made if path in tree.files]:
        with objects.scratch() as scratch:
            for path in tracked:
                if content := copy_out(slot.root, path, scratch / "file"):
                    rewritten[path] = entry_of(content, tree.commit)
    stamps = {path: built.get(path) for path in by_build}
    write_atomically(
        slot.initial_state_file, marshal.dumps((stamps, rewritten, str(setup.folder) if setup else None))
    )
    if made:
        # Rewrite .git/info/exclude. Ignore errors, because the build may have removed .git/info or replaced it with a
        # symlink.
        with suppress(OSError), opened_folder(slot.root, f"{CHECKOUT}.git/info") as info:
            os.unlink("exclude", dir_fd=info)
            with os.fdopen(
                os.open("exclude", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=info), "wb"
            ) as file:
                file.write(exclusions(tree, made))
    if by_build:
        slot.wait_for_clock_tick()


def load_initial_state(slot: Slot) -> InitialState:
    stamps = slot.load().stamps
    by_build, rewritten, setup_folder = marshal.loads(slot.initial_state_file.read_bytes())
    for path, stamp in by_build.items():
        if stamp is None:
            stamps.pop(path, None)
        else:
            stamps[path] = stamp
    return InitialState(stamps, rewritten, setup_folder, by_build)
