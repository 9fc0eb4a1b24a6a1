"""Connections: list, probe, enable and disable."""

from typing import Annotated, Any

from fastapi import Path
from fastapi.responses import JSONResponse

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import UsageError
from idkmesh.service import health, switching
from idkmesh.web.api import shapes
from idkmesh.web.api.base import api_router
from idkmesh.web.aside import in_thread, on_side_loop
from idkmesh.web.guard import Visit, Visiting

router = api_router("connections")

Name = Annotated[str, Path(max_length=64)]


@router.get("/connections", response_model=list[shapes.Connection])
@on_side_loop
async def list_connections(visit: Visiting) -> JSONResponse:
    """The same JSON as `idkmesh connections list --json`."""
    return JSONResponse(await health.pinged(visit.installation, visit.caller))


@router.post("/connections/{name}/probe", response_model=shapes.Probe)
@on_side_loop
async def probe_connection(visit: Visiting, name: Name) -> JSONResponse:
    """Try its secret, program, sandbox and provider. Nothing is billed. Role: dispatcher."""
    switching.require_manager(visit.installation, visit.caller, name)
    _connection(visit, name)
    return JSONResponse((await health.probe(visit.installation, [name], visit.caller))[0])


@router.post("/connections/{name}/enable", response_model=shapes.Connection)
@in_thread
def enable_connection(visit: Visiting, name: Name) -> JSONResponse:
    """Undo `disable`. A connection that config.toml disables stays disabled. Role: dispatcher."""
    return _switched(visit, name, on=True)


@router.post("/connections/{name}/disable", response_model=shapes.Connection)
@in_thread
def disable_connection(visit: Visiting, name: Name) -> JSONResponse:
    """Give it no new work. Its current runs continue. Role: dispatcher."""
    return _switched(visit, name, on=False)


def _switched(visit: Visit, name: str, *, on: bool) -> JSONResponse:
    _connection(visit, name)
    switching.switch(visit.installation, visit.caller, name, on=on)
    return JSONResponse(_connection(visit, name))


def _connection(visit: Visit, name: str) -> dict[str, Any]:
    if found := next(
        (each for each in health.connections(visit.installation, visit.caller) if each["name"] == name), None
    ):
        return found
    raise UsageError("No connection has that name. See /v1/connections.", FailureCode.NOT_FOUND)
