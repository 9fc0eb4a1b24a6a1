"""HTTP requests to GitHub. Reads are conditional, writes are sent once, and a rate limit pauses both."""

import asyncio
import json
import re
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from github import Auth, Github
from jwt import PyJWTError
from requests import RequestException

from idkmesh.connectors.forge.errors import Rejected, Unavailable, http_error, parse_reply
from idkmesh.connectors.forge.location import Location
from idkmesh.connectors.github import replies
from idkmesh.connectors.github.rate_limits import WRITES_A_MINUTE, RateLimits
from idkmesh.connectors.github.settings import GitHubSettings
from idkmesh.connectors.models.drivers import checked_key
from idkmesh.connectors.models.loose_json import at
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import canonical, digest_of
from idkmesh.store import secrets
from idkmesh.store.home import Home
from idkmesh.util.disk import write_atomically

T = TypeVar("T")

GITHUB = GitHubSettings.title
API_VERSION = "2022-11-28"
TIMEOUT_SECONDS = 30
ACTIONS_LOGIN = "github-actions[bot]"
VIEWER = "query { viewer { login databaseId } }"
LASTS_AN_HOUR = (
    "An App's installation token lasts only an hour. Set `app_id`, and give the App's private key as `secret`, "
    "so that idkmesh renews the token."
)
_RENEWAL = timedelta(minutes=10)
_CACHE_DAYS = 30
_NEXT = re.compile(r'<([^>]+)>;\s*rel="next"')


def parse(request: str, shape: type[T], reply: object) -> T:
    return parse_reply(GITHUB, request.partition("?")[0], shape, reply)


class Redirected(Rejected):
    """GitHub named another address for the request, and did nothing."""

    def __init__(self, request: str, status: int, location: str) -> None:
        super().__init__(GITHUB, request, status, "it has moved")
        self.location = location


class Page(NamedTuple):
    """One decoded reply, as the cache stores it."""

    body: Any
    next_url: str | None = None
    etag: str | None = None
    version: str | None = None


