"""Starting or signalling the workflows of many delegations."""

from collections.abc import Iterable

from idkmesh.domain.delegation import Delegation
from idkmesh.store.ledger import Ledger
from idkmesh.util.aio import gather_or_cancel
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal

_AT_ONCE = 16


async def start_workflows(
    ledger: Ledger, temporal: Temporal, ids: Iterable[str], signal: Signal | None = None
) -> None:
    """Make sure that each of these delegations, if it is open, has a workflow, and send it the signal."""

    def load(names: list[str]) -> list[Delegation]:
        return [ledger.get(name) for name in names]

    waiting = list(ids)
    for first in range(0, len(waiting), _AT_ONCE):
        some = await ledger.read(load, waiting[first : first + _AT_ONCE])
        await gather_or_cancel(*(temporal.start(d, signal) for d in some if d.is_open))
