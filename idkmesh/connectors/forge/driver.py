"""The base class of a forge's connection. A new forge subclasses it and adds a row to the registry."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from idkmesh.connectors.models.drivers import BaseUrl, require_encryption
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.connection import ConnectionProfile, Families, Fault, Kind
from idkmesh.domain.model import Seconds, SecretReference

if TYPE_CHECKING:
    from idkmesh.connectors.forge.protocol import BeforeWrite, Forge, IssueTracker
    from idkmesh.execution.host import Host

OWNER = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
REPOSITORY = rf"{OWNER}/(?!\.\.?(?:/|$))[A-Za-z0-9_.-]{{1,100}}"


def _checked_name(name: str) -> str:
    if not re.fullmatch(REPOSITORY, name):
        raise ValueError('write it as "OWNER/NAME"')
    return name.lower()


class ForgeDriver(Driver):
    """A connection to a server that hosts repositories, pull requests and issues."""

    title: ClassVar[str]
    """The forge's name in messages."""
    requests_per_second: ClassVar[float] = 10
    """The poller keeps its average below this rate."""

    secret: SecretReference
    base_url: BaseUrl
    repositories: tuple[Annotated[str, AfterValidator(_checked_name)], ...] = ()
    """The repositories whose issues are polled for the label and for `/idkmesh run`."""
    label: Annotated[str, Field(min_length=1, max_length=50)] = "idkmesh"
    preview: bool = True
    publish: Literal["approved", "draft"] = "approved"
    fork: Annotated[str, Field(pattern=f"^{OWNER}$")] | None = None
    poll: Annotated[Seconds, Field(ge=0.2)] = 30
    webhook_secret: SecretReference | None = None

    @property
    def web_url(self) -> str:
        """The address under which a repository's pages are at /OWNER/NAME, in lower case."""
        raise NotImplementedError

    def forge(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> Forge:
        """`before_write` is awaited before each API request that changes something."""
        raise NotImplementedError

    def tracker(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> IssueTracker:
        raise NotImplementedError

    def is_signed_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        """Whether the sender knew `secret`. Header names are in lower case."""
        raise NotImplementedError

    def is_relevant_webhook(self, headers: Mapping[str, str]) -> bool:
        """Whether the event concerns an issue, a pull request or CI."""
        raise NotImplementedError

    async def confirmed_name(self, host: Host, url: str) -> str | None:
        """OWNER/NAME, if the API lists `url` as an address of that repository, as behind a gateway."""
        return None

    def name_in(self, url: str) -> str | None:
        """OWNER/NAME, if this git remote or web address is on the forge's host."""
        host = re.escape(urlsplit(self.web_url).hostname or "")
        pattern = (
            rf"(?:\w+://(?:[^/@]*@)?(?:www\.|ssh\.)?{host}(?::\d+)?/|[^/@]+@{host}:/?)({REPOSITORY})(?:/.*)?"
        )
        found = re.fullmatch(pattern, url.strip(), re.I)
        return found and found[1].lower().removesuffix(".git")

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        require_encryption(self.base_url)
        return ConnectionProfile(
            name=name,
            driver=self.driver,
            revision=self.fingerprint(),
            kind=Kind.SOURCE,
            families=Families(provider=self.driver, model="", agent="", execution="hosted"),
            enabled=self.enabled,
        )

    def secrets(self, others: Mapping[str, Driver]) -> tuple[str, ...]:
        return tuple(filter(None, (self.secret, self.webhook_secret)))

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        await self.describe(host, others)
        for name in self.repositories:
            await self.tracker(host, name).recent()
        return []

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        login = await self.tracker(host, "").own_login()
        return f"{login} at {self.web_url}, watching {', '.join(self.repositories) or 'no repository'}"


def forge_connections(drivers: Mapping[str, Driver]) -> dict[str, ForgeDriver]:
    return {name: each for name, each in drivers.items() if isinstance(each, ForgeDriver) and each.enabled}
