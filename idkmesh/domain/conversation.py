"""A person's messages to an agent, and the agent's conversation that a later run resumes."""

import re
from datetime import datetime
from typing import Annotated

from pydantic import Field

from idkmesh.domain.candidate import Attestation
from idkmesh.domain.model import Model

CONVERSATION_ID = r"^[A-Za-z0-9][A-Za-z0-9_.:/+=-]{0,199}$"
_HEADING = "Message {} from the person, which overrides earlier words where they differ:"


class AgentMessage(Model):
    """A message as the agent reads it. Numbers count from 1 in each delegation."""

    number: int
    text: str


class Delivery(Model):
    """A driver's confirmation that the agent has received a message."""

    number: int
    at: datetime


class SentMessage(Model):
    """What a person said with `tell`, and which run's agent received it."""

    number: int
    by: str
    text: str
    note: int = Field(description="The message's index in `Delegation.notes`.")
    after_runs: int = Field(
        description="How many runs had been dispatched. Later runs' instructions hold it."
    )
    is_withdrawn: bool = Field(
        default=False, description="The person went back to an earlier candidate first."
    )
    run: str | None = None
    delivered_at: datetime | None = None

    @property
    def for_agent(self) -> AgentMessage:
        # The heading also keeps an agent program from reading text that starts with "/" as one of its commands.
        return AgentMessage(number=self.number, text=f"{_HEADING.format(self.number)} {self.text}")


def message_number(text: str) -> int | None:
    """The number of the message, if `text` starts as an `AgentMessage` does."""
    found = re.match(_HEADING.format(r"(\d{1,9})"), text)
    return int(found[1]) if found else None


def without_heading(text: str) -> str:
    """The person's own words, if `text` is that of an `AgentMessage`."""
    number = message_number(text)
    return text.removeprefix(f"{_HEADING.format(number)} ") if number else text


class Conversation(Model):
    """An agent program's own record of a run: its id for the conversation, and an archive of its session files."""

    id: Annotated[str, Field(pattern=CONVERSATION_ID)]
    files: Attestation | None = Field(description="None if the files were missing or too large to keep.")


class Resumption(Model):
    """The conversation that a run continues."""

    run: str
    conversation: Conversation
    new_characters: int = Field(description="How much of the end of `Instruction.words` is new to the agent.")
