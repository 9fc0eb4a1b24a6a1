"""What a remote worker and idkmesh say to each other. Everything from a worker is bounded here."""

import re
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, ConfigDict, Field

from idkmesh.domain.checks import Check
from idkmesh.domain.jobs import Instruction
from idkmesh.domain.model import Commit, Digest, Model, canonical, digest_of

MAX_MESSAGE_BYTES = 256 * 1024
MAX_LOG_CHUNK_BYTES = 1024**2

WORKER_TOKEN_PREFIX = "idkw_"
WORKER_TOKEN = re.compile(WORKER_TOKEN_PREFIX + "[0-9a-f]{64}")

# FastAPI warns about a body whose validator is built on first use.
_REQUEST_BODY = ConfigDict(defer_build=False)


def without_tokens(text: str) -> str:
    """A worker's token can stray into what it says, as when its agent prints the environment."""
    return WORKER_TOKEN.sub("[redacted]", text)


Id = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(without_tokens)]
Nonce = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9_-]{16,64}$", description="Random. The same only when sending again.")
]
Counter = Annotated[int, Field(ge=0, le=10**12)]
Text = Annotated[str, Field(max_length=8000), AfterValidator(without_tokens)]
Words = Annotated[str, Field(max_length=8000, pattern=r"\S"), AfterValidator(without_tokens)]

# The other codes are findings of idkmesh, or decisions of a person.
ClaimableFailure = Literal[
    "agent_failed",
    "reasoning_failed",
    "tool_failure",
    "sandbox_failure",
    "timeout",
    "window_exhausted",
    "rate_limited",
    "quota_exhausted",
    "provider_unavailable",
    "authentication_error",
    "worker_lost",
]


class Binding(Model):
    """The one request for work that a message is about."""

    delegation: Id
    run: Id
    dispatch: Id
    implementation: Id


class Claim(Model):
    model_config = _REQUEST_BODY
    nonce: Nonce


class Note(Binding):
    """A message from the worker that holds a dispatch."""

    model_config = _REQUEST_BODY
    action: ClassVar[str]
    token: Counter = Field(description="The fencing token, from the claim or the last re-attachment.")
    sequence: Counter = Field(description="One more than that of the last accepted message; the first is 1.")

    def is_about(self, binding: Binding) -> bool:
        return all(getattr(self, name) == value for name, value in binding)

    def fingerprint(self) -> str:
        return digest_of(canonical([self.action, self.model_dump(mode="json")]))


class Heartbeat(Note):
    action = "heartbeat"
    progress: bool = Field(default=False, description="The work moved on since the last message.")


class Reattach(Note):
    action = "reattach"
    nonce: Nonce


class Upload(Note):
    action = "upload"
    kind: Literal["bundle", "log"]
    digest: Digest = Field(description="Of the request's body.")


class Checkpoint(Note):
    action = "checkpoint"
    bundle: Digest


class ClaimedUsage(Model):
    """Recorded as said. What a run costs is the operator's `cost_usd_per_run`, never the worker's word."""

    requests: Counter = 0
    input_tokens: Counter = 0
    output_tokens: Counter = 0


class FinalMessage(Note):
    """The work has stopped."""

    bundle: Digest | None = Field(
        default=None, description="The files as left. Default: the last checkpoint."
    )
    usage: ClaimedUsage = ClaimedUsage()


class Complete(FinalMessage):
    action = "complete"
    bundle: Digest | None = Field(description="The result, or null if the worker changed nothing.")
    evidence: Text = ""


class Fail(FinalMessage):
    action = "fail"
    code: ClaimableFailure
    detail: Words
    output: Text = ""
    retry_after_seconds: Annotated[float, Field(gt=0, le=86_400)] | None = None


class Ask(FinalMessage):
    action = "ask"
    question: Words


class Cancelled(FinalMessage):
    action = "cancelled"


class Receipt(Model):
    token: int = Field(description="The fencing token for the next message.")
    sequence: int = Field(description="Of the accepted message.")
    cancel: bool = Field(description="Stop the work, then send `cancelled`.")


class Holding(Receipt):
    """Where a dispatch stands, for a worker that has lost count."""

    binding: Binding


class WorkerLimits(Model):
    lease_seconds: float = Field(description="After this long with no accepted message, re-attach.")
    recovery_window_seconds: float = Field(description="After this long with none, the worker must stop.")
    progress_seconds: float
    timeout_seconds: float
    checkpoint_seconds: float = Field(description="More frequent checkpoints are of no use.")
    bundle_bytes: int
    log_bytes: int
    log_chunk_bytes: int = MAX_LOG_CHUNK_BYTES


class Download(Model):
    path: str = Field(description="Of a git bundle, below /worker/v1.")
    commit: Commit


class Assignment(Model):
    binding: Binding
    token: int = Field(default=1, description="The fencing token.")
    title: str
    instruction: Instruction
    instruction_text: str
    project: str = Field(description="The same for every dispatch from one repository.")
    source: Download = Field(description="The base, with its history.")
    start_from: Download | None = Field(description="Earlier work on that base, to go on from.")
    setup: str | None
    build: str | None
    env: dict[str, str]
    checks: dict[str, Check]
    limits: WorkerLimits
