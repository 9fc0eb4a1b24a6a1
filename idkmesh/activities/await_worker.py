"""Step 4: wait for the worker.

One `observe` activity holds one lease, and returns when the run has changed.
"""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from temporalio import activity

from idkmesh.activities.control import ControlActivities
from idkmesh.activities.worker import WorkerActivities
from idkmesh.connectors.protocol import Agent, Answerable, Tellable
from idkmesh.domain import observation as o
from idkmesh.domain.codes import Role
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import RunJob
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.signed import Signed
from idkmesh.domain.states import RunState
from idkmesh.policy import timeouts
from idkmesh.policy.lifecycle import lease, messages
from idkmesh.store.keys import Identity
from idkmesh.store.transaction import LedgerTransaction

UNKNOWN_RECHECK = timedelta(minutes=1)
_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class RunActivities(WorkerActivities):
    """The base of connector activities that reply with a signed report on a run."""

    def report(
        self,
        job: RunJob,
        observation: o.FindResult | o.Observation | o.Overdue,
        remains: o.Remains | None = None,
    ) -> Signed[o.Report]:
        report = o.Report(
            delegation=job.delegation,
            run=job.dispatch.run,
            token=job.token,
            news=observation,
            remains=remains or o.Remains(),
        )
        return self.keys.sign(Identity.CONNECTOR, report)


class ObserveActivities(RunActivities):
    """The activities that observe, find, answer and stop a run.

    An `IdkmeshError` here is a problem on idkmesh's side, such as a removed connection. The error says
    nothing about the run, so the run's state is reported as `Unknown`.
    """

    @activity.defn
    async def observe(self, signed: Signed[RunJob]) -> Signed[o.Report]:
        async with self.working_on(signed) as job:
            try:
                agent = self.agent(job.dispatch)
                while True:
                    takes_messages = await _pass_messages_on(agent, job)
                    seen = await _observe_with_retries(agent, job)
                    if job.state is RunState.WAITING_HUMAN and has_changed(job, seen):
                        # The paused run has changed. Report it as `Found`, so that it gets a new lease before
                        # it is observed again.
                        return self.report(job, seen if isinstance(seen, o.Unknown) else _found(job))
                    if overdue := timeouts.overdue(job.dispatch, seen, datetime.now(UTC), job.pause):
                        return self.report(job, overdue)
                    if isinstance(seen, o.Failed | o.Asked):
                        return self.report(job, seen, await agent.collect(job.dispatch))
                    if has_changed(job, seen):
                        return self.report(job, seen)
                    if job.may_interrupt and not takes_messages and isinstance(seen, o.Running | o.Waiting):
                        return self.report(job, messages.INTERRUPTION)
                    await asyncio.sleep(0.01 if isinstance(seen, o.Running) else _POLL_SECONDS)
            except IdkmeshError as error:
                return self.report(job, o.Unknown(detail=str(error)))

    @activity.defn
    async def reconcile(self, signed: Signed[RunJob]) -> Signed[o.Report]:
        async with self.working_on(signed) as job:
            try:
                agent = self.agent(job.dispatch)
                found = await agent.find(job.dispatch)
                if isinstance(found, o.Absent):
                    return self.report(job, found, await agent.collect(job.dispatch))
                # Wait until the worker responds again, since only then may the run get a new lease.
                while isinstance(found, o.Found) and isinstance(
                    seen := await _observe_with_retries(agent, job), o.Silent | o.Unknown
                ):
                    if isinstance(seen, o.Unknown):
                        return self.report(job, seen)
                    await asyncio.sleep(_POLL_SECONDS)
                return self.report(job, found)
            except IdkmeshError as error:
                return self.report(job, o.Unknown(detail=str(error)))

    @activity.defn
    async def answer(self, signed: Signed[RunJob]) -> Signed[o.Report]:
        """Send a person's answer once. If it is lost, the next `observe` finds the agent still asking."""
        async with self.working_on(signed) as job:
            assert job.pause and job.pause.answer
            try:
                if isinstance(agent := self.agent(job.dispatch), Answerable):
                    await agent.answer(job.dispatch, job.pause.occasion, job.pause.answer)
            except IdkmeshError as error:
                log.warning("The answer to %s was not sent: %s", job.dispatch.run, error)
            return self.report(job, _found(job))

    @activity.defn
    async def stop(self, signed: Signed[RunJob]) -> Signed[o.Report]:
        async with self.working_on(signed) as job:
            try:
                agent = self.agent(job.dispatch)
                if await agent.cancel(job.dispatch):
                    return self.report(job, o.Absent(), await agent.collect(job.dispatch))
                return self.report(job, o.Unknown(detail="the driver did not confirm that the run stopped"))
            except IdkmeshError as error:
                return self.report(job, o.Unknown(detail=str(error)))


