"""The part of `Forge` that is the same for every driver built on `RestApi`: credentials, and following a rename."""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.forge.protocol import BeforeWrite, Forge
from idkmesh.connectors.forge.rest import RestApi, session_for, unless
from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import Model
from idkmesh.execution.host import Host
from idkmesh.util.disk import write_atomically


class Location(Model):
    """A repository's id, which never changes, and its present name in lower case."""

    id: int
    name: str


class RestForge(Forge):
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
        self._location: Location | None = None

    async def look_up(self, id_or_name: int | str) -> Location:
        """Ask the API for a repository, through `server`."""
        raise NotImplementedError

    def path_of(self, location: Location) -> str:
        """The repository's path under the API's root."""
        raise NotImplementedError

    async def _server_url(self) -> str:
        return self.driver.api_url

    async def _repository_url(self) -> str:
        return f"{self.driver.api_url}/{self.path_of(await self.location())}"

    async def location(self) -> Location:
        """Where the repository is now. The API is asked once for each of these objects, so once in each poll."""
        if not self._location:
            known = self._stored_location()
            found = await unless((404,), self.look_up(known.id)) if known else await self.look_up(self.name)
            if not found:
                raise IdkmeshError(
                    f"{self.url} was deleted, or the token may no longer see it. If another repository has "
                    f"taken its name and idkmesh should work on that one, delete {self._location_file}.",
                    FailureCode.AUTHORIZATION_ERROR,
                )
            if found != known:
                write_atomically(self._location_file, found.model_dump_json().encode())
            self._location = found
        return self._location

    @property
    def _location_file(self) -> Path:
        return self.folder / "location.json"

    def _stored_location(self) -> Location | None:
        with suppress(OSError, ValidationError):
            return Location.model_validate_json(self._location_file.read_bytes())
        return None

    def present_name(self, name: str) -> str:
        """The last known name on the forge of the repository that the ledger calls `name`."""
        known = self._stored_location() if name.lower() == self.name else None
        return known.name if known else name

    def ledger_name(self, present_name: str) -> str:
        """The reverse of `present_name`, for the names in the forge's replies."""
        return self.name if present_name.lower() == self.present_name(self.name) else present_name.lower()

    @property
    def requests_sent(self) -> int:
        return self.session.sent

    def prune_cache(self) -> None:
        return  # No reply is cached.

    def git_url(self, name: str) -> str:
        return f"{self.driver.web_url}/{self.present_name(name)}.git"

    async def refresh_git_url(self, name: str) -> None:
        self._location = None
        await self.location()

    async def git_credentials(self) -> tuple[str, str]:
        # The caller has already chosen git's address. After a rename, another repository may be at that address.
        if self.present_name(self.name) != (await self.location()).name:
            raise Unavailable(f"{self.url} has been renamed. Try again.")
        return "oauth2", await self.session.token()

    def forget_credentials(self) -> None:
        self.session.forget_token()
