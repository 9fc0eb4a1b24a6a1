"""Recent probe results, so that admission rarely waits for a probe."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from idkmesh.domain.connection import Fault

Probe = Callable[[], Coroutine[Any, Any, list[Fault]]]

# How long admission waits for a new probe of a server that was down. A server that hangs delays admission by no
# more than this.
RECHECK_WAIT_SECONDS = 0.25
MAX_RECHECK_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class _Outage:
    faults: list[Fault]
    since: float
    checked_at: float


class ProbeCache:
    """Caches probes that found a connection healthy or its server down.

    Other problems, such as a missing secret, are probed every time, so that a fix shows at once.
    """

    def __init__(self) -> None:
        self.recovered_at: float | None = None
        """When an outage last ended. Queued tasks are woken when this changes."""
        self._healthy_at: dict[str, float] = {}
        self._outages: dict[str, _Outage] = {}
        self._running: dict[str, tuple[asyncio.Task[list[Fault]], float]] = {}

    async def fresh(self, name: str, probe: Probe) -> list[Fault]:
        """Probe the connection now, and cache the result."""
        faults, now = await probe(), time.monotonic()
        self._healthy_at.pop(name, None)
        earlier = self._outages.pop(name, None)
        if any(fault.outage for fault in faults):
            self._outages[name] = _Outage(faults, earlier.since if earlier else now, now)
        elif earlier:
            self.recovered_at = now
        if not faults:
            self._healthy_at[name] = now
        return faults

    async def recent(self, name: str, probe: Probe, trust_seconds: float) -> list[Fault]:
        """The connection's faults, without a new probe if the connection was healthy in the last `trust_seconds`."""
        if name in self._healthy_at and time.monotonic() < self._healthy_at[name] + trust_seconds:
            return []
        task, started_at = self._shared_probe(name, probe)
        if outage := self._outages.get(name):
            await asyncio.wait([task], timeout=max(started_at + RECHECK_WAIT_SECONDS - time.monotonic(), 0))
            if not task.done():
                return outage.faults
        return await asyncio.shield(task)

    def due_for_recheck(self) -> list[str]:
        """The connections that are down and should be probed again.

        The pause between probes is a fifth of the outage's length so far, up to `MAX_RECHECK_INTERVAL_SECONDS`.
        """
        now = time.monotonic()
        return [
            name
            for name, outage in self._outages.items()
            if now - outage.checked_at >= min((now - outage.since) / 5, MAX_RECHECK_INTERVAL_SECONDS)
        ]

    def _shared_probe(self, name: str, probe: Probe) -> tuple[asyncio.Task[list[Fault]], float]:
        """Concurrent admissions share one probe, which continues and caches its result even if they stop waiting."""
        running = self._running.get(name)
        if not running or running[0].done() or running[0].get_loop() is not asyncio.get_running_loop():
            running = self._running[name] = asyncio.create_task(self.fresh(name, probe)), time.monotonic()
        return running
