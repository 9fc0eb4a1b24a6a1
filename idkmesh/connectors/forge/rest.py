"""HTTP requests to a forge whose REST API takes a bearer token, as Gitea's and GitLab's do.

A write is sent once and never follows a redirect. A rate limit pauses every process of the home.
"""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import httpx

from idkmesh.connectors.forge.errors import RateLimited, Rejected, Unavailable, http_error, parse_reply
from idkmesh.connectors.forge.protocol import BeforeWrite
from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.connectors.models.drivers import checked_key
from idkmesh.domain.model import canonical, digest_of
from idkmesh.store import secrets
from idkmesh.store.home import Home
from idkmesh.util.disk import read_words, write_atomically

T = TypeVar("T")
Query = Mapping[str, str | int]

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 64 * 1024**2
_DEFAULT_WAIT, _LONGEST_WAIT = 60, 2 * 3600


class Response(NamedTuple):
    """A successful reply. Header names are in lower case."""

    headers: Mapping[str, str]
    content: bytes


def limited_until(headers: Mapping[str, str], now: float) -> float:
    """When the rate limit ends that a reply with status 429 reports."""
    after, reset = headers.get("retry-after", ""), headers.get("ratelimit-reset", "")
    wait = int(after) if after.isdecimal() else int(reset) - now if reset.isdecimal() else 0
    return now + min(wait if wait > 0 else _DEFAULT_WAIT, _LONGEST_WAIT)


class Session:
    """One token's HTTP connections and rate limit. Several event loops share it, so requests run in threads."""

    def __init__(self, home: Home, driver: ForgeSettings) -> None:
        self.driver, self.sent, self._token = driver, 0, ""
        self.login = ""
        """The token's user, once the driver has asked for it."""
        account = digest_of(canonical([driver.base_url, driver.secret]))[-16:]
        self._limit_file = home.folder(driver.driver) / f"limited-{account}"

    @cached_property
    def _http(self) -> httpx.Client:
        url = urlsplit(self.driver.base_url)
        return httpx.Client(
            headers={"User-Agent": "idkmesh"},
            timeout=TIMEOUT_SECONDS,
            # Ignore HTTP_PROXY for a loopback server, since the proxy would connect to its own loopback.
            trust_env=url.scheme == "https" or url.hostname not in ("localhost", "127.0.0.1", "::1"),
        )

    async def token(self) -> str:
        self._token = self._token or checked_key(
            self.driver.secret, await secrets.resolve(self.driver.secret)
        )
        return self._token

    def forget_token(self) -> None:
        self._token = self.login = ""

    async def request(
        self, verb: str, url: str, query: Query | None = None, content: object = None
    ) -> Response:
        """Send one request. If the token is refused and the secret has changed, send it with the new token."""
        token = await self.token()
        try:
            return await asyncio.to_thread(self._exchange, verb, url, query, content, token)
        except Rejected as refusal:
            if refusal.status != 401:
                raise
            self.forget_token()
            if (renewed := await self.token()) == token:
                raise
            return await asyncio.to_thread(self._exchange, verb, url, query, content, renewed)

    def _exchange(self, verb: str, url: str, query: Query | None, content: object, token: str) -> Response:
        title, request = self.driver.title, f"{verb} {urlsplit(url).path}"
        if (until := max(map(float, read_words(self._limit_file)), default=0)) > time.time():
            raise RateLimited(title, until)
        self.sent += 1
        body, headers = bytearray(), {"Authorization": f"Bearer {token}"}
        try:
            # httpx leaves out the Authorization header when a redirect leads to another server.
            with self._http.stream(
                verb, url, params=query or None, json=content, headers=headers, follow_redirects=verb == "GET"
            ) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise Rejected(title, request, 413, "the reply is too large to read")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(
                f"{self.driver.base_url} did not answer {request} ({type(error).__name__}). "
                "Check the network and `base_url`."
            ) from None
        if reply.status_code == 429:
            until = limited_until(reply.headers, time.time())
            write_atomically(self._limit_file, str(until).encode())
            raise RateLimited(title, until)
        if reply.is_redirect:
            raise Unavailable(
                f"{title} redirected {request}. Unless the repository was just renamed, correct `base_url`."
            )
        if reply.is_error:
            raise http_error(title, request, reply.status_code, body.decode(errors="replace"))
        return Response(dict(reply.headers), bytes(body))


@lru_cache(maxsize=256)
def session_for(home: Home, driver: ForgeSettings) -> Session:
    return Session(home, driver)


class RestApi:
    """Requests for paths under one URL, with each reply validated against a shape.

    `root` returns that URL. It is async because a repository's URL may first have to be looked up.
    """

    def __init__(
        self, session: Session, root: Callable[[], Awaitable[str]], before_write: BeforeWrite | None = None
    ) -> None:
        self.session, self._root, self._before_write = session, root, before_write

    async def raw(self, verb: str, path: str, query: Query | None = None, content: object = None) -> Response:
        return await self.session.request(verb, f"{await self._root()}/{path}".rstrip("/"), query, content)

    async def get(self, shape: type[T], path: str, **query: str | int) -> T:
        return self._parse(f"GET {path}", shape, await self.raw("GET", path, query))

    async def pages(self, shape: type[T], path: str, **query: str | int) -> AsyncIterator[list[T]]:
        """Each page of a list, for as long as the reply's headers say that there is another."""
        name, size = self.session.driver.page_size
        for number in itertools.count(1):
            reply = await self.raw("GET", path, {**query, name: size, "page": number})
            listed = self._parse(f"GET {path}", list[Any], reply, if_null=[])
            yield [parse_reply(self.session.driver.title, f"GET {path}", shape, each) for each in listed]
            total = reply.headers.get("x-total-count", "")
            # GitLab drops what the token may not see after paging, so even an empty page can have a next one.
            has_more = reply.headers.get("x-next-page") or (total.isdecimal() and int(total) > number * size)
            if not has_more and not (listed and 'rel="next"' in reply.headers.get("link", "")):
                return

    async def get_all(self, shape: type[T], path: str, **query: str | int) -> list[T]:
        return [item async for page in self.pages(shape, path, **query) for item in page]

    async def write(self, verb: str, path: str, /, **content: object) -> Response:
        if self._before_write:
            await self._before_write()
        return await self.raw(verb, path, content=content or None)

    async def write_and_parse(self, shape: type[T], verb: str, path: str, /, **content: object) -> T:
        return self._parse(f"{verb} {path}", shape, await self.write(verb, path, **content))

    def _parse(self, request: str, shape: type[T], reply: Response, if_null: object = None) -> T:
        driver = self.session.driver
        try:
            decoded = json.loads(reply.content or b"null")
        except ValueError:
            raise Unavailable(f"{driver.base_url} is not {driver.title}'s API. Check `base_url`.") from None
        return parse_reply(driver.title, request, shape, if_null if decoded is None else decoded)


async def unless(statuses: tuple[int, ...], call: Awaitable[T]) -> T | None:
    """The result of `call`, or None if the forge refuses it with one of `statuses`."""
    try:
        return await call
    except Rejected as refusal:
        if refusal.status not in statuses:
            raise
        return None
