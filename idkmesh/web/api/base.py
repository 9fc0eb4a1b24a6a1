"""What every part of the API shares."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request
from fastapi.security import HTTPBearer

from idkmesh.domain.errors import UsageError
from idkmesh.web.authentication import AuthenticatedRoute
from idkmesh.web.problems import PROBLEMS

Id = Annotated[str, Path(max_length=200, description="A delegation's id, or a unique start of it.")]

# This only declares the scheme in /openapi.json. `AuthenticatedRoute` checks the token.
_BEARER = HTTPBearer(auto_error=False, scheme_name="ApiToken", description="From `idkmesh tokens api add`.")


async def _only_known_parameters(request: Request) -> None:
    """Refuse unknown query parameters, since an ignored filter would return every item."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    if unknown := next((name for name in request.query_params if name not in known), None):
        raise UsageError(
            f"There is no parameter {unknown[:50]!a}. This path takes {', '.join(known) or 'none'}."
        )


def api_router(tag: str) -> APIRouter:
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=AuthenticatedRoute,
        dependencies=[Depends(_BEARER), Depends(_only_known_parameters)],
        responses=PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
    )
