"""Signing in and out, and the pages' static files."""

from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused
from idkmesh.service.auth import access
from idkmesh.store.access import new_secret
from idkmesh.web.authentication import Authenticated, installation_of
from idkmesh.web.thread_offload import in_thread
from idkmesh.web.tower.base import SESSION_ROOT, PageRoute, cookie_name, page_router, redirect, session_key
from idkmesh.web.tower.rendering import ASSETS, asset, notice_page

# Browsers send cookies to every port of a host, so this cookie grants no access. It only lets sign-out find all of
# this browser's sessions.
_BROWSER_COOKIE = "idkmesh-browser"
# The cookie outlives its session, so that the notice of an ended session can say who should sign in, and how.
_COOKIE_SECONDS = 7 * 24 * 3600


class _PublicPage(PageRoute):
    def identify(self, request: Request) -> None:
        """No session is needed: the handler checks the link's code."""


router, public_router = page_router(), page_router(_PublicPage)


@public_router.get("/sign-in")
async def open_link(request: Request, code: str = "") -> Response:
    """Ask for a click, so that a chat's preview or a mail scanner does not use up the link.

    The owner's link, opened in a browser's window, signs in at once: that is what `idkmesh open` does.
    """
    name, headers = access.name_in(code), request.headers
    if (
        name == access.OWNER.name
        and headers.get("sec-fetch-dest") == "document"
        and "sec-purpose" not in headers
    ):
        return await sign_in(request, code)
    await in_thread(access.check_link)(installation_of(request).home, code)
    return notice_page(HTTPStatus.OK, f"Sign in as {name}", "This link works once, in this browser.")


@public_router.post("/sign-in")
@in_thread
def sign_in(request: Request, code: str = "") -> Response:
    installation = installation_of(request)
    browser = request.cookies.get(_BROWSER_COOKIE) or new_secret()
    key, delegation = access.sign_in(installation.home, code, browser)
    root = SESSION_ROOT.format(session=key.path)
    page = f"/delegations/{delegation}" if delegation else "/"
    response = RedirectResponse(root + page, HTTPStatus.SEE_OTHER)
    public_url = installation.live_registry.last_valid().config.service.web_url or ""
    cookies = ((cookie_name(key.path), key.cookie, f"{root}/"), (_BROWSER_COOKIE, browser, "/sign-in"))
    for name, value, path in cookies:
        response.set_cookie(
            name,
            value,
            max_age=_COOKIE_SECONDS,
            path=path,
            httponly=True,
            secure=public_url.startswith("https:"),
            samesite="lax",
        )
    return response


@router.post("/sign-out")
@in_thread
def sign_out(visit: Authenticated) -> Response:
    key = session_key(visit.request)
    access.sign_out(visit.installation.home, key)
    response = redirect(visit, "/")
    response.delete_cookie(cookie_name(key.path), f"{visit.request.state.root}/")
    return response


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in ASSETS:
        raise Refused("There is no such file.", FailureCode.NOT_FOUND)
    cached = {"Cache-Control": "private, max-age=31536000, immutable"}  # The URL holds the digest.
    return Response(asset(name), media_type=ASSETS[name], headers=cached)
