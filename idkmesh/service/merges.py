"""Looking at the user's branches: has an approved change been merged, and would a candidate merge?"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.events import Integrated
from idkmesh.domain.states import State
from idkmesh.execution.git import Mirror, Repository
from idkmesh.service.installation import Installation
from idkmesh.store.ledger import Change


async def target_of(d: Delegation) -> tuple[Repository, str, str] | None:
    """The branch that the task started from or, if there is none any more, the one that is checked out."""
    if d.source.hosted:
        return None
    repository = await Repository.find(Path(d.source.repository))
    tips = await repository.branch_tips()
    branch = d.source.branch if d.source.branch in tips else await repository.branch_of()
    return (repository, branch, tips[branch]) if branch in tips and branch != d.branch else None


def _mirror(installation: Installation, d: Delegation) -> Mirror:
    return Mirror(installation.home.mirror_folder(d.source.project))


def _record_merge(merge: Integrated, change: Change) -> None:
    if change.delegation.state is State.APPROVED:
        change.add(merge)


async def notice_merge(installation: Installation, d: Delegation) -> Delegation:
    """Records `integrated` if the person has merged the branch."""
    if d.state is not State.APPROVED or not d.branch or not d.current or not d.current.candidate:
        return d
    with suppress(IdkmeshError, OSError):  # A repository that is away may come back.
        if target := await target_of(d):
            repository, branch, tip = target
            if await _mirror(installation, d).is_merged(
                repository, d.current.source.base, d.current.candidate.commit, branch
            ):
                record = partial(_record_merge, Integrated(branch=branch, tip=tip))
                return (await installation.ledger.commit(d.id, record)).delegation
    return d


async def merges_cleanly(installation: Installation, d: Delegation) -> bool | None:
    """None when there is nothing to merge, or no way to tell."""
    if not d.current or not d.current.candidate:
        return None
    with suppress(IdkmeshError, OSError):
        if target := await target_of(d):
            repository, branch, tip = target
            commit = d.current.candidate.commit
            return tip == d.current.source.base or await _mirror(installation, d).merges_cleanly(
                repository, commit, branch
            )
    return None
