"""A job's installation. Temporal and the workers start when something needs them, and end with the job."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio import runtime

from idkmesh.domain import events as e
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.position import Step
from idkmesh.domain.queues import WorkerRole
from idkmesh.domain.review import Review
from idkmesh.domain.states import ENDED_STATES, State
from idkmesh.execution.run_folder import RunFolder
from idkmesh.execution.tasks import together
from idkmesh.policy.process import lease, results, steps
from idkmesh.service.github_actions.bases import import_bases
from idkmesh.service.github_actions.idle_check import is_on_this_machine
from idkmesh.service.github_actions.ledger_lock import LedgerLock
from idkmesh.service.installation import Installation
from idkmesh.service.janitor import Janitor
from idkmesh.store.files import write_durably
from idkmesh.store.ledger import Change, Freed
from idkmesh.workers.dev_server import DevServer
from idkmesh.workers.embedded import fetch_programs
from idkmesh.workers.presence import HomeIdentity, Presence, Process, TemporalPresence, presence_file
from idkmesh.workers.roles import control_worker, station_workers
from idkmesh.workers.temporal import Temporal

# Each is followed by something that cannot be taken back, so the ref has it first.
_INTENTS = (e.Dispatched, e.AnswerSent, e.ReviewRequested, e.PublicationStarted)
# Each was paid for, and what follows it, such as a candidate's checks, can bring the machine down.
_RESULTS = (e.CandidateDiscovered, e.CandidateMissing, e.RunEnded, e.ReviewCompleted)
_COLLECT_SECONDS = 30
_GOODBYE_SECONDS = 5


def _log_through_python() -> None:
    """Temporal's core would print to standard output, with whatever a failure quotes."""
    forwarding = runtime.LogForwardingConfig(
        logging.getLogger("temporalio"), append_log_fields_to_message=False
    )
    logs = runtime.LoggingConfig(runtime.LoggingConfig.default.filter, forwarding)
    runtime.Runtime.set_default(
        runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs)), error_if_already_set=False
    )


class _SavingNotifier(Janitor):
    def __init__(self, engine: "JobRuntime", temporal: Temporal) -> None:
        super().__init__(engine, temporal)
        self._engine = engine
        self._unsaved: set[str] = set()

    async def stored(self, change: Change) -> None:
        name = change.delegation.id
        # An activity that is tried again adds no event, and has to wait all the same.
        if name in self._unsaved or any(isinstance(event, _INTENTS + _RESULTS) for event in change.events):
            self._unsaved.add(name)
            await self._engine.lock.save()
            self._unsaved.discard(name)
        await super().stored(change)

    async def wake_queues(self, freed: Freed | None = None) -> None:
        if self._engine.has_caught_up:
            await super().wake_queues(freed)


@dataclass
class JobRuntime(Installation):
    lock: LedgerLock = field(init=False)
    faults: dict[str, str] = field(default_factory=dict)
    """Of the delegations that cannot go on here."""
    has_caught_up: bool = False
    """Until then, what waits for a slot may have been cancelled since the last job, and only signals move."""
    _presence: Presence | None = None
    _temporal: Temporal | None = None
    _notifier: _SavingNotifier | None = None
    _server: asyncio.subprocess.Process | None = None
    _workers: list[asyncio.Task[None]] = field(default_factory=list)

    def open_delegations(self) -> list[Delegation]:
        return [self.ledger.get(name) for name in self.ledger.open_ids() if name not in self.faults]

    async def inherit(self) -> None:
        """The job before has let go of the ledger or lost it, so its agents have stopped."""
        for d in filter(is_on_this_machine, self.open_delegations()):
            with self.ledger.change(d.id) as change:
                lease.lose_run(change, "The job that ran the agent ended first", self.registry.profiles)
        for d in self.open_delegations():
            if steps.next_step(d) is Step.REVIEW:  # It may have been sent, so it is not sent again.
                lost = Review(candidate=d.subject, missing="The reviewer's answer was lost with its job.")
                with self.ledger.change(d.id) as change:
                    results.record_review(change, lost)
        self.faults |= await import_bases(self, (d for d in self.open_delegations() if d.live_run))

    async def up(self) -> Presence:
        if not self._presence:
            unended = (row["id"] for row in self.ledger.summaries() if row["state"] not in ENDED_STATES)
            self.faults |= await import_bases(self, map(self.ledger.get, unended))
            presence = await self._start_temporal()
            _log_through_python()
            temporal, registry = await Temporal.connect(self.home, None, self.deployment), self.live_registry
            self._notifier = _SavingNotifier(self, temporal)
            workers = [
                control_worker(temporal, registry, self.ledger, self._notifier),
                *station_workers(temporal, registry, tuple(WorkerRole)),
            ]
            self._workers = [asyncio.create_task(worker.run()) for worker in workers]
            self._presence, self._temporal = presence, temporal
            await self._start_workflows()
        return self._presence

    async def catch_up(self) -> None:
        """All that people said since the last job has been heard."""
        if not self.has_caught_up:
            self.has_caught_up = True
            await self._start_workflows()

    async def _start_workflows(self) -> None:
        if self._temporal and self.has_caught_up:
            for d in self.open_delegations():
                await self._temporal.start(d)

    async def _start_temporal(self) -> Presence:
        program = await fetch_programs(self.registry.config)
        assert program
        server = DevServer(program, self.home.folder("temporal"))
        self._server = await server.start(lambda pid: None)
        temporal = TemporalPresence(
            process=Process.of(self._server.pid), address=server.address, ui=server.ui
        )
        presence = Presence(
            keeper=Process.of(os.getpid()), web="", temporal=temporal, home=HomeIdentity.of(self.home)
        )
        write_durably(presence_file(self.home), presence.model_dump_json().encode())
        return presence

    async def attend(self, d: Delegation) -> None:
        await self.up()
        # A new day's budget makes room, and nobody says so.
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
        """Stop the agents while the workers can still take their files, for the next job to go on from."""
        self.ledger.set_draining(True)
        deadline = time.monotonic() + _COLLECT_SECONDS
        while (folders := self._local_runs()) and time.monotonic() < deadline and not self.has_failed:
            await together(*(folder.stop() for folder in folders if folder.is_alive()))
            await asyncio.sleep(0.1)

    async def down(self) -> bool:
        """Whether it is certain that no agent runs here any more."""
        for task in self._workers:
            task.cancel()
        stopped = await together(*(folder.stop() for folder in self._local_runs()))
        if self._workers:
            await asyncio.wait(self._workers, timeout=_GOODBYE_SECONDS)
        if self._server:
            with suppress(ProcessLookupError):
                self._server.kill()
            await self._server.wait()
        return all(stopped)
