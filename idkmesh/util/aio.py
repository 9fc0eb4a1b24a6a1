"""Async helpers that finish or cancel their tasks before returning.

Leaving a task running is unsafe: if it is still starting a subprocess when the event loop closes, the whole process
hangs.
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

        Unlike `asyncio.TaskGroup`, this raises the error itself and not an exception group.
        """
        tasks = [asyncio.ensure_future(each) for each in work]
        try:
            # Do not wait with `gather` here. If the caller is cancelled, `gather` cancels the tasks too, and the
            # second cancellation below would interrupt their clean-up.
            for finished in asyncio.as_completed(tasks):
                await finished
        except BaseException:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)  # noqa: TID251
            raise
        return [task.result() for task in tasks]


async def on_own_loop(work: Coroutine[Any, Any, None], name: str) -> None:
    """Run a long-lived coroutine on its own event loop and thread, so that its blocking calls stall nothing else."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
