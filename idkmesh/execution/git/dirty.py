"""Turns the user's uncommitted work into a commit in the mirror."""

import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.execution.git.commits import Edit, write_commit
from idkmesh.execution.git.diffs import RawChange, parse_raw
from idkmesh.execution.git.entries import SUBMODULE
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.names import printable
from idkmesh.execution.git.objects import Objects, with_stores
from idkmesh.execution.git.process import GitFailed
from idkmesh.execution.git.repository import Repository


async def commit_dirty_files(
    objects: Objects, repository: Repository, base: str, hidden: Collection[str] = ()
) -> str:
    """Commit the user's uncommitted files on `base`. Returns `base` itself if there are none.

    The new files in `hidden` are left out, and so are their bytecode and editor backups.
    """
    listing = await list_commit(objects, base)
    user_objects = repository.git_dir / "objects"
    with objects.scratch() as scratch:
        changes = await _stage(objects, repository, scratch)
        changes = [
            each for each in changes if each.old or not any(_is_made_from(each.path, h) for h in hidden)
        ]
        if not any(change.path == ".gitmodules" for change in changes):
            # Skip untracked repositories in the work tree, which `git add` would turn into submodules.
            changes = [each for each in changes if each.old or each.new_mode != SUBMODULE]
        if conflicting := [change.path for change in changes if listing.entry(change.path) != change.old]:
            raise UsageError(
                f"You changed {printable(conflicting[0])}, which differs between HEAD and the base. "
                "Use HEAD as the base, or leave out --include-dirty."
            )
        blobs = [each.new_id for each in changes if each.new and each.new_mode != SUBMODULE]
        await objects.copy(blobs, source=[scratch / "objects", user_objects], into=objects.private)
    edits: dict[str, Edit] = {change.path: change.new for change in changes}
    author = await repository.identity()
    commit = await write_commit(
        objects, edits, start=base, parent=base, message="Uncommitted changes", author=author
    )
    return commit or base


def _is_made_from(path: str, original: str) -> bool:
    """Whether `path` is `original`, its Python bytecode, or an editor's copy of it."""
    folder, name = map(re.escape, re.split(r"(?=[^/]*$)", original, maxsplit=1))
    bytecode = rf"(__pycache__/)?{name.removesuffix(re.escape('.py'))}(\.[^/]*)?\.pyc"
    return re.fullmatch(rf"{folder}([.#]*{name}([~#.][^/]*)?|{bytecode})", path) is not None


async def _stage(objects: Objects, repository: Repository, scratch: Path) -> list[RawChange]:
    """`git add --all` with the user's filters and ignore rules, on a copy of the index."""
    index = await repository.git.text("rev-parse", "--path-format=absolute", "--git-path", "index")
    with suppress(FileNotFoundError):
        shutil.copy2(index, scratch / "index")
    (scratch / "objects").mkdir()
    git = with_stores(repository.git, scratch / "objects", [repository.git_dir / "objects"])
    git = git.with_env(GIT_INDEX_FILE=scratch / "index")
    git = git.with_config("core.splitIndex=false", "core.safecrlf=false", f"lfs.storage={objects.lfs}")
    try:
        await git("add", "--all")
    except GitFailed as error:
        raise UsageError(
            f"Your uncommitted files cannot be read ({error.detail}). Fix or ignore that path."
        ) from None
    return parse_raw(await git("diff-index", "--cached", "--raw", "-z", "--no-renames", "HEAD", "--"))[0]
