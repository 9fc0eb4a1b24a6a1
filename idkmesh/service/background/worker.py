"""A worker process, which serves some or all of the worker roles until it is told to stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import Collection, Coroutine
from contextlib import suppress
from typing import Any

from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.execution.host import Host
from idkmesh.execution.run_folder import RunFolder
from idkmesh.service.background.tasks import BackgroundTasks
from idkmesh.service.installation import Installation
from idkmesh.store import deployment
from idkmesh.store.home import Home
from idkmesh.telemetry import reporter
from idkmesh.util.aio import background_tasks
from idkmesh.workers.embedded.service_info import read_service_info, service_info_file
from idkmesh.workers.roles import control_workers, job_workers, registered_worker
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal

SHUTDOWN_SECONDS = 2

log = logging.getLogger(__name__)


async def _connect(installation: Installation, roles: Collection[WorkerRole]) -> Temporal:
    if WorkerRole.CONTROL in roles or not installation.is_multi_host:
        temporal = await Temporal.connect(installation.home, installation.cluster, installation.deployment)
        if installation.cluster:
            await temporal.register_search_attributes()
        return temporal
    if not (name := deployment.artifact_store_id(installation.artifacts)):
        raise UsageError(
            "No control worker has used this artifact store. Give `artifacts` under [cluster] the value that the "
            "control host has, and start that first."
        )
    return await Temporal.connect(installation.home, installation.cluster, name)


async def _announce_own_runs(home: Home, temporal: Temporal) -> None:
    """Tell the workflows of this host's uncollected runs, found in its run folders, that the host restarted."""
    for folder in map(RunFolder, home.folder("runs").iterdir()):
        if folder.is_uncollected():
            await temporal.signal_best_effort(folder.delegation, Signal.WORKER_RESTARTED)


async def _until_own_server_is_gone(home: Home, temporal: Temporal) -> None:
    """Return, and so end the worker, when this home's Temporal server no longer runs at the worker's address.

    Another home can take over the port. If that home is a copy of this one, it has the same task queues, and
    this worker would take its tasks.
    """
    address = temporal.client.service_client.config.target_host
    file = service_info_file(home)
    while service := read_service_info(home):
        server = service.temporal
        if server and server.address != address:
            break
        if not service.keeper.find() and not (server and server.process.find()):
            break
        # Each second, check only whether the service's file was removed by a clean stop. The slower check of the
        # server itself runs every tenth time.
        for _ in range(10):
            await asyncio.sleep(1)
            if not file.exists():
                break
    log.warning("This home's Temporal no longer runs at %s, so the worker ends", address)


async def _test_sandbox(host: Host) -> None:
    """Run the sandbox's self-test now, so that the first task need not wait for it."""
    with suppress(
        IdkmeshError, OSError
    ):  # A task that needs the sandbox tests it again, and reports the fault.
        await host.sandbox()


async def work(
    installation: Installation, roles: Collection[WorkerRole], *extra_tasks: Coroutine[Any, Any, None]
) -> None:
    with registered_worker(installation.home) as is_alone:
        await _work(installation, roles, extra_tasks, announces_restart=is_alone)


async def _work(
    installation: Installation,
    roles: Collection[WorkerRole],
    extra_tasks: Collection[Coroutine[Any, Any, None]],
    *,
    announces_restart: bool,
) -> None:
    """Run the workers. Set `announces_restart` only if no other worker is alive: it cancels running activities."""
    installation.live_registry.saves_last_valid = True
    installation.live_registry.last_valid()
    temporal, registry, coroutines = (
        await _connect(installation, roles),
        installation.live_registry,
        list(extra_tasks),
    )
    workers = []
    if not installation.cluster:
        coroutines.append(_until_own_server_is_gone(installation.home, temporal))
    if announces_restart and installation.is_multi_host and WorkerRole.CONNECTOR in roles:
        await _announce_own_runs(installation.home, temporal)
    if WorkerRole.CONTROL in roles:
        background = BackgroundTasks(installation, temporal)
        if announces_restart and not installation.is_multi_host:
            with suppress(IdkmeshError):  # If this fails, the activities still time out, only later.
                await background.reconciler.announce_restart()
        workers += control_workers(temporal, registry, installation.ledger, background)
        coroutines.append(background.serve())
    workers += job_workers(temporal, registry, roles)
    gc.freeze()
    stop = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    tasks = [
        asyncio.create_task(each)
        for each in (stop.wait(), *coroutines, *(worker.run() for worker in workers))
    ]
    async with background_tasks() as start:
        if WorkerRole.VERIFIER in roles:
            start(_test_sandbox(registry.last_valid().host))
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait(
        [asyncio.create_task(worker.shutdown()) for worker in workers], timeout=SHUTDOWN_SECONDS
    )
    if report := reporter():
        report.flush()
    for task in done:
        task.result()
