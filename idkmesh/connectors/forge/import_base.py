"""Copies the base commit of an issue's delegation from its forge into the mirror."""

from collections.abc import Mapping

from idkmesh.connectors.forge import large_files, lookup
from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.work import Source
from idkmesh.execution.host import Host


async def import_base(forge: Forge, source: Source) -> None:
    """Copy the fetched base commit into the mirror, with its submodules and LFS objects."""
    clone, mirror = Clone(forge), forge.host.mirror(source)
    await clone.fetch_submodules(source.base)
    await mirror.import_commit(clone.repository, source.base)
    await large_files.download(forge, mirror, source.base)


async def fetch_again(host: Host, drivers: Mapping[str, Driver], source: Source) -> None:
    assert source.hosted
    forge = lookup.forge_of(host, drivers, source.hosted)
    await Clone(forge).fetch_commit(source.base)
    await import_base(forge, source)
