import asyncio
import subprocess
import sys

import pytest

from idkmesh.util.aio import gather_or_cancel

# With `asyncio.gather` in its place this never ends: the error comes while the other is starting a program.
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
    await together(fail(), start())

with contextlib.suppress(KeyError):
    asyncio.run(main())
    raise SystemExit("The error was lost")
"""


@pytest.mark.parametrize("turns", range(4))
def test_an_error_ends_the_rest_and_the_process_can_end(turns):
    assert (
        subprocess.run(
            [sys.executable, "-c", FAILS_BESIDE_A_START.format(turns=turns)], timeout=60
        ).returncode
        == 0
    )


async def test_cancelling_it_lets_each_part_clean_up():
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
