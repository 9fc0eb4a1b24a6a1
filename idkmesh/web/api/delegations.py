"""The API's routes for listing delegations, reading one and deciding on it."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import JSONResponse

from idkmesh.domain.codes import Action
from idkmesh.domain.states import State
from idkmesh.presentation.advice import for_api
from idkmesh.service.auth import authorized_actions
from idkmesh.service.delegations import views
from idkmesh.service.delegations.decisions import DecisionRequest
from idkmesh.service.delegations.progress import progress_of
from idkmesh.store import listing
from idkmesh.web import downloads
from idkmesh.web.api import shapes
from idkmesh.web.api.base import Id, api_router
from idkmesh.web.authentication import Authenticated, AuthenticatedRequest
from idkmesh.web.problems import problem
from idkmesh.web.thread_offload import in_thread, on_side_loop

router = api_router("delegations")

RunNumber = Annotated[int | None, Query(ge=1, description="The Nth run, instead of the newest.")]
Since = Annotated[
    int | None,
    Query(
        ge=1, description="Only what changed since the Nth run's candidate, without the base's own changes."
    ),
]
_TEXT = {"content": {"text/plain": {"schema": {"type": "string"}}}}


@router.get("/delegations")
@in_thread
def list_delegations(
    visit: Authenticated,
    state: Annotated[list[State] | None, Query(max_length=50, description="May be repeated.")] = None,
    repository: Annotated[str | None, Query(max_length=4096)] = None,
    search: Annotated[
        str | None,
        Query(max_length=200, description="Words that the task or id must all have, in any order."),
    ] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[int | None, Query(ge=1, le=2**53, description="The last `next_cursor`.")] = None,
) -> listing.Page:
    """List delegations, newest first."""
    return listing.page(
        visit.installation.ledger,
        limit,
        scope=visit.caller.scope,
        cursor=cursor,
        states=state or (),
        repository=repository,
        search=search,
    )


@router.get("/delegations/{id}", response_model=shapes.Delegation)
@on_side_loop
async def read_delegation(visit: Authenticated, id: Id) -> JSONResponse:
    """The same JSON as `idkmesh show --json`."""
    d, merge = await views.refreshed(visit.installation, visit.find(id))
    return JSONResponse(views.as_json(d, merge, progress_of(visit.installation, d)))


@router.get("/delegations/{id}/diff", response_class=Response, responses={200: _TEXT})
@on_side_loop
async def read_diff(visit: Authenticated, id: Id, run: RunNumber = None, since: Since = None) -> Response:
    """The candidate's exact diff, which `git apply` takes."""
    d = visit.find(id)
    if since is None:
        return await in_thread(downloads.diff)(visit.installation.artifacts, d, run)
    return await downloads.comparison(visit.installation, d, since, run)


@router.get("/delegations/{id}/log", response_class=Response, responses={200: _TEXT})
@in_thread
def read_log(visit: Authenticated, id: Id, run: RunNumber = None) -> Response:
    """What the agent has written so far."""
    return downloads.log(visit.installation.artifacts, visit.installation.home, visit.find(id), run)


@router.post("/delegations/{id}/decisions", response_model=shapes.Delegation)
@on_side_loop
async def decide(visit: Authenticated, id: Id, decision: shapes.Decision) -> JSONResponse:
    """Apply a decision. If the delegation has changed since you read it, the reply is a `conflict` marked `stale`."""
    return await _decided(visit, id, decision.decision_request())


@router.post("/delegations/{id}/cancel", response_model=shapes.Delegation)
@on_side_loop
async def cancel(visit: Authenticated, id: Id) -> JSONResponse:
    """Stop a delegation, whatever has happened since you read it. Roles: dispatcher or reviewer."""
    return await _decided(visit, id, DecisionRequest(Action.CANCEL))


@router.post("/delegations/{id}/tell", response_model=shapes.Delegation)
@on_side_loop
async def tell(visit: Authenticated, id: Id, message: shapes.NewMessage) -> JSONResponse:
    """Send a message to the agent that is at work. Roles: dispatcher or reviewer."""
    return await _decided(visit, id, DecisionRequest(Action.TELL, text=message.text))


@router.post("/delegations/{id}/stop", response_model=shapes.Delegation)
@on_side_loop
async def stop(visit: Authenticated, id: Id) -> JSONResponse:
    """End the current run, and keep the delegation open. Roles: dispatcher or reviewer."""
    return await _decided(visit, id, DecisionRequest(Action.STOP))


async def _decided(visit: AuthenticatedRequest, name: str, decision: DecisionRequest) -> JSONResponse:
    try:
        return JSONResponse(
            views.as_json(await authorized_actions.decide(visit.installation, visit.caller, name, decision))
        )
    except authorized_actions.DecisionRefused as refusal:
        reason = "stale" if refusal.stale else "refused"
        return problem(HTTPStatus.CONFLICT, refusal.code, for_api(str(refusal)), reason=reason)
