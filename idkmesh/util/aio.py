"""Async helpers that finish or cancel their tasks before returning.

Leaving a task running is unsafe: if it is still starting a subprocess when the event loop closes, the whole process
hangs.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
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


StartTask = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]


@asynccontextmanager
async def background_tasks() -> AsyncIterator[StartTask]:
    """Gives a function that starts tasks. Those that still run when the block ends are cancelled and awaited.

    A task's error reaches only the code that awaits the task.
    """
    tasks: list[asyncio.Task[Any]] = []

    def start(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        tasks.append(asyncio.create_task(work))
        return tasks[-1]

    try:
        yield start
    finally:
        await cancel_and_wait(*tasks)


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancel each task once, and wait until all have cleaned up, even if the caller is cancelled meanwhile."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    ended = asyncio.gather(*tasks, return_exceptions=True)  # noqa: TID251
    try:
        await asyncio.shield(ended)
    finally:
        await asyncio.shield(ended)


async def on_own_loop(work: Coroutine[Any, Any, None], name: str) -> None:
    """Run a long-lived coroutine on its own event loop and thread, so that its blocking calls stall nothing else."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
