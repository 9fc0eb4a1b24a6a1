"""The loop that polls each repository. One poll is called a pass. A webhook only makes a pass start sooner."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.connectors.forge.driver import ForgeDriver, forge_connections
from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.domain.errors import IdkmeshError
from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.observer import followed, observe_once
from idkmesh.service.forge.sync import RepoSync
from idkmesh.service.forge.webhooks import wake_file
from idkmesh.service.installation import Installation

# A pass may send this many requests at once. Later passes then wait, to hold the average rate.
_BURST = 300
_LONGEST_BACKOFF = 600

log = logging.getLogger(__name__)


@dataclass
class _Repository:
    """The schedule of one repository's passes."""

    connection: str
    name: str
    task: asyncio.Task[None] | None = None
    due: float = 0
    """When the next full pass should start."""
    not_before: float = 0
    """No pass starts before this time, which the forge's rate limit or our own request rate sets."""
    paid_until: float = 0
    """The time at which the requests sent so far would have finished, had they been sent at the allowed rate."""
    backoff: float = 0
    cause: object = None
    """The settings and the last webhook's time. A change of either starts a full pass."""
    heads: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


class Poller:
    """Starts a pass over each repository when one is due, or when one of its delegations has changed."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._repositories: dict[str, _Repository] = {}

    async def start_due_passes(self) -> None:
        """Each repository has its own task, so that a long first fetch does not delay the others."""
        drivers = forge_connections(self._installation.live_registry.last_valid().drivers)
        heads: dict[str, dict[str, str]] = {}
        for row in followed(self._installation.ledger):
            heads.setdefault(row.repository, {})[row.id] = row.head
            if row.repository not in self._repositories:
                hosted = self._installation.ledger.get(row.id).source.hosted
                assert hosted
                self._repositories[row.repository] = _Repository(hosted.connection, hosted.name)
        for connection, driver in drivers.items():
            for name in driver.repositories:
                self._repositories.setdefault(
                    f"{driver.web_url}/{name}", _Repository(connection, name)
                ).connection = connection
        for url, each in self._repositories.items():
            driver_now, now = drivers.get(each.connection), time.time()
            if not driver_now or url != f"{driver_now.web_url}/{each.name}":
                continue
            if each.not_before > now or (each.task and not each.task.done()):
                continue
            cause = driver_now, _modified(wake_file(self._installation.home, driver_now, each.connection))
            moved = {name for name, head in heads.get(url, {}).items() if each.heads.get(name) != head}
            is_whole = now >= each.due or cause != each.cause
            if is_whole or moved:
                each.cause, each.heads = cause, heads.get(url, {})
                each.task = asyncio.create_task(self._pass(each, driver_now, None if is_whole else moved))

    async def _pass(self, each: _Repository, driver: ForgeDriver, only: set[str] | None) -> None:
        sync, started = RepoSync.of(self._installation, each.connection, each.name), time.time()
        sent, rate = sync.forge.requests_sent, driver.requests_per_second
        if not each.due:
            sync.forge.prune_cache()
        try:
            await observe_once(sync, only)
            if only is None and each.name in driver.repositories:
                await intake_once(sync)
        except Exception as error:
            sync.faults.append(f"{each.name}: {error}")
            if isinstance(error, Unavailable) and error.until:
                each.not_before = error.until.timestamp()
            elif not isinstance(error, IdkmeshError):
                log.exception("The pass over %s failed", each.name)
        for fault in sorted({*sync.faults} - {*each.faults}):
            log.warning("%s will be asked again: %s", driver.title, fault)
        each.paid_until = max(each.paid_until, started) + (sync.forge.requests_sent - sent) / rate
        each.not_before = max(each.not_before, each.paid_until - _BURST / rate)
        if only is None:
            each.due, each.faults = started + driver.poll, sync.faults
            each.backoff = min(each.backoff * 2 or 0.5, _LONGEST_BACKOFF) if sync.faults else 0
        if sync.faults:
            each.due = min(each.due, time.time() + each.backoff)


def _modified(file: Path) -> int:
    with suppress(FileNotFoundError):
        return file.stat().st_mtime_ns
    return 0
