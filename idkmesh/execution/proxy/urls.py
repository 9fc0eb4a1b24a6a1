"""The parts of a package index's URL, and which requests count as reading a package. Pure."""

import re
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}
READS = ("GET", "HEAD")

_INDEX_PAGES = re.compile(r"/(\+?simple|index)$")
PACKAGE_FILE = re.compile(r"\.(whl|whl\.metadata|tgz|crate)$|/pypi/download/|/\d[^/]*/download$")
"""An index often serves its files from another path of the same host."""
NOT_A_PACKAGE = re.compile(r"/\.\.?(/|$)|//|[\\;%#?]|/-/(npm|user|whoami|org|team)\b")
"""Path traversal in its various spellings, and npm's account pages."""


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
    """The path beneath which an index keeps its pages and files: its own, without a last `/simple`."""
    return _INDEX_PAGES.sub("", unquote(urlsplit(index_url).path).rstrip("/")) + "/"
