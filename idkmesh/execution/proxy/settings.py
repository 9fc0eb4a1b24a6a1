"""The host's proxy, CA and package index settings, split into what a sandbox may see and what it may not."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from idkmesh.execution.proxy.url_tokens import UrlTokens
from idkmesh.execution.proxy.urls import NOT_A_PACKAGE, PACKAGE_FILE, READS, Origin, index_prefix

SETTINGS_FOLDER = "{settings}"
"""A placeholder in `HostSettings.env` for the folder into which `HostSettings.files` are written."""

CA_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
    "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "npm_config_cafile",
)  # fmt: skip


@dataclass(frozen=True)
class Credential:
    """An Authorization header for the requests beneath one path of one server."""

    origin: Origin
    prefix: str
    authorization: str = field(repr=False)
    source: str = "your own settings for it"

    @classmethod
    def of(cls, index_url: str, authorization: str, *source: str) -> Self:
        return cls(Origin.of(index_url), index_prefix(index_url), authorization, *source)


@dataclass(repr=False)
class HostSettings:
    """The package managers' settings: variables and files for the sandbox, and secrets for the proxy."""

    # For the sandbox:
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    read: list[str] = field(default_factory=list)
    # For the proxy alone:
    indexes: set[Origin] = field(default_factory=set)
    credentials: list[Credential] = field(default_factory=list)
    url_tokens: UrlTokens = field(default_factory=UrlTokens)
    proxies: dict[str, str] = field(default_factory=dict)
    """The host's proxy URL for each scheme. The key `no` lists the hosts that bypass the proxy."""
    problems: list[str] = field(default_factory=list)
    """Messages about settings that could not be read. They fail only a command that needs the network."""

    def show_urls_in(self, lock_files: str) -> None:
        """Put the real index URLs back into the sandbox's settings if `lock_files` already contains those URLs.

        Hiding such a URL's token protects nothing, because the command can read the checkout's lock files.
        """
        if not (public := self.url_tokens.published_in(lock_files)):
            return
        shown = re.compile(f"(?:{'|'.join(map(re.escape, public))})" + r"""(?![^\s,|"])""")
        for texts in (self.env, self.files):
            texts.update({name: shown.sub(lambda url: public[url[0]], text) for name, text in texts.items()})


def authorization_for(
    credentials: Iterable[Credential], origin: Origin, method: str, target: str
) -> str | None:
    """The Authorization header for a request that reads a package page or file. None for any other request."""
    path = unquote(target.partition("?")[0])
    if method not in READS or NOT_A_PACKAGE.search(path):
        return None
    known = [credential for credential in credentials if credential.origin == origin]
    beneath = [credential for credential in known if f"{path}/".startswith(credential.prefix)]
    if beneath:
        return max(beneath, key=lambda credential: len(credential.prefix)).authorization
    return known[0].authorization if known and PACKAGE_FILE.search(path) else None


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def authorization_in(url: str) -> str | None:
    parts = urlsplit(url)
    return (
        basic(unquote(parts.username or ""), unquote(parts.password or "")) if "@" in parts.netloc else None
    )
