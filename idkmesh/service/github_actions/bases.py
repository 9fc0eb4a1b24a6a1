"""Bases do not travel on the ref: their repository has them."""

from collections.abc import Iterable
from pathlib import Path

from idkmesh.connectors.github import agent_pull_requests
from idkmesh.connectors.github.remote import Remote
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.work import Source
from idkmesh.execution.git import Repository
from idkmesh.service.forge import sources
from idkmesh.service.installation import Installation


async def import_bases(installation: Installation, delegations: Iterable[Delegation]) -> dict[str, str]:
    """Returns what went wrong, by delegation."""
    faults = {}
    for d in delegations:
        try:
            for source in (d.source, *(run.source for run in (d.current, *d.runs[-1:]) if run)):
                await _import_base(installation, source)
        except IdkmeshError as error:
            faults[d.id] = f"{d.id} lacks its base commit: {error}"
    return faults


async def _import_base(installation: Installation, source: Source) -> None:
    registry = installation.registry
    if (mirror := registry.host.mirror(source)).objects.is_imported(source.base):
        return
    if source.hosted:
        repo = await agent_pull_requests.repository_of(registry.host, registry.drivers, source)
        await Remote(repo).fetch_commit(source.base)
        await sources.import_base(repo, source)
    else:
        await mirror.import_commit(await Repository.find(Path(source.repository)), source.base)
