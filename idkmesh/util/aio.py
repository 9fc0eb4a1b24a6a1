"""Work that runs side by side, and never outlives its caller.

A task that is left to the loop's end while it starts a program hangs the whole process.
"""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    gather_or_cancel = asyncio.gather  # noqa: TID251
else:

    async def gather_or_cancel(*work: Awaitable[Any]) -> list[Any]:
        """Like `asyncio.gather`, but the first error ends the rest. A task group would wrap that error."""
        tasks = [asyncio.ensure_future(each) for each in work]
        try:
            # `gather` would cancel them too, and a second cancellation cuts their clean-up short.
            for finished in asyncio.as_completed(tasks):
                await finished
        except BaseException:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)  # noqa: TID251
            raise
        return [task.result() for task in tasks]


async def on_own_loop(work: Coroutine[Any, Any, None], name: str) -> None:
    """Run a long-lived coroutine on an event loop in its own thread, so that its blocking calls stall only it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
