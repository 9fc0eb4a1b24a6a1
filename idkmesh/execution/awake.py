"""Time limits that leave out the time for which this process was asleep or frozen.

No system clock does that: the monotonic clock stops for a suspended machine, but keeps running through SIGSTOP, a
frozen container or a paused virtual machine. This module therefore adds up short sleeps, called ticks. A tick that
ends very late counts only for its planned length.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

TICK_SECONDS = 0.25
# A tick that takes longer than this was interrupted by sleep.
LONGEST_TICK_SECONDS = 1

STOPPED_SECONDS = 5
SUSPECT_SECONDS = 15
HUNG_SECONDS = 60


async def sleep(seconds: float) -> None:
    while seconds > 0:
        tick, before = min(seconds, TICK_SECONDS), time.monotonic()
        await asyncio.sleep(tick)
        elapsed = time.monotonic() - before
        seconds -= tick if elapsed > LONGEST_TICK_SECONDS else elapsed


@asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but only time awake counts."""
    async with asyncio.timeout(None) as limit:

        async def expire() -> None:
            if seconds is not None:
                await sleep(seconds)
                limit.reschedule(0)

        timer = asyncio.create_task(expire())
        try:
            yield
        finally:
            timer.cancel()


def machine_load() -> float:
    """The one-minute load average, divided by the number of cores."""
    return os.getloadavg()[0] / (os.cpu_count() or 1)


@dataclass
class Silence:
    """Measures how long a watched process has failed to answer, in checks made once a second while awake."""

    unanswered: float = 0
    stopped: int = 0

    def count(self, *, answered: bool, is_stopped: bool, load: float) -> None:
        """Record one check.

        A missed answer adds only 1/`load` seconds, because an overloaded machine slows the watched process down.
        """
        self.unanswered = 0 if answered else self.unanswered + 1 / max(1, load)
        self.stopped = self.stopped + 1 if is_stopped else 0

    @property
    def is_suspect(self) -> bool:
        return self.unanswered >= SUSPECT_SECONDS

    @property
    def is_hung(self) -> bool:
        return self.stopped >= STOPPED_SECONDS or self.unanswered >= HUNG_SECONDS
