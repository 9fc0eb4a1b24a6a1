"""Fetching base commits. The ledger ref does not store them, because their repository has them."""

from collections.abc import Iterable
from pathlib import Path

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.registry import Registry
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.work import Source
from idkmesh.execution.git import Repository
from idkmesh.service.forge import sources
from idkmesh.service.installation import Installation


async def import_bases(installation: Installation, delegations: Iterable[Delegation]) -> dict[str, str]:
    """Returns an error message for each delegation whose base could not be fetched."""
    faults = {}
    for d in delegations:
        try:
            for source in (d.source, *(run.source for run in (d.current, *d.runs[-1:]) if run)):
                await _import_base(installation.registry, source)
        except IdkmeshError as error:
            faults[d.id] = f"{d.id} lacks its base commit: {error}"
    return faults


async def _import_base(registry: Registry, source: Source) -> None:
    if (mirror := registry.host.mirror(source)).objects.is_imported(source.base):
        return
    if source.hosted:
        forge = sources.forge_of(registry, source)
        await Clone(forge).fetch_commit(source.base)
        await sources.import_base(forge, source)
    else:
        await mirror.import_commit(await Repository.find(Path(source.repository)), source.base)
