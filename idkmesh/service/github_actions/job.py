"""One job: lock and load the ledger, do all the work that is due, then save the ledger and unlock it."""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.github.forge import GitHubForge
from idkmesh.connectors.registry import Registry
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.connection import Fault
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.work import WorkUnit
from idkmesh.execution.sandbox import remove_tree
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.forge import labels
from idkmesh.service.delegations.preview import Preview, Previewer
from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.issues import sync_labels
from idkmesh.service.forge.observer import observe_once
from idkmesh.service.forge.sync import RepoSync
from idkmesh.service.github_actions.idle_check import IdleCheck
from idkmesh.service.github_actions.ledger_lock import LedgerLock
from idkmesh.service.github_actions.ref import Ref
from idkmesh.service.github_actions.runtime import JobRuntime
from idkmesh.service.github_actions.settings import Settings, issue_of_the_event
from idkmesh.store.home import Home
from idkmesh.store.ledger_ref.records import heads

# A preview job waits only briefly for the lock, because the job that holds it previews new issues too.
PREVIEW_WAIT_SECONDS = 60
# A job with a token that lasts an hour stops after this time, while it can still push the ledger.
EXPIRING_TOKEN_SECONDS = 50 * 60


@dataclass
class Outcome:
    """What a job did, as `idkmesh job --json` prints it."""

    had_the_ledger: bool = False
    interrupted: bool = False
    moved: dict[str, str] = field(default_factory=dict)
    """The state of each delegation that the job added events to."""
    faults: list[str] = field(default_factory=list)


class _Unprobed(Registry):
    """A registry that takes every connection to be healthy."""

    async def health_for_admission(self, names: Iterable[str]) -> dict[str, list[Fault]]:
        return {}


class _PreviewSync(RepoSync):
    """Previews without probing connections, since only the dispatching job has the agents and their keys."""

    async def preview(self, work: WorkUnit) -> Preview:
        known, policy = self.installation.registry, (await self.pinned_source()).policy
        registry = _Unprobed(known.home, known.config, known.drivers, known.profiles)
        return await Previewer(registry, policy, AdmissionContext(repository=self.forge.url)).preview(work)


async def run_job(*, preview: bool, seconds: float) -> Outcome:
    settings, issue = Settings.from_environment(), issue_of_the_event() if preview else None
    root = Path(tempfile.mkdtemp(prefix="idkmesh-", dir=os.environ.get("RUNNER_TEMP"))).resolve()
    try:
        runtime = JobRuntime(Home(root))
        return await _Job(runtime, settings, await settings.configure(runtime)).run(issue, seconds)
    finally:
        await asyncio.to_thread(remove_tree, root)


