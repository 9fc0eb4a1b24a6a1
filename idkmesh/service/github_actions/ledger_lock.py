"""A lock on the ledger, stored on the ledger ref. It expires unless its job renews it.

Only one job at a time therefore writes slots, budgets and comments, and any local run that a job finds in the
restored ledger is dead.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.service.github_actions import archive, ref_files
from idkmesh.service.github_actions.archive import Archive, ArchiveIndex
from idkmesh.service.github_actions.ref import Ref
from idkmesh.service.installation import Installation
from idkmesh.store.ledger_ref.records import Record, heads
from idkmesh.util.disk import write_atomically

# How often the lock is renewed, how long a push may take, and how long the lock lasts, as multiples of
# `recovery_window`. When a job dies or gives up, its last push is at most RENEW + PUSH_TIMEOUT old. Its supervisors
# stop their agents within one more window, so the agents are gone before the lock expires.
RENEW, PUSH_TIMEOUT, HOLD = 0.25, 1, 2.5
_CURSOR_PATH = "memo"
_LATEST_ISSUES = 100

log = logging.getLogger(__name__)


class LedgerLock:
    """Holds the lock for this job, and copies the ledger from and to the ref."""

    def __init__(self, ref: Ref, installation: Installation, cursor_file: Path) -> None:
        """The poller's `cursor_file` is saved with the ledger, which spares the next job some requests."""
        self._ref, self._installation, self._cursor_file = ref, installation, cursor_file
        self._window = installation.registry.config.service.recovery_window
        self._saved: dict[str, str] = {}
        self.loaded: dict[str, str] = {}
        """The digest of each delegation's last event at the time when this job loaded it."""
        self._archive, self._index, self._recalled = Archive(ref), ArchiveIndex(), set[int | None]()
        self._loading = asyncio.Lock()
        self._saved_cursor = b""
        self._pushed_at = 0.0
        self._lost: IdkmeshError | None = None
        self._mutex = asyncio.Lock()

    async def take(self, wait_seconds: float) -> bool:
        """Acquire the lock. Returns False if another job still holds it after `wait_seconds`."""
        ref, deadline = self._ref, time.monotonic() + wait_seconds
        while True:
            await ref.read()
            if not ref.is_locked_by_another:
                await ref.open()
                self._pushed_at = time.time()
                if await ref.write(HOLD * self._window, PUSH_TIMEOUT * self._window):
                    return True
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(min(self._window / 30, 5))

    async def restore(self, is_ours: Callable[[Delegation], bool]) -> None:
        """Load the delegations for which `is_ours` holds from the ref into the ledger, except the archived ones.

        The others are not loaded, but they too move to the archive when they are old enough.
        """
        async with self._mutex:
            found = await ref_files.records(self._ref)
            async for cursor in self._ref.load({_CURSOR_PATH} & self._ref.paths):
                self._saved_cursor = cursor
                write_atomically(self._cursor_file, cursor)
            async for index in self._ref.load({archive.INDEX_PATH} & self._ref.paths):
                self._index = ArchiveIndex.model_validate_json(index)
        # Use threads, so that loading a long history does not delay renewing the lock.
        ours = await asyncio.to_thread(lambda: [record for record in found if is_ours(record.delegation)])
        if old := archive.due(found):
            ours = await self._move_to_archive(old, ours)
        # The ledger finds an issue's latest delegation by the order of insertion, so load its older ones first.
        await self._load(ours, {record.delegation.request.work.issue for record in ours})
        unended = (record for record in ours if not record.delegation.has_ended)
        await ref_files.take_artifacts(self._ref, unended, self._installation.artifacts)

    async def recall(self, issue: int) -> None:
        """Load the issue's archived delegations."""
        await self._load([], {issue})

    async def recall_latest(self) -> None:
        """Load the last archived delegations, since admission ranks connections by their recent runs."""
        await self._load([], set(list(self._index.folders)[-_LATEST_ISSUES:]))

    async def _load(self, records: list[Record], issues: set[int | None]) -> None:
        async with self._loading:
            wanted = [issue for issue in issues - self._recalled if issue in self._index.folders]
            folders = [folder for issue in wanted if issue for folder in self._index.folders[issue]]
            for record in archive.merged(records, await self._archive.records(folders)):
                name = record.entries[0].delegation
                self._saved[name] = self.loaded[name] = record.entries[-1].digest
                await asyncio.to_thread(
                    record.restore, self._installation.ledger, self._installation.artifacts
                )
            self._recalled.update(wanted)

    async def _move_to_archive(self, old: list[Record], ours: list[Record]) -> list[Record]:
        """Move the `old` records to the archive, and return the rest of `ours`."""
        folders = {record.delegation.id: ref_files.folder_of(self._ref, record) for record in old}
        try:
            # Push the archive first, so that a job that dies in between loses nothing.
            paths = await self._archive.add(set(folders.values()), PUSH_TIMEOUT * self._window)
        except IdkmeshError as error:
            log.warning("Ended delegations stay on the ledger ref. %s", error)
            return ours
        every = {record.delegation.id: record.delegation for record in ours}
        # A child delegation is listed under its parent's issue.
        parents = {
            name: every.get(d.request.parent.id, d) if d.request.parent else d for name, d in every.items()
        }
        self._index = self._index.adding(
            (issue, folders[name])
            for name, d in parents.items()
            if name in folders and (issue := d.request.work.issue)
        )
        async with self._mutex:
            await self._ref.stage({archive.INDEX_PATH: self._index.model_dump_json().encode()}, paths)
        return [record for record in ours if record.delegation.id not in folders]

    async def save(self) -> None:
        """Push the ledger. On return, the ref has every event so far and this job still holds the lock."""
        await asyncio.shield(self._save(HOLD * self._window))

    async def release(self) -> None:
        await self._save(0)

    async def keep(self) -> None:
        """Renew the lock until cancelled. Raises if the lock is lost."""
        while True:
            await asyncio.sleep(0.2)
            if self._lost or self._is_due:
                await self.save()

    @property
    def _is_due(self) -> bool:
        return time.time() - self._pushed_at > RENEW * self._window

    async def _save(self, hold_seconds: float) -> None:
        async with self._mutex:
            if self._lost:
                raise self._lost
            try:
                async with asyncio.timeout(PUSH_TIMEOUT * self._window):
                    await self._push(hold_seconds)
            except TimeoutError:
                message = "The ledger could not be pushed within `recovery_window`. The next job continues."
                self._lost = IdkmeshError(message, FailureCode.PROVIDER_UNAVAILABLE)
            except IdkmeshError as error:
                self._lost = error
            if self._lost:
                raise self._lost
            if not hold_seconds:
                self._lost = Refused("This job has released its ledger lock.", FailureCode.CONFLICT)

    async def _push(self, hold_seconds: float) -> None:
        # Read the polling progress before the events. In the other order, the saved progress could mark an issue as
        # handled although its events were not saved.
        cursor = self._cursor_file.read_bytes() if self._cursor_file.exists() else self._saved_cursor
        ledger, began = self._installation.ledger, time.time()
        moved = (name for name, head in heads(ledger).items() if head != self._saved.get(name))
        changed = [Record.of(ledger, name) for name in moved]
        if hold_seconds and not (changed or self._is_due):
            return
        await ref_files.put(self._ref, changed, self._installation.artifacts)
        if cursor != self._saved_cursor:
            await self._ref.stage({_CURSOR_PATH: cursor})
        if not await self._ref.write(hold_seconds, 0.9 * PUSH_TIMEOUT * self._window):
            message = "This job's ledger lock expired, and another job took over."
            raise Refused(message, FailureCode.CONFLICT)
        self._saved |= {record.delegation.id: record.entries[-1].digest for record in changed}
        self._saved_cursor, self._pushed_at = cursor, began
