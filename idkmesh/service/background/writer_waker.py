"""Signalling the workflows of test writers, and of the delegations that wait for their tests."""

from idkmesh.activities.admit import admit_before_others
from idkmesh.connectors.registry import LiveRegistry
from idkmesh.domain.delegation import Delegation
from idkmesh.policy import admission
from idkmesh.service.background.signalling import start_workflows
from idkmesh.store.capacity import awaited_writers
from idkmesh.store.ledger import Ledger
from idkmesh.store.transaction import LedgerTransaction
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal


class WriterWaker:
    """Signals a test writer's workflow when the delegation that it works for changes, and the other way round."""

    def __init__(self, ledger: Ledger, registry: LiveRegistry, temporal: Temporal) -> None:
        self._ledger = ledger
        self._registry = registry
        self._temporal = temporal

    async def after_commit(self, tx: LedgerTransaction) -> None:
        """Signal the workflows that this transaction affects.

        Where possible this looks at the delegation's state and not at the new events. A retried activity adds no
        event, but must still send the signal.
        """
        d = tx.delegation
        if d.writer and d.writer.delegation:
            await self._wake_writer(d, d.writer.delegation, tx)
        if d.writer_outcome:
            waiting = (each.delegation.id for each in tx.changed_relatives if each.awaited_tests)
            await self._signal(list(waiting), Signal.ROOM_MADE)
        if tx.may_wake_a_queue and tx.freed.connections:
            await self._hand_over_slot()

    async def _wake_writer(self, d: Delegation, name: str, tx: LedgerTransaction) -> None:
        if d.is_stopping_writer:
            # This signal interrupts the activity that observes the run. The workflow then finds the stop request.
            await self._signal([name], Signal.WORKER_RESTARTED)
        elif not d.writer_runs and not d.writer_outcome and d.live_run and not d.live_run.handle:
            await self._signal([name], None)
        elif any(each.delegation.id == name for each in tx.changed_relatives):
            await self._temporal.signal_best_effort(name, Signal.ROOM_MADE)

    async def _hand_over_slot(self) -> None:
        """Give a freed slot to a test writer whose tests a finished candidate is waiting for.

        Otherwise test writers get a slot only after all queued implementers.
        """
        registry = self._registry.last_valid()
        if not admission.has_test_writer(registry.profiles):
            return
        for name in await self._ledger.read(self._awaited):
            tx = await self._ledger.commit(name, lambda tx: admit_before_others(tx, registry))
            if tx.events:
                await self._signal([name], Signal.ROOM_MADE)
                break

    def _awaited(self) -> list[str]:
        with self._ledger.database.reading() as connection:
            return awaited_writers(connection)

    async def _signal(self, names: list[str], signal: Signal | None) -> None:
        await start_workflows(self._ledger, self._temporal, names, signal)
