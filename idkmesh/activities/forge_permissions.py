"""Admission's check that the result of a run can be reported and published on the forge."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from functools import partial

from idkmesh.connectors.forge.errors import MalformedReply, Unavailable, is_temporary
from idkmesh.connectors.forge.lookup import forge_of
from idkmesh.connectors.forge.permissions import permission_faults
from idkmesh.connectors.registry import Registry
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.forge_items import Purpose
from idkmesh.domain.hosted import Hosted

_TRUST_SECONDS = 300
_WAIT_SECONDS = 20
_RECHECK = timedelta(seconds=10)

log = logging.getLogger(__name__)


async def obstacle_to_run(registry: Registry, hosted: Hosted, *, is_question: bool) -> str | datetime | None:
    """Why the result of a run could not be reported or published, if the forge says so.

    If the forge is down or rate-limited, nothing is proven yet, and the result is the time at which to ask again.
    """
    purposes: tuple[Purpose, ...] = ("report",) if is_question else ("report", "publish")
    try:
        probe = partial(permission_faults, forge_of(registry.host, registry.drivers, hosted), purposes)
        proof = registry.probes.recent(f"{hosted.connection} {hosted.name} {purposes}", probe, _TRUST_SECONDS)
        faults = await asyncio.wait_for(proof, _WAIT_SECONDS)
    except (IdkmeshError, TimeoutError) as error:
        if isinstance(error, MalformedReply) or (isinstance(error, IdkmeshError) and not is_temporary(error)):
            log.warning("%s cannot be used: %s", hosted.name, error)
            # This text is posted on the issue, and the error can name the operator's files.
            return f"The connection cannot use {hosted.name} ({error.code}). `idkmesh doctor` tells the operator why."
        log.warning("The permissions in %s are unproven, so no run starts yet: %s", hosted.name, error)
        return (error.until if isinstance(error, Unavailable) else None) or datetime.now(UTC) + _RECHECK
    return faults[0].detail if faults else None
