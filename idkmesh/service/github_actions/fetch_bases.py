"""Fetching base commits. The ledger ref does not store them, because their repository has them."""

from collections.abc import Iterable

from idkmesh.connectors.ensure_base import ensure_base
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.service.installation import Installation


async def import_bases(installation: Installation, delegations: Iterable[Delegation]) -> dict[str, str]:
    """Fetch the delegations' base commits. Returns an error message for each delegation where that failed."""
    faults = {}
    for d in delegations:
        try:
            for source in (d.source, *(run.source for run in (d.candidate_run, *d.runs[-1:]) if run)):
                await ensure_base(installation.registry, source)
        except IdkmeshError as error:
            faults[d.id] = f"{d.id} lacks its base commit: {error}"
    return faults
