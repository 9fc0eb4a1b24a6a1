"""Makes sure that the local git mirror has a task's base commit, whether its repository is local or on a forge."""

from idkmesh.connectors.registry import Registry
from idkmesh.domain.work import Source
from idkmesh.execution.base_sharing import fetch_base


async def ensure_base(registry: Registry, source: Source) -> None:
    host = registry.host
    if source.hosted and not host.artifacts.bucket and not await host.mirror(source).has(source.base):
        from idkmesh.connectors.forge.import_base import fetch_again  # Forge clients are slow to load.

        await fetch_again(host, registry.drivers, source)
    else:
        await fetch_base(host, source)