class _Job:
    """Polls the repository and runs workflows until nothing is due or the time is up."""

    def __init__(self, runtime: JobRuntime, settings: Settings, connection: str) -> None:
        self._runtime, self._connection, self._outcome = runtime, connection, Outcome()
        sync = RepoSync.of(runtime, connection, settings.repository, before_write=self._save_ledger)
        self._forge, self._tracker, self._cursor_file = sync.forge, sync.tracker, sync.cursor_file
        ref = Ref(runtime.home.folder("ref"), settings.key, f"{sync.forge.url}.git", Clone(sync.forge).online)
        runtime.lock = self._lock = LedgerLock(ref, runtime, self._cursor_file)
        self._unobserved: dict[str, str] = {}
        self._former_names: dict[str, int] = {}
        """The repository's id under each name that it had when one of the ledger's delegations began."""

    async def _save_ledger(self) -> None:
        """Push the ledger before each write to GitHub, so that GitHub never shows an event that could be lost."""
        await self._lock.save()

    def _new_sync(self) -> RepoSync:
        return RepoSync(self._runtime, self._connection, self._forge, self._tracker)

    async def run(self, issue: int | None, seconds: float) -> Outcome:
        runtime, outcome, deadline = self._runtime, self._outcome, time.monotonic() + seconds
        deadline = await self._before_token_expires(deadline)
        seconds = deadline - time.monotonic()
        if not await self._lock.take(min(PREVIEW_WAIT_SECONDS, seconds) if issue else seconds):
            return outcome
        outcome.had_the_ledger, renewing = True, asyncio.create_task(self._lock.keep())
        try:
            outcome.interrupted = not await _finishes(self._work(issue), renewing, deadline)
            if outcome.interrupted:
                await runtime.interrupt()
        finally:
            all_stopped = await runtime.down()
            renewing.cancel()
            # Keep the lock if an agent may still be running. The lock expires only after the agent's supervisor has
            # had time to stop the agent.
            await (self._lock.release() if all_stopped else self._lock.save())
        moved = (name for name, head in heads(runtime.ledger).items() if self._lock.loaded.get(name) != head)
        outcome.moved = {name: runtime.ledger.get(name).state for name in moved}
        outcome.faults += (*runtime.faults.values(), *self._unobserved.values())
        return outcome

    async def _before_token_expires(self, deadline: float) -> float:
        latest = time.monotonic() + EXPIRING_TOKEN_SECONDS
        if deadline > latest and isinstance(self._forge, GitHubForge):
            with suppress(IdkmeshError):
                return latest if await self._forge.client.has_expiring_token() else deadline
        return deadline

    async def _work(self, issue: int | None) -> None:
        runtime = self._runtime
        own_id = await self._forge.repository_id()

        def is_ours(d: Delegation) -> bool:
            hosted, is_on_our_forge = (
                d.source.hosted,
                d.source.repository.startswith(f"{self._forge.driver.web_url}/"),
            )
            if (
                own_id
                and hosted
                and is_on_our_forge
                and hosted.repository_id == own_id
                and hosted.name != self._forge.name
            ):
                self._former_names[hosted.name] = own_id
                return True
            return d.source.repository == self._forge.url

        await self._lock.restore(is_ours)
        if issue:
            sync = _PreviewSync(
                runtime, self._connection, self._forge, self._tracker, faults=self._outcome.faults
            )
            if self._forge.driver.preview:
                await intake_once(sync, [issue], dispatch=False)
            return
        idle_check = IdleCheck(runtime, {d.id: d.turn for d in runtime.open_delegations()}, self._unobserved)
        await runtime.record_lost_work()
        await self._restore_labels()
        is_idle = True
        while True:
            before, due = heads(runtime.ledger), time.monotonic() + self._forge.driver.poll
            await self._poll()
            if not runtime.has_caught_up:  # Waiting for GitHub to recover would waste runner minutes.
                await runtime.interrupt()
                return
            if is_idle and heads(runtime.ledger) == before and await self._is_idle(idle_check):
                return
            is_idle = await self._becomes_idle(idle_check, due)

    async def _becomes_idle(self, idle_check: IdleCheck, due: float) -> bool:
        checked = None
        while checked is None or time.monotonic() < due:
            if (now := heads(self._runtime.ledger)) != checked and await self._is_idle(idle_check):
                return True
            checked = now
            await asyncio.sleep(0.25)
        return False

    async def _is_idle(self, idle_check: IdleCheck) -> bool:
        if self._runtime.has_failed:
            raise IdkmeshError(
                "Temporal or a worker ended. The next job continues.", FailureCode.TOOL_FAILURE
            )
        before = heads(self._runtime.ledger)
        for d in self._runtime.open_delegations():
            if not await idle_check.can_wait(d):
                await self._runtime.advance(d)
                return False
        return heads(self._runtime.ledger) == before

    async def _poll(self) -> None:
        sync = self._new_sync()
        self._outcome.faults = sync.faults
        try:
            for name, repository_id in self._former_names.items():
                former = RepoSync.of(self._runtime, self._connection, name, self._save_ledger)
                former.forge.remember_id(repository_id)
                former.faults = sync.faults
                await observe_once(former)
            await observe_once(sync)
            await self._runtime.catch_up()
            await intake_once(sync)
        except IdkmeshError as error:  # A GitHub outage must not stop an agent that runs here.
            sync.faults.append(str(error))

    async def _restore_labels(self) -> None:
        present = set(map(str.lower, await self._tracker.labels()))
        styles = {name: labels.style_of(name) for name in labels.FIXED} | {
            self._forge.driver.label: labels.DISPATCH_STYLE
        }
        missing = [name for name in styles if name.lower() not in present]
        if missing and (self._lock.loaded or self._cursor_file.exists()):
            await sync_labels(self._new_sync())
            return
        # In the first job, only create the labels. No issue has them yet, and `sync_labels` reads every issue,
        # which could use up the hourly API quota.
        for name in missing:
            await self._tracker.create_label(name, *styles[name])


async def _finishes(work: Coroutine[Any, Any, None], renewing: asyncio.Task[None], deadline: float) -> bool:
    """Run `work`, and return whether it finished before the deadline and before the job was cancelled.

    Raises if the work fails, or if `renewing` fails to keep the lock on the ledger.
    """
    working, stop = asyncio.create_task(work), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    stopping = asyncio.create_task(stop.wait())
    done, _ = await asyncio.wait(
        (working, renewing, stopping),
        timeout=deadline - time.monotonic(),
        return_when=asyncio.FIRST_COMPLETED,
    )
    stopping.cancel()
    working.cancel()
    await asyncio.wait([working])
    for task in done:
        task.result()
    return working in done
