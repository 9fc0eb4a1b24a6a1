"""The workflow of one delegation. Temporal schedules the steps, and the ledger holds the state.

The workflow stores only its next step. Each execution starts by reading that step from the ledger, and each
control activity returns the following one. A continue-as-new, a reset or the loss of Temporal's database
therefore loses nothing.
"""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, assert_never

from temporalio import workflow
from temporalio.common import RetryPolicy

from idkmesh.activities.admit import AdmitActivities
from idkmesh.activities.await_human import DecisionActivities
from idkmesh.activities.await_worker import LeaseActivities, ObserveActivities
from idkmesh.activities.discover import DiscoverActivities
from idkmesh.activities.dispatch import DispatchActivities, StartActivities
from idkmesh.activities.publish import PublishActivities
from idkmesh.activities.route import RouteActivities
from idkmesh.activities.verify import ReviewActivities, VerdictActivities, VerifyActivities
from idkmesh.domain.next_step import Phase, Step
from idkmesh.policy.timeouts import host_silence_limit
from idkmesh.workflows.names import WORKFLOW, PublicText
from idkmesh.workflows.runtime import NO_RETRY, RETRY_FOREVER, Activity, NoResult, WorkflowRuntime

# Signals wait this long during a push, which is enough for an ordinary push to finish. Interrupting a push
# could leave a pull request that the ledger does not know about.
_PUSH_DEFERS_SIGNALS = timedelta(seconds=10)
_WRITER_RECHECK = timedelta(seconds=16)


