"""Requests under /repos/OWNER/NAME, with each reply validated."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.forge.location import LocatedForge
from idkmesh.connectors.forge.protocol import BeforeWrite
from idkmesh.connectors.github.client import Client, Redirected, parse

T = TypeVar("T")

_ASK_AGAIN_SECONDS = 3600


class RepositoryApi:
    """The REST calls that `GitHubForge` and `GitHubTracker` are built from."""

    def __init__(self, client: Client, forge: LocatedForge, before_write: BeforeWrite | None) -> None:
        self.client, self._forge, self._before_write = client, forge, before_write

    async def name(self) -> str:
        """The repository's present name."""
        return (await self._forge.location()).name

    async def url(self, path: str) -> str:
        return f"/repos/{await self.name()}/{path}"

    async def list_url(self, path: str) -> str:
        return await self.url(f"{path}{'&' if '?' in path else '?'}per_page=100")

    async def get(self, shape: type[T], path: str) -> T:
        url = await self.url(path)
        return parse(f"GET {url}", shape, (await self.client.get(url)).body)

    async def get_all(
        self, shape: type[T], path: str, version: str | None = None, key: str | None = None
    ) -> list[T]:
        """The items of all pages. See `Client.get_all` for `version` and `key`."""
        url = await self.list_url(path)
        return [parse(f"GET {url}", shape, item) for item in await self.client.get_all(url, version, key)]

    async def write(self, verb: str, path: str, **content: object) -> Any:
        if self._before_write:
            await self._before_write()
        try:
            return await self.client.write(verb, await self.url(path), content or None)
        except Redirected:
            # The repository was renamed since it was looked up. A redirected write has had no effect.
            self._forge.forget_location()
            return await self.client.write(verb, await self.url(path), content or None)

    async def write_and_parse(self, shape: type[T], verb: str, path: str, **content: object) -> T:
        reply = await self.write(verb, path, **content)
        return parse(f"{verb} {await self.url(path)}", shape, reply)

    async def if_supported(self, feature: str, call: Callable[[], Awaitable[T]]) -> T | None:
        """Return the result of `call`, or None if the server, a proxy or the token's permissions lack the feature."""
        key, now = f"{self._forge.name} {feature}", time.monotonic()
        if self.client.unsupported.get(key, now) <= now:
            try:
                return await call()
            except Rejected as refusal:
                if not refusal.is_unsupported:
                    raise
                self.client.unsupported[key] = now + _ASK_AGAIN_SECONDS
        return None
