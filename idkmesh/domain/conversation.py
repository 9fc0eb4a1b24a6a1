"""A person's messages to an agent, and the agent's conversation that a later run resumes."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from idkmesh.domain.candidate import Attestation
from idkmesh.domain.model import Model

CONVERSATION_ID = r"^[A-Za-z0-9][A-Za-z0-9_.:/+=-]{0,199}$"


class AgentMessage(Model):
    """A message as the agent reads it. Numbers count from 1 in each delegation."""

    number: int
    text: str


class Delivery(Model):
    """A driver's word that the agent has received a message."""

    number: int
    at: datetime


class SentMessage(Model):
    """What a person said with `tell`, and which run's agent received it."""

    number: int
    by: str
    text: str
    note: int = Field(description="The message's index in `Delegation.notes`.")
    after_writer: bool = Field(default=False, description="The test writer had started, and did not see it.")
    run: str | None = None
    delivered_at: datetime | None = None

    @property
    def for_agent(self) -> AgentMessage:
        # The heading also keeps an agent program from reading text that starts with "/" as one of its commands.
        return AgentMessage(number=self.number, text=f"{heading(self.number)} {self.text}")


def heading(number: int) -> str:
    return f"Message {number} from the person, which overrides earlier words where they differ:"


class Conversation(Model):
    """An agent program's own record of a run: its id for the conversation, and an archive of its session files."""

    id: Annotated[str, Field(pattern=CONVERSATION_ID)]
    files: Attestation | None = Field(description="None if the files were missing or too large to keep.")


class Resumption(Model):
    """The conversation that a run continues."""

    run: str
    conversation: Conversation
    new_characters: int = Field(description="How much of the end of `Instruction.words` is new to the agent.")