@workflow.defn(name=WORKFLOW)
class DelegationWorkflow(WorkflowRuntime):
    """Takes one delegation through the seven steps, and publishes the change that a person approves."""

    @workflow.run
    async def run(self) -> str:
        steps = asyncio.create_task(self.run_steps())
        while not steps.done():
            # Keep a Temporal cancellation from interrupting the current step. `handle_signals` records the
            # cancellation later, as it does a signal.
            with suppress(asyncio.CancelledError):
                await asyncio.shield(steps)
        if self.next.step is not Step.DONE:
            workflow.continue_as_new()
        self.update_visibility()
        return PublicText(self.next.state)

    async def run_steps(self) -> None:
        await self.route()
        await self.wait_until_next_step_is_due()
        while self.next.step is not Step.DONE and not self.should_continue_as_new():
            match phase := self.next.step.phase:
                case Phase.ROUTE:
                    await self.route()
                case Phase.ADMIT:
                    await self.admit()
                case Phase.DISPATCH:
                    await self.dispatch()
                case Phase.AWAIT_WORKER:
                    await self.await_worker()
                case Phase.DISCOVER:
                    await self.discover()
                case Phase.VERIFY:
                    await self.verify()
                case Phase.AWAIT_HUMAN:
                    await self.await_human()
                case Phase.PUBLISH:
                    await self.publish()
                case _:
                    assert_never(phase)
            await self.wait_until_next_step_is_due()

    async def route(self) -> None:
        """Choose the tier and gates. For a delegation that is already routed, only read the next step."""
        await self.run_control_activity(RouteActivities.route)

    async def admit(self) -> None:
        """Reserve a slot and budget on a connection, or wait in the queue."""
        self.room_made = False
        await self.run_control_activity(AdmitActivities.admit)
        if self.next.step is Step.QUEUE:
            await self.wait(lambda: self.room_made or self.has_pending_signals())

    async def dispatch(self) -> None:
        """Check the base, choose a host, record the dispatch, and start the agent once."""
        if self.next.step is Step.CHECK_BASE:
            await self._run_checks("Check the base")
            return
        offer = (
            await self.run_worker_activity(StartActivities.offer_host, None, "Choose a host")
            if self.next.step is Step.BIND
            else None
        )
        if not isinstance(offer, NoResult):
            await self.run_control_activity(DispatchActivities.record_intent, offer)
        if self.next.step is Step.START:
            await self._run_under_lease(StartActivities.start, "Start", NO_RETRY)

    async def await_worker(self) -> None:
        """Follow the agent until its run ends: observe it, find it again, answer it or stop it."""
        match self.next.step:
            case Step.OBSERVE if self.worker_restarted:
                self.worker_restarted = False
                await self.run_control_activity(LeaseActivities.record_lapse, self.next.turn)
            case Step.OBSERVE:
                await self._run_under_lease(ObserveActivities.observe, "Await", NO_RETRY)
            case Step.RECONCILE:
                await self._run_under_lease(ObserveActivities.reconcile, "Find", RETRY_FOREVER)
            case Step.STOP:
                await self._run_under_lease(ObserveActivities.stop, "Stop", RETRY_FOREVER)
            case _:
                await self._send_answer()

    async def discover(self) -> None:
        """Collect the agent's work as a candidate."""
        job, turn = self.next.run_job, self.next.turn
        assert job
        host_timeout = host_silence_limit(job.message.dispatch)
        found = await self.run_worker_activity(
            DiscoverActivities.discover, job, "Discover the candidate", pickup_timeout=host_timeout
        )
        if found is NoResult.NOT_PICKED_UP:
            await self.run_control_activity(LeaseActivities.record_lost_host, turn)
        elif found is not NoResult.INTERRUPTED:
            await self.run_control_activity(VerdictActivities.record_discovery, found)

    async def verify(self) -> None:
        """Run the checks on the candidate, get any independent review, and ask for a decision."""
        match self.next.step:
            case Step.AWAIT_TESTS:
                await self._await_tests()
            case Step.REQUEST_VERIFICATION:
                await self.run_control_activity(VerdictActivities.request_verification)
            case Step.VERIFY:
                await self._run_checks("Verify the candidate")
            case Step.REVIEW:
                await self._review()
            case _:
                await self.run_control_activity(VerdictActivities.present)

    async def await_human(self) -> None:
        """Wait for a decision.

        If the `room_made` signal arrives, another process has changed the ledger, so read the next step
        again.
        """
        await self.wait(lambda: self.room_made or self.has_pending_signals())
        if self.room_made:
            self.room_made = False
            await self.route()

    async def publish(self) -> None:
        """Create the branch or the pull request."""
        await self.run_control_activity(DecisionActivities.make_branch)
        if self.next.step is Step.PUSH:
            await self._push()

    async def _push(self) -> None:
        retry_at = await self.run_worker_activity(
            PublishActivities.publish_to_forge,
            None,
            "Publish the pull request",
            defer_signals=_PUSH_DEFERS_SIGNALS,
        )
        await self.route()
        if isinstance(retry_at, datetime) and self.next.step is Step.PUBLISH:
            self.next = self.next.model_copy(update={"not_before": retry_at})

    async def _await_tests(self) -> None:
        """Wait for the signal that the test writer has ended, then try to request verification.

        The wait has a timeout, so that the control activity can give up on a writer that never starts.
        """
        with suppress(TimeoutError):
            await self.wait(lambda: self.room_made or self.has_pending_signals(), _WRITER_RECHECK)
        self.room_made = False
        await self.run_control_activity(VerdictActivities.request_verification)

    async def _run_checks(self, summary: str) -> None:
        report = await self.run_worker_activity(VerifyActivities.check, self.next.check_job, summary)
        if not isinstance(report, NoResult):
            await self.run_control_activity(VerdictActivities.record_finding, report)

    async def _review(self) -> None:
        report = await self.run_worker_activity(
            ReviewActivities.review, self.next.review_job, "Independent review", retry=NO_RETRY
        )
        await self.run_control_activity(
            VerdictActivities.record_review, None if isinstance(report, NoResult) else report
        )

    async def _send_answer(self) -> None:
        await self.run_control_activity(LeaseActivities.record_answering)
        if self.next.step is Step.SEND_ANSWER:
            await self._run_under_lease(ObserveActivities.answer, "Answer", NO_RETRY)

    async def _run_under_lease(self, activity: Activity[Any], verb: str, retry: RetryPolicy) -> None:
        """Run an activity on the live run. The run's lease expires when the activity misses its heartbeat."""
        job, turn = self.next.run_job, self.next.turn
        assert job
        dispatch, limits = job.message.dispatch, job.message.dispatch.policy.limits
        host_timeout = host_silence_limit(dispatch)
        report = await self.run_worker_activity(
            activity,
            job,
            f"{verb} run {dispatch.run.rpartition('-r')[2]} on {dispatch.connection}",
            retry=retry,
            heartbeat_timeout=timedelta(seconds=limits.lease),
            pickup_timeout=host_timeout or timedelta(seconds=limits.pickup),
            timeout=timedelta(seconds=limits.pickup + limits.setup_timeout * 2 + limits.timeout),
        )
        if not isinstance(report, NoResult):
            await self.run_control_activity(LeaseActivities.record_report, report)
        elif host_timeout and report is NoResult.NOT_PICKED_UP:
            await self.run_control_activity(LeaseActivities.record_lost_host, turn)
        else:
            await self.run_control_activity(LeaseActivities.record_lapse, turn)
