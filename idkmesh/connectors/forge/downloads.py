"""Bounded downloads from a forge's file storage: uploaded images and the logs of CI jobs."""

import asyncio
from collections.abc import Callable, Mapping
from urllib.parse import urljoin, urlsplit

import httpx

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError

_SECONDS = 30
_MAX_REDIRECTS = 3
_LONGEST_LOG = 64 * 1024**2


class NotDownloaded(IdkmeshError):
    """A file could not be downloaded. The message gives the reason, and never quotes a signed address."""

    def __init__(self, why: str, status: int = 0) -> None:
        super().__init__(why, FailureCode.NOT_FOUND)
        self.status = status


async def download(
    url: str,
    may_visit: Callable[[str], bool],
    limit: int,
    *,
    credentials: Mapping[str, str] | None = None,
    keep_end: bool = False,
) -> bytes:
    """GET `url`, and follow the redirects that `may_visit` allows. Only the first request has `credentials`.

    A file of more than `limit` bytes is refused or, with `keep_end`, cut to its last `limit` bytes.
    """
    try:
        async with asyncio.timeout(_SECONDS):
            for _ in range(_MAX_REDIRECTS + 1):
                if not may_visit(url):
                    raise NotDownloaded("the address leads away from the forge's own storage")
                # Ignore HTTP_PROXY for a loopback server, since the proxy would connect to its own loopback.
                is_remote = urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1")
                async with (
                    httpx.AsyncClient(
                        headers={"User-Agent": "idkmesh"}, timeout=None, trust_env=is_remote
                    ) as http,
                    http.stream("GET", url, headers=credentials) as reply,
                ):
                    if not reply.has_redirect_location:
                        return await _content(reply, limit, keep_end)
                    url, credentials = urljoin(url, reply.headers["location"]), None
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError) as error:
        raise NotDownloaded(f"the download failed ({type(error).__name__})") from None
    raise NotDownloaded("the address redirects too often")


async def _content(reply: httpx.Response, limit: int, keep_end: bool) -> bytes:
    if reply.status_code != 200:
        raise NotDownloaded(f"the server answered with {reply.status_code}", reply.status_code)
    content, size = bytearray(), 0
    async for chunk in reply.aiter_bytes():
        size += len(chunk)
        content += chunk
        if size > (most := _LONGEST_LOG if keep_end else limit):
            raise NotDownloaded(f"the file has more than {most / 1024**2:g} MiB")
        del content[:-limit]
    return bytes(content)
