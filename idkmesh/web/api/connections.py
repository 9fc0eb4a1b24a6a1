"""Connections: list, probe, enable and disable."""

from typing import Annotated, Any

from fastapi import Path
from fastapi.responses import JSONResponse

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import UsageError
from idkmesh.service.admin import connections, health
from idkmesh.web.api import shapes
from idkmesh.web.api.base import api_router
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest
from idkmesh.web.thread_offload import in_thread, on_side_loop

router = api_router("connections")

Name = Annotated[str, Path(max_length=64)]


@router.get("/connections", response_model=list[shapes.Connection])
@on_side_loop
async def list_connections(visit: Authenticated) -> JSONResponse:
    """The same JSON as `idkmesh connections list --json`."""
    return JSONResponse(await health.pinged(visit.installation, visit.caller))


@router.post("/connections/{name}/probe", response_model=shapes.Probe)
@on_side_loop
async def probe_connection(visit: Authenticated, name: Name) -> JSONResponse:
    """Try its secret, program, sandbox and provider. Nothing is billed. Role: dispatcher."""
    connections.require_manager(visit.installation, visit.caller, name)
    _connection(visit, name)
    return JSONResponse((await health.probe(visit.installation, [name], visit.caller))[0])


@router.post("/connections/{name}/enable", response_model=shapes.Connection)
@in_thread
def enable_connection(visit: Authenticated, name: Name) -> JSONResponse:
    """Undo `disable`. A connection that config.toml disables stays disabled. Role: dispatcher."""
    return _switched(visit, name, on=True)


@router.post("/connections/{name}/disable", response_model=shapes.Connection)
@in_thread
def disable_connection(visit: Authenticated, name: Name) -> JSONResponse:
    """Give it no new work. Its current runs continue. Role: dispatcher."""
    return _switched(visit, name, on=False)


def _switched(visit: AuthenticatedRequest, name: str, *, on: bool) -> JSONResponse:
    _connection(visit, name)
    connections.switch(visit.installation, visit.caller, name, on=on)
    return JSONResponse(_connection(visit, name))


def _connection(visit: AuthenticatedRequest, name: str) -> dict[str, Any]:
    if found := next(
        (each for each in health.connections(visit.installation, visit.caller) if each["name"] == name), None
    ):
        return found
    raise UsageError("No connection has that name. See /v1/connections.", FailureCode.NOT_FOUND)
