"""Keeping Temporal's workflows consistent with the ledger, which is the source of truth."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import select
from temporalio.client import WorkflowExecution
from temporalio.common import SearchAttributeKey
from temporalio.service import RPCError

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.states import AT_WORK, NEEDS_A_PERSON, State
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.execution.run_folder import RunFolder
from idkmesh.service.background.signalling import start_workflows
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger
from idkmesh.store.schema import delegations
from idkmesh.store.summaries import summaries
from idkmesh.workers import start_pipe
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import SearchAttribute, Signal

FULL_ROUND_SECONDS = 600
COUNTED_PER_SECOND = 100

# A delegation can stay in these states for days, so there may be thousands of them.
_IDLE_STATES = (*sorted(NEEDS_A_PERSON), State.APPROVED)
_STATE = SearchAttributeKey.for_keyword(SearchAttribute.STATE)

log = logging.getLogger(__name__)


class Difference(NamedTuple):
    """A delegation whose state differs between the ledger and its workflow.

    A state of None means that the ledger has no such open delegation, or that no workflow is running.
    """

    delegation: str
    in_ledger: str | None
    in_workflow: str | None

    def __str__(self) -> str:
        workflow = f"its workflow is at `{self.in_workflow}`" if self.in_workflow else "it has no workflow"
        return f"{self.delegation} is {self.in_ledger or 'not open'} in the ledger, but {workflow}"


class WorkflowReconciler:
    """Starts the workflows that are missing, and makes those that disagree with the ledger read it again.

    A workflow can be terminated or lost with Temporal's database, and the ledger can be restored from a backup.
    """

    def __init__(self, home: Home, ledger: Ledger, temporal: Temporal) -> None:
        self._home = home
        self._ledger = ledger
        self._temporal = temporal
        self._full_round_at = -math.inf
        self._earlier: set[Difference] = set()

    async def announce_restart(self) -> None:
        """Tell busy workflows that their activities died with the last worker, so that none waits for a time-out."""
        at_work = [row["id"] for row in summaries(self._ledger.database, tuple(AT_WORK), with_children=True)]
        names = {*at_work, *self._ledger.open_ids(holding_a_slot=True)}
        await start_workflows(self._ledger, self._temporal, names, Signal.WORKER_RESTARTED)

    async def start_announced(self) -> None:
        """Start a workflow for each delegation that a command announces through the start pipe."""
        async for names in start_pipe.start_requests(self._home):
            with suppress(IdkmeshError):
                await start_workflows(self._ledger, self._temporal, names)

    async def reconcile(self) -> None:
        """Compare the ledger with the workflows once, and repair the differences.

        Idle workflows are listed only when the count of running workflows is wrong, and every ten minutes.
        """
        open_count = len(await self._ledger.read(self._ledger.open_ids))
        if is_due := time.monotonic() > self._full_round_at + FULL_ROUND_SECONDS:
            await self._stop_unrecorded_agents()
        compare_all = (
            is_due
            or any(each.in_ledger in (None, *_IDLE_STATES) for each in self._earlier)
            or (open_count > 0 and await self._temporal.count_running() != open_count)
        )
        found = await self.differences(busy_only=not compare_all)
        if is_due:
            self._full_round_at = time.monotonic()
        if compare_all:
            missing = (each.delegation for each in found if each.in_ledger and not each.in_workflow)
            await start_workflows(self._ledger, self._temporal, missing)
        # Repair only what differs in two rounds in a row, since Temporal's visibility index lags behind.
        lasting, self._earlier = found & self._earlier, found
        for difference in lasting:
            if await self.is_stuck(difference):
                await self._repair(difference)
        # Sleep longer when more delegations are open, since counting them takes longer. This keeps an idle service
        # cheap.
        await asyncio.sleep(open_count / COUNTED_PER_SECOND)

    async def differences(self, *, busy_only: bool = False) -> set[Difference]:
        recorded = await self._ledger.read(self._recorded_states, busy_only)
        query = f"TaskQueue = '{self._temporal.queue(WorkerRole.CONTROL)}' AND ExecutionStatus = 'Running'"
        if busy_only:
            if not recorded:
                return set()
            query += "".join(f" AND {SearchAttribute.STATE} != '{state}'" for state in _IDLE_STATES)
        shown = {each.id: _state_of(each) async for each in self._temporal.client.list_workflows(query)}
        return {
            Difference(name, recorded.get(name), shown.get(name))
            for name in recorded.keys() | shown.keys()
            if recorded.get(name) != shown.get(name)
        }

    async def is_stuck(self, difference: Difference) -> bool:
        """Whether a difference needs repair.

        A workflow publishes its state only when it starts to wait. One that still has a task or an activity pending
        may just not have published it yet, and is not stuck.
        """
        try:
            workflow = await self._temporal.client.get_workflow_handle(difference.delegation).describe()
        except RPCError:
            return difference.in_ledger is not None
        if workflow.close_time:
            return difference.in_ledger is not None
        pending = workflow.raw_description
        if _state_of(workflow) == difference.in_ledger or pending.HasField("pending_workflow_task"):
            return False
        return not pending.pending_activities or difference.in_ledger is None

    async def _repair(self, difference: Difference) -> None:
        name = difference.delegation
        if difference.in_ledger:
            await start_workflows(self._ledger, self._temporal, [name], Signal.ROOM_MADE)
        elif await self._ledger.read(self._ledger.has, name):
            await self._temporal.signal_best_effort(name, Signal.ROOM_MADE)
        else:
            await self._stop_unrecorded_agents()
            await self._temporal.client.get_workflow_handle(name).terminate(
                "The ledger has no such delegation"
            )

    async def _stop_unrecorded_agents(self) -> None:
        """Stop live agents that the ledger has no run for.

        A dispatch is recorded before its agent starts, so this happens only after an older ledger was restored.
        """

        def unrecorded() -> list[RunFolder]:
            folders = map(RunFolder, self._home.folder("runs").iterdir())
            return [each for each in folders if each.is_alive() and not self._may_need(each.delegation)]

        for folder in await self._ledger.read(unrecorded):
            log.warning("The ledger has no run for the agent in %s, so the agent is stopped", folder.path)
            await folder.stop()

    def _may_need(self, name: str) -> bool:
        """Whether the delegation may still use its agent.

        Even with no live run in the ledger, an active delegation may repeat its dispatch and take over the running
        agent.
        """
        if not self._ledger.has(name):
            return False
        d = self._ledger.get(name)
        return d.live_run is not None or (d.is_open and d.state not in _IDLE_STATES)

    def _recorded_states(self, busy_only: bool) -> dict[str, str]:
        query = select(delegations.c.id, delegations.c.state).where(delegations.c.is_open)
        if busy_only:
            query = query.where(delegations.c.state.not_in(_IDLE_STATES))
        with self._ledger.database.reading() as connection:
            return {row.id: row.state for row in connection.execute(query)}


def _state_of(workflow: WorkflowExecution) -> str:
    return workflow.typed_search_attributes.get(_STATE) or State.CREATED
