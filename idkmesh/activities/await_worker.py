"""Step 4: await worker_completed. One `observe` is one lease; it returns only with news."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from temporalio import activity

from idkmesh.activities.control import ControlActivities
from idkmesh.activities.worker import WorkerActivities
from idkmesh.connectors.protocol import Agent, Answerable
from idkmesh.domain import observation as o
from idkmesh.domain.codes import Role
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.jobs import RunJob
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.signed import Signed
from idkmesh.domain.states import RunState
from idkmesh.policy import timeouts
from idkmesh.policy.lifecycle import lease
from idkmesh.store.keys import Identity
from idkmesh.store.ledger import LedgerTransaction

UNKNOWN_RECHECK = timedelta(minutes=1)
_LEAST_PAUSE_SECONDS = 0.2

log = logging.getLogger(__name__)


class RunActivities(WorkerActivities):
    def report(
        self, job: RunJob, news: o.FindResult | o.Observation | o.Overdue, remains: o.Remains | None = None
    ) -> Signed[o.Report]:
        report = o.Report(
            delegation=job.delegation,
            run=job.dispatch.run,
            token=job.token,
            news=news,
            remains=remains or o.Remains(),
        )
        return self.keys.sign(Identity.CONNECTOR, report)


class ObserveActivities(RunActivities):
    """An `IdkmeshError` here is a fault on our side, such as a removed connection. It proves nothing."""

    @activity.defn
    async def observe(self, signed: Signed[RunJob]) -> Signed[o.Report]:
        async with self.working_on(signed) as job:
            try:
                agent = self.agent(job.dispatch)
                while True:
                    seen = await _look(agent, job)
                    if job.state is RunState.WAITING_HUMAN and has_changed(job, seen):
                        # Whatever it does now is heard under a new lease.
                        return self.report(job, seen if isinstance(seen, o.Unknown) else _found(job))
                    if overdue := timeouts.overdue(job.dispatch, seen, datetime.now(UTC), job.pause):
                        return self.report(job, overdue)
                    if isinstance(seen, o.Failed | o.Asked):
                        return self.report(job, seen, await agent.collect(job.dispatch))
                    if has_changed(job, seen):
                        return self.report(job, seen)
                    await asyncio.sleep(0.01 if isinstance(seen, o.Running) else _LEAST_PAUSE_SECONDS)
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
                # A new lease is given only for work that can be heard again.
                while isinstance(found, o.Found) and isinstance(
                    seen := await _look(agent, job), o.Silent | o.Unknown
                ):
                    if isinstance(seen, o.Unknown):
                        return self.report(job, seen)
                    await asyncio.sleep(_LEAST_PAUSE_SECONDS)
                return self.report(job, found)
            except IdkmeshError as error:
                return self.report(job, o.Unknown(detail=str(error)))

    @activity.defn
    async def answer(self, signed: Signed[RunJob]) -> Signed[o.Report]:
        """If the answer does not arrive, the agent is soon seen to ask again."""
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
                return self.report(job, o.Unknown(detail="it did not confirm that it stopped"))
            except IdkmeshError as error:
                return self.report(job, o.Unknown(detail=str(error)))


class LeaseActivities(ControlActivities):
    @activity.defn
    async def record_report(self, signed: Signed[o.Report]) -> NextStep:
        d = await self.transact_if_signed(
            signed, Role.WORKER, lambda change: lease.accept(change, signed.message, self.connections)
        )
        at = self.next_step(d)
        unknown = isinstance(signed.message.news, o.Unknown)
        return at.model_copy(update={"not_before": datetime.now(UTC) + UNKNOWN_RECHECK}) if unknown else at

    @activity.defn
    async def record_answering(self) -> NextStep:
        recorded = False

        def record(change: LedgerTransaction) -> None:
            nonlocal recorded
            recorded = lease.send_answer(change)

        d = await self.transact(record)
        return self.next_step(d, Step.SEND_ANSWER if recorded else None)

    @activity.defn
    async def record_lapse(self, turn: int) -> NextStep:
        return await self.transact_and_plan(lambda change: lease.expire_lease(change, turn))

    @activity.defn
    async def record_lost_host(self, turn: int) -> NextStep:
        return await self.transact_and_plan(lambda change: lease.lose_host(change, turn, self.connections))


def _found(job: RunJob) -> o.Found:
    assert job.dispatch.handle
    return o.Found(handle=job.dispatch.handle)


def has_changed(job: RunJob, seen: o.Observation) -> bool:
    if isinstance(seen, o.Running):
        is_known = job.state in (RunState.RUNNING, RunState.CHECKPOINTED)
        return not is_known or seen.checkpoint not in (None, job.checkpoint)
    if isinstance(seen, o.Paused) and (pause := job.pause) and pause.occasion == seen.occasion:
        # A provider has a lease's length to show an answer.
        patience = timedelta(seconds=job.dispatch.policy.limits.lease if pause.answer else 0)
        return pause.until is not None and datetime.now(UTC) >= pause.until + patience
    return not isinstance(seen, o.Waiting)


async def _look(agent: Agent, job: RunJob) -> o.Observation:
    """A driver's passing fault is borne for the length of a lease, and is silence after that."""
    patience = job.dispatch.policy.limits.lease
    while True:
        try:
            return await agent.observe(job.dispatch)
        except IdkmeshError:
            raise
        except Exception as error:
            if patience <= 0:
                log.exception("Cannot observe %s", job.dispatch.run)
                return o.Unknown(detail=f"its driver keeps failing with {type(error).__name__}")
            await asyncio.sleep(1)
            patience -= 1  # Counted, not read from a clock, so that sleep is left out.
