"""How the workflow runs activities, handles signals and updates Temporal's Web UI. delegation.py has the steps."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from enum import Enum, auto
from typing import TypeVar

from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy, SearchAttributeKey

from idkmesh.activities.await_human import DecisionActivities
from idkmesh.activities.route import RouteActivities
from idkmesh.activities.verify import VerdictActivities, VerifyActivities
from idkmesh.domain.jobs import CheckJob, CheckReport
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.signed import Signed
from idkmesh.domain.states import State
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.workflows.names import PublicText, SearchAttribute, Signal, deployment_of, queue_name

Result = TypeVar("Result")
Activity = Callable[..., Awaitable[Result]]

# Continue as new after this many events, so that a restarted worker on a busy machine can replay the history
# within one workflow task.
MAX_HISTORY_EVENTS = 250
MAX_SIGNAL_CHARACTERS = 1_000_000

NO_RETRY = RetryPolicy(maximum_attempts=1)
RETRY_FOREVER = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=15))
HEARTBEAT_TIMEOUT = timedelta(seconds=20)
CONTROL_TIMEOUT = timedelta(minutes=10)
# Agents and checks have their own time limits, and a dead worker misses its heartbeat.
# This limit only catches a hang in idkmesh's code.
MAX_ACTIVITY_TIME = timedelta(days=2)
# A search attribute update costs Temporal about as much as an activity, so these brief steps skip the update.
_BRIEF_STEPS = (Step.BIND, Step.START, Step.DISCOVER)


class NoResult(Enum):
    """Why a worker activity returned no result."""

    INTERRUPTED = auto()
    """The activity failed, timed out or was cancelled."""
    NOT_PICKED_UP = auto()
    """No worker took the activity from its queue in time."""


class ParallelBaseCheck:
    """Checks the base beside the delegation's steps.

    No step depends on this check: the verifier runs the base's checks itself if their results are missing.
    """

    def __init__(self) -> None:
        self._job: CheckJob | None = None
        self._running: workflow.ActivityHandle[Signed[CheckReport]] | None = None
        self._recording: asyncio.Task[None] | None = None  # asyncio drops a task that nothing refers to.

    def follow(self, signed: Signed[CheckJob] | None) -> None:
        """Start the job unless it was started before, and cancel any other job."""
        job = signed.message if signed else None
        if job == self._job:
            return
        if self._running:
            self._running.cancel()
        self._job, self._running = job, None
        if signed:
            self._running = workflow.start_activity_method(
                VerifyActivities.check_base_beside,
                signed,
                task_queue=queue_name(deployment_of(workflow.info().task_queue), WorkerRole.VERIFIER),
                summary=PublicText("Check the base beside the agent"),
                retry_policy=RETRY_FOREVER,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                start_to_close_timeout=MAX_ACTIVITY_TIME,
            )
            self._recording = asyncio.create_task(self._record(self._running))

    async def _record(self, running: Awaitable[Signed[CheckReport]]) -> None:
        with suppress(exceptions.ActivityError):
            await workflow.execute_local_activity_method(
                VerdictActivities.record_base_beside,
                await running,
                start_to_close_timeout=CONTROL_TIMEOUT,
                retry_policy=RETRY_FOREVER,
            )


class WorkflowRuntime:
    """The workflow's state, its signal handlers, and the two ways in which it runs an activity."""

    def __init__(self) -> None:
        self.next = NextStep(state=State.CREATED, step=Step.ROUTE, turn=0)
        self.pending_decisions: list[str] = []
        self.cancellation_recorded = False
        self.was_cancelled = False
        self.room_made = False
        self.ledger_changed = False
        self.worker_restarted = False
        self.base_check = ParallelBaseCheck()
        self.search_attributes: dict[SearchAttribute, str | None] = {}

    @workflow.signal(name=Signal.DECIDE)
    def on_decide(self, *arguments: object) -> None:
        # The arguments are untyped because Temporal silently drops a signal that does not fit its type,
        # and the ledger must record malformed signals too.
        text = json.dumps(arguments[0] if len(arguments) == 1 else arguments, default=repr)
        self.pending_decisions.append(text[:MAX_SIGNAL_CHARACTERS])

    # These handlers accept and ignore any arguments, because Temporal fails the workflow task if a sender
    # passes arguments that the handler does not take.
    @workflow.signal(name=Signal.ROOM_MADE)
    def on_room_made(self, *_: object) -> None:
        self.room_made = True

    @workflow.signal(name=Signal.WORKER_RESTARTED)
    def on_worker_restarted(self, *_: object) -> None:
        self.worker_restarted = True

    @workflow.signal(name=Signal.LEDGER_CHANGED)
    def on_ledger_changed(self, *_: object) -> None:
        self.ledger_changed = True

    def has_pending_signals(self) -> bool:
        """Whether a decision or Temporal's cancellation must be recorded, or the next step must be read again."""
        cancelled = workflow.cancellation_reason() is not None
        return (
            bool(self.pending_decisions)
            or self.ledger_changed
            or (cancelled and not self.cancellation_recorded)
        )

    async def handle_signals(self) -> None:
        while self.has_pending_signals():
            if self.pending_decisions:
                await self.run_control_activity(
                    DecisionActivities.record_decision, self.pending_decisions.pop(0)
                )
            elif self.ledger_changed:
                self.ledger_changed = False
                await self.run_control_activity(RouteActivities.route)
            else:
                self.cancellation_recorded = True
                await self.run_control_activity(DecisionActivities.record_cancellation)

    async def wait_until_next_step_is_due(self) -> None:
        """Handle pending signals, and go on handling signals during any back-off."""
        await self.handle_signals()
        while self.next.not_before and self.next.not_before > workflow.now():
            with suppress(TimeoutError):
                await self.wait(self.has_pending_signals, self.next.not_before - workflow.now())
            await self.handle_signals()

    def should_continue_as_new(self) -> bool:
        info = workflow.info()
        # Temporal delivers only one cancellation request to each execution. After `retry` undoes a
        # cancellation, start a new execution, so that the workflow can be cancelled again.
        is_undone = self.cancellation_recorded and self.was_cancelled
        return (
            is_undone
            or info.get_current_history_length() > MAX_HISTORY_EVENTS
            or info.is_continue_as_new_suggested()
        )

    async def run_control_activity(self, activity: Activity[NextStep], *arguments: object) -> None:
        """Run one ledger transaction as a local activity, which returns the next step."""
        self.next = await workflow.execute_local_activity_method(
            activity, args=arguments, start_to_close_timeout=CONTROL_TIMEOUT, retry_policy=RETRY_FOREVER
        )
        self.was_cancelled |= self.next.state is State.CANCELLED
        self.base_check.follow(self.next.base_job)

    async def run_worker_activity(
        self,
        activity: Activity[Result],
        job: object,
        summary: str,
        *,
        retry: RetryPolicy = RETRY_FOREVER,
        heartbeat_timeout: timedelta = HEARTBEAT_TIMEOUT,
        pickup_timeout: timedelta | None = None,
        timeout: timedelta = MAX_ACTIVITY_TIME,
        defer_signals: timedelta | None = None,
    ) -> Result | NoResult:
        """Run a job on a worker, and handle signals while the job runs.

        Signals wait until `defer_signals` has passed. The activity is cancelled if a signal changes the
        delegation, or if the activity's worker has restarted. Temporal stores `summary` unencrypted.
        """
        turn, self.worker_restarted = self.next.turn, False
        running: workflow.ActivityHandle[Result] = workflow.start_activity_method(
            activity,
            args=[job] if job else [],
            task_queue=queue_name(deployment_of(workflow.info().task_queue), self.next.queue),
            summary=PublicText(summary),
            retry_policy=retry,
            heartbeat_timeout=heartbeat_timeout,
            schedule_to_start_timeout=pickup_timeout,
            start_to_close_timeout=timeout,
        )
        if defer_signals:
            with suppress(TimeoutError):
                await workflow.wait_condition(running.done, timeout=defer_signals)
        while not (running.done() or self.worker_restarted or self.next.turn != turn):
            await self.wait(lambda: running.done() or self.worker_restarted or self.has_pending_signals())
            await self.handle_signals()
        running.cancel()
        try:
            return await running
        except exceptions.ActivityError as error:
            expired = error.cause.type if isinstance(error.cause, exceptions.TimeoutError) else None
            is_unclaimed = expired is exceptions.TimeoutType.SCHEDULE_TO_START
            return NoResult.NOT_PICKED_UP if is_unclaimed else NoResult.INTERRUPTED

    async def wait(self, until: Callable[[], bool], timeout: timedelta | None = None) -> None:
        self.update_visibility()
        await workflow.wait_condition(until, timeout=timeout, timeout_summary=PublicText("Back off"))

    def update_visibility(self) -> None:
        """Update the details and search attributes that Temporal's Web UI shows."""
        workflow.set_current_details(self.next.details)
        if self.next.step in _BRIEF_STEPS:
            return
        values = (self.next.state, self.next.tier, self.next.connection)
        attributes = dict(zip(SearchAttribute, values, strict=True))
        changed = [
            SearchAttributeKey.for_keyword(name).value_set(str(value))
            for name, value in attributes.items()
            if value and value != self.search_attributes.get(name)
        ]
        if changed:
            workflow.upsert_search_attributes(changed)
        self.search_attributes = attributes
