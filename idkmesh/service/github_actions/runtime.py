"""The service inside a job. Temporal and the workers start on demand, and stop when the job ends."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio import runtime

from idkmesh.domain import events as e
from idkmesh.domain.codes import UNDOABLE_CANCELLATIONS
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.next_step import Step
from idkmesh.domain.states import ENDED_STATES, State
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.execution.run_folder import RunFolder
from idkmesh.policy.lifecycle import lease, results, steps
from idkmesh.service.background.tasks import BackgroundTasks
from idkmesh.service.github_actions.fetch_bases import import_bases
from idkmesh.service.github_actions.idle_check import is_on_this_machine
from idkmesh.service.github_actions.ledger_lock import LedgerLock
from idkmesh.service.installation import Installation
from idkmesh.store.queues import WakeSet
from idkmesh.store.summaries import summaries
from idkmesh.store.transaction import LedgerTransaction
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.files import write_durably
from idkmesh.workers.embedded.dev_server import DevServer
from idkmesh.workers.embedded.lifecycle import fetch_programs
from idkmesh.workers.embedded.service_info import (
    HomeIdentity,
    Process,
    ServiceInfo,
    TemporalInfo,
    service_info_file,
)
from idkmesh.workers.roles import control_workers, job_workers
from idkmesh.workers.temporal import Temporal

# Each of these events is followed by an irreversible action, so the ledger is pushed before that action.
_INTENTS = (e.Dispatched, e.AnswerSent, e.ReviewRequested, e.PublicationStarted)
# Each of these events records the result of paid work. The ledger is pushed at once, because the next step, such as
# running checks, could crash the machine.
_RESULTS = (e.CandidateDiscovered, e.CandidateMissing, e.RunEnded, e.ReviewCompleted)
_COLLECT_SECONDS = 30
_SHUTDOWN_SECONDS = 5


def _log_through_python() -> None:
    """Route Temporal's own logs through Python's logging.

    Otherwise Temporal prints failures, which can quote an agent, straight to the public job log.
    """
    forwarding = runtime.LogForwardingConfig(
        logging.getLogger("temporalio"), append_log_fields_to_message=False
    )
    logs = runtime.LoggingConfig(runtime.LoggingConfig.default.filter, forwarding)
    runtime.Runtime.set_default(
        runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs)), error_if_already_set=False
    )


class _SavingNotifier(BackgroundTasks):
    """Pushes the ledger after each event that must survive the job, before the workflow continues."""

    def __init__(self, job_runtime: "JobRuntime", temporal: Temporal) -> None:
        super().__init__(job_runtime, temporal)
        self._runtime = job_runtime
        self._unsaved: set[str] = set()

    async def after_commit(self, tx: LedgerTransaction) -> None:
        name = tx.delegation.id
        # A retried activity adds no new event, but must still wait for the push that failed before.
        if name in self._unsaved or any(isinstance(event, _INTENTS + _RESULTS) for event in tx.events):
            self._unsaved.add(name)
            await self._runtime.lock.save()
            self._unsaved.discard(name)
        await super().after_commit(tx)

    async def wake_queues(self, freed: WakeSet | None = None) -> None:
        if self._runtime.has_caught_up:
            await super().wake_queues(freed)


@dataclass
class JobRuntime(Installation):
    """A temporary installation that runs Temporal and all workers within the job."""

    lock: LedgerLock = field(init=False)
    faults: dict[str, str] = field(default_factory=dict)
    """Why each of these delegations cannot continue in this job."""
    has_caught_up: bool = False
    """False until new comments are read. No queued work starts before that, as a comment may cancel it."""
    _service: ServiceInfo | None = None
    _temporal: Temporal | None = None
    _notifier: _SavingNotifier | None = None
    _server: asyncio.subprocess.Process | None = None
    _workers: list[asyncio.Task[None]] = field(default_factory=list)

    def open_delegations(self) -> list[Delegation]:
        return [self.ledger.get(name) for name in self.ledger.open_ids() if name not in self.faults]

    async def record_lost_work(self) -> None:
        """Record the previous job's local runs and reviews as lost, since that job has ended or lost its lock."""
        for d in filter(is_on_this_machine, self.open_delegations()):
            why = "The job that ran the agent ended first"
            with self.ledger.transaction(d.id) as change:
                lease.lose_run(change, why, self.registry.profiles)
        for d in self.open_delegations():
            if steps.next_step(d) is Step.REVIEW:  # The request may have been paid for, so do not repeat it.
                with self.ledger.transaction(d.id) as change:
                    results.record_lost_review(change, "The reviewer's answer was lost with its job.")
        self.faults |= await import_bases(self, (d for d in self.open_delegations() if d.live_run))

    async def load_issue(self, number: int) -> None:
        await self.lock.recall(number)

    async def up(self) -> ServiceInfo:
        if not self._service:
            await self.lock.recall_latest()
            unended = (
                row["id"]
                for row in summaries(self.ledger.database)
                if row["state"] not in ENDED_STATES or row["reason"] in UNDOABLE_CANCELLATIONS
            )
            self.faults |= await import_bases(self, map(self.ledger.get, unended))
            service = await self._start_temporal()
            _log_through_python()
            temporal, registry = await Temporal.connect(self.home, None, self.deployment), self.live_registry
            self._notifier = _SavingNotifier(self, temporal)
            workers = [
                *control_workers(temporal, registry, self.ledger, self._notifier),
                *job_workers(temporal, registry, tuple(WorkerRole)),
            ]
            self._workers = [asyncio.create_task(worker.run()) for worker in workers]
            self._service, self._temporal = service, temporal
            await self._start_workflows()
        return self._service

    async def catch_up(self) -> None:
        """Call once all comments since the last job have been processed. Starts the remaining workflows."""
        if not self.has_caught_up:
            self.has_caught_up = True
            await self._start_workflows()

    async def _start_workflows(self) -> None:
        if self._temporal and self.has_caught_up:
            for d in self.open_delegations():
                await self._temporal.start(d)

    async def _start_temporal(self) -> ServiceInfo:
        program = await fetch_programs(self.registry.config)
        assert program
        server = DevServer(program, self.home.folder("temporal"))
        self._server = await server.start(lambda pid: None)
        temporal = TemporalInfo(process=Process.of(self._server.pid), address=server.address, ui=server.ui)
        job, home = Process.of(os.getpid()), HomeIdentity.of(self.home)
        # List no worker, or `submit` would leave new workflows to a reconciler, which a job does not run.
        service = ServiceInfo(keeper=job, web="", temporal=temporal, home=home)
        write_durably(service_info_file(self.home), service.model_dump_json().encode())
        return service

    async def advance(self, d: Delegation) -> None:
        await self.up()
        # Signal a queued delegation to try again, since nothing else tells it when a daily budget has reset.
        if self._notifier and d.state is State.QUEUED and d.admission and d.admission.waiting_for:
            await self._notifier.wake_queues()

    @property
    def has_failed(self) -> bool:
        is_server_gone = self._server is not None and self._server.returncode is not None
        return is_server_gone or any(task.done() for task in self._workers)

    def _local_runs(self) -> list[RunFolder]:
        ours = filter(is_on_this_machine, self.open_delegations()) if self._workers else ()
        return [RunFolder(self.home.run_folder(d.runs[-1].dispatch.id)) for d in ours]

    async def interrupt(self) -> None:
        """Stop the agents and let the workers collect their files, from which the next job continues."""
        self.ledger.set_draining(True)
        deadline = time.monotonic() + _COLLECT_SECONDS
        while (folders := self._local_runs()) and time.monotonic() < deadline and not self.has_failed:
            await gather_or_cancel(*(folder.stop() for folder in folders if folder.is_alive()))
            await asyncio.sleep(0.1)

    async def down(self) -> bool:
        """Stop everything. True if all agents are known to have stopped."""
        for task in self._workers:
            task.cancel()
        stopped = await gather_or_cancel(*(folder.stop() for folder in self._local_runs()))
        if self._workers:
            await asyncio.wait(self._workers, timeout=_SHUTDOWN_SECONDS)
        if self._server:
            with suppress(ProcessLookupError):
                self._server.kill()
            await self._server.wait()
        return all(stopped)
