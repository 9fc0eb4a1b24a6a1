"""Parses a package index's URL, and decides which requests count as reading a package. This module does no I/O."""

import re
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}
READS = ("GET", "HEAD")

_INDEX_PAGES = re.compile(r"/(\+?simple|index)$")
PACKAGE_FILE = re.compile(r"\.(whl|whl\.metadata|tgz|crate)$|/pypi/download/|/\d[^/]*/download$")
"""Matches the path of a package file.

Such a request gets the index's credential even outside the index's own path, because indexes often serve files from
elsewhere on the same host.
"""
NOT_A_PACKAGE = re.compile(r"/\.\.?(/|$)|//|[\\;%#?]|/-/(npm|user|whoami|org|team)\b")
"""Matches paths that never get a credential: the various spellings of path traversal, and npm's account pages."""


class Origin(NamedTuple):
    """The scheme, host and port of a server."""

    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Self:
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            raise ValueError("not an http:// or https:// address")
        return cls(parts.scheme, parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme])

    def authority(self, *, with_port: bool = False) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if with_port or self.port != DEFAULT_PORTS[self.scheme] else host


def index_prefix(index_url: str) -> str:
    """The path prefix of an index's pages and files: the path of its URL, without a final `/simple` or `/index`."""
    return _INDEX_PAGES.sub("", unquote(urlsplit(index_url).path).rstrip("/")) + "/"
