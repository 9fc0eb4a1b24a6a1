"""What every page shares: the browser session, and errors shown as pages."""

import logging
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import digest_of
from idkmesh.service.auth import access
from idkmesh.web.authentication import (
    MAX_BODY_BYTES,
    SECURITY_HEADERS,
    AuthenticatedRequest,
    AuthenticatedRoute,
    Handler,
    installation_of,
)
from idkmesh.web.problems import status_of
from idkmesh.web.tower.rendering import notice_page

log = logging.getLogger(__name__)

SESSION_ROOT = "/s/{session}"


def cookie_name(session_path: str) -> str:
    """The session cookie's name. It depends on the secret path, so other servers on this host cannot overwrite it."""
    return f"idkmesh-{digest_of(session_path.encode(errors='replace'))[-16:]}"


def session_key(request: Request) -> access.SessionKey:
    path = request.path_params.get("session", "")
    return access.SessionKey(path, request.cookies.get(cookie_name(path), ""))


def redirect(visit: AuthenticatedRequest, path: str) -> Response:
    """Redirect to another page of the same session."""
    return RedirectResponse(visit.request.state.root + path, HTTPStatus.SEE_OTHER)


class PageRoute(AuthenticatedRoute):
    """A route that identifies the caller by browser session, and shows errors as HTML pages."""

    by_cookie = True

    def identify(self, request: Request) -> access.Caller | None:
        key = session_key(request)
        caller = access.session_of(installation_of(request).home, key)
        request.state.root = SESSION_ROOT.format(session=key.path)
        return caller

    async def answer(self, request: Request, handle: Handler) -> Response:
        async def with_long_fields(admitted: Request) -> Response:
            await admitted.form(
                max_part_size=MAX_BODY_BYTES
            )  # Starlette's default is too low for a long task.
            return await handle(admitted)

        try:
            return await super().answer(request, with_long_fields)
        except IdkmeshError as error:
            status, detail = status_of(error), str(error)
        except HTTPException as error:
            status, detail = HTTPStatus(error.status_code), error.detail
        except RequestValidationError as error:
            fault = error.errors()[0]
            status, detail = (
                HTTPStatus.BAD_REQUEST,
                f"{fault['loc'][-1]}: {fault['msg']}. Go back, and fix it.",
            )
        except ClientDisconnect:
            raise
        except Exception as error:
            log.exception("The page %s failed", self.path)
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            detail = f"idkmesh failed with {type(error).__name__}. Try again, and see the service's log."
        if status is HTTPStatus.UNAUTHORIZED:
            return _signed_out(request, detail)
        return notice_page(status, status.phrase, detail, getattr(request.state, "root", ""))


def _signed_out(request: Request, detail: str) -> Response:
    code = request.query_params.get("code") if request.url.path == "/sign-in" else None
    name = access.name_in(code or session_key(request).cookie)
    if not code and request.method != "GET":
        detail += " Nothing was sent. What you typed is kept in this browser, for when you have signed in."
    title = "Sign in from your terminal" if name == access.OWNER.name else "Sign in with a new link"
    return notice_page(HTTPStatus.UNAUTHORIZED, title, detail, name=name, resumes=request.method == "GET")


def no_such_page(request: Request) -> Response | None:
    """The page for an address that no route has, or None if the request did not come from a browser."""
    if "text/html" not in request.headers.get("accept", "") or request.url.path.startswith("/v1/"):
        return None
    response = notice_page(HTTPStatus.NOT_FOUND, "No such page", "Nothing is at this address.")
    for name, value in SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def page_router(kind: type[PageRoute] = PageRoute) -> APIRouter:
    return APIRouter(route_class=kind, include_in_schema=False)