class LeaseActivities(ControlActivities):
    """The control activities that record connectors' reports, expired leases and lost hosts."""

    @activity.defn
    async def record_report(self, signed: Signed[o.Report]) -> NextStep:
        d = await self.transact_if_signed(
            signed, Role.WORKER, lambda tx: lease.accept(tx, signed.message, self.connections)
        )
        next_step = self.next_step(d)
        unknown = isinstance(signed.message.news, o.Unknown)
        return (
            next_step.model_copy(update={"not_before": datetime.now(UTC) + UNKNOWN_RECHECK})
            if unknown
            else next_step
        )

    @activity.defn
    async def record_answering(self) -> NextStep:
        recorded = False

        def record(tx: LedgerTransaction) -> None:
            nonlocal recorded
            recorded = lease.send_answer(tx)

        d = await self.transact(record)
        return self.next_step(d, Step.SEND_ANSWER if recorded else None)

    @activity.defn
    async def record_lapse(self, turn: int) -> NextStep:
        return await self.transact_and_plan(lambda tx: lease.expire_lease(tx, turn))

    @activity.defn
    async def record_lost_host(self, turn: int) -> NextStep:
        return await self.transact_and_plan(lambda tx: lease.lose_host(tx, turn, self.connections))


def _found(job: RunJob) -> o.Found:
    assert job.dispatch.handle
    return o.Found(handle=job.dispatch.handle)


def has_changed(job: RunJob, seen: o.Observation) -> bool:
    """Whether the observation differs from the run's recorded state, which `job` carries."""
    if isinstance(seen, o.Running):
        is_known = job.state in (RunState.RUNNING, RunState.CHECKPOINTED)
        arrived = {each.number for each in seen.delivered} & {each.number for each in job.messages}
        return not is_known or bool(arrived) or seen.checkpoint not in (None, job.checkpoint)
    if isinstance(seen, o.Paused) and (pause := job.pause) and pause.occasion == seen.occasion:
        # Give the provider one lease to act on an answer, before reporting the same question again.
        grace = timedelta(seconds=job.dispatch.policy.limits.lease if pause.answer else 0)
        return pause.until is not None and datetime.now(UTC) >= pause.until + grace
    return not isinstance(seen, o.Waiting)


async def _pass_messages_on(agent: Agent, job: RunJob) -> bool:
    """Hand the job's messages to the driver. False if the run cannot take messages."""
    try:
        for message in job.messages:
            if not isinstance(agent, Tellable) or not await agent.tell(job.dispatch, message):
                return False
    except Exception as error:  # The next round tries again, and `observe` reports any lasting fault.
        log.warning("A message to %s was not passed on: %s", job.dispatch.run, type(error).__name__)
    return True


async def _observe_with_retries(agent: Agent, job: RunJob) -> o.Observation:
    """Observe the run.

    Retry unexpected driver errors for the length of one lease, and then report `Unknown`.
    """
    grace = job.dispatch.policy.limits.lease
    while True:
        try:
            return await agent.observe(job.dispatch)
        except IdkmeshError:
            raise
        except Exception as error:
            if grace <= 0:
                log.exception("Cannot observe %s", job.dispatch.run)
                return o.Unknown(detail=f"its driver keeps failing with {type(error).__name__}")
            await asyncio.sleep(1)
            # Count the tries instead of reading a clock, so that time while the machine is suspended is not
            # counted.
            grace -= 1
