"""Creating an approved candidate's branch when the repository is on a user's machine, not on the control host."""

from pathlib import Path

from idkmesh.domain.delegation import Delegation
from idkmesh.execution.branching import branch_outcome
from idkmesh.policy.lifecycle.steps import needs_local_branch
from idkmesh.service.installation import Installation
from idkmesh.workflows.names import Signal


def branch_needs_other_host(installation: Installation, d: Delegation) -> bool:
    """Whether an approved branch is still to be created, in a repository that this machine does not have."""
    return installation.is_multi_host and needs_local_branch(d) and not Path(d.source.repository).is_dir()


async def create_pending_branch(installation: Installation, d: Delegation) -> Delegation:
    """In a cluster, create the approved branch if the repository is here, and wake the workflow."""
    if not (installation.is_multi_host and needs_local_branch(d)) or branch_needs_other_host(installation, d):
        return d
    outcome = await branch_outcome(installation.registry.host, d)
    change = await installation.ledger.commit(
        d.id, lambda change: change.add(outcome) if change.delegation.turn == d.turn else None
    )
    await (await installation.temporal()).signal_best_effort(d.id, Signal.ROOM_MADE)
    return change.delegation
