"""Git LFS transfers, always through the LFS batch API at the repository's own address. `.lfsconfig` is ignored."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ConfigDict

from idkmesh.connectors.forge.errors import Unavailable, http_error, parse_reply
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.connectors.models.loose_json import parsed
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused
from idkmesh.domain.model import Model
from idkmesh.execution.git import Mirror
from idkmesh.execution.git.lfs import Pointer
from idkmesh.execution.git.listing import list_commit
from idkmesh.util.disk import replacing

if TYPE_CHECKING:
    import httpx

_BATCH = 100
_TYPE = {"Accept": "application/vnd.git-lfs+json", "Content-Type": "application/vnd.git-lfs+json"}


class _Reply(Model):
    model_config = ConfigDict(extra="ignore")


class _Link(_Reply):
    href: str
    header: dict[str, str] | None = None


class _Error(_Reply):
    message: str = "no reason given"


class _Object(_Reply):
    oid: str
    actions: dict[str, _Link] | None = None
    error: _Error | None = None


class _Batch(_Reply):
    objects: list[_Object]


_Transfer = Callable[["httpx.AsyncClient", Pointer, dict[str, _Link]], Awaitable[None]]


async def _pointers(mirror: Mirror, commit: str) -> set[Pointer]:
    return set((await list_commit(mirror.objects, commit)).lfs.values())


async def download(forge: Forge, mirror: Mirror, commit: str) -> None:
    """Fetch a commit's LFS objects. A file whose object the forge lacks stays a pointer, as in a clone."""
    store = mirror.objects.lfs

    async def fetch(client: httpx.AsyncClient, pointer: Pointer, actions: dict[str, _Link]) -> None:
        link = actions["download"]
        with replacing(pointer.file_in(store)) as file:
            async with client.stream("GET", link.href, headers=link.header) as reply:
                reply.raise_for_status()
                with file.open("wb") as content:
                    async for chunk in reply.aiter_bytes():
                        content.write(chunk)
            if await asyncio.to_thread(Pointer.to, file) != pointer:
                raise Unavailable(f"The LFS object {pointer.digest[:12]} arrived damaged. Try again later.")

    missing = [each for each in await _pointers(mirror, commit) if not each.file_in(store).exists()]
    await _transfer(forge, forge.name, "download", missing, fetch)


async def upload(forge: Forge, mirror: Mirror, base: str, commit: str, name: str) -> None:
    """Send the LFS objects that `commit` adds. Call this before the push, so no pointer lacks its content."""
    store = mirror.objects.lfs

    async def send(client: httpx.AsyncClient, pointer: Pointer, actions: dict[str, _Link]) -> None:
        link = actions["upload"]
        headers = (link.header or {}) | {"Content-Length": str(pointer.size)}
        reply = await client.put(link.href, content=_chunks(pointer.file_in(store)), headers=headers)
        reply.raise_for_status()
        if verify := actions.get("verify"):
            reply = await client.post(
                verify.href, json=_named(pointer), headers=_TYPE | (verify.header or {})
            )
            reply.raise_for_status()

    if store.exists():
        new = await _pointers(mirror, commit) - await _pointers(mirror, base)
        await _transfer(forge, name, "upload", [each for each in new if each.file_in(store).exists()], send)


async def _chunks(file: Path) -> AsyncIterator[bytes]:
    with file.open("rb") as content:
        while chunk := content.read(1 << 20):
            yield chunk


def _named(pointer: Pointer) -> dict[str, object]:
    return {"oid": pointer.digest, "size": pointer.size}


async def _transfer(
    forge: Forge, name: str, operation: str, pointers: Collection[Pointer], transfer: _Transfer
) -> None:
    if not (wanted := list(pointers)):
        return
    import httpx  # It is slow to load, and most repositories do not use LFS.

    url, title, request = (
        f"{forge.git_url(name)}/info/lfs/objects/batch",
        forge.driver.title,
        f"an LFS {operation}",
    )
    try:
        async with httpx.AsyncClient(timeout=120, follow_redirects=True) as client:
            for first in range(0, len(wanted), _BATCH):
                batch = {each.digest: each for each in wanted[first : first + _BATCH]}
                content = {"operation": operation, "objects": list(map(_named, batch.values()))}
                reply = await client.post(
                    url, json=content, headers=_TYPE, auth=await forge.git_credentials()
                )
                if reply.is_error:
                    status = 503 if reply.status_code == 429 else reply.status_code
                    raise http_error(title, request, status, reply.text)
                for each in parse_reply(title, request, _Batch, parsed(reply.content)).objects:
                    if operation == "upload" and each.error:
                        message = f"{title} refused an LFS object: {each.error.message}"
                        raise Refused(message, FailureCode.QUOTA_EXHAUSTED)
                    if each.oid in batch and each.actions and operation in each.actions:
                        await transfer(client, batch[each.oid], each.actions)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # The error's text is left out because it contains a signed URL.
        raise Unavailable(f"An LFS {operation} failed ({type(error).__name__}). Try again later.") from None
