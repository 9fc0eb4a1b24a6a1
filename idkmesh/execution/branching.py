"""Making an approved candidate's branch in the user's repository."""

from pathlib import Path

from idkmesh.domain.codes import BlockReason
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused, UsageError
from idkmesh.domain.events import Blocked, BranchCreated
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git import Repository
from idkmesh.execution.host import Host
from idkmesh.execution.merge_preview import why_base_is_dropped


async def branch_outcome(host: Host, d: Delegation) -> BranchCreated | Blocked:
    """Create the branch `idkmesh/ID`, and return the event that records the success or the failure."""
    assert d.approval
    run, branch = d.run(d.approval.run), f"idkmesh/{d.id}"
    assert run.candidate
    try:
        if not Path(d.source.repository).is_dir():
            raise UsageError(
                f"{d.source.repository} is gone. If you moved it, put a symlink there, and retry."
            )
        repository = await Repository.find(Path(d.source.repository))
        # An earlier attempt may have created the branch before being killed.
        is_made = (await repository.branch_tips()).get(branch) == run.candidate.commit
        if not is_made and (why := await why_base_is_dropped(host, repository, d)):
            raise Refused(why)
        commit = await load_bundle(host, run.source, run.candidate)
        await host.mirror(d.source).create_branch(repository, branch, commit)
    except (IdkmeshError, OSError) as error:
        return Blocked(
            reason=BlockReason.BRANCH_NOT_MADE, detail=f"It is approved, but has no branch: {error}"
        )
    return BranchCreated(branch=branch, commit=commit)
