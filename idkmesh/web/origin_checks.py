"""Checks of the Host and Origin headers, against DNS rebinding and cross-site requests."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused
from idkmesh.domain.operator import ServiceSettings

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _host_of(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def check_host(header: str, reached_at: str | None, settings: ServiceSettings) -> None:
    """Refuse an unknown host name, which another site could have pointed at this machine."""
    allowed = (*_LOOPBACK, reached_at, settings.web_host.lower(), _host_of(settings.web_url or ""))
    if not (host := _host_of(f"//{header}")) or host not in allowed or set(header) & set("@/?#\\"):
        raise Refused(
            "The Host header names another site. To serve under that name, set `web_url` under [service] in "
            "config.toml.",
            FailureCode.AUTHORIZATION_ERROR,
        )


def check_origin(method: str, headers: Mapping[str, str], *, by_cookie: bool) -> None:
    """Refuse a request sent by a page of another origin, including another port of this host."""
    site, origin, reads = headers.get("sec-fetch-site"), headers.get("origin"), method == "GET"
    if reads and by_cookie and headers.get("sec-fetch-dest") == "document":
        return  # A top-level navigation: the other page cannot read the response.
    if site is not None:
        is_same_origin = site in ("same-origin", "none")
    elif origin is not None:
        is_same_origin = origin.partition("://")[2] == headers.get("host")
    else:
        is_same_origin = reads or not by_cookie
    if not is_same_origin:
        raise Refused(
            "The request comes from another site's page. Use the Control Tower itself, or call the API from "
            "a program.",
            FailureCode.AUTHORIZATION_ERROR,
        )
