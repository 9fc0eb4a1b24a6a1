"""The control worker's standing duties: every open delegation has a workflow, queues move, merges are seen."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from idkmesh.domain.connection import Kind
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.signed import Decision, Signed
from idkmesh.domain.states import AT_WORK, State
from idkmesh.execution.git import Repository
from idkmesh.execution.tasks import on_own_loop, together
from idkmesh.service import merges
from idkmesh.service.installation import Installation
from idkmesh.store.disabled import switched_at
from idkmesh.store.ledger import Change, Freed
from idkmesh.store.loads import all_in_line, first_in_line
from idkmesh.workers import doorbell
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal

if TYPE_CHECKING:
    from idkmesh.service.forge.poller import Poller
    from idkmesh.service.notifications import Notifier

ROUND_SECONDS = 2
LISTING_SECONDS = 600
BACKSTOP_SECONDS = 300
COUNTED_PER_SECOND = 100
MERGE_SECONDS = 5
# Slack takes one message a second.
NOTICE_SECONDS = 1
GITHUB_SECONDS = 0.25
_AT_ONCE = 16

log = logging.getLogger(__name__)


class Janitor:
    def __init__(self, installation: Installation, temporal: Temporal) -> None:
        self._installation = installation
        self._ledger = installation.ledger
        self._temporal = temporal
        self._circumstances: object = None
        self._wake_up_served: str | None = None
        self._listed_at = time.monotonic()
        self._tips_seen: dict[str, dict[str, str]] = {}

    async def announce_restart(self) -> None:
        """Whatever our predecessor was doing is lost. Say so, and nothing waits for a time-out."""
        at_work = [row["id"] for row in self._ledger.summaries(tuple(AT_WORK))]
        await self._start({*at_work, *self._ledger.open_ids(holding_a_slot=True)}, Signal.WORKER_RESTARTED)

    async def stored(self, change: Change) -> None:
        if change.may_wake_a_queue:
            await self.wake_queues(change.freed)

    async def wake_queues(self, freed: Freed | None = None) -> None:
        try:
            await self._start(await self._ledger.read(self._heads, freed), Signal.ROOM_MADE)
        except IdkmeshError:
            self._circumstances = None  # The next round makes up for it.

    def _heads(self, freed: Freed | None) -> set[str]:
        with self._ledger.database.reading() as connection:
            return first_in_line(connection, freed)

    def _all_waiting(self) -> list[str]:
        with self._ledger.database.reading() as connection:
            return list(dict.fromkeys([*all_in_line(connection), *first_in_line(connection)]))

    async def tell(self, delegation: Delegation, decision: Signed[Decision]) -> None:
        await self._temporal.start(delegation, Signal.DECIDE, decision)

    async def serve(self) -> None:
        await together(
            self._answer_the_door(),
            _every(ROUND_SECONDS, self._start_the_forgotten),
            _every(ROUND_SECONDS, self._wake_on_new_circumstances),
            # Nobody announces that a connection has recovered, or room that a lost control host made.
            _every(BACKSTOP_SECONDS, self.wake_queues),
            # These call the ledger directly and may wait for its lock, which must not delay heartbeats.
            on_own_loop(self._serve_outside_world(), "background"),
        )

    async def _serve_outside_world(self) -> None:
        await together(
            _every(MERGE_SECONDS, self._notice_merges),
            _every(NOTICE_SECONDS, self._notify),
            _every(GITHUB_SECONDS, self._look_at_github),
        )

    async def _start(self, ids: Iterable[str], signal: Signal | None = None) -> None:
        waiting = list(ids)
        for first in range(0, len(waiting), _AT_ONCE):
            some = await self._ledger.read(self._load, waiting[first : first + _AT_ONCE])
            await together(*(self._temporal.start(d, signal) for d in some if d.is_open))

    def _load(self, ids: Iterable[str]) -> list[Delegation]:
        return [self._ledger.get(name) for name in ids]

    async def _answer_the_door(self) -> None:
        async for ids in doorbell.rings(self._installation.home):
            with suppress(IdkmeshError):
                await self._start(ids)

    async def _start_the_forgotten(self) -> None:
        """A workflow can be terminated, lost with Temporal's database, or never started."""
        wanted = await self._ledger.read(self._ledger.open_ids)
        # Counting is cheap, but one stray workflow could make up for a missing one.
        is_due = time.monotonic() > self._listed_at + LISTING_SECONDS
        if wanted and (is_due or await self._temporal.count_running() != len(wanted)):
            self._listed_at = time.monotonic()
            running = await self._temporal.running_ids()
            await self._start(name for name in wanted if name not in running)
        # Resting in proportion keeps an idle service cheap, however many wait for a person.
        await asyncio.sleep(len(wanted) / COUNTED_PER_SECOND)

    async def _wake_on_new_circumstances(self) -> None:
        """A queue can also move after a config edit, midnight, a drain or a write outside a workflow."""
        drain_set_at, requested_at = await self._ledger.read(
            lambda: (self._ledger.drain_set_at(), self._ledger.wake_up_requested_at())
        )
        # These values never repeat, so a change that was undone between two rounds is seen too.
        now = (
            self._installation.live_registry.version(),
            datetime.now(UTC).date(),
            drain_set_at,
            switched_at(self._installation.home),
        )
        if now != self._circumstances:
            await self._start(await self._ledger.read(self._all_waiting), Signal.ROOM_MADE)
            self._circumstances = now
        elif requested_at != self._wake_up_served:
            await self.wake_queues()
        self._wake_up_served = requested_at

    @cached_property
    def _poller(self) -> "Poller":
        from idkmesh.service.forge.poller import Poller  # PyGithub is slow to load.

        return Poller(self._installation)

    async def _look_at_github(self) -> None:
        if any(each.kind is Kind.SOURCE for each in self._installation.live_registry.last_valid().profiles):
            await self._poller.start_due_passes()

    @cached_property
    def _notifier(self) -> "Notifier":
        from idkmesh.service.notifications import Notifier

        return Notifier(self._installation)

    async def _notify(self) -> None:
        if webhook := self._installation.live_registry.last_valid().config.notifications.webhook:
            await self._notifier.tell_next(webhook)

    async def _notice_merges(self) -> None:
        tips: dict[str, dict[str, str]] = {}
        seen = {}
        for row in self._ledger.summaries([State.APPROVED]):
            if not Path(folder := row["repository"]).is_absolute():
                continue  # It is on GitHub, which tells of merges.
            if folder not in tips:
                tips[folder] = {}
                with suppress(IdkmeshError, OSError):
                    tips[folder] = await (await Repository.find(Path(folder))).branch_tips()
            seen[row["id"]] = tips[folder]
            if self._tips_seen.get(row["id"]) != tips[folder]:
                await merges.notice_merge(self._installation, self._ledger.get(row["id"]))
        self._tips_seen = seen


async def _every(seconds: float, duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await duty()
        except Exception as error:  # Temporal or the ledger may be away for a while.
            log.warning("%s will be tried again: %s", duty.__name__.strip("_"), error)
        await asyncio.sleep(seconds)
