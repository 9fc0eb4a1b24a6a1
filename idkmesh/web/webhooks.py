"""The endpoint for a forge's webhooks: /webhooks/DRIVER."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from idkmesh.domain.codes import FailureCode
from idkmesh.service.forge.webhooks import Webhooks
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.web.limits import limited
from idkmesh.web.problems import problem

# The webhook events that we use are far smaller than this. If a larger one is refused, the next poll finds the
# change.
MAX_BODY_BYTES = 2 * 1024**2


def webhook_router(home: Home) -> APIRouter:
    router, webhooks = APIRouter(include_in_schema=False), Webhooks(Installation(home))

    @router.post("/webhooks/{forge}")
    async def receive(forge: str, request: Request) -> Response:
        try:
            body = await limited(request, MAX_BODY_BYTES).body()
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        if not (senders := await webhooks.senders(forge, request.headers, body)):
            detail = "The signature is not valid. Give the webhook the connection's `webhook_secret`."
            return problem(HTTPStatus.FORBIDDEN, FailureCode.AUTHENTICATION_ERROR, detail)
        woken = {
            name: driver for name, driver in senders.items() if driver.is_relevant_webhook(request.headers)
        }
        for connection, driver in woken.items():
            webhooks.wake(driver, connection)
        return Response(status_code=HTTPStatus.ACCEPTED if woken else HTTPStatus.NO_CONTENT)

    return router
