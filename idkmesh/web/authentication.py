"""Authentication for the API and the pages.

It is a route class and not a dependency, because FastAPI reads the body before it runs dependencies.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, ClassVar

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from idkmesh.domain.attachments import MAX_TOTAL_BYTES
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.service.auth import access
from idkmesh.service.auth.access import Caller
from idkmesh.service.installation import Installation
from idkmesh.web.limits import limited
from idkmesh.web.origin_checks import check_host, check_origin
from idkmesh.web.thread_offload import in_thread

# Room for the longest allowed task, even if every character is escaped.
MAX_BODY_BYTES = 4 * 1024**2
# These routes also have room for attachments, in Base64.
_ROUTES_WITH_FILES = ("create_delegation", "preview_work_unit", "upload_attachment")
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


@dataclass(frozen=True)
class AuthenticatedRequest:
    """An authenticated request."""

    request: Request
    installation: Installation
    caller: Caller

    def find(self, prefix: str) -> Delegation:
        """Find a delegation in the caller's repositories. Handlers must use this for every look-up."""
        return access.find(self.installation.ledger, self.caller, prefix)


def installation_of(request: Request) -> Installation:
    installation: Installation = request.app.state.installation
    return installation


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def _visit(request: Request) -> AuthenticatedRequest:
    return AuthenticatedRequest(request, installation_of(request), request.state.caller)


Authenticated = Annotated[AuthenticatedRequest, Depends(_visit)]


class AuthenticatedRoute(APIRoute):
    """A route that checks Host and Origin, and identifies the caller by bearer token."""

    by_cookie: ClassVar[bool] = False

    def identify(self, request: Request) -> Caller | None:
        return access.bearer_of(installation_of(request).home, bearer_token(request))

    def _authenticate(self, request: Request) -> None:
        settings = installation_of(request).live_registry.last_valid().config.service
        server = request.scope.get("server")
        check_host(request.headers.get("host", ""), server and server[0], settings)
        check_origin(request.method, request.headers, by_cookie=self.by_cookie)
        request.state.caller = self.identify(request)
        if b"%00" in request.scope["query_string"]:  # PostgreSQL rejects NUL in text.
            raise UsageError("The query holds a NUL character. Leave it out.")

    async def answer(self, request: Request, handle: Handler) -> Response:
        await in_thread(self._authenticate)(request)
        takes_files = self.name in _ROUTES_WITH_FILES
        return await handle(limited(request, MAX_BODY_BYTES + takes_files * MAX_TOTAL_BYTES * 4 // 3))

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def guard(request: Request) -> Response:
            try:
                response = await self.answer(request, handle)
            except ClientDisconnect:
                return Response(status_code=HTTPStatus.BAD_REQUEST)
            for name, value in SECURITY_HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return guard
