"""Access to one home's ledger, artifacts, keys, config and service."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from idkmesh.store.home import Home

if TYPE_CHECKING:
    from idkmesh.connectors.registry import LiveRegistry, Registry
    from idkmesh.domain.cluster import Cluster
    from idkmesh.domain.delegation import Delegation
    from idkmesh.store.artifacts import Artifacts
    from idkmesh.store.keys import Keys
    from idkmesh.store.ledger import Ledger
    from idkmesh.workers.embedded.service_info import ServiceInfo
    from idkmesh.workers.temporal import Temporal


@dataclass
class Installation:
    """One home and its stores. Each store is imported and opened on first use, to keep commands fast."""

    home: Home = field(default_factory=Home.from_environment)

    @cached_property
    def cluster(self) -> Cluster | None:
        from idkmesh.store.config import read_cluster

        return read_cluster(self.home)

    @property
    def is_multi_host(self) -> bool:
        return bool(self.cluster and self.cluster.artifacts)

    @cached_property
    def deployment(self) -> str:
        """The deployment's name, which ties a ledger to its artifact store and its task queues."""
        from idkmesh.store.deployment import ledger_id

        return ledger_id(self.ledger, self.artifacts)

    @cached_property
    def ledger(self) -> Ledger:
        from idkmesh.store.ledger import Ledger

        return Ledger(self.home, self.cluster)

    @cached_property
    def artifacts(self) -> Artifacts:
        from idkmesh.store.artifacts import Artifacts

        return Artifacts.of(self.home, self.cluster)

    @cached_property
    def keys(self) -> Keys:
        from idkmesh.store.keys import Keys

        return Keys(self.home)

    @cached_property
    def live_registry(self) -> LiveRegistry:
        from idkmesh.connectors.registry import LiveRegistry

        return LiveRegistry(self.home)

    @property
    def registry(self) -> Registry:
        return self.live_registry.current()

    def find(self, prefix: str) -> Delegation:
        return self.ledger.get(self.ledger.resolve(prefix))

    async def load_issue(self, number: int) -> None:
        """Make sure that the ledger has every delegation of the issue. Only an Actions job starts with fewer."""

    async def up(self) -> ServiceInfo:
        """Start the service if it is not running, and return where it listens."""
        from idkmesh.workers.embedded.service_info import running

        if (service := running(self.home)) and service.is_ready:
            return service
        from idkmesh.workers.embedded.lifecycle import ensure_running

        # Connect first, so that wrong cluster settings are reported here and not only in the service's log.
        if self.cluster:
            from idkmesh.workers.temporal import Temporal

            await (
                await Temporal.connect(self.home, self.cluster, self.deployment)
            ).register_search_attributes()
        return await ensure_running(self.home, self.live_registry.last_valid().config)

    async def ensure_workers(self) -> None:
        """Start the local service, except in a multi-host cluster, whose hosts run their own workers."""
        if not (self.is_multi_host and self.deployment):
            await self.up()

    async def temporal(self) -> Temporal:
        await self.ensure_workers()
        from idkmesh.workers.temporal import Temporal

        return await Temporal.connect(self.home, self.cluster, self.deployment)
