"""Telling queued delegations that they may be able to start."""

from datetime import UTC, datetime

from idkmesh.connectors.registry import LiveRegistry
from idkmesh.domain.errors import IdkmeshError
from idkmesh.service.background.signalling import start_workflows
from idkmesh.store.capacity import all_queued, first_of_each_queue
from idkmesh.store.disabled import switched_at
from idkmesh.store.ledger import Ledger
from idkmesh.store.queues import WakeSet
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal


class QueueWaker:
    """Signals queued workflows when a slot, a budget or the configuration may let them through."""

    def __init__(self, ledger: Ledger, registry: LiveRegistry, temporal: Temporal) -> None:
        self._ledger = ledger
        self._registry = registry
        self._temporal = temporal
        self._conditions: object = None
        self._request_served: str | None = None

    async def wake_heads(self, freed: WakeSet | None = None) -> None:
        """Wake the first delegation in each queue that can use the capacity in `freed`, or in every queue if None."""
        try:
            heads = await self._ledger.read(self._heads, freed)
            await start_workflows(self._ledger, self._temporal, heads, Signal.ROOM_MADE)
        except IdkmeshError:
            self._conditions = None  # The next call of `wake_on_change` then wakes every queue.

    async def wake_on_change(self) -> None:
        """Wake the queues after a config edit, midnight, a drain, an outage's end, or another process's request."""
        await self._recheck_outages()
        drain_set_at, requested_at = await self._ledger.read(
            lambda: (self._ledger.drain_set_at(), self._ledger.wake_up_requested_at())
        )
        # Compare versions and timestamps, not the settings themselves, so that a setting which was changed and
        # changed back between two calls is still noticed.
        conditions = (
            self._registry.version(),
            datetime.now(UTC).date(),
            self._registry.last_valid().probes.recovered_at,
            drain_set_at,
            switched_at(self._registry.home),
        )
        if conditions != self._conditions:
            waiting = await self._ledger.read(self._all_waiting)
            await start_workflows(self._ledger, self._temporal, waiting, Signal.ROOM_MADE)
            self._conditions = conditions
        elif requested_at != self._request_served:
            await self.wake_heads()
        self._request_served = requested_at

    async def _recheck_outages(self) -> None:
        """While tasks are queued, probe the servers that were down. A recovery changes `recovered_at`."""
        registry = self._registry.last_valid()
        if (due := registry.probes.due_for_recheck()) and await self._ledger.read(self._all_waiting):
            await registry.health_for_admission(due)

    def _heads(self, freed: WakeSet | None) -> set[str]:
        with self._ledger.database.reading() as connection:
            return first_of_each_queue(connection, freed)

    def _all_waiting(self) -> list[str]:
        with self._ledger.database.reading() as connection:
            return list(dict.fromkeys([*all_queued(connection), *first_of_each_queue(connection)]))
