"""Requests under /repos/OWNER/NAME, with each reply validated."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.forge.protocol import BeforeWrite
from idkmesh.connectors.github.client import Client, parse

T = TypeVar("T")


class RepositoryApi:
    """The REST calls that `GitHubForge` and `GitHubTracker` are built from."""

    def __init__(self, client: Client, name: str, before_write: BeforeWrite | None) -> None:
        self.client, self.name, self._before_write = client, name, before_write

    def url(self, path: str) -> str:
        return f"/repos/{self.name}/{path}"

    def list_url(self, path: str) -> str:
        return self.url(f"{path}{'&' if '?' in path else '?'}per_page=100")

    async def get(self, shape: type[T], path: str) -> T:
        return parse(f"GET {self.url(path)}", shape, (await self.client.get(self.url(path))).body)

    async def get_all(self, shape: type[T], path: str, version: str | None = None) -> list[T]:
        """The items of all pages. See `Client.get` for `version`."""
        listed = await self.client.get_all(self.list_url(path), version)
        return [parse(f"GET {self.url(path)}", shape, item) for item in listed]

    async def write(self, verb: str, path: str, **content: object) -> Any:
        if self._before_write:
            await self._before_write()
        return await self.client.write(verb, self.url(path), content or None)

    async def write_and_parse(self, shape: type[T], verb: str, path: str, **content: object) -> T:
        return parse(f"{verb} {self.url(path)}", shape, await self.write(verb, path, **content))

    async def if_supported(self, feature: str, call: Callable[[], Awaitable[T]]) -> T | None:
        """Return the result of `call`, or None if the server, a proxy or the token's permissions lack the feature."""
        if (key := f"{self.name} {feature}") not in self.client.unsupported:
            try:
                return await call()
            except Rejected as refusal:
                if not refusal.is_unsupported:
                    raise
                self.client.unsupported.add(key)
        return None
