"""The list of a control worker's background tasks. Each task's logic is in `service/background`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING

from idkmesh.domain.connection import Kind
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.signed import Decision, Signed
from idkmesh.service.background.merge_watcher import MergeWatcher
from idkmesh.service.background.queue_waker import QueueWaker
from idkmesh.service.background.reconciler import WorkflowReconciler
from idkmesh.service.background.step_waker import wake_relatives
from idkmesh.service.background.writer_waker import WriterWaker
from idkmesh.service.installation import Installation
from idkmesh.store.queues import WakeSet
from idkmesh.store.transaction import LedgerTransaction
from idkmesh.util.aio import gather_or_cancel, on_own_loop
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal

if TYPE_CHECKING:
    from idkmesh.service.background.notifications import Notifier
    from idkmesh.service.forge.poller import Poller

ROUND_SECONDS = 2
FALLBACK_WAKE_SECONDS = 300
MERGE_SECONDS = 5
# Send at most one notification a second, which is Slack's limit.
NOTICE_SECONDS = 1
FORGE_SECONDS = 0.25

log = logging.getLogger(__name__)


class BackgroundTasks:
    """Runs the background tasks, and lets control activities signal other delegations' workflows."""

    def __init__(self, installation: Installation, temporal: Temporal) -> None:
        self._installation = installation
        self._temporal = temporal
        self.reconciler = WorkflowReconciler(installation.home, installation.ledger, temporal)
        self._queues = QueueWaker(installation.ledger, installation.live_registry, temporal)
        self._writers = WriterWaker(installation.ledger, installation.live_registry, temporal)

    async def serve(self) -> None:
        await gather_or_cancel(
            self.reconciler.start_announced(),
            _every(ROUND_SECONDS, self.reconciler.reconcile),
            _every(ROUND_SECONDS, self._queues.wake_on_change),
            # Wake the queues periodically in case a signal was lost, as when a control host dies just after it has
            # freed a slot.
            _every(FALLBACK_WAKE_SECONDS, self.wake_queues),
            # Run the merge, notification and forge tasks on their own event loop. They can block on the ledger's
            # lock, which must not delay this loop's heartbeats.
            on_own_loop(self._serve_outside_world(), "background"),
        )

    async def _serve_outside_world(self) -> None:
        await gather_or_cancel(
            _every(MERGE_SECONDS, MergeWatcher(self._installation).notice_merges),
            _every(NOTICE_SECONDS, self._notify),
            _every(FORGE_SECONDS, self._poll_forges),
        )

    async def after_commit(self, tx: LedgerTransaction) -> None:
        await self._writers.after_commit(tx)
        await wake_relatives(self._installation.ledger, self._temporal, tx)
        if tx.may_wake_a_queue:
            await self.wake_queues(tx.freed)

    async def wake_queues(self, freed: WakeSet | None = None) -> None:
        await self._queues.wake_heads(freed)

    async def send_decision(self, delegation: Delegation, decision: Signed[Decision]) -> None:
        await self._temporal.start(delegation, Signal.DECIDE, decision)

    @cached_property
    def _poller(self) -> "Poller":
        from idkmesh.service.forge.poller import Poller  # A forge's client library is slow to load.

        return Poller(self._installation)

    async def _poll_forges(self) -> None:
        if any(each.kind is Kind.SOURCE for each in self._installation.live_registry.last_valid().profiles):
            await self._poller.start_due_passes()

    @cached_property
    def _notifier(self) -> "Notifier":
        from idkmesh.service.background.notifications import Notifier

        return Notifier(self._installation)

    async def _notify(self) -> None:
        if webhook := self._installation.live_registry.last_valid().config.notifications.webhook:
            await self._notifier.send_next(webhook)


async def _every(seconds: float, task: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await task()
        except Exception as error:  # Temporal or the ledger may be unavailable for a while.
            log.warning("%s will be tried again: %s", task.__name__.strip("_"), error)
        await asyncio.sleep(seconds)
