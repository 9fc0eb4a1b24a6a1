"""The stored state of a dispatch that is offered to remote workers, and the clock that times it."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused
from idkmesh.domain.model import Digest, Model
from idkmesh.domain.observation import Ending
from idkmesh.domain.remote import Binding, Receipt, WorkerLimits

TICK_SECONDS = 0.25


class Uptime(Model):
    """A clock that runs only while the HTTP server is up, so that our downtime does not expire workers'
    leases.
    """

    seconds: float = 0
    ticked_at: float = 0

    def at(self, wall: float) -> float:
        return self.seconds + min(max(wall - self.ticked_at, 0), 2 * TICK_SECONDS)


class Worker(Model):
    """The identity of a remote worker."""

    connection: str
    name: str


class Offer(Model):
    """A dispatch that waits for a remote worker or is held by one. Its times are on the `Uptime` clock."""

    binding: Binding
    connection: str
    limits: WorkerLimits
    offered: bool = Field(
        default=True, description="False if the dispatch was withdrawn before it was offered."
    )
    start_from: Digest | None = None
    worker: str | None = None
    claim: str | None = None
    token: int = 0
    sequence: int = 0
    claimed_at: float = 0
    heard_at: float = 0
    progress_at: float = 0
    cancel: bool = False
    log_bytes: int = 0
    uploaded: Digest | None = None
    files: Digest | None = Field(
        default=None, description="The last checkpoint's bundle, or the result's once the run has ended."
    )
    ending: Annotated[Ending, Field(discriminator="kind")] | None = None
    summary: str = ""
    receipts: tuple[tuple[Digest, Receipt], ...] = ()
    noted: tuple[Digest, ...] = Field(
        default=(), description="Fingerprints of the refused messages that the ledger has recorded."
    )

    @property
    def is_open(self) -> bool:
        return not self.worker and not self.ending

    @property
    def bundles(self) -> set[str]:
        return {digest for digest in (self.uploaded, self.files) if digest}

    @property
    def silent_at(self) -> float:
        return self.heard_at + self.limits.lease_seconds

    @property
    def lost_at(self) -> float | None:
        """The time at which a silent worker counts as lost, or None if no worker is working.

        That time is one lease period after the protocol requires the worker to stop itself.
        """
        at_work = self.worker and not self.ending
        return self.silent_at + self.limits.recovery_window_seconds if at_work else None


class Reason(StrEnum):
    """Why a worker's message is stale."""

    OVER = "over"
    STALE_TOKEN = "stale_token"
    ALTERED_DUPLICATE = "altered_duplicate"
    OUT_OF_ORDER = "out_of_order"
    LEASE_EXPIRED = "lease_expired"
    UNKNOWN_BUNDLE = "unknown_bundle"
    NOT_CANCELLED = "not_cancelled"


class Stale(Refused):
    """A message from the right worker that is no longer valid. It is recorded and has no other effect."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message, FailureCode.CONFLICT)
        self.reason = reason


class Forged(Refused):
    """A message about a dispatch that the worker does not hold.

    It is not recorded, and the reply does not reveal whether the dispatch exists.
    """

    def __init__(self) -> None:
        super().__init__(
            "This worker holds no such dispatch. Repeat the `binding` that its claim returned.",
            FailureCode.NOT_FOUND,
        )
