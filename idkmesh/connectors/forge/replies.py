"""Building blocks for the models of a forge's replies."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict

from idkmesh.domain.forge_items import forge_time
from idkmesh.domain.model import Model


def in_utc(time: str) -> str:
    """Convert an ISO 8601 time to UTC in whole seconds, the form that `domain/forge_items.py` requires."""
    return time and forge_time(datetime.fromisoformat(time))


Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
"""A string that the forge may send as null."""
Time = Annotated[Text, AfterValidator(in_utc)]
"""A time in any zone and precision, converted by `in_utc`. Null becomes an empty string."""


class Reply(Model):
    """A part of a reply. Fields that it does not declare are ignored."""

    model_config = ConfigDict(extra="ignore")
