"""Following a repository by its id, so that a rename, a transfer or a reuse of its name does no harm."""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import Model
from idkmesh.util.disk import write_atomically


class Location(Model):
    """A repository's id, which never changes, and its present name in lower case."""

    id: int
    name: str


class LocatedForge(Forge):
    """A repository that is followed by its id. `name` stays the name in config.toml and in the ledger."""

    _location: Location | None = None

    async def look_up(self, id_or_name: int | str) -> Location:
        """Ask the API for a repository. The id is 0 if the server does not tell it."""
        raise NotImplementedError

    async def location(self) -> Location:
        """Where the repository is now. The API is asked once for each of these objects, so once in each poll."""
        if not self._location:
            known = self.stored_location()
            try:
                found = await self.look_up(known.id if known else self.name)
            except Rejected as refusal:
                if not known or refusal.status != 404:
                    raise
                self.forget_credentials()
                raise IdkmeshError(
                    f"{self.url} was deleted, or the token may no longer see it. If another repository has "
                    f"taken its name and idkmesh should work on that one, delete {self._location_file}.",
                    FailureCode.AUTHORIZATION_ERROR,
                ) from None
            if found.id and found != known:
                write_atomically(self._location_file, found.model_dump_json().encode())
            self._location = found
        return self._location

    def forget_location(self) -> None:
        self._location = None

    async def repository_id(self) -> int | None:
        return (await self.location()).id or None

    def remember_id(self, repository_id: int) -> None:
        if not self.stored_location():
            known = Location(id=repository_id, name=self.name)
            write_atomically(self._location_file, known.model_dump_json().encode())

    @property
    def _location_file(self) -> Path:
        return self.folder / "location.json"

    def stored_location(self) -> Location | None:
        with suppress(OSError, ValidationError):
            return Location.model_validate_json(self._location_file.read_bytes())
        return None

    def present_name(self, name: str) -> str:
        """The last known name on the forge of the repository that the ledger calls `name`."""
        known = self.stored_location() if name.lower() == self.name else None
        return known.name if known else name

    def ledger_name(self, present_name: str) -> str:
        """The reverse of `present_name`, for the names in the forge's replies."""
        return self.name if present_name.lower() == self.present_name(self.name) else present_name.lower()
