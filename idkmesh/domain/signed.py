"""Signed messages. Temporal does not authenticate senders, so each message carries its own signature."""

from typing import ClassVar, Generic, TypeVar

from pydantic import Field

from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import Action
from idkmesh.domain.hosted import Actor
from idkmesh.domain.model import Commit, Digest, Dollars, Model, canonical

MAX_NOTE_CHARACTERS = 65_536


class Message(Model):
    """The base of every message that can be signed.

    The signature covers `purpose`, so it cannot be reused for another kind of message.
    """

    purpose: ClassVar[str]
    delegation: str = Field(max_length=200)

    def statement(self, nonce: str) -> bytes:
        """The bytes to sign. They cover the delegation, the purpose, the message's content and the nonce."""
        return canonical(["idkmesh/1", self.delegation, self.purpose, self.fingerprint(), nonce])


MessageT = TypeVar("MessageT", bound=Message)


class Signed(Model, Generic[MessageT]):
    """A message with its signature, the signing key's name and a single-use nonce."""

    message: MessageT
    key: str = Field(max_length=200)
    nonce: str = Field(max_length=64)
    signature: str = Field(max_length=200)


class Relayable(Message):
    """A person's request. If the person made it on a forge, the forge key signs it and `actor` names the person."""

    actor: Actor | None = None


class Start(Relayable):
    """Authorises the start of a delegation. `request` is the fingerprint of its `Request`."""

    purpose = "start"
    request: Digest


class Submission(Model):
    """Files that no agent made: a person's own commit, or a candidate moved to a newer base."""

    base: Commit
    work: CandidateReference
    conflicts: tuple[str, ...] = Field(
        default=(), description="Files with conflict markers. If there are any, an agent resolves them first."
    )


class Decision(Relayable):
    """A person's decision. `subject` and `evidence` identify the candidate and state that the person saw."""

    purpose = "decide"
    action: Action
    subject: Digest
    evidence: Digest
    text: str = Field(default="", max_length=MAX_NOTE_CHARACTERS)
    override: bool = False
    test_changes: bool = Field(default=False, description="The person accepts the edits to existing tests.")
    budget: Dollars | None = Field(default=None, description="A new budget for a plan, in dollars.")
    stopped: bool = Field(default=False, description="The person saw that the work is not running.")
    policy: Digest | None = Field(
        default=None, description="The digest of a refreshed policy in the artifact store."
    )
    submission: Submission | None = None
    run: int | None = Field(default=None, description="The number of an earlier run to go back to.")
    message: str | None = Field(default=None, max_length=MAX_NOTE_CHARACTERS)
    branch: str | None = Field(default=None, max_length=200)
    commit: CandidateReference | None = Field(
        default=None, description="The candidate's commit with the approver's message or signature."
    )
