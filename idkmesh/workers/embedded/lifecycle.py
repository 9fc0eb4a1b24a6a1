"""Starting and stopping a home's background service."""

import asyncio
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from filelock import AsyncFileLock

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.operator import OperatorConfig
from idkmesh.execution import awake
from idkmesh.execution.output import tail
from idkmesh.execution.programs import pinned
from idkmesh.store.disk_space import require_free_space
from idkmesh.store.home import Home
from idkmesh.util.files import expanded
from idkmesh.workers.embedded.launch import abandon_ahead, start_service
from idkmesh.workers.embedded.service_info import (
    ServiceInfo,
    read_service_info,
    running,
    service_info_file,
    service_log,
)
from idkmesh.workers.embedded.supervisor import end_processes

MAX_LOG_BYTES = 10 * 1024**2


async def fetch_programs(config: OperatorConfig) -> Path | None:
    """Download missing programs in the foreground, where the user sees progress.

    Returns the path of `temporal`, or None with a cluster.
    """
    if config.sandbox != "none" and sys.platform == "linux" and not shutil.which("bwrap"):
        # Ignore a failed download. The missing sandbox is reported, with its remedy, when a task needs it.
        with suppress(IdkmeshError):
            await pinned("bwrap", progress=True)
    if config.cluster:
        return None
    if not (named := config.service.temporal):
        return await pinned("temporal", progress=True)
    if found := shutil.which(expanded(named)):
        return Path(found).absolute()
    raise UsageError(
        f"`service.temporal` in config.toml names {named}, which is not a program. Fix or remove it."
    )


def _start_stop_lock(home: Home) -> AsyncFileLock:
    return AsyncFileLock(home.folder("service") / "switching.lock", run_in_executor=False)


async def ensure_running(home: Home, config: OperatorConfig) -> ServiceInfo:
    if not ((service := running(home)) and service.is_ready):
        service = await _start(home, config)
    abandon_ahead()
    return service


async def _start(home: Home, config: OperatorConfig) -> ServiceInfo:
    async with _start_stop_lock(home):
        supervisor = None
        while not ((service := running(home)) and service.is_ready):
            require_free_space(home.root)
            if service and not service.is_supervised:
                await _end_unless_it_recovers(service)
            elif not service and not supervisor:
                await fetch_programs(config)
                supervisor = _spawn(home)
            elif not service and supervisor and supervisor.poll() is not None:
                log_tail = tail(service_log(home), 600).strip()
                raise IdkmeshError(
                    f"The service did not start. The end of {service_log(home)}:\n{log_tail}",
                    FailureCode.PROVIDER_UNAVAILABLE,
                )
            await asyncio.sleep(0.01)
    return service


async def _end_unless_it_recovers(service: ServiceInfo) -> None:
    """Wait briefly for a frozen or misplaced service supervisor to recover, and end it if it does not.

    A supervisor is misplaced if its home has moved. No other process monitors the supervisor, and a new one cannot
    start until the old one ends.
    """
    with suppress(TimeoutError):
        async with awake.timeout(awake.STOPPED_SECONDS):
            while service.keeper.find() and not service.is_supervised:
                await asyncio.sleep(0.05)
            return
    await asyncio.to_thread(end_processes, [service.keeper], 15)


def _spawn(home: Home) -> subprocess.Popen[bytes]:
    home.make_private()
    log = service_log(home)
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        log.replace(log.with_suffix(".log.1"))
    log.touch(mode=0o600)
    with log.open("ab") as output:
        return start_service(str(home.root), output.fileno())


async def stop(home: Home) -> bool:
    """Stop the service. Returns False if it was not running."""
    async with _start_stop_lock(home):
        if not (service := read_service_info(home)):
            return False
        await asyncio.to_thread(end_processes, [service.keeper], 15)
        await asyncio.to_thread(end_processes, (read_service_info(home) or service).parts)
        service_info_file(home).unlink(missing_ok=True)
        return True
