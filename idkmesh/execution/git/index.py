"""Updates a git index to a commit, with as few changes as possible."""

from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.entries import TREE
from idkmesh.execution.git.names import is_repository_path
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import Git, records

# Each edit shifts all later entries of the index, so above this number `read-tree` is faster.
_MAX_EDITS = 1000


async def move_index(objects: Objects, git: Git, current: str | None, commit: str) -> None:
    """Make the index hold `commit`. `current` is the commit that the index holds now, if that is known."""
    if current == commit:
        return
    found = await raw_changes(objects, current, commit, folders=True) if current else []
    changes = [each for each in found if TREE not in (each.old_mode, each.new_mode)]
    # Use `read-tree` if a folder is removed. After `update-index`, the index's tree cache would still hold the
    # folder's name, and would leak that name from another branch.
    drops_folder = any(each.old_mode == TREE and not each.new for each in found)
    # Also use `read-tree` if a path is invalid: `read-tree` raises an error, whereas `update-index` would silently
    # skip the path.
    if (
        0 < len(changes) <= _MAX_EDITS
        and not drops_folder
        and all(is_repository_path(each.path) for each in changes)
    ):
        # Removals first, since a folder may replace a file.
        changes.sort(key=lambda each: each.new is not None)
        edits = records(f"{each.new_mode} {each.new_id}\t{each.path}" for each in changes)
        await git("update-index", "-z", "--index-info", stdin=edits)
    else:
        await git("read-tree", "-i", "--reset", commit)
