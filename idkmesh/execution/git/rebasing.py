"""Git operations for a person who edits a candidate: adding a work tree, checking ancestry and rebasing."""

from collections.abc import Iterable
from pathlib import Path

from idkmesh.domain.errors import Refused, UsageError
from idkmesh.execution.git.branches import is_unrelated, send_commit
from idkmesh.execution.git.commits import squashed
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.mirror import Mirror
from idkmesh.execution.git.names import printable
from idkmesh.execution.git.objects import read_sizes
from idkmesh.execution.git.process import GitFailed, split_records
from idkmesh.execution.git.repository import Repository

_EPOCH = "@0 +0000"


async def add_worktree(mirror: Mirror, repository: Repository, commit: str, folder: Path) -> None:
    """Check a commit out in a new work tree, detached so that no branch is added. No git hook runs on the files."""
    if await is_unrelated(mirror.objects, repository, commit):
        raise Refused(
            f"{repository.root} shares no history with this candidate, so nothing was written there. "
            "Use the task's own repository, or move the change to this one with `idkmesh refresh`."
        )
    await send_commit(mirror.objects, repository, commit)
    try:
        await repository.git("worktree", "add", "--quiet", "--detach", "--", folder, commit)
    except GitFailed as error:
        raise UsageError(f"git cannot make a work tree at {folder}: {error.detail}") from None


async def refuse_oversized(
    limits: ChangeLimits, repository: Repository, commit: str, bases: Iterable[str], *, with_dirty: bool
) -> None:
    """Raise if a person's change exceeds `limits`.

    The change is measured in their repository, so that an oversized change is never copied to the mirror.
    """
    present = await read_sizes(repository.git, bases)
    if present and (base := await repository.merge_base(commit, *present)):
        await limits.check_commit(repository.git, base, commit)
    if with_dirty:
        sizes = await repository.uncommitted_sizes()
        limits.check_count(len(sizes))
        limits.check_sizes(sizes)


async def without_hidden_files(mirror: Mirror, base: str, commit: str) -> str:
    """Squash `commit` onto `base` if an intermediate commit has a file that the final diff does not show."""
    objects = mirror.objects
    if await objects.git.text("rev-parse", f"{commit}^@") == base:
        return commit
    options = ("-z", "--format=", "--name-only", "--no-renames")
    touched = set(split_records(await objects.git("log", *options, commit, f"^{base}", "--")))
    if touched - {""} <= {each.path for each in await raw_changes(objects, base, commit)}:
        return commit
    return await squashed(objects, base, commit)


async def merge_base(mirror: Mirror, one: str, other: str) -> str | None:
    return (await mirror.objects.git("merge-base", one, other, ok=(0, 1))).decode().strip() or None


async def is_ancestor(mirror: Mirror, ancestor: str, commit: str) -> bool:
    return await merge_base(mirror, ancestor, commit) == ancestor


async def rebase(mirror: Mirror, commit: str, base: str, onto: str) -> tuple[str | None, tuple[str, ...]]:
    """Rebase the change from `base` to `commit` onto `onto`, as one commit.

    Returns that commit, and the paths that have conflict markers. The commit is None if `onto` already has the
    whole change.
    """
    git = mirror.objects.git
    described = await git("log", "-1", "--format=%an%x00%ae%x00%B", commit, "--")
    name, email, message = described.decode(errors="replace").split("\0", 2)
    git = git.with_env(
        GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_COMMITTER_NAME=name, GIT_COMMITTER_EMAIL=email
    )
    # Merge with a temporary commit that has the tree of `onto` and the parent `base`. The merge base is then
    # `base`, so only the candidate's change is moved, however the two histories are related. Conflict markers
    # name that commit, so it has a fixed date, which makes the merged tree the same each time.
    undated = git.with_env(GIT_AUTHOR_DATE=_EPOCH, GIT_COMMITTER_DATE=_EPOCH)
    stand_in = await undated.text("commit-tree", "-p", base, "-m", "base", f"{onto}^{{tree}}")
    try:
        merged = await git(
            "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", stand_in, commit, ok=(0, 1)
        )
    except GitFailed as error:
        raise UsageError(
            f"The change cannot be moved ({error.detail[:200]}). This needs git 2.38 or later."
        ) from None
    tree, *conflicts = split_records(merged)
    if not conflicts and tree == await mirror.tree_of(onto):
        return None, ()
    moved = await git.text("commit-tree", "-p", onto, tree, stdin=message.encode())
    return moved, tuple(map(printable, filter(None, conflicts)))
