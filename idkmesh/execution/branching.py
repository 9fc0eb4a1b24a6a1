"""Making an approved candidate's branch in the user's repository."""

from pathlib import Path

from idkmesh.domain.codes import BlockReason
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused, UsageError
from idkmesh.domain.events import Blocked, BranchCreated
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git import Repository
from idkmesh.execution.git.rewording import differs_only_in_words
from idkmesh.execution.host import Host
from idkmesh.execution.merge_preview import why_base_is_dropped


async def branch_outcome(host: Host, d: Delegation) -> BranchCreated | Blocked:
    """Create the approval's branch, and return the event that records the success or the failure."""
    assert d.approval
    run, work, branch = d.run(d.approval.run), d.approved_work, d.wanted_branch
    assert run.candidate and work
    try:
        if not Path(d.source.repository).is_dir():
            raise UsageError(
                f"{d.source.repository} is gone. If you moved it, put a symlink there, and retry."
            )
        repository = await Repository.find(Path(d.source.repository))
        tips, replaces = await repository.branch_tips(), None
        # An earlier approval's branch is moved, unless the user has committed on it or has it checked out.
        if branch in d.made_branches and tips.get(branch, work.commit) != work.commit:
            if tips[branch] == d.made_branches[branch] and branch not in await repository.checked_out():
                replaces = tips[branch]
            else:
                branch = f"{branch}-r{d.runs.index(run) + 1}"
        # An earlier attempt may have created the branch before being killed.
        if tips.get(branch) != work.commit and (why := await why_base_is_dropped(host, repository, d)):
            raise Refused(why)
        mirror, commit = host.mirror(d.source), await load_bundle(host, run.source, work)
        if work != run.candidate and not await differs_only_in_words(
            mirror.objects, commit, await load_bundle(host, run.source, run.candidate)
        ):
            raise Refused("its commit is not the candidate that was shown. Approve it again.")
        await mirror.create_branch(repository, branch, commit, replaces)
    except (IdkmeshError, OSError) as error:
        return Blocked(
            reason=BlockReason.BRANCH_NOT_MADE, detail=f"It is approved, but has no branch: {error}"
        )
    return BranchCreated(branch=branch, commit=commit)
