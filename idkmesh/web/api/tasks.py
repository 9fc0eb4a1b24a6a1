"""Explaining a task's route, previewing the task, and creating its delegation."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Header
from fastapi.responses import JSONResponse

from idkmesh.domain.delegation import Delegation
from idkmesh.service.auth import authorized_actions
from idkmesh.service.delegations.views import as_json
from idkmesh.web.api import shapes
from idkmesh.web.api.base import api_router
from idkmesh.web.authentication import Authenticated
from idkmesh.web.thread_offload import on_side_loop

router = api_router("tasks")


@router.post("/routes/resolve", response_model=shapes.Resolution)
@on_side_loop
async def resolve_route(visit: Authenticated, task: shapes.Task) -> JSONResponse:
    """Who may attempt a task, and why, as `idkmesh route explain` says it. Roles: proposer or dispatcher."""
    found = await authorized_actions.resolve_route(
        visit.installation, visit.caller, task.work(), task.repository
    )
    return JSONResponse(found.as_json())


@router.post("/work-units/preview", response_model=shapes.WorkUnitPreview)
@on_side_loop
async def preview_work_unit(visit: Authenticated, task: shapes.PlacedTask) -> JSONResponse:
    """The frozen task, with the route and admission that it would get now. Roles: proposer or dispatcher."""
    request, found, notices = await authorized_actions.preview(
        visit.installation, visit.caller, task.task_request()
    )
    work = request.work.model_dump(mode="json")
    return JSONResponse(
        found.as_json() | {"work_unit": work, "base": work["source"]["base"], "notices": notices}
    )


@router.post(
    "/delegations",
    status_code=HTTPStatus.CREATED,
    response_model=shapes.Delegation,
    responses={200: {"model": shapes.Delegation, "description": "It existed, and nothing new started."}},
)
@on_side_loop
async def create_delegation(
    visit: Authenticated,
    task: shapes.PlacedTask,
    idempotency_key: Annotated[
        str | None,
        Header(pattern=r"\S", max_length=255, description="Without one, the task's content is its key."),
    ] = None,
) -> JSONResponse:
    """Delegate a task. Role: dispatcher."""
    d, is_new = await authorized_actions.create(
        visit.installation, visit.caller, task.task_request(), key=idempotency_key
    )
    return _created(d, is_new)


@router.post(
    "/combinations",
    status_code=HTTPStatus.CREATED,
    response_model=shapes.Delegation,
    responses={200: {"model": shapes.Delegation, "description": "It existed, and nothing new started."}},
)
@on_side_loop
async def create_combination(visit: Authenticated, wanted: shapes.Combination) -> JSONResponse:
    """Merge several delegations' changes into a new delegation, and verify them together. Role: dispatcher."""
    return _created(
        *await authorized_actions.combine(
            visit.installation, visit.caller, wanted.delegations, again=wanted.again
        )
    )


def _created(d: Delegation, is_new: bool) -> JSONResponse:
    status = HTTPStatus.CREATED if is_new else HTTPStatus.OK
    return JSONResponse(as_json(d), status, {"Location": f"/v1/delegations/{d.id}"})
