import asyncio
import subprocess
import sys

import pytest

from idkmesh.util.aio import gather_or_cancel

# With `asyncio.gather` this script hangs, because one task fails while the other is starting a subprocess.
FAILS_BESIDE_A_START = """
import asyncio, contextlib
from idkmesh.util.aio import gather_or_cancel

async def fail():
    for _ in range({turns}):
        await asyncio.sleep(0)
    raise KeyError

async def start():
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    await (await asyncio.create_subprocess_exec("true", stdout=asyncio.subprocess.PIPE)).communicate()

async def main():
    await gather_or_cancel(fail(), start())

with contextlib.suppress(KeyError):
    asyncio.run(main())
    raise SystemExit("The error was lost")
"""


@pytest.mark.parametrize("turns", range(4))
def test_an_error_cancels_the_other_tasks_and_the_process_exits(turns):
    assert (
        subprocess.run(
            [sys.executable, "-c", FAILS_BESIDE_A_START.format(turns=turns)], timeout=60
        ).returncode
        == 0
    )


async def test_cancellation_lets_each_task_clean_up():
    cleaned = []

    async def part(turns):
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(turns):
                await asyncio.sleep(0)
            cleaned.append(turns)

    both = asyncio.ensure_future(gather_or_cancel(part(0), part(20)))
    await asyncio.sleep(0.01)
    both.cancel()
    with pytest.raises(asyncio.CancelledError):
        await both
    assert cleaned == [0, 20]
