"""A worker process: some or all of the roles, until it is told to stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import Collection, Coroutine
from contextlib import suppress
from typing import Any

from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.execution.run_folder import RunFolder
from idkmesh.service.background.tasks import BackgroundTasks
from idkmesh.service.installation import Installation
from idkmesh.store import deployment
from idkmesh.store.home import Home
from idkmesh.telemetry import reporter
from idkmesh.workers.embedded.service_info import read_service_info, service_info_file
from idkmesh.workers.roles import control_workers, job_workers, registered_worker
from idkmesh.workers.temporal import Temporal
from idkmesh.workflows.names import Signal

GOODBYE_SECONDS = 2

log = logging.getLogger(__name__)


async def _connect(installation: Installation, roles: Collection[WorkerRole]) -> Temporal:
    if WorkerRole.CONTROL in roles or not installation.is_multi_host:
        temporal = await Temporal.connect(installation.home, installation.cluster, installation.deployment)
        if installation.cluster:
            await temporal.register_search_attributes()
        return temporal
    if not (name := deployment.of_the_artifacts(installation.artifacts)):
        raise UsageError(
            "No control worker has used this artifact store. Give `artifacts` under [cluster] the value that the "
            "control host has, and start that first."
        )
    return await Temporal.connect(installation.home, installation.cluster, name)


async def _announce_own_runs(home: Home, temporal: Temporal) -> None:
    """A restarted host knows what it was doing only from its disk."""
    for folder in map(RunFolder, home.folder("runs").iterdir()):
        if folder.is_uncollected():
            await temporal.signal_best_effort(folder.delegation, Signal.WORKER_RESTARTED)


async def _until_server_is_foreign(home: Home, temporal: Temporal) -> None:
    """Ends a worker whose home no longer has this Temporal address.

    Another home can take the port. A copy of this home has the same task queues, so the worker would take its tasks.
    """
    address = temporal.client.service_client.config.target_host
    file = service_info_file(home)
    while presence := read_service_info(home):
        server = presence.temporal
        if server and server.address != address:
            break
        if not presence.keeper.find() and not (server and server.process.find()):
            break
        for _ in range(10):  # Only a clean stop, which removes the file, is cheap to look for every second.
            await asyncio.sleep(1)
            if not file.exists():
                break
    log.warning("This home's Temporal no longer runs at %s, so the worker ends", address)


async def work(
    installation: Installation, roles: Collection[WorkerRole], *beside: Coroutine[Any, Any, None]
) -> None:
    with registered_worker(installation.home) as is_alone:
        await _work(installation, roles, beside, announces_restart=is_alone)


async def _work(
    installation: Installation,
    roles: Collection[WorkerRole],
    beside: Collection[Coroutine[Any, Any, None]],
    *,
    announces_restart: bool,
) -> None:
    """Announcing a restart cancels running activities, which is right only if their worker is dead."""
    installation.live_registry.remembers = True
    installation.live_registry.last_valid()
    temporal, registry, duties = await _connect(installation, roles), installation.live_registry, list(beside)
    workers = []
    if not installation.cluster:
        duties.append(_until_server_is_foreign(installation.home, temporal))
    if announces_restart and installation.is_multi_host and WorkerRole.CONNECTOR in roles:
        await _announce_own_runs(installation.home, temporal)
    if WorkerRole.CONTROL in roles:
        janitor = BackgroundTasks(installation, temporal)
        if announces_restart and not installation.is_multi_host:
            with suppress(IdkmeshError):  # Leases run out by themselves, only later.
                await janitor.reconciler.announce_restart()
        workers += control_workers(temporal, registry, installation.ledger, janitor)
        duties.append(janitor.serve())
    workers += job_workers(temporal, registry, roles)
    gc.freeze()
    stop = asyncio.Event()
    for order in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(order, stop.set)
    tasks = [
        asyncio.create_task(each) for each in (stop.wait(), *duties, *(worker.run() for worker in workers))
    ]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait(
        [asyncio.create_task(worker.shutdown()) for worker in workers], timeout=GOODBYE_SECONDS
    )
    if report := reporter():
        report.flush()
    for task in done:
        task.result()
