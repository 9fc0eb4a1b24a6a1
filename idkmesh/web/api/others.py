"""/v1/me, sign-in links and the outcomes report."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Query

from idkmesh.domain.outcomes import Outcomes
from idkmesh.service.auth import access
from idkmesh.service.delegations.outcomes import outcomes
from idkmesh.web.api import shapes
from idkmesh.web.api.base import api_router
from idkmesh.web.authentication import Authenticated
from idkmesh.web.thread_offload import in_thread

router = api_router("others")


@router.get("/me")
@in_thread
def read_me(visit: Authenticated) -> shapes.Me:
    """The token's name and roles, and the folders where it may start work."""
    caller = visit.caller
    repositories = access.repositories_of(visit.installation.home, visit.installation.ledger, caller)
    return shapes.Me(name=caller.name, roles=sorted(caller.principal.roles), repositories=repositories)


@router.post("/sign-in-links", status_code=HTTPStatus.CREATED)
@in_thread
def create_sign_in_link(visit: Authenticated) -> shapes.Link:
    """A link that signs one browser in to the Control Tower, with this token's name and roles."""
    url = access.sign_in_link(visit.installation, visit.caller, str(visit.request.base_url).rstrip("/"))
    return shapes.Link(url=url, expires_in_seconds=int(access.LINK_LIFE.total_seconds()))


@router.get("/outcomes")
@in_thread
def read_outcomes(
    visit: Authenticated,
    days: Annotated[int | None, Query(ge=1, le=36_500, description="Only the last days, in UTC.")] = None,
    repository: Annotated[str | None, Query(max_length=4096)] = None,
) -> Outcomes:
    """The same JSON as `idkmesh report --json`."""
    return outcomes(visit.installation.ledger, days, repository, visit.caller.scope)
