"""The detached process that owns one agent's sandbox, so that the agent continues if a worker dies.

A supervisor starts for every run, so this module imports little. The `RunSpec` arrives on standard input, because
it contains secrets. The supervisor writes all of its state to the run's folder.
"""

import asyncio
import math
import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution import awake
from idkmesh.execution.channel import Channel, run_with_channel
from idkmesh.execution.mailbox import Mailbox
from idkmesh.execution.run_folder import Heartbeat, ProcessExit, RunFolder
from idkmesh.execution.sandbox import Exit, Launch, Sandbox
from idkmesh.forkserver.client import Fork
from idkmesh.store.disk_space import full_disk
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.disk import in_thread

# Unlike Linux's monotonic clock, CLOCK_BOOTTIME keeps counting while the machine is suspended.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Sidecar(Protocol):
    """A service that lives exactly as long as the agent does."""

    def serving(self) -> AbstractAsyncContextManager[asyncio.Event]:
        """Start the service, which is ready once the context is entered. Setting the yielded event ends the run."""


@dataclass(frozen=True)
class RunSpec:
    """All that a supervisor needs to run one agent."""

    folder: RunFolder
    sandbox: Sandbox
    launch: Launch
    recovery_window_seconds: float
    sidecar: Sidecar | None = None
    sleep_counts: bool = False
    """Whether time asleep counts towards the recovery window.

    It does in a cluster, where another host takes the run over after that window even if this host was asleep.
    """
    channel: Channel | None = None
    afresh: tuple[tuple[str, ...], Channel] | None = None
    """The command and channel to run next if `channel` cannot resume its conversation."""


async def _run_agent(spec: RunSpec) -> Exit:
    if not spec.channel:
        return await spec.sandbox.run(spec.launch)
    mailbox = Mailbox(spec.folder.path)
    ended = await run_with_channel(spec.sandbox, spec.launch, spec.channel, mailbox)
    if spec.afresh and mailbox.why_afresh() and not ended.stopped_by:
        command, channel = spec.afresh
        return await run_with_channel(spec.sandbox, replace(spec.launch, command=command), channel, mailbox)
    return ended


async def _wait_for_lease_expiry(spec: RunSpec) -> None:
    renewal, unrenewed = spec.folder.lease_renewal(), 0.0
    pause = min(1, spec.recovery_window_seconds / 4)
    while unrenewed < spec.recovery_window_seconds:
        before = time.clock_gettime(_CLOCK)
        await awake.sleep(pause)
        unrenewed += time.clock_gettime(_CLOCK) - before if spec.sleep_counts else pause
        if (latest := spec.folder.lease_renewal()) != renewal:
            renewal, unrenewed = latest, 0


async def _write_heartbeats(folder: RunFolder) -> None:
    heartbeat = Heartbeat(time.time())
    while True:
        folder.beat(heartbeat := heartbeat.advanced_to(time.time()))
        await asyncio.sleep(awake.TICK_SECONDS)


async def _wait_for_full_disk(folder: RunFolder) -> None:
    while not full_disk(folder.path):
        await asyncio.sleep(awake.TICK_SECONDS)


async def _run(spec: RunSpec) -> ProcessExit:
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    async with AsyncExitStack() as stack:
        halted = await stack.enter_async_context(spec.sidecar.serving()) if spec.sidecar else asyncio.Event()
        agent = asyncio.create_task(_run_agent(spec))
        # Watch for a full disk while the agent runs. A check afterwards is not enough, because an agent that runs out
        # of space often deletes its partial files before it exits.
        disk_filled = asyncio.create_task(_wait_for_full_disk(spec.folder))
        stack.callback(disk_filled.cancel)
        reasons = {
            asyncio.create_task(terminated.wait()): "signal",
            # "companion" is what stored run outcomes call the sidecar.
            asyncio.create_task(halted.wait()): "companion",
            asyncio.create_task(_wait_for_lease_expiry(spec)): "lease",
        }
        done, _ = await asyncio.wait([agent, *reasons], return_when=asyncio.FIRST_COMPLETED)
        if agent in done:
            if agent.result().code and (disk_filled.done() or full_disk(spec.folder.path)):
                return ProcessExit(stopped_by="full_disk")
            return ProcessExit(code=agent.result().code, stopped_by=agent.result().stopped_by)
        agent.cancel()
        await asyncio.wait([agent])
        return ProcessExit(stopped_by=next(reason for task, reason in reasons.items() if task in done))


async def _supervise(spec: RunSpec) -> None:
    heartbeats = asyncio.create_task(_write_heartbeats(spec.folder))
    try:
        outcome = await _run(spec)
    except (IdkmeshError, OSError) as error:
        outcome = ProcessExit(error=str(error))
    # If the disk is full, keep trying to save the outcome for `recovery_window_seconds`, so that finished work is not
    # reported as lost.
    for _ in range(math.ceil(spec.recovery_window_seconds)):
        try:
            spec.folder.record(outcome)
            break
        except FileNotFoundError:
            break
        except OSError:
            await asyncio.sleep(1)
    heartbeats.cancel()


def main() -> None:
    if os.fork():
        os._exit(0)
    try:
        spec: RunSpec = pickle.load(sys.stdin.buffer)
    except EOFError:  # The run could not be prepared, or its worker died.
        os._exit(0)
    if lifeline := spec.folder.claim():
        # Close standard input and output, which tells `launch` that the run has been claimed.
        devnull = os.open(os.devnull, os.O_RDWR)
        for stream in (sys.stdin, sys.stdout):
            os.dup2(devnull, stream.fileno())
        # Use a relative path from now on. It still reaches the run's folder if the home is moved, and never reaches
        # a copy of the home that was put at the old path.
        os.chdir(spec.folder.path)
        asyncio.run(_supervise(replace(spec, folder=RunFolder(Path()))))
        os.close(lifeline)  # Exiting would close it too, but only after this process's memory is freed.
    os._exit(0)


async def launch(prepare: Callable[[], Awaitable[RunSpec]], folder: RunFolder, home: Path) -> None:
    """Prepare the run and hand it to a supervisor, whose process starts meanwhile.

    Returns once the supervisor has claimed the run or has found that it cannot.
    """
    ours, theirs = socket.socketpair()
    with ExitStack() as stack:
        stack.enter_context(ours)
        stack.enter_context(theirs)
        _, spec = await gather_or_cancel(_start_process(theirs, folder, home, stack), prepare())
        theirs.close()
        ours.setblocking(False)
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            await loop.sock_sendall(ours, pickle.dumps(spec))
            while await loop.sock_recv(ours, 4096):
                pass


async def _start_process(channel: socket.socket, folder: RunFolder, home: Path, stack: ExitStack) -> None:
    with folder.diagnostics.open("ab") as diagnostics:

        def start_fork() -> bool:
            if fork := Fork.of(str(home)):
                stack.callback(fork.close)
                stack.callback(os.close, root := os.open("/", os.O_RDONLY))
                streams = dict(enumerate(each.fileno() for each in (channel, channel, diagnostics)))
                fork.start(f"{__name__}:main", [], streams, root)
            return bool(fork)

        if not await in_thread(start_fork):
            await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", f"from {__name__} import main; main()"),
                stdin=channel.fileno(),
                stdout=channel.fileno(),
                stderr=diagnostics,
                cwd="/",
                start_new_session=True,
            )
