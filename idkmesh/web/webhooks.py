"""The endpoint for GitHub's webhooks."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from idkmesh.domain.codes import FailureCode
from idkmesh.service.github.wakeups import EVENTS, Wakeups
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.web.limits import limited
from idkmesh.web.problems import problem

# The events that idkmesh uses are far smaller. If a larger one is refused, the next poll finds the change.
MAX_BODY_BYTES = 2 * 1024**2


def webhook_router(home: Home) -> APIRouter:
    router, wakeups = APIRouter(include_in_schema=False), Wakeups(Installation(home))

    @router.post("/webhooks/github")
    async def github(request: Request) -> Response:
        try:
            body = await limited(request, MAX_BODY_BYTES).body()
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        if not (senders := await wakeups.senders(body, request.headers.get("x-hub-signature-256", ""))):
            detail = "The signature is not valid. Give the webhook the connection's `webhook_secret`."
            return problem(HTTPStatus.FORBIDDEN, FailureCode.AUTHENTICATION_ERROR, detail)
        if request.headers.get("x-github-event") not in EVENTS:
            return Response(status_code=HTTPStatus.NO_CONTENT)
        for connection in senders:
            wakeups.wake(connection)
        return Response(status_code=HTTPStatus.ACCEPTED)

    return router
