"""Brings an index to a commit."""

from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.entries import TREE
from idkmesh.execution.git.names import is_repository_path
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import Git, records

# Each edit moves all later entries, so many are slower than reading the tree.
_MOST_EDITS = 1000


async def move_index(objects: Objects, git: Git, held: str | None, commit: str) -> None:
    """`held` is the commit that the index holds now, if any."""
    if held == commit:
        return
    found = await raw_changes(objects, held, commit, folders=True) if held else []
    changes = [each for each in found if TREE not in (each.old_mode, each.new_mode)]
    # After `update-index`, the index's tree cache still names a removed folder, which may be another branch's.
    drops_folder = any(each.old_mode == TREE and not each.new for each in found)
    # `update-index` passes over a path that `read-tree` refuses.
    if (
        0 < len(changes) <= _MOST_EDITS
        and not drops_folder
        and all(is_repository_path(each.path) for each in changes)
    ):
        changes.sort(key=lambda each: each.new is not None)  # A folder may take a removed file's place.
        edits = records(f"{each.new_mode} {each.new_id}\t{each.path}" for each in changes)
        await git("update-index", "-z", "--index-info", stdin=edits)
    else:
        await git("read-tree", "-i", "--reset", commit)
