"""One job: take the ledger, do all that can be done now, and hand the ledger on."""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import Coroutine, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.registry import Registry
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.connection import Fault
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.work import WorkUnit
from idkmesh.execution.sandbox import remove_tree
from idkmesh.policy.admission import Situation
from idkmesh.policy.forge import labels
from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.issues import sync_labels
from idkmesh.service.forge.observer import observe_once
from idkmesh.service.forge.sync import RepoSync
from idkmesh.service.github_actions.idle_check import IdleCheck
from idkmesh.service.github_actions.ledger_lock import LedgerLock
from idkmesh.service.github_actions.ref import Ref
from idkmesh.service.github_actions.runtime import JobRuntime
from idkmesh.service.github_actions.settings import Settings, issue_of_the_event
from idkmesh.service.preview import Preview, Previewer
from idkmesh.store.home import Home
from idkmesh.store.ledger_ref.records import heads

# The job that has the ledger previews new issues too.
PREVIEW_PATIENCE_SECONDS = 60


@dataclass
class Outcome:
    had_the_ledger: bool = False
    interrupted: bool = False
    moved: dict[str, str] = field(default_factory=dict)
    """The state of each delegation that the job added events to."""
    faults: list[str] = field(default_factory=list)


class _Unprobed(Registry):
    async def health(self, names: Iterable[str]) -> dict[str, list[Fault]]:
        return {}


class _PreviewSync(RepoSync):
    """The preview's job has no agent, sandbox or provider's key. That says nothing of the job that has."""

    async def preview(self, work: WorkUnit) -> Preview:
        known, policy = self.installation.registry, (await self.frozen()).policy
        registry = _Unprobed(known.host, known.drivers, known.profiles)
        return await Previewer(registry, policy, Situation(repository=self.forge.url)).preview(work)


async def run_job(*, preview: bool, seconds: float) -> Outcome:
    settings, issue = Settings.from_environment(), issue_of_the_event() if preview else None
    root = Path(tempfile.mkdtemp(prefix="idkmesh-", dir=os.environ.get("RUNNER_TEMP"))).resolve()
    try:
        engine = JobRuntime(Home(root))
        return await _Job(engine, settings, await settings.configure(engine)).run(issue, seconds)
    finally:
        await asyncio.to_thread(remove_tree, root)


class _Job:
    def __init__(self, engine: JobRuntime, settings: Settings, connection: str) -> None:
        self._engine, self._connection, self._outcome = engine, connection, Outcome()
        sync = RepoSync.of(engine, connection, settings.repository, before_write=self._save_ledger)
        self._forge, self._tracker, self._memo = sync.forge, sync.tracker, sync.cursor_file
        ref = Ref(engine.home.folder("ref"), settings.key, f"{sync.forge.url}.git", Clone(sync.forge).online)
        engine.lock = self._lock = LedgerLock(ref, engine, self._memo)
        self._first_heads: dict[str, str] = {}
        self._unseen: dict[str, str] = {}

    async def _save_ledger(self) -> None:
        """Runs before each write to GitHub, so that no comment or label shows an event that could be lost."""
        await self._lock.save()

    def _new_sync(self) -> RepoSync:
        return RepoSync(self._engine, self._connection, self._forge, self._tracker)

    async def run(self, issue: int | None, seconds: float) -> Outcome:
        engine, outcome, deadline = self._engine, self._outcome, time.monotonic() + seconds
        if not await self._lock.take(min(PREVIEW_PATIENCE_SECONDS, seconds) if issue else seconds):
            return outcome
        outcome.had_the_ledger, keeping = True, asyncio.create_task(self._lock.keep())
        try:
            outcome.interrupted = not await _finishes(self._work(issue), keeping, deadline)
            if outcome.interrupted:
                await engine.interrupt()
        finally:
            is_still = await engine.down()
            keeping.cancel()
            # Where an agent may be left, the next job has to wait until its supervisor has given up.
            await (self._lock.release() if is_still else self._lock.save())
        moved = (name for name, head in heads(engine.ledger).items() if self._first_heads.get(name) != head)
        outcome.moved = {name: engine.ledger.get(name).state for name in moved}
        outcome.faults += (*engine.faults.values(), *self._unseen.values())
        return outcome

    async def _work(self, issue: int | None) -> None:
        engine = self._engine
        await self._lock.restore(lambda d: d.source.repository == self._forge.url)
        self._first_heads = heads(engine.ledger)
        if issue:
            glance = _PreviewSync(
                engine, self._connection, self._forge, self._tracker, faults=self._outcome.faults
            )
            if self._forge.driver.preview:
                await intake_once(glance, [issue], dispatch=False)
            return
        rest = IdleCheck(engine, {d.id: d.turn for d in engine.open_delegations()}, self._unseen)
        await engine.inherit()
        await self._restore_labels()
        is_at_rest = True
        while True:
            before, due = heads(engine.ledger), time.monotonic() + self._forge.driver.poll
            await self._look()
            if not engine.has_caught_up:  # To wait for GitHub would only use up the runner's minutes.
                await engine.interrupt()
                return
            if is_at_rest and heads(engine.ledger) == before and await self._is_at_rest(rest):
                return
            is_at_rest = await self._comes_to_rest(rest, due)

    async def _comes_to_rest(self, rest: IdleCheck, due: float) -> bool:
        judged = None
        while judged is None or time.monotonic() < due:
            if (now := heads(self._engine.ledger)) != judged and await self._is_at_rest(rest):
                return True
            judged = now
            await asyncio.sleep(0.25)
        return False

    async def _is_at_rest(self, rest: IdleCheck) -> bool:
        if self._engine.has_failed:
            raise IdkmeshError("Temporal or a worker ended. The next job goes on.", FailureCode.TOOL_FAILURE)
        before = heads(self._engine.ledger)
        for d in self._engine.open_delegations():
            if not await rest.can_wait(d):
                await self._engine.attend(d)
                return False
        return heads(self._engine.ledger) == before

    async def _look(self) -> None:
        sync = self._new_sync()
        self._outcome.faults = sync.faults
        try:
            await observe_once(sync)
            await self._engine.catch_up()
            await intake_once(sync)
        except IdkmeshError as error:  # An agent at work here should outlive GitHub's bad moment.
            sync.faults.append(str(error))

    async def _restore_labels(self) -> None:
        present = set(map(str.lower, await self._tracker.labels()))
        styles = {name: labels.style_of(name) for name in labels.FIXED} | {
            self._forge.driver.label: labels.DISPATCH_STYLE
        }
        missing = [name for name in styles if name.lower() not in present]
        if missing and (self._first_heads or self._memo.exists()):
            await sync_labels(self._new_sync())
            return
        # The first job has no label to put back. Reading every open issue could take the hour's requests.
        for name in missing:
            await self._tracker.create_label(name, *styles[name])


async def _finishes(work: Coroutine[Any, Any, None], keeping: asyncio.Task[None], deadline: float) -> bool:
    """False if the time is up or the job is cancelled. Raises if the work fails or the ledger is lost."""
    working, told = asyncio.create_task(work), asyncio.Event()
    for order in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(order, told.set)
    stopping = asyncio.create_task(told.wait())
    done, _ = await asyncio.wait(
        (working, keeping, stopping), timeout=deadline - time.monotonic(), return_when=asyncio.FIRST_COMPLETED
    )
    stopping.cancel()
    working.cancel()
    await asyncio.wait([working])
    for task in done:
        task.result()
    return working in done
