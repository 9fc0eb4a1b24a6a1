"""Time limits count only time awake, and a busy process is not mistaken for a hung one."""

import asyncio
import time

import pytest

from idkmesh.execution import awake
from idkmesh.execution.run_folder import Heartbeat
from idkmesh.workers.embedded import probes


async def test_a_limit_leaves_out_a_freeze_and_still_runs_out(monkeypatch):
    monkeypatch.setattr(awake, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(awake, "LONGEST_TICK_SECONDS", 0.1)
    survived = False
    with pytest.raises(TimeoutError):
        async with awake.timeout(0.3):
            await asyncio.sleep(0.001)
            time.sleep(0.4)
            await asyncio.sleep(0.02)
            survived = True
            await asyncio.Event().wait()
    assert survived


def rounds_until_hung(**circumstances):
    silence = awake.Silence()
    for number in range(1, 1000):
        silence.count(**circumstances)
        if silence.is_hung:
            return number
    return None


def test_the_time_until_hung_grows_with_load_except_for_a_stopped_process():
    assert rounds_until_hung(answered=False, is_stopped=False, load=0.1) == 60
    assert rounds_until_hung(answered=False, is_stopped=False, load=8) == 480
    assert rounds_until_hung(answered=False, is_stopped=True, load=8) == 5
    assert rounds_until_hung(answered=True, is_stopped=False, load=0) is None


def test_a_heartbeat_adds_up_its_gaps():
    beat = Heartbeat(100)
    for now in (100.5, 700.5, 701, 711):
        beat = beat.advanced_to(now)
    assert beat == Heartbeat(711, slept_seconds=610, woke_at=711)


@pytest.mark.parametrize("reply", [b"anything", b""])
async def test_a_server_that_accepts_but_sends_nothing_is_not_answering(monkeypatch, reply):
    monkeypatch.setattr(probes, "_TIMEOUT_SECONDS", 60 if reply else 0.05)

    async def serve(reader, writer):
        writer.write(reply)
        await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        assert await probes.answers("127.0.0.1", port, probes.HTTP_GREETING) is bool(reply)
