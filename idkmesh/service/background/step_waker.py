"""Starting and signalling the workflows of a plan's steps, and of the whole that waits for them."""

from idkmesh.domain.states import State
from idkmesh.service.background.signalling import start_workflows
from idkmesh.store.ledger import Ledger
from idkmesh.store.transaction import LedgerTransaction
from idkmesh.util.aio import gather_or_cancel
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal


async def wake_relatives(ledger: Ledger, temporal: Temporal, tx: LedgerTransaction) -> None:
    """Start the delegations that `tx` created, and tell those that it changed to read the ledger again.

    If the worker dies before this, the reconciler finds the workflows that are missing or out of date.
    """
    d = tx.delegation
    if not (d.plan_progress or d.request.step or d.request.parts):
        return
    # Do not wake the whole's workflow for each change of a working step, unless the whole's own state changed.
    is_at_work = d.request.step and d.is_open and d.state is not State.BLOCKED
    changed = {
        each.delegation.id: each.delegation.is_open
        for each in tx.changed_relatives
        if each.delegation.state is not each.state_before or not is_at_work
    }
    # A retried activity adds no event, but must still stop the agents of a cancelled whole.
    if d.plan_progress and not d.is_open:
        changed |= {record.delegation: True for record in d.plan_progress.records if record.is_stopping}
    await gather_or_cancel(
        start_workflows(ledger, temporal, tx.created),
        start_workflows(ledger, temporal, [name for name in changed if changed[name]], Signal.LEDGER_CHANGED),
        *(temporal.signal_best_effort(name, Signal.LEDGER_CHANGED) for name in changed if not changed[name]),
    )
