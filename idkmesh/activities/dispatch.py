"""Step 3: dispatch. The dispatch is recorded first, and then the work is started at most once."""

import asyncio

from temporalio import activity

from idkmesh.activities.await_worker import RunActivities
from idkmesh.activities.control import ControlActivities
from idkmesh.domain.cluster import HostBinding
from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.events import Blocked, Requeued
from idkmesh.domain.jobs import HostOffer, RunJob
from idkmesh.domain.next_step import NextStep, Step
from idkmesh.domain.observation import Failed, Report
from idkmesh.domain.signed import Signed
from idkmesh.policy.instruction import instruction_for
from idkmesh.policy.lifecycle import before_run, steps
from idkmesh.store import switches
from idkmesh.store.disk_space import wait_for_free_space
from idkmesh.store.keys import Identity
from idkmesh.store.transaction import LedgerTransaction

_HOST_NOT_ENROLLED = (
    "A host that is not enrolled offered to run it. Enrol its `connector` key with `idkmesh keys add`."
)


class DispatchActivities(ControlActivities):
    """The control activity that records a dispatch before its run starts."""

    @activity.defn
    async def record_intent(self, offer: Signed[HostOffer] | None) -> NextStep:
        registry, read = self.registry.last_valid(), await self.read()
        text = instruction_for(read).model_dump_json().encode()
        instruction = await asyncio.to_thread(registry.host.artifacts.put, text)
        recorded = False

        def record(tx: LedgerTransaction) -> None:
            nonlocal recorded
            d = tx.delegation
            is_outdated = (d.turn, d.baseline, d.notes) != (read.turn, read.baseline, read.notes)
            if is_outdated or steps.next_step(d) is not Step.DISPATCH or not d.reservation:
                return
            if offer and not self.trusts(tx, offer, Role.WORKER):
                tx.add(Blocked(reason=FailureCode.AUTHORIZATION_ERROR, detail=_HOST_NOT_ENROLLED))
                return
            admitted = d.reservation.connection
            if switches.is_on(tx.connection, switches.DRAIN):
                tx.add(Requeued(why="the service is draining"))
            elif admitted not in registry.profiles:
                tx.add(Requeued(why=f"the connection {admitted.name} was changed"))
            else:
                credentials = registry.drivers[admitted.name].secrets(registry.drivers)
                before_run.dispatch(tx, instruction, credentials, offer.message.binding if offer else None)
                recorded = True

        d = await self.transact(record)
        return self.next_step(d, Step.START if recorded else None)


class StartActivities(RunActivities):
    """The connector activities that offer this host for a run, and that start the run."""

    @activity.defn
    async def offer_host(self) -> Signed[HostOffer]:
        binding = HostBinding(host=self.keys.host, recovery_seconds=self.host.config.service.recovery_window)
        return self.keys.sign(
            Identity.CONNECTOR, HostOffer(delegation=activity.info().workflow_id or "", binding=binding)
        )

    @activity.defn
    async def start(self, signed: Signed[RunJob]) -> Signed[Report]:
        async with self.working_on(signed) as job:
            await wait_for_free_space(self.host.home.root)
            try:
                return self.report(job, await self.agent(job.dispatch).start(job.dispatch))
            except IdkmeshError as error:
                wait = error.retry_after_seconds
                return self.report(job, Failed(code=error.code, detail=str(error), retry_after_seconds=wait))
