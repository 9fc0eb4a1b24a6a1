"""The base class of a forge's connection. A new forge subclasses it and adds a row to the registry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.connectors.models.drivers import require_encryption
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.connection import ConnectionProfile, Families, Fault, Kind

if TYPE_CHECKING:
    from idkmesh.connectors.forge.protocol import BeforeWrite, Forge, IssueTracker
    from idkmesh.execution.host import Host


class ForgeDriver(ForgeSettings):
    """A connection to a server that hosts repositories, pull requests and issues."""

    def forge(self, host: Host, name: str, before_write: BeforeWrite | None = None) -> Forge:
        """Create the client for the repository `name`. It awaits `before_write` before each API write."""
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
        """The OWNER/NAME of the repository at `url`, if the forge's API confirms that address, or else None.

        Behind a reverse proxy, a repository's addresses can be on another host than the API.
        """
        return None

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
        from idkmesh.connectors.forge.permissions import permission_faults

        await self.describe(host, others)
        faults = []
        for name in self.repositories:
            forge = self.forge(host, name)
            await forge.tracker.recent()
            faults += await permission_faults(forge, ("report", "publish", "read_ci"))
        return faults

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        login = await self.tracker(host, "").own_login()
        return f"{login} at {self.web_url}, watching {', '.join(self.repositories) or 'no repository'}"


def forge_connections(drivers: Mapping[str, Driver]) -> dict[str, ForgeDriver]:
    return {name: each for name, each in drivers.items() if isinstance(each, ForgeDriver) and each.enabled}
