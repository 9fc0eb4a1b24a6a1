"""One job at a time has the ledger. It says so on the ref, and a job that dies loses it after a while.

So slots, budgets and comments have one writer, and a local run that a job finds there is nobody's any more.
"""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.states import ENDED_STATES
from idkmesh.execution.git.disk import write_atomically
from idkmesh.service.github_actions import ref_files
from idkmesh.service.github_actions.ref import Ref
from idkmesh.service.installation import Installation
from idkmesh.store.ledger_ref.records import Record, heads

# In recovery windows. A job's last push is at most RENEW + PATIENCE old when it dies or gives up, and its
# supervisors then stop their agents within one more.
RENEW, PATIENCE, HOLD = 0.25, 1, 2.5
_MEMO = "memo"


class LedgerLock:
    def __init__(self, ref: Ref, installation: Installation, memo: Path) -> None:
        """`memo` is a file that spares the next job requests to GitHub."""
        self._ref, self._installation, self._memo = ref, installation, memo
        self._window = installation.registry.config.service.recovery_window
        self._saved: dict[str, str] = {}
        self._saved_memo = b""
        self._pushed_at = 0.0
        self._lost: IdkmeshError | None = None
        self._one_at_a_time = asyncio.Lock()

    async def take(self, patience_seconds: float) -> bool:
        """False if another job kept it for that long."""
        ref, deadline = self._ref, time.monotonic() + patience_seconds
        while True:
            await ref.read()
            if not ref.is_anothers:
                await ref.open()
                self._pushed_at = time.time()
                if await ref.write(HOLD * self._window, PATIENCE * self._window):
                    return True
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(min(self._window / 30, 5))

    async def restore(self, is_ours: Callable[[Delegation], bool]) -> None:
        """The others stay on the ref as they are."""
        ledger, artifacts = self._installation.ledger, self._installation.artifacts
        async with self._one_at_a_time:
            found = await ref_files.records(self._ref)
            async for memo in self._ref.load({_MEMO} & self._ref.paths):
                self._saved_memo = memo
                write_atomically(self._memo, memo)
        # In threads, since a long history must not hold up the renewals.
        ours = await asyncio.to_thread(lambda: [record for record in found if is_ours(record.delegation)])
        for record in ours:
            self._saved[record.delegation.id] = record.entries[-1].digest
            await asyncio.to_thread(record.restore, ledger, artifacts)
        unended = (record for record in ours if record.delegation.state not in ENDED_STATES)
        await ref_files.take_artifacts(self._ref, unended, artifacts)

    async def save(self) -> None:
        """When this returns, the ref has all that the ledger had, and is still ours."""
        await asyncio.shield(self._save(HOLD * self._window))

    async def release(self) -> None:
        await self._save(0)

    async def keep(self) -> None:
        """Runs until it is cancelled, or raises because the ledger is no longer ours."""
        while True:
            await asyncio.sleep(0.2)
            if self._lost or self._is_due:
                await self.save()

    @property
    def _is_due(self) -> bool:
        return time.time() - self._pushed_at > RENEW * self._window

    async def _save(self, hold_seconds: float) -> None:
        async with self._one_at_a_time:
            if self._lost:
                raise self._lost
            try:
                async with asyncio.timeout(PATIENCE * self._window):
                    await self._push(hold_seconds)
            except TimeoutError:
                message = "The ledger could not be pushed within `recovery_window`. The next job goes on."
                self._lost = IdkmeshError(message, FailureCode.PROVIDER_UNAVAILABLE)
            except IdkmeshError as error:
                self._lost = error
            if self._lost:
                raise self._lost
            if not hold_seconds:
                self._lost = Refused("This job has given the ledger up.", FailureCode.CONFLICT)

    async def _push(self, hold_seconds: float) -> None:
        # The memo is read first, so that it never knows more than the ledger does.
        memo = self._memo.read_bytes() if self._memo.exists() else self._saved_memo
        ledger, began = self._installation.ledger, time.time()
        moved = (name for name, head in heads(ledger).items() if head != self._saved.get(name))
        changed = [Record.of(ledger, name) for name in moved]
        if hold_seconds and not (changed or self._is_due):
            return
        await ref_files.put(self._ref, changed, self._installation.artifacts)
        if memo != self._saved_memo:
            await self._ref.stage({_MEMO: memo})
        if not await self._ref.write(hold_seconds, 0.9 * PATIENCE * self._window):
            message = "Another job took this one for dead, and has the ledger now. That one goes on."
            raise Refused(message, FailureCode.CONFLICT)
        self._saved |= {record.delegation.id: record.entries[-1].digest for record in changed}
        self._saved_memo, self._pushed_at = memo, began
