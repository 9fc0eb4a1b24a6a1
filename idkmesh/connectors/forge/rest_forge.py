"""The part of `Forge` that is the same for every driver built on `RestApi`: credentials, and following a rename."""

from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.forge.location import LocatedForge
from idkmesh.connectors.forge.location import Location as Location
from idkmesh.connectors.forge.protocol import BeforeWrite
from idkmesh.connectors.forge.rest import RestApi, session_for
from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.execution.host import Host


class RestForge(LocatedForge):
    """A repository that is followed by its id, so that a rename, a transfer or a reuse of its name does no harm.

    `name` stays the name in config.toml and in the ledger. A subclass implements `look_up` and `path_of`.
    """

    def __init__(
        self, host: Host, driver: ForgeSettings, name: str, before_write: BeforeWrite | None
    ) -> None:
        self.host, self.driver, self.name = host, driver, name
        self.session = session_for(host.home, driver)
        self.server = RestApi(self.session, self._server_url, before_write)
        """Requests under the API's root."""
        self.api = RestApi(self.session, self._repository_url, before_write)
        """Requests under this repository."""

    def path_of(self, location: Location) -> str:
        """The repository's path under the API's root."""
        raise NotImplementedError

    async def _server_url(self) -> str:
        return self.driver.api_url

    async def _repository_url(self) -> str:
        return f"{self.driver.api_url}/{self.path_of(await self.location())}"

    @property
    def requests_sent(self) -> int:
        return self.session.sent

    def prune_cache(self) -> None:
        return  # No reply is cached.

    def git_url(self, name: str) -> str:
        return f"{self.driver.web_url}/{self.present_name(name)}.git"

    async def refresh_git_url(self, name: str) -> None:
        self.forget_location()
        await self.location()

    async def git_credentials(self) -> tuple[str, str]:
        # The caller has already chosen git's address. After a rename, another repository may be at that address.
        if self.present_name(self.name) != (await self.location()).name:
            raise Unavailable(f"{self.url} has been renamed. Try again.")
        return "oauth2", await self.session.token()

    def forget_credentials(self) -> None:
        self.session.forget_token()
