"""Concurrent work that never outlives its caller.

If a task is still starting a subprocess when the event loop closes, the whole process hangs.
"""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    gather_or_cancel = asyncio.gather  # noqa: TID251
else:

    async def gather_or_cancel(*work: Awaitable[Any]) -> list[Any]:
        """Like `asyncio.gather`, but the first error cancels the rest.

        A task group would wrap that error in a group.
        """
        tasks = [asyncio.ensure_future(each) for each in work]
        try:
            # Not `gather`: it also cancels the tasks when the caller is cancelled, and a second cancellation
            # interrupts their clean-up.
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
