"""The detached process that owns one agent's sandbox, so that a worker can die and the agent go on.

It is started for every run, so it imports little. It takes its order on standard input, since that holds
secrets, and leaves everything that it knows in the run's folder.
"""

import asyncio
import math
import os
import pickle
import signal
import socket
import sys
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution import awake
from idkmesh.execution.run_folder import Heartbeat, ProcessExit, RunFolder
from idkmesh.execution.sandbox import Launch, Sandbox
from idkmesh.forkserver.client import Fork
from idkmesh.store.disk_space import full_disk

# Unlike the monotonic clock on Linux, this one counts time asleep.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Sidecar(Protocol):
    """A service that lives exactly as long as the agent does."""

    def serving(self) -> AbstractAsyncContextManager[asyncio.Event]:
        """Ready on entry. Setting the event ends the run."""


@dataclass(frozen=True)
class RunSpec:
    """All that a supervisor needs to run one agent."""

    folder: RunFolder
    sandbox: Sandbox
    launch: Launch
    recovery_window_seconds: float
    companion: Sidecar | None = None
    sleep_counts: bool = False
    """In a cluster, another host takes the run over after the recovery window, even if this host was asleep."""


async def _lease_lapses(order: RunSpec) -> None:
    renewal, unrenewed = order.folder.lease_renewal(), 0.0
    pause = min(1, order.recovery_window_seconds / 4)
    while unrenewed < order.recovery_window_seconds:
        before = time.clock_gettime(_CLOCK)
        await awake.sleep(pause)
        unrenewed += time.clock_gettime(_CLOCK) - before if order.sleep_counts else pause
        if (latest := order.folder.lease_renewal()) != renewal:
            renewal, unrenewed = latest, 0


async def _keep_beating(folder: RunFolder) -> None:
    heartbeat = Heartbeat(time.time())
    while True:
        folder.beat(heartbeat := heartbeat.advanced_to(time.time()))
        await asyncio.sleep(awake.TICK_SECONDS)


async def _run(order: RunSpec) -> ProcessExit:
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    async with AsyncExitStack() as stack:
        halted = (
            await stack.enter_async_context(order.companion.serving()) if order.companion else asyncio.Event()
        )
        agent = asyncio.create_task(order.sandbox.run(order.launch))
        reasons = {
            asyncio.create_task(terminated.wait()): "signal",
            asyncio.create_task(halted.wait()): "companion",
            asyncio.create_task(_lease_lapses(order)): "lease",
        }
        done, _ = await asyncio.wait([agent, *reasons], return_when=asyncio.FIRST_COMPLETED)
        if agent in done:
            if agent.result().code and full_disk(order.folder.path):
                return ProcessExit(stopped_by="full_disk")
            return ProcessExit(code=agent.result().code, stopped_by=agent.result().stopped_by)
        agent.cancel()
        await asyncio.wait([agent])
        return ProcessExit(stopped_by=next(reason for task, reason in reasons.items() if task in done))


async def _supervise(order: RunSpec) -> None:
    beating = asyncio.create_task(_keep_beating(order.folder))
    try:
        outcome = await _run(order)
    except (IdkmeshError, OSError) as error:
        outcome = ProcessExit(error=str(error))
    # On a full disk, finished work is held until there is room, and not reported as lost.
    for _ in range(math.ceil(order.recovery_window_seconds)):
        try:
            order.folder.record(outcome)
            break
        except FileNotFoundError:
            break
        except OSError:
            await asyncio.sleep(1)
    beating.cancel()


def main() -> None:
    order: RunSpec = pickle.load(sys.stdin.buffer)
    if os.fork():
        os._exit(0)
    if order.folder.claim():
        # The worker waits for these to close.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (sys.stdin, sys.stdout):
            os.dup2(nowhere, stream.fileno())
        # A relative path still finds the run's folder after the home is moved, and never finds a copy's.
        os.chdir(order.folder.path)
        asyncio.run(_supervise(replace(order, folder=RunFolder(Path()))))
    os._exit(0)


async def launch(order: RunSpec, home: Path) -> None:
    """Returns once a supervisor has claimed the run, or has found that it may not."""
    ours, theirs = socket.socketpair()
    with ExitStack() as stack:
        stack.enter_context(ours)
        with theirs, order.folder.diagnostics.open("ab") as diagnostics:
            if fork := await asyncio.to_thread(Fork.of, str(home)):
                stack.callback(fork.close)
                stack.callback(os.close, root := os.open("/", os.O_RDONLY))
                streams = dict(enumerate(each.fileno() for each in (theirs, theirs, diagnostics)))
                fork.start(f"{__name__}:main", [], streams, root)
            else:
                await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-c", f"from {__name__} import main; main()"),
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=diagnostics,
                    cwd="/",
                    start_new_session=True,
                )
        ours.setblocking(False)
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            await loop.sock_sendall(ours, pickle.dumps(order))
            while await loop.sock_recv(ours, 4096):
                pass
