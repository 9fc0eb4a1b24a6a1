"""Connections: health, slots and spend."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Form, Response

from idkmesh.domain.errors import UsageError
from idkmesh.service.admin import connections, health
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest
from idkmesh.web.thread_offload import in_thread, on_side_loop
from idkmesh.web.tower.base import page_router, redirect
from idkmesh.web.tower.rendering import page

router = page_router()


@router.get("/connections")
async def show(visit: Authenticated) -> Response:
    return await _page(visit)


@router.post("/connections")
@on_side_loop
async def probe(visit: Authenticated) -> Response:
    """Probe the connections. The page's script calls this after the page has loaded, as a probe can take a minute."""
    connections.require_manager(visit.installation, visit.caller)
    names = _manageable(visit, visit.installation.registry.drivers)
    profiles = {profile.name: profile for profile in visit.installation.registry.profiles}
    for found in await health.probe(visit.installation, names, visit.caller) if names else []:
        facts = {"at": datetime.now(UTC), "by": visit.caller.name, "profile": profiles[found["name"]]}
        visit.request.app.state.probes[found["name"]] = found | facts
    return await _page(visit)


@router.post("/connections/{name}")
@in_thread
def switch(visit: Authenticated, name: str, on: Annotated[bool, Form()]) -> Response:
    connections.switch(visit.installation, visit.caller, name, on=on)
    return redirect(visit, "/connections")


def _manageable(visit: AuthenticatedRequest, names: Iterable[str]) -> list[str]:
    return [name for name in names if connections.may_manage(visit.installation, visit.caller, name)]


def _last_probe(visit: AuthenticatedRequest, name: str) -> dict[str, Any] | None:
    """The connection's last probe, unless its settings have changed since.

    A probe's details can name secrets and repositories, so other people see only the state, unless they could make
    the same probe.
    """
    installation, caller = visit.installation, visit.caller
    found: dict[str, Any] | None = visit.request.app.state.probes.get(name)
    if not found or found["profile"] not in installation.registry.profiles:
        return None
    if found["by"] == caller.name or (caller.scope is None and connections.may_manage(installation, caller)):
        return found
    return found | {"faults": [], "detail": ""}


@in_thread
def _page(visit: AuthenticatedRequest) -> Response:
    installation = visit.installation
    try:
        found, fault = health.connections(installation, visit.caller), None
    except UsageError as error:
        found, fault = [], str(error)
    return page(
        visit,
        "connections.html",
        connections=found,
        fault=fault,
        probes={each["name"]: _last_probe(visit, each["name"]) for each in found},
        manageable=_manageable(visit, (each["name"] for each in found)),
        ceilings=installation.live_registry.last_valid().config.ceilings,
        draining=installation.ledger.is_draining(),
    )
