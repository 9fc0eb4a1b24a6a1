"""Running request handlers on other threads, so that they never delay the worker's heartbeats."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The pool is small because each busy thread competes with the worker for the GIL.
_THREADS = ThreadPoolExecutor(3, "web")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="web-loop", daemon=True).start()
    return loop


def in_thread(function: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    """Run a blocking function in the thread pool."""

    @wraps(function)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        work = partial(function, *arguments, **keywords)
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work)

    return call


def on_side_loop(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Run a coroutine on a second event loop, so that its blocking SQL calls do not stall the main loop."""

    @wraps(function)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        started = asyncio.run_coroutine_threadsafe(function(*arguments, **keywords), _loop())
        return await asyncio.wrap_future(started)

    return call
