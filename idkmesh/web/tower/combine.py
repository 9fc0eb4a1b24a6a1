"""The page on which a person picks verified changes to combine."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Form, Response

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.states import State
from idkmesh.service.auth import authorized_actions
from idkmesh.store.summaries import summaries
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest
from idkmesh.web.problems import status_of
from idkmesh.web.thread_offload import in_thread, on_side_loop
from idkmesh.web.tower.base import page_router, redirect
from idkmesh.web.tower.rendering import page

router = page_router()

_ROWS = 500


@router.get("/combine")
async def show_choice(visit: Authenticated) -> Response:
    return await _form(visit, [])


@router.post("/combine")
@on_side_loop
async def combine(
    visit: Authenticated, names: Annotated[list[str], Form(alias="id", default_factory=list)]
) -> Response:
    try:
        d, _ = await authorized_actions.combine(visit.installation, visit.caller, names)
    except IdkmeshError as error:
        return await _form(visit, names, status_of(error), str(error))
    return redirect(visit, f"/delegations/{d.id}")


@in_thread
def _form(
    visit: AuthenticatedRequest, chosen: list[str], status: int = HTTPStatus.OK, refusal: str | None = None
) -> Response:
    ready = summaries(visit.installation.ledger.database, [State.AWAITING_HUMAN_DECISION], _ROWS)
    rows = [row for row in reversed(ready) if visit.caller.sees(row["repository"])]
    return page(visit, "combine.html", status, rows=rows, chosen=chosen, refusal=refusal)
