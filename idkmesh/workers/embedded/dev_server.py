"""The real `temporal server start-dev`, on loopback, with a database file and its Web UI."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution import awake
from idkmesh.store.disk_space import require_free_space
from idkmesh.workers.embedded.loader import through_loader
from idkmesh.workflows.names import SearchAttribute

LOOPBACK = "127.0.0.1"
USUAL_PORTS = (7233, 8233)
START_SECONDS = 60

_SETTINGS = {
    # Poll more often. At the default of 20 polls a second, each hand-over between a workflow and an activity waits 50
    # ms.
    "history.transferProcessorMaxPollRPS": 1000,
    "history.visibilityProcessorMaxPollRPS": 200,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "history.sendRawHistoryBetweenInternalServices": "true",
    # Our search attributes are registered at start-up, so the server need not query its database at each use.
    "system.forceSearchAttributesCacheRefreshOnRead": "false",
    # Limit the cache, or the server would keep in memory every workflow that waits for a person.
    "history.hostLevelCacheMaxSize": 1000,
}
# Limit the server to half the cores. It has one database connection, so more threads do not help, and on 2 cores they
# add about a fifth to its CPU use.
GO_SETTINGS = {"GOGC": "300", "GOMAXPROCS": str(max(1, (os.cpu_count() or 1) // 2))}
TUNING = (
    *(f"--sqlite-pragma={pragma}" for pragma in ("journal_mode=WAL", "synchronous=FULL")),
    *(f"--dynamic-config-value={name}={value}" for name, value in _SETTINGS.items()),
)

log = logging.getLogger(__name__)


def _free_ports(wanted: tuple[int, ...]) -> tuple[int, ...]:
    with ExitStack() as held:

        def take(port: int) -> int:
            with suppress(OSError):
                return int(held.enter_context(socket.create_server((LOOPBACK, port))).getsockname()[1])
            return take(0)

        return tuple(map(take, wanted))


class DevServer:
    """Starts the embedded Temporal server, on other ports or with a new database if it must."""

    def __init__(self, program: Path, folder: Path) -> None:
        self._program = program
        self._database = folder / "temporal.db"
        self._ports: tuple[int, ...] = USUAL_PORTS

    @property
    def port(self) -> int:
        return self._ports[0]

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def ui(self) -> str:
        return f"http://{LOOPBACK}:{self._ports[1]}"

    async def start(self, on_spawn: Callable[[int], None]) -> asyncio.subprocess.Process:
        """Start the server on its previous ports. If that fails, try free ports, and then a new database as well.

        Another installation may have taken a port, and the database may be damaged or from another version. Only the
        first try uses the dynamic loader, so that its faults are not blamed on the ports or the database.
        """
        for ports, fresh, is_first in (
            (self._ports, False, True),
            (self._ports, False, False),
            ((0, 0), False, False),
            ((0, 0), True, False),
        ):
            # Fail here on a full disk, so that the database is not mistaken for a damaged one.
            require_free_space(self._database.parent)
            if fresh and self._database.exists():
                log.warning("Temporal's database does not open, and is set aside. The ledger has everything.")
                for file in self._database.parent.glob(f"{self._database.name}*"):
                    file.replace(file.with_name(f"unreadable-{file.name}"))
            self._ports = _free_ports(ports)
            with through_loader(self._program) if is_first else nullcontext([self._program]) as program:
                process = await self._spawn(program)
            on_spawn(process.pid)
            assert process.stdout
            # The server prints its addresses once it is listening on them.
            try:
                async with awake.timeout(START_SECONDS):
                    if await _prints(process.stdout, b"Server:"):
                        return process
                if await process.wait() == -signal.SIGKILL:
                    # Another process killed the server, so the ports and the database are not at fault.
                    return await self.start(on_spawn)
            except TimeoutError:
                process.kill()
                await process.wait()
        raise IdkmeshError(
            f"{self._program} does not start; see its output above.", FailureCode.CONFIGURATION_ERROR
        )

    async def _spawn(self, program: list[Path]) -> asyncio.subprocess.Process:
        self._database.parent.mkdir(mode=0o700, exist_ok=True)
        options = [
            *("--ip", LOOPBACK, "--port", str(self._ports[0]), "--ui-port", str(self._ports[1])),
            *("--db-filename", str(self._database), "--log-level", "error", "--disable-config-file"),
            *(f"--search-attribute={name}=Keyword" for name in SearchAttribute),
            *TUNING,
        ]
        return await asyncio.create_subprocess_exec(
            *program,
            *("server", "start-dev", *options),
            # Pass none of the service's environment, which holds secrets and perhaps TEMPORAL_* settings.
            env={"HOME": str(self._database.parent), "PATH": os.environ.get("PATH", ""), **GO_SETTINGS},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            umask=0o077,
            cwd="/",
        )


async def _prints(output: asyncio.StreamReader, word: bytes) -> bool:
    async for line in output:
        if word in line:
            return True
    return False
