"""Compares a candidate's base with the user's branches, to tell what a merge would bring besides the diff."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import counted
from idkmesh.domain.merging import ExtraCommits
from idkmesh.domain.work import Source
from idkmesh.execution.base_sharing import fetch_base
from idkmesh.execution.git import Repository, branches
from idkmesh.execution.git.process import GitFailed

if TYPE_CHECKING:
    from idkmesh.execution.host import Host

_OUR_BRANCHES = "refs/heads/idkmesh/"


def _is_uncommitted(d: Delegation, source: Source) -> bool:
    first = d.request.work.source
    return bool(first and first.is_uncommitted and first.base == source.base)


async def _committed_base(host: Host, d: Delegation, source: Source) -> str:
    """The base, or the commit beneath it if the base holds uncommitted changes."""
    if not _is_uncommitted(d, source):
        return source.base
    await fetch_base(host, source)
    return await host.mirror(source).objects.git.text("rev-parse", f"{source.base}^")


async def why_base_is_dropped(host: Host, repository: Repository, d: Delegation) -> str | None:
    """A message saying that the candidate's base has left the user's history, or None if the base is still there."""
    assert d.candidate_run and d.request.work.source
    source, first = d.candidate_run.source, d.request.work.source
    base, is_moved = await _committed_base(host, d, source), source.base != first.base
    where = await _missing_from(repository, base, source.branch, is_moved=is_moved)
    if where and is_moved and d.request.after and await repository.refs_with(base):
        # This task follows another task, and its base is that task's approved branch. Check the commit that both
        # tasks started from instead.
        base = await repository.merge_base(base, await _committed_base(host, d, first)) or base
        where = await _missing_from(repository, base, source.branch, is_moved=False)
    return where and (
        f"Its base {base[:12]} is no longer in {where}, so merging would bring back commits that are not in "
        f"the diff. `idkmesh refresh {d.id}` moves the change to the current base."
    )


async def _missing_from(
    repository: Repository, base: str, branch: str | None, *, is_moved: bool
) -> str | None:
    """Name the branch or repository that should contain `base` but does not. None if `base` is not missing."""
    if branch and (tip := (await repository.branch_tips()).get(branch)):
        if tip == base or await repository.reaches(tip, base):
            return None
        # Report the branch only if it once had the base, because `refresh --base` may have chosen a commit that was
        # never on the branch.
        if not is_moved or await repository.was_tip(branch, base):
            return f"the branch {branch}"
    if any(not ref.startswith(_OUR_BRANCHES) for ref in await repository.refs_with(base)):
        return None
    return None if await repository.reaches("HEAD", base) else f"the history of {repository.root}"


async def extra_of(host: Host, repository: Repository, d: Delegation) -> ExtraCommits | None:
    """The commits and paths, besides the candidate's diff, that a merge into the checked-out branch would bring."""
    assert d.candidate_run
    source = d.candidate_run.source
    await fetch_base(host, source)
    into, head = await repository.branch_of(), await repository.resolve()
    with suppress(GitFailed):  # A partial clone may lack the trees.
        commits, paths = await branches.missing_from(
            host.mirror(source).objects, repository, head, source.base
        )
        if commits:
            what = counted(len(commits), "commit")
            if _is_uncommitted(d, source):
                what += ", with the changes that you had not committed"
            return ExtraCommits.of(
                f"Besides the diff, merging it into {into or 'HEAD'} brings {what}", commits, paths
            )
    return None
