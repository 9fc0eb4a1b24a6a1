"""The form in which the ledger stores an event: one link of a hash chain."""

from datetime import datetime
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from idkmesh.domain.events import Event
from idkmesh.domain.model import Model, canonical, digest_of


@cache
def event_reader() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="type")])


class Entry(Model):
    """An event as the ledger stores it, with the digest of the previous entry to form a hash chain."""

    delegation: str
    seq: int
    at: datetime
    type: str
    authoritative: bool
    data: dict[str, Any]
    previous: str
    digest: str = ""

    def computed_digest(self) -> str:
        return digest_of(canonical(self.model_dump(mode="json", exclude={"digest"})))

    def event(self) -> Event:
        return event_reader().validate_python({"type": self.type, **self.data})
