"""Watching a delegation through the ledger."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.entry import Entry
from idkmesh.domain.states import NEEDS_A_PERSON, RunState
from idkmesh.policy.lifecycle import pull_requests
from idkmesh.service.installation import Installation
from idkmesh.workers.embedded.service_info import read_service_info

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.005, 0.25
_SERVICE_CHECK_SECONDS = 2


def is_idle(d: Delegation) -> bool:
    """Whether the delegation has ended, or can go no further without a person."""
    if d.is_stopping_writer or (d.plan_progress and d.plan_progress.is_stopping):
        return False
    stopping = d.live_run is not None and d.live_run.state is RunState.CANCEL_REQUESTED
    return not d.is_open or (
        d.state in NEEDS_A_PERSON and not stopping and not pull_requests.needs_publishing(d)
    )


async def restart_if_crashed(installation: Installation) -> None:
    """Start the service again if it crashed. A service that was stopped with `idkmesh down` stays down."""
    if (service := read_service_info(installation.home)) and not service.keeper.find():
        await installation.up()


async def changes(
    installation: Installation, delegation_id: str, after: int = 0
) -> AsyncIterator[tuple[Delegation, list[Entry]]]:
    """Yield the delegation and its events after number `after`: once immediately, then whenever there are more."""
    ledger, head = installation.ledger, None
    changed_at = checked_at = time.monotonic()
    while True:
        if (latest := ledger.head(delegation_id)) != head:
            head, changed_at, delegation = latest, time.monotonic(), ledger.get(delegation_id)
            yield (
                delegation,
                [entry for entry in ledger.entries(delegation_id, after) if entry.seq <= delegation.seq],
            )
            after = delegation.seq
        if time.monotonic() - checked_at > _SERVICE_CHECK_SECONDS:
            checked_at = time.monotonic()
            await restart_if_crashed(installation)
        await asyncio.sleep(min(_MIN_POLL_SECONDS + (time.monotonic() - changed_at) / 50, _MAX_POLL_SECONDS))


async def wait_until(
    installation: Installation, d: Delegation, holds: Callable[[Delegation], bool], seconds: float
) -> Delegation:
    """Return the delegation once `holds` is true of it, or as it is when the time has passed."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            async for d, _ in changes(installation, d.id, after=d.seq):  # noqa: B020
                if holds(d):
                    break
    return d
