"""A repository's git and web addresses. Behind a reverse proxy, they cannot be derived from `base_url`."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from idkmesh.connectors.forge.errors import MalformedReply, Rejected
from idkmesh.connectors.forge.location import Location
from idkmesh.connectors.forge.lookup import host_and_path
from idkmesh.connectors.forge.settings import REPOSITORY
from idkmesh.connectors.github.client import Client, client_for, parse
from idkmesh.connectors.github.replies import Addresses
from idkmesh.connectors.github.settings import GitHubSettings
from idkmesh.connectors.models.catalog import is_private
from idkmesh.execution.host import Host

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


async def locate(client: Client, name: str, known_id: int | None) -> Location:
    """Find the repository that was last seen under `name`. GitHub redirects a former name until it is reused."""
    found = Addresses()
    try:
        with suppress(MalformedReply):
            found = parse(f"GET /repos/{name}", Addresses, (await client.get(f"/repos/{name}")).body)
        is_elsewhere = found.id not in (0, known_id)
    except Rejected as refusal:
        if not refusal.is_unsupported:
            raise
        is_elsewhere = refusal.status == 404
    if known_id and is_elsewhere:
        url = f"/repositories/{known_id}"
        found = parse(f"GET {url}", Addresses, (await client.get(url)).body)
    present = found.full_name.lower() if found.id and re.fullmatch(REPOSITORY, found.full_name) else name
    return Location(id=found.id or known_id or 0, name=present)


async def fetch(client: Client, name: str) -> Addresses:
    """Ask the API for a repository's addresses. The reply is cached, and `git_url` then uses it."""
    with suppress(Rejected):
        return _addresses(name, (await client.get(f"/repos/{name}")).body)
    return Addresses()


def _addresses(name: str, reply: object) -> Addresses:
    """Parse the addresses in an API reply. They are empty if it is malformed or describes another repository."""
    with suppress(MalformedReply):
        found = parse(f"GET /repos/{name}", Addresses, reply)
        if (found.full_name or name).lower() == name.lower():
            return found
    return Addresses()


def git_url(client: Client, driver: GitHubSettings, name: str) -> str:
    """The cached `clone_url` if it is safe to use, or else HOST/OWNER/NAME.git.

    Git sends the token to this address, so a plain HTTP address is accepted only on a private network. The path of
    a local folder is accepted only from an API server that runs on this machine.
    """
    cached = client.cached(f"/repos/{name}")
    url, api = _addresses(name, cached.body).clone_url if cached else "", urlsplit(driver.base_url)
    is_allowed = (
        url.startswith("https://")
        or (url.startswith("http://") and api.scheme == "http" and is_private(url))
        or (url.startswith(("file://", "/")) and api.hostname in _LOOPBACK)
    )
    return url if is_allowed else f"{driver.web_url}/{name}.git"


async def confirmed_name(host: Host, driver: GitHubSettings, url: str) -> str | None:
    """The OWNER/NAME at the end of `url`, if GitHub's API lists `url` as an address of that repository."""
    name = "/".join(host_and_path(url).split("/")[-2:])
    if driver.web_url == "https://github.com" or not re.fullmatch(REPOSITORY, name):
        return None
    found = await fetch(client_for(host.home, driver, name), name)
    own = map(host_and_path, (found.clone_url, found.ssh_url, found.html_url))
    return name if host_and_path(url) in own else None