class Client:
    """Sends requests through PyGithub, with its retries (which repeat a POST) and its sleeps turned off."""

    def __init__(self, home: Home, driver: GitHubSettings, repository: str) -> None:
        self._driver, self._repository, self.base_url = driver, repository, driver.base_url
        self.location: Location | None = None
        """Where an App's repository was last seen, once that is known."""
        account = digest_of(canonical([driver.base_url, driver.secret, driver.app_id]))[-16:]
        self._folder = home.folder("github") / "replies" / account
        self._requester = Github(
            base_url=driver.base_url,
            timeout=TIMEOUT_SECONDS,
            user_agent="idkmesh",
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
            api_version=API_VERSION,
        ).requester
        self._lock, self._counting = threading.Lock(), threading.Lock()
        self._token, self._expiry = "", datetime.max.replace(tzinfo=UTC)
        self._user: replies.User | None = None
        self._limits = RateLimits(self._folder)
        self._writes: deque[float] = deque([-60.0] * WRITES_A_MINUTE, WRITES_A_MINUTE)
        self.sent = 0
        self.unsupported: dict[str, float] = {}
        """When to try each optional feature again that GitHub has refused. Each try uses API quota."""

    async def token(self) -> str:
        if not self._token or self._expiry - _RENEWAL < datetime.now(UTC):
            if self._driver.app_id:
                await self._renew_as_app()
            else:
                self._token = checked_key(self._driver.secret, await secrets.resolve(self._driver.secret))
        return self._token

    async def _renew_as_app(self) -> None:
        async def renew(repository_url: str, scope: Mapping[str, object]) -> None:
            installation = await self._as_app(replies.Installation, "GET", f"{repository_url}/installation")
            url = f"/app/installations/{installation.id}/access_tokens"
            made = await self._as_app(replies.InstallationToken, "POST", url, scope)
            self._token, self._expiry = made.token, made.expires_at
            self._user = self._user or replies.User(login=f"{installation.app_slug}[bot]")

        if not (known := self.location):
            return await renew(
                f"/repos/{self._repository}", {"repositories": [self._repository.partition("/")[2]]}
            )
        with suppress(Rejected):  # After a transfer, the name can lead to another owner's installation.
            return await renew(f"/repos/{known.name}", {"repository_ids": [known.id]})
        return await renew(f"/repositories/{known.id}", {"repository_ids": [known.id]})

    def forget_token(self) -> None:
        self._token, self._user = "", None

    async def login(self) -> str:
        """The user under whose name our comments appear."""
        return (await self.user()).login

    async def user(self) -> replies.User:
        self._user = self._user or await self._ask_for_user()
        return self._user

    async def _ask_for_user(self) -> replies.User:
        if self._driver.app_id:
            return replies.User(login=f"{(await self._as_app(replies.App, 'GET', '/app')).slug}[bot]")
        try:
            return parse("GET /user", replies.User, (await self.get("/user")).body)
        except Rejected as refusal:
            if "integration" not in refusal.reason:
                raise
        # REST does not tell an installation token whose token it is, but GraphQL does.
        with suppress(Rejected):
            if viewer := at(await self.query(VIEWER), "viewer"):
                bot = parse("a GraphQL query", replies.User, viewer)
                return bot.model_copy(update={"login": f"{bot.login.removesuffix('[bot]')}[bot]"})
        # If this guess is wrong, the poller learns the true login from the first comment that it writes.
        return replies.User(login=ACTIONS_LOGIN)

    async def has_expiring_token(self) -> bool:
        """Whether the secret is an App's installation token, which idkmesh cannot renew."""
        login = "" if self._driver.app_id else await self.login()
        return login.endswith("[bot]") and login != ACTIONS_LOGIN

    async def get(self, url: str, version: str | None = None) -> Page:
        """Send a conditional GET, which uses no API quota if the cached reply is still current.

        `version` is a value that the caller changes whenever the resource changes. If the cached reply was stored
        with the same `version`, no request is sent.
        """
        known = self.cached(url)
        if known and version and known.version == version:
            return known
        status, headers, text = await self._send("GET", url, etag=known and known.etag)
        if known and status == 304:
            page = known._replace(version=version)
        else:
            next_url = _NEXT.search(headers.get("link", ""))
            page = Page(self._decoded(text), next_url[1] if next_url else None, headers.get("etag"), version)
        if page != known:
            self.cache(url, page)
        return page

    async def get_all(self, url: str, version: str | None = None, key: str | None = None) -> list[Any]:
        """The items of all pages. `url` must ask for 100 a page. If a page is an object, `key` names its list."""
        pages = [await self._get_list(url, version, key)]
        # Ask for the next page after any full page, even without a `next` link. A cached page lacks that link if
        # the following page came into existence later.
        while pages[-1].next_url or len(pages[-1].body) == 100:
            page = await self._get_list(pages[-1].next_url or f"{url}&page={len(pages) + 1}", version, key)
            if any(page.body == each.body for each in pages):  # The server ignores the `page` parameter.
                break
            pages.append(page)
        return [item for page in pages for item in page.body]

    async def _get_list(self, url: str, version: str | None, key: str | None) -> Page:
        page = await self.get(url, version)
        return page._replace(body=parse(f"GET {url}", list[Any], at(page.body, key) if key else page.body))

    async def write(self, verb: str, url: str, content: Mapping[str, object] | None = None) -> Any:
        with self._counting:
            self._limits.require_unlimited()
            self._limits.count_write()
            self._writes.append(turn := max(time.monotonic(), self._writes[0] + 60))
        await asyncio.sleep(turn - time.monotonic())
        return self._decoded(await self.text(verb, url, content))

    async def text(self, verb: str, url: str, content: Mapping[str, object] | None = None) -> str:
        """Send a request whose reply is neither cached nor decoded."""
        return (await self._send(verb, url, content))[2]

    async def query(self, text: str, **variables: object) -> Any:
        content = {"query": text, "variables": variables}
        _, headers, reply = await self._send("POST", self._requester.graphql_url, content)
        result = parse("a GraphQL query", replies.QueryResult, self._decoded(reply))
        for error in result.errors or ():
            self._limits.raise_if_reported(403, headers, error.message)
            raise Rejected(GITHUB, "a GraphQL query", 422, error.message)
        return result.data

    def cached(self, url: str) -> Page | None:
        with suppress(OSError, ValueError, TypeError):
            return Page(*json.loads((self._folder / digest_of(url.encode())[-32:]).read_bytes()))
        return None

    def cache(self, url: str, page: Page) -> None:
        write_atomically(self._folder / digest_of(url.encode())[-32:], json.dumps(page).encode())

    def prune_cache(self) -> None:
        for file in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - _CACHE_DAYS * 86_400:
                    file.unlink()

    async def _as_app(
        self, shape: type[T], verb: str, url: str, content: Mapping[str, object] | None = None
    ) -> T:
        key = await secrets.resolve(self._driver.secret)
        try:
            proof = Auth.AppAuth(str(self._driver.app_id), key).token
        except (PyJWTError, ValueError):
            raise secrets.SecretUnavailable(
                f"{self._driver.secret} is not an App's private key. Give the .pem file that GitHub made."
            ) from None
        _, _, reply = await asyncio.to_thread(self._exchange, verb, url, proof, content)
        return parse(f"{verb} {url}", shape, self._decoded(reply))

    async def _send(
        self, verb: str, url: str, content: Mapping[str, object] | None = None, etag: str | None = None
    ) -> tuple[int, dict[str, str], str]:
        token = await self.token()
        try:
            return await asyncio.to_thread(self._exchange, verb, url, token, content, etag)
        except Rejected as refusal:
            if refusal.status != 401:
                raise
            self.forget_token()
            if (renewed := await self.token()) == token:
                if token.startswith("ghs_"):
                    message = f"GitHub no longer accepts the token. {LASTS_AN_HOUR}"
                    raise IdkmeshError(message, FailureCode.AUTHENTICATION_ERROR) from None
                raise
            return await asyncio.to_thread(self._exchange, verb, url, renewed, content, etag)

    def _exchange(
        self, verb: str, url: str, token: str, content: Mapping[str, object] | None, etag: str | None = None
    ) -> tuple[int, dict[str, str], str]:
        request = f"{verb} {url.partition('?')[0]}"
        asked = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
        with self._lock:
            self._limits.require_unlimited()
            self.sent += 1
            try:
                status, headers, text = self._requester.requestJson(
                    verb, url, headers=asked | ({"If-None-Match": etag} if etag else {}), input=content
                )
            # PyGithub raises RuntimeError or AssertionError for a link or redirect to another host.
            except (RequestException, RuntimeError, AssertionError) as error:
                raise Unavailable(
                    f"{self._driver.base_url} did not answer {request} ({type(error).__name__}). "
                    "Check the network and `base_url`."
                ) from None
        self._limits.raise_if_reported(status, headers, text)
        if status in (302, 307, 308) and "location" in headers:
            raise Redirected(request, status, headers["location"])
        if status >= 300 and not (etag and status == 304):
            raise http_error(GITHUB, request, status, text)
        return status, headers, text

    def _decoded(self, text: str) -> Any:
        try:
            return json.loads(text) if text else None
        except ValueError:
            raise Unavailable(f"{self._driver.base_url} is not GitHub's API. Check `base_url`.") from None


@lru_cache(maxsize=256)
def _client(home: Home, driver: GitHubSettings, repository: str) -> Client:
    return Client(home, driver, repository)


def client_for(home: Home, driver: GitHubSettings, repository: str) -> Client:
    """The shared client for a token, so that all writes with that token count towards one rate limit.

    A GitHub App has a separate token, and so a separate client, for each repository.
    """
    return _client(home, driver, repository if driver.app_id else "")
