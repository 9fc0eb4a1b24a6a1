"""Looking at the user's branches: has an approved change been merged, and would a candidate merge?"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.events import Integrated
from idkmesh.domain.merging import MergePreview
from idkmesh.domain.states import State
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git import Mirror, Repository, rewording
from idkmesh.execution.git.process import GitFailed
from idkmesh.execution.merge_preview import extra_of, why_base_is_dropped
from idkmesh.service.installation import Installation

if TYPE_CHECKING:
    from idkmesh.store.transaction import LedgerTransaction

T = TypeVar("T")


async def target_of(d: Delegation) -> tuple[Repository, str, str] | None:
    """The repository, name and tip of the branch that the change would be merged into.

    That is the branch that the task started from or, if that branch is gone, the one that is checked out.
    """
    if d.source.hosted:
        return None
    repository = await Repository.find(Path(d.source.repository))
    tips, checked_out = await repository.branches()
    branch = _target_branch(d, tips, checked_out)
    return (repository, branch, tips[branch]) if branch else None


def _target_branch(d: Delegation, tips: dict[str, str], checked_out: str | None) -> str | None:
    branch = d.source.branch if d.source.branch in tips else checked_out
    return None if branch == d.branch else branch


def _work_of(d: Delegation) -> CandidateReference | None:
    return d.approved_work or (d.candidate_run.candidate if d.candidate_run else None)


async def _ask_mirror(installation: Installation, d: Delegation, ask: Callable[[Mirror], Awaitable[T]]) -> T:
    """Run a query on the mirror. If git fails, as after a restore, load the candidate's bundle and try again."""
    work = _work_of(d)
    assert d.candidate_run and work
    mirror = Mirror(installation.home.mirror_folder(d.source.project))
    try:
        return await ask(mirror)
    except GitFailed:
        await load_bundle(installation.registry.host, d.candidate_run.source, work)
        return await ask(mirror)


def _record_merge(merge: Integrated, change: "LedgerTransaction") -> None:
    if change.delegation.state is State.APPROVED:
        change.add(merge)


async def notice_merge(installation: Installation, d: Delegation) -> Delegation:
    """Record the `integrated` event if the user has merged the approved branch."""
    if d.state is not State.APPROVED or not d.branch or not d.candidate_run or not (work := _work_of(d)):
        return d
    with suppress(IdkmeshError, OSError):  # The repository may be missing only for now.
        if target := await target_of(d):
            repository, branch, tip = target
            base, commit = d.candidate_run.source.base, work.commit
            if await _ask_mirror(installation, d, lambda m: m.is_merged(repository, base, commit, branch)):
                record = partial(_record_merge, Integrated(branch=branch, tip=tip))
                return (await installation.ledger.commit(d.id, record)).delegation
    return d


async def refuse_if_merged(installation: Installation, d: Delegation) -> None:
    """Refuse a decision on an approved change whose merge the merge watcher has not noticed yet."""
    if d.is_on_local_branch and (await notice_merge(installation, d)).state is State.INTEGRATED:
        raise Refused(f"{d.id} is already merged. To change it, start another task.", FailureCode.CONFLICT)


async def _branch_facts(d: Delegation, repository: Repository, tips: dict[str, str]) -> MergePreview:
    if not d.is_on_local_branch or not d.branch or not d.approved_work:
        return MergePreview()
    if d.branch not in tips:
        return MergePreview(deleted_branch=d.branch)
    needs_signature = tips[d.branch] == d.approved_work.commit and await rewording.signs_commits(repository)
    return MergePreview(
        is_unsigned=needs_signature and not await rewording.is_signed(repository.git, tips[d.branch])
    )


async def preview_merge(installation: Installation, d: Delegation) -> MergePreview:
    if not d.candidate_run or not (work := _work_of(d)) or d.source.hosted:
        return MergePreview()
    base, is_clean, extra, dropped = d.candidate_run.source.base, None, None, None
    facts = MergePreview()
    with suppress(IdkmeshError, OSError):  # The repository may be missing only for now.
        repository = await Repository.find(Path(d.source.repository))
        tips, checked_out = await repository.branches()
        facts, target = await _branch_facts(d, repository, tips), _target_branch(d, tips, checked_out)
        if target and target == checked_out and tips[target] == base:
            return facts.model_copy(update={"is_clean": True})
        if not (target and target == checked_out and await repository.reaches(tips[target], base)):
            host = installation.registry.host
            dropped = None if d.branch in tips else await why_base_is_dropped(host, repository, d)
            extra = await extra_of(host, repository, d)
        if target:
            is_clean = await _ask_mirror(
                installation, d, lambda m: m.merges_cleanly(repository, work.commit, target)
            )
    return facts.model_copy(update={"is_clean": is_clean, "extra": extra, "base_dropped": dropped})


async def base_dropped(installation: Installation, d: Delegation) -> str | None:
    """Why the candidate must be refreshed before approval. None if it need not, or the repository is missing."""
    if d.candidate_run and not d.source.hosted:
        with suppress(IdkmeshError, OSError):
            repository = await Repository.find(Path(d.source.repository))
            return await why_base_is_dropped(installation.registry.host, repository, d)
    return None


async def refuse_dropped_base(installation: Installation, d: Delegation) -> None:
    if why := await base_dropped(installation, d):
        raise Refused(f"{d.id} was not approved. {why}", FailureCode.CONFLICT)
