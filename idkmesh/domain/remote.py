"""The messages of the remote worker protocol. Every field that a worker sends has a size limit."""

import re
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, ConfigDict, Field

from idkmesh.domain.checks import Check
from idkmesh.domain.codes import Duty
from idkmesh.domain.jobs import Instruction
from idkmesh.domain.model import Commit, Digest, Model, canonical, digest_of

MAX_MESSAGE_BYTES = 256 * 1024
MAX_LOG_CHUNK_BYTES = 1024**2

WORKER_TOKEN_PREFIX = "idkw_"
WORKER_TOKEN = re.compile(WORKER_TOKEN_PREFIX + "[0-9a-f]{64}")

# Build the validators of request bodies at import, because FastAPI warns if they are built on first use.
_REQUEST_BODY = ConfigDict(defer_build=False)


def without_tokens(text: str) -> str:
    """Redact worker tokens, which can end up in a worker's text, for example when its agent prints the
    environment.
    """
    return WORKER_TOKEN.sub("[redacted]", text)


Id = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(without_tokens)]
Nonce = Annotated[
    str,
    Field(
        pattern=r"^[A-Za-z0-9_-]{16,64}$",
        description="A random value. Reuse it only when resending the same request.",
    ),
]
Counter = Annotated[int, Field(ge=0, le=10**12)]
Text = Annotated[str, Field(max_length=8000), AfterValidator(without_tokens)]
Words = Annotated[str, Field(max_length=8000, pattern=r"\S"), AfterValidator(without_tokens)]

# The failure codes that a worker may report. Only idkmesh or a person can cause the others.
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
    """The ids of the dispatch that a message is about."""

    delegation: Id
    run: Id
    dispatch: Id
    implementation: Id


class Claim(Model):
    """A worker's request for its next dispatch."""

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
    """Renews the worker's lease."""

    action = "heartbeat"
    progress: bool = Field(default=False, description="Whether the work has advanced since the last message.")


class Reattach(Note):
    """Asks for a new lease and fencing token after the lease has expired."""

    action = "reattach"
    nonce: Nonce


class Upload(Note):
    """Describes the bundle or log chunk in the request's body."""

    action = "upload"
    kind: Literal["bundle", "log"]
    digest: Digest = Field(description="The digest of the request's body.")


class Checkpoint(Note):
    """Marks an uploaded bundle as the latest unfinished work."""

    action = "checkpoint"
    bundle: Digest


class ClaimedUsage(Model):
    """The usage that a worker reports. It is only recorded: the cost is the operator's `cost_usd_per_run`."""

    requests: Counter = 0
    input_tokens: Counter = 0
    output_tokens: Counter = 0


class FinalMessage(Note):
    """A worker's last message about a dispatch, sent after the work has stopped."""

    bundle: Digest | None = Field(
        default=None, description="The digest of the final files. Default: the last checkpoint."
    )
    usage: ClaimedUsage = ClaimedUsage()
    summary: Text = Field(default="", description="The agent's closing words, or its answer to a question.")


class Complete(FinalMessage):
    """Reports that the work is done."""

    action = "complete"
    bundle: Digest | None = Field(description="The result, or null if the worker changed nothing.")
    evidence: Text = ""


class Fail(FinalMessage):
    """Reports that the work failed."""

    action = "fail"
    code: ClaimableFailure
    detail: Words
    output: Text = ""
    retry_after_seconds: Annotated[float, Field(gt=0, le=86_400)] | None = None


class Ask(FinalMessage):
    """Reports that the agent stopped to ask a person a question."""

    action = "ask"
    question: Words


class Cancelled(FinalMessage):
    """Confirms that the work has stopped after a cancellation."""

    action = "cancelled"


class Receipt(Model):
    """The reply to an accepted message."""

    token: int = Field(description="The fencing token for the next message.")
    sequence: int = Field(description="The sequence number of the accepted message.")
    cancel: bool = Field(description="Stop the work, then send `cancelled`.")


class Holding(Receipt):
    """The current token and sequence number of a dispatch, for a worker that has lost track of them."""

    binding: Binding


class WorkerLimits(Model):
    """The time and size limits that a worker must keep."""

    lease_seconds: float = Field(description="After this long with no accepted message, re-attach.")
    recovery_window_seconds: float = Field(
        description="After this long with no accepted message, the worker must stop."
    )
    progress_seconds: float
    timeout_seconds: float
    checkpoint_seconds: float = Field(description="The shortest useful interval between checkpoints.")
    bundle_bytes: int
    log_bytes: int
    log_chunk_bytes: int = MAX_LOG_CHUNK_BYTES


class Download(Model):
    """Where a worker downloads a commit from."""

    path: str = Field(description="The URL path of a git bundle, below /worker/v1.")
    commit: Commit


class Assignment(Model):
    """The reply to a claim: everything that a worker needs to do the task."""

    binding: Binding
    token: int = Field(default=1, description="The fencing token.")
    duty: Duty = Field(
        default=Duty.CHANGE, description="Always `change`, unless the connection sets `duties`."
    )
    title: str
    instruction: Instruction
    instruction_text: str
    project: str = Field(description="An id that is the same for every dispatch from one repository.")
    source: Download = Field(description="The base, with its history.")
    start_from: Download | None = Field(description="Earlier work on the base, which this run continues.")
    setup: str | None
    build: str | None
    env: dict[str, str]
    checks: dict[str, Check]
    limits: WorkerLimits
