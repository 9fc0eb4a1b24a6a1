"""/worker/v1: the protocol of remote workers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from idkmesh.connectors.remote.offer_store import OfferStoreUnavailable
from idkmesh.domain import remote as m
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.remote_offer import Stale
from idkmesh.service.remote_workers import WorkerService
from idkmesh.store.home import Home
from idkmesh.web.limits import limited
from idkmesh.web.problems import PROBLEMS, problem

MAX_WAIT_SECONDS = 30

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_MESSAGES: tuple[tuple[type[m.Note], str], ...] = (
    (m.Heartbeat, "Renew the lease, as every accepted message does"),
    (m.Reattach, "Take the next fencing token, and a new lease"),
    (m.Checkpoint, "Name an uploaded bundle as the work so far"),
    (m.Complete, "Hand in the result"),
    (m.Fail, "End without a result"),
    (m.Ask, "End with a question for a person"),
    (m.Cancelled, "Acknowledge that cancelled work has stopped"),
)

_bearer = HTTPBearer(auto_error=False, description="From `idkmesh tokens add`.")


async def _token(credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> str:
    return credentials.credentials if credentials else ""


Token = Annotated[str, Depends(_token)]


def _authenticating_route(reception: WorkerService) -> type[APIRoute]:
    class WorkerRoute(APIRoute):
        """A route that checks the worker's token before reading the body, which a FastAPI dependency cannot do."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                try:
                    return await handle(limited(request, await self._body_limit(request)))
                except Stale as stale:
                    return problem(HTTPStatus.CONFLICT, stale.code, str(stale), reason=stale.reason)
                except OfferStoreUnavailable as error:
                    return problem(
                        HTTPStatus.SERVICE_UNAVAILABLE, FailureCode.PROVIDER_UNAVAILABLE, str(error)
                    )
                except ClientDisconnect:
                    return Response(status_code=HTTPStatus.BAD_REQUEST)

            return guard

        async def _body_limit(self, request: Request) -> int:
            """The most bytes that this worker may send. Raises if its token does not allow the request."""
            token = await _token(await _bearer(request))
            if not (dispatch := request.path_params.get("dispatch_id")):
                await asyncio.to_thread(reception.authenticate, token)
                return m.MAX_MESSAGE_BYTES
            limits = (await asyncio.to_thread(reception.held, token, dispatch)).limits
            if self.name != m.Upload.action:
                return m.MAX_MESSAGE_BYTES
            is_bundle = request.query_params.get("kind") == "bundle"
            return limits.bundle_bytes if is_bundle else limits.log_chunk_bytes

    return WorkerRoute


def worker_router(home: Home) -> APIRouter:
    reception = WorkerService(home)

    @asynccontextmanager
    async def expiring_leases(_: FastAPI) -> AsyncIterator[None]:
        clock = asyncio.create_task(reception.run_lease_clock())
        try:
            yield
        finally:
            clock.cancel()

    router = APIRouter(
        prefix="/worker/v1",
        tags=["remote workers"],
        route_class=_authenticating_route(reception),
        lifespan=expiring_leases,
        responses=PROBLEMS,
        generate_unique_id_function=lambda route: f"worker_{route.name}",
    )

    @router.post("/claim", response_model=m.Assignment, responses={204: {"description": "No work."}})
    async def claim(
        request: Request,
        token: Token,
        claim: m.Claim,
        wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")] = 0,
    ) -> m.Assignment | Response:
        """Take the connection's oldest open dispatch, waiting for one if asked to."""
        assignment = await reception.claim(token, claim, wait, request.is_disconnected)
        return assignment or Response(status_code=HTTPStatus.NO_CONTENT)

    @router.get("/dispatches")
    def holdings(token: Token) -> list[m.Holding]:
        """The unfinished dispatches that this worker holds."""
        return reception.holdings(token)

    @router.get(
        "/dispatches/{dispatch_id}/source", response_class=Response, responses={200: {"content": _BYTES}}
    )
    async def source(token: Token, dispatch_id: str) -> Response:
        """The base as a git bundle. The header `Idkmesh-Shallow` lists what belongs in `.git/shallow`."""
        bundle = await reception.source(token, dispatch_id)
        headers = {"Idkmesh-Shallow": " ".join(bundle.shallow)}
        return FileResponse(bundle.path, headers=headers, media_type="application/octet-stream")

    @router.get(
        "/dispatches/{dispatch_id}/start-from", response_class=Response, responses={200: {"content": _BYTES}}
    )
    def start_from(token: Token, dispatch_id: str) -> Response:
        """Earlier work, as a git bundle on the base."""
        return FileResponse(reception.start_from(token, dispatch_id), media_type="application/octet-stream")

    @router.post("/dispatches/{dispatch_id}/upload", openapi_extra={"requestBody": {"content": _BYTES}})
    async def upload(
        request: Request, token: Token, dispatch_id: str, note: Annotated[m.Upload, Query()]
    ) -> m.Receipt:
        """Send a git bundle on the base, or the next piece of the log."""
        return await reception.upload(token, dispatch_id, note, request.stream())

    for shape, summary in _MESSAGES:

        def receive(token: Token, dispatch_id: str, note: shape) -> m.Receipt:  # type: ignore[valid-type]
            return reception.receive(token, dispatch_id, note)

        router.post(f"/dispatches/{{dispatch_id}}/{shape.action}", name=shape.action, summary=summary)(
            receive
        )

    return router
