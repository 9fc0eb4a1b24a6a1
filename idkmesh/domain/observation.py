"""What a connector can report about a run. By design, no report can claim that a candidate is verified."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.conversation import Conversation, Delivery
from idkmesh.domain.evidence import Names
from idkmesh.domain.model import Model
from idkmesh.domain.signed import Message

MAX_SUMMARY_BYTES = 8000
MAX_ANSWER_BYTES = 60_000


class Usage(Model):
    """The model requests, tokens and money that a run or review used."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0


class Found(Model):
    """The external work exists. `handle` is the driver's id for it."""

    kind: Literal["found"] = "found"
    handle: str


class Absent(Model):
    """The work never started, and the driver guarantees that it will not start later."""

    kind: Literal["absent"] = "absent"


class Unknown(Model):
    """The driver cannot tell whether the work is running."""

    kind: Literal["unknown"] = "unknown"
    detail: str


class Waiting(Model):
    """No worker has taken the work yet."""

    kind: Literal["waiting"] = "waiting"


class Running(Model):
    """The agent is working. `progress_at` is when it last showed activity."""

    kind: Literal["running"] = "running"
    started_at: datetime
    progress_at: datetime
    checkpoint: CandidateReference | None = None
    usage: Usage = Field(default=Usage(), description="The usage so far. It is stored with each checkpoint.")
    delivered: tuple[Delivery, ...] = Field(default=(), description="All messages received so far.")


class Paused(Model):
    """The agent is still running, and waits for a person. `occasion` is an id that differs for each such wait."""

    kind: Literal["paused"] = "paused"
    question: str
    occasion: str
    since: datetime
    is_plan: bool = False


class Silent(Model):
    """The worker's lease expired. The worker may still reconnect."""

    kind: Literal["silent"] = "silent"


class Overdue(Model):
    """The run exceeded a limit and may still be going, so it has to be stopped."""

    kind: Literal["overdue"] = "overdue"
    code: FailureCode
    detail: str


class Completed(Model):
    """The worker has stopped and reports success."""

    kind: Literal["completed"] = "completed"
    evidence: str
    usage: Usage = Usage()


class Failed(Model):
    """The worker has stopped without a result."""

    kind: Literal["failed"] = "failed"
    code: FailureCode
    detail: str
    output: str = ""
    retry_after_seconds: float | None = None
    usage: Usage = Usage()


class Asked(Model):
    """The worker stopped to ask a person."""

    kind: Literal["asked"] = "asked"
    question: str
    usage: Usage = Usage()


FindResult = Found | Absent | Unknown
Ending = Completed | Failed | Asked
Observation = Waiting | Running | Paused | Silent | Unknown | Ending


class Remains(Model):
    """What an ended run left: its files if they differ from the base, and its log."""

    work: CandidateReference | None = None
    refusal: Failed | None = Field(default=None, description="Why the run's files could not be collected.")
    left_out: Names = Field(
        default=Names(), description="Files that the run made but that are not in `work`, and why."
    )
    artifacts: tuple[Attestation, ...] = ()
    usage: Usage = Usage()
    summary: str | None = Field(default=None, description="The agent's closing words.")
    committed: str | None = Field(default=None, description="The message of the agent's own last commit.")
    plan: str | None = Field(default=None, description="The text of a planner's plan, not yet checked.")
    began: bool | None = Field(default=None, description="Whether any work began, if the driver knows.")
    delivered: tuple[Delivery, ...] = Field(default=(), description="All messages that the agent received.")
    conversation: Conversation | None = None
    why_afresh: str | None = Field(default=None, description="Why `Dispatch.resumes` could not be loaded.")


class Report(Message):
    """A connector's report on a run, with the fencing token of the lease that the connector held."""

    purpose = "report"
    run: str
    token: int
    news: Annotated[FindResult | Observation | Overdue, Field(discriminator="kind")]
    remains: Remains = Remains()
