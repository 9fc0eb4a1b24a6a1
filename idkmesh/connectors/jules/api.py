"""The client for Jules's API. No request is retried, because none of the API's writes is idempotent."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

import httpx
from pydantic import ValidationError

from idkmesh.connectors.jules import shapes
from idkmesh.connectors.jules.settings import JulesSettings
from idkmesh.connectors.models.drivers import checked_key
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.text import one_line
from idkmesh.store import secrets

TIMEOUT_SECONDS = 50
MAX_PAGES = 400
# Pages are small because each activity may contain the whole patch.
_ACTIVITIES_A_PAGE = 25
_LONGEST_WAIT = 3600

_BAD_KEY = FailureCode.AUTHENTICATION_ERROR, "Give the connection a valid key from the Jules web app."
_FAILURE_BY_STATUS: Mapping[int, tuple[FailureCode, str]] = {
    401: _BAD_KEY,
    403: _BAD_KEY,
    404: (FailureCode.NOT_FOUND, "Check `base_url`, and that the key is of the same account."),
}
_DEFAULT_FAILURE = FailureCode.CONFIGURATION_ERROR, "Fix that, then try again."

Shape = TypeVar("Shape", bound=shapes.Reply)


class Outage(Exception):
    """Jules gave no usable answer. If the request was a write, it may have taken effect."""


class NotTaken(Outage):
    """The request certainly had no effect, and may be sent again."""


class AtCapacity(NotTaken):
    """Jules refused the request because of a rate limit or too many sessions."""

    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.seconds = min(float(retry_after), _LONGEST_WAIT) if retry_after.isdecimal() else None


class Rejected(IdkmeshError):
    """Jules understood the request and refused it, so the request had no effect."""


class Api:
    """Sends requests to Jules with the connection's key."""

    def __init__(self, driver: JulesSettings) -> None:
        self._driver, self._key = driver, ""

    async def sources(self) -> dict[str, str]:
        """Maps each connected repository's OWNER/NAME, in lower case, to Jules's name for that source."""
        return {
            source.repository: source.name async for page in self._pages("sources") for source in page.sources
        }

    async def create(self, request: Mapping[str, object]) -> str:
        return (await self._call(shapes.Named, "POST", "sessions", request)).name

    async def session(self, name: str) -> shapes.Session:
        return await self._call(shapes.Session, "GET", name)

    async def sessions_with_marker(self, marker: str) -> list[shapes.Listed]:
        """The sessions whose title or prompt starts with `marker`.

        Jules promises no order, so every page is read. Archived sessions need a second listing.
        """
        found = {
            session.name: session
            for filters in ({}, {"filter": "archived = true"})
            async for page in self._pages("sessions", **filters)
            for session in page.sessions
            if session.prompt.startswith(marker) or session.title.startswith(marker)
        }
        return list(found.values())

    async def activities(self, name: str, after: datetime | None) -> AsyncIterator[Sequence[shapes.Activity]]:
        filters = {"filter": f'create_time>"{after.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"'} if after else {}
        async for page in self._pages(f"{name}/activities", pageSize=str(_ACTIVITIES_A_PAGE), **filters):
            yield page.activities

    async def call_method(self, name: str, verb: str, **content: str) -> None:
        """Call a session's custom method, such as `archive` or `sendMessage`."""
        await self._call(shapes.Reply, "POST", f"{name}:{verb}", content)

    async def _pages(self, path: str, **query: str) -> AsyncIterator[shapes.Page]:
        query = {"pageSize": "100"} | query
        for _ in range(MAX_PAGES):
            yield (page := await self._call(shapes.Page, "GET", path, query=query))
            if not page.next_page_token:
                return
            query["pageToken"] = page.next_page_token
        raise Outage(f"Jules lists more than {MAX_PAGES} pages of {path}")

    async def _upstream(self) -> Upstream:
        reference = self._driver.secret
        self._key = self._key or checked_key(reference, await secrets.resolve(reference))
        return Upstream(base_url=self._driver.base_url, protocols=(), model=None, key=self._key)

    async def _call(
        self,
        shape: type[Shape],
        verb: str,
        path: str,
        content: Mapping[str, object] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Shape:
        upstream, request = await self._upstream(), f"{verb} /{path}"
        url, headers = f"{upstream.base_url}/{path}", {"X-Goog-Api-Key": upstream.key}
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                upstream.client() as client,
                client.stream(verb, url, params=query, json=content, headers=headers) as response,
            ):
                body = await upstream.body(response)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise NotTaken(f"Cannot reach {upstream.cause(error)}") from None
        except (httpx.HTTPError, TimeoutError) as error:
            raise Outage(f"No reply to {request} from {upstream.cause(error)}") from None
        if not response.is_success:
            raise _failure(request, response, body)
        try:
            return shape.model_validate_json(body or b"{}")
        except ValidationError:
            raise Outage(f"The reply to {request} is not that of Jules's API. Check `base_url`.") from None


def _failure(request: str, response: httpx.Response, body: bytes) -> Exception:
    status, error = response.status_code, shapes.Status()
    with suppress(ValidationError):
        error = shapes.Problem.model_validate_json(body).error
    reason = one_line(error.message or error.status or "no reason given", 300).rstrip(".")
    message = f"Jules answered {request} with {status}: {reason}."
    if not response.is_client_error or status in (408, 499):
        return Outage(message)
    if status == 429 or error.status in ("FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"):
        return AtCapacity(message, response.headers.get("retry-after", ""))
    code, remedy = _BAD_KEY if "API key" in reason else _FAILURE_BY_STATUS.get(status, _DEFAULT_FAILURE)
    return Rejected(f"{message} {remedy}", code)
