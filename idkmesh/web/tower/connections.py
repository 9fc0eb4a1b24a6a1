"""Connections: health, slots and spend."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import Form, Response

from idkmesh.domain.errors import UsageError
from idkmesh.service import health, switching
from idkmesh.web.aside import in_thread, on_side_loop
from idkmesh.web.guard import Visit, Visiting
from idkmesh.web.tower.base import page_router, see
from idkmesh.web.tower.rendering import page

router = page_router()


@router.get("/connections")
async def show(visit: Visiting) -> Response:
    return await _page(visit, [])


@router.post("/connections")
@on_side_loop
async def probe(visit: Visiting) -> Response:
    """A provider can take a minute to answer, so the page loads first and its script then posts here."""
    switching.require_manager(visit.installation, visit.caller)
    names = _manageable(visit, visit.installation.registry.drivers)
    return await _page(visit, await health.probe(visit.installation, names, visit.caller) if names else [])


@router.post("/connections/{name}")
@in_thread
def switch(visit: Visiting, name: str, on: Annotated[bool, Form()]) -> Response:
    switching.switch(visit.installation, visit.caller, name, on=on)
    return see(visit, "/connections")


def _manageable(visit: Visit, names: Iterable[str]) -> list[str]:
    return [name for name in names if switching.may_manage(visit.installation, visit.caller, name)]


@in_thread
def _page(visit: Visit, probes: list[dict[str, Any]]) -> Response:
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
        probes={probe["name"]: probe for probe in probes},
        manageable=_manageable(visit, (each["name"] for each in found)),
        ceilings=installation.live_registry.last_valid().config.ceilings,
        draining=installation.ledger.is_draining(),
    )
