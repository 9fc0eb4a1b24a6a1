"""Finding the connection and the OWNER/NAME of a repository, from a URL, a git remote or a delegation."""

import re
from collections.abc import Mapping
from pathlib import Path

from idkmesh.connectors.forge.driver import ForgeDriver, forge_connections
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.errors import UsageError
from idkmesh.domain.hosted import Hosted
from idkmesh.execution.git import Repository
from idkmesh.execution.host import Host


def host_and_path(url: str) -> str:
    """`HOST/PATH` of an HTTP or SSH address, without scheme, user or `.git`."""
    bare = re.sub(r"^(\w+://)?([^/@]*@)?", "", url.strip().lower())
    return bare.replace(":", "/").rstrip("/").removesuffix(".git")


async def match_remotes(host: Host, folder: Path, drivers: Mapping[str, Driver]) -> list[tuple[str, str]]:
    """The connection and OWNER/NAME of each git remote that is on a configured forge, `origin` first."""
    git = (await Repository.find(folder)).git
    listed = (await git("config", "--get-regexp", r"^remote\..*\.url$", ok=(0, 1))).decode(errors="replace")
    remotes = sorted(listed.splitlines(), key=lambda line: not line.startswith("remote.origin.url "))
    return await match_urls(host, [line.partition(" ")[2] for line in remotes], drivers)


async def match_urls(host: Host, urls: list[str], drivers: Mapping[str, Driver]) -> list[tuple[str, str]]:
    """The connection and OWNER/NAME of each URL that is on a configured forge.

    The forges' APIs are asked only if none of the URLs has the plain form HOST/OWNER/NAME.
    """
    pairs = [(url, *each) for url in urls for each in forge_connections(drivers).items()]
    direct = [(connection, name) for url, connection, driver in pairs if (name := _direct_name(driver, url))]
    return direct or [
        (connection, name)
        for url, connection, driver in pairs
        if (name := await driver.confirmed_name(host, url) or driver.name_in(url))
    ]


def _direct_name(driver: ForgeDriver, url: str) -> str | None:
    name = driver.name_in(url)
    return name if name and host_and_path(url).endswith(f"/{name}") else None


def forge_of(host: Host, drivers: Mapping[str, Driver], hosted: Hosted) -> Forge:
    """The repository that an issue's delegation works on."""
    if not (driver := forge_connections(drivers).get(hosted.connection)):
        raise UsageError(
            f"The connection `{hosted.connection}` is disabled or gone from config.toml. Restore it."
        )
    forge = driver.forge(host, hosted.name)
    if hosted.repository_id:
        forge.remember_id(hosted.repository_id)
    return forge
