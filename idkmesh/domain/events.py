"""Everything that can happen to a delegation. These shapes are stored for ever."""

from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from idkmesh.domain.candidate import CandidateReference, ResultManifest
from idkmesh.domain.codes import FailureCode, Tier
from idkmesh.domain.connection import Admission, ConnectionProfile, Reservation
from idkmesh.domain.delegation import Request, RetryPlan, ReviewOrder, WriterOutcome
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.forge_events import ForgeMessage
from idkmesh.domain.hosted import Publication, Push
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.model import Model, canonical, digest_of
from idkmesh.domain.observation import Overdue, Paused, Remains, Usage
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.review import Review
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.signed import Decision, Signed, Start
from idkmesh.domain.states import RunState, State


class Created(Model):
    type: Literal["delegation.created"] = "delegation.created"
    request: Request
    start: Signed[Start]
    by: str | None = None


class Routed(Model):
    """With `run`, the second routing: on that candidate's real paths."""

    type: Literal["route.decided"] = "route.decided"
    route: RoutingDecision
    run: str | None = None


class AdmissionDecided(Model):
    type: Literal["admission.decided"] = "admission.decided"
    admission: Admission
    reservation: Reservation | None = None


class Requeued(Model):
    type: Literal["admission.withdrawn"] = "admission.withdrawn"
    why: str


class BaseChecked(Model):
    type: Literal["base.checked"] = "base.checked"
    baseline: Baseline


class Dispatched(Model):
    """The intent. It is stored before anything is started."""

    type: Literal["run.dispatched"] = "run.dispatched"
    dispatch: Dispatch
    tier: Tier


class Leased(Model):
    type: Literal["run.leased"] = "run.leased"
    run: str
    token: int
    handle: str


class RunStarted(Model):
    type: Literal["run.started"] = "run.started"
    run: str


class Checkpointed(Model):
    type: Literal["run.checkpointed"] = "run.checkpointed"
    run: str
    checkpoint: CandidateReference
    usage: Usage = Usage()


class RunPaused(Model):
    type: Literal["run.paused"] = "run.paused"
    run: str
    paused: Paused


class AnswerSent(Model):
    """The intent. It is stored before the answer leaves, which then happens at most once."""

    type: Literal["run.answering"] = "run.answering"
    run: str


class LeaseExpired(Model):
    type: Literal["run.lease_expired"] = "run.lease_expired"
    run: str
    token: int


class OutcomeUnknown(Model):
    type: Literal["run.outcome_unknown"] = "run.outcome_unknown"
    run: str
    detail: str


class StopRequested(Model):
    """With `overdue`, a limit asks; without, a person."""

    type: Literal["run.cancel_requested"] = "run.cancel_requested"
    run: str
    overdue: Overdue | None = None


class RunEnded(Model):
    """The work has stopped, without a result."""

    type: Literal["run.ended"] = "run.ended"
    run: str
    state: RunState
    failure: FailureCode | None = None
    detail: str | None = None
    question: str | None = None
    remains: Remains = Remains()
    usage: Usage = Usage()


class AgentCompleted(Model):
    type: Literal["agent.completed"] = "agent.completed"
    run: str
    token: int
    evidence: str
    usage: Usage


class Submitted(Model):
    """A run with no agent: its dispatch names the files that a person brought."""

    type: Literal["candidate.submitted"] = "candidate.submitted"
    dispatch: Dispatch
    profile: ConnectionProfile
    tier: Tier


class BaseMoved(Model):
    """With `conflicted`, the files that an agent goes on from, conflict markers and all."""

    type: Literal["base.moved"] = "base.moved"
    base: str
    conflicted: CandidateReference | None = None
    conflicts: tuple[str, ...] = ()


class RaceWon(Model):
    type: Literal["race.won"] = "race.won"


class CandidateDiscovered(Model):
    type: Literal["candidate.discovered"] = "candidate.discovered"
    run: str
    candidate: CandidateReference
    summary: str | None = None


class CandidateMissing(Model):
    type: Literal["candidate.missing"] = "candidate.missing"
    run: str
    failure: FailureCode
    detail: str
    remains: Remains


class ResultNormalized(Model):
    type: Literal["result.normalized"] = "result.normalized"
    run: str
    manifest: ResultManifest


class AcceptanceWritten(Model):
    """The writer of acceptance tests has ended, with or without tests."""

    type: Literal["acceptance.written"] = "acceptance.written"
    outcome: WriterOutcome


class VerificationRequested(Model):
    type: Literal["verification.requested"] = "verification.requested"
    run: str


class VerificationCompleted(Model):
    type: Literal["verification.completed"] = "verification.completed"
    run: str
    result: VerificationResult


class ReviewRequested(Model):
    type: Literal["review.requested"] = "review.requested"
    run: str
    order: ReviewOrder


class ReviewInterrupted(Model):
    """A cancellation came during the review. Its reservation is charged unless its answer is recorded later."""

    type: Literal["review.interrupted"] = "review.interrupted"
    run: str


class ReviewCompleted(Model):
    type: Literal["review.completed"] = "review.completed"
    run: str
    review: Review


class Escalated(Model):
    type: Literal["run.escalated"] = "run.escalated"
    cause: FailureCode
    why: str
    plan: RetryPlan


class DecisionRequested(Model):
    type: Literal["human.decision_requested"] = "human.decision_requested"
    subject: str


class DecisionRecorded(Model):
    type: Literal["human.decision_recorded"] = "human.decision_recorded"
    signal: Signed[Decision]
    by: str
    then: State | None = None
    gates: tuple[str, ...] = ()
    policy: ProjectPolicy | None = None


class CancelRequested(Model):
    type: Literal["delegation.cancel_requested"] = "delegation.cancel_requested"
    by: str
    is_unsigned: bool = False
    """Anyone who reaches Temporal may have sent it, so `retry` can undo it."""


class Blocked(Model):
    type: Literal["delegation.blocked"] = "delegation.blocked"
    reason: str
    detail: str
    plan: RetryPlan | None = None


class Cancelled(Model):
    """With `plan`, where the next run starts if the cancellation is undone."""

    type: Literal["delegation.cancelled"] = "delegation.cancelled"
    plan: RetryPlan | None = None


class Abandoned(Model):
    type: Literal["delegation.failed"] = "delegation.failed"
    reason: str
    detail: str


class BranchCreated(Model):
    type: Literal["branch.created"] = "branch.created"
    branch: str
    commit: str


class PublicationStarted(Model):
    """The intent. It is stored before anything is written to the forge."""

    type: Literal["pull_request.publishing"] = "pull_request.publishing"
    push: Push


class Published(Model):
    type: Literal["pull_request.published"] = "pull_request.published"
    publication: Publication


class NewsRecorded(Model):
    type: Literal["pull_request.changed"] = "pull_request.changed"
    signal: Signed[ForgeMessage]


class Declined(Model):
    """Its pull request, or its issue, was closed while it waited for a person."""

    type: Literal["delegation.rejected"] = "delegation.rejected"
    by: str


class Integrated(Model):
    type: Literal["delegation.integrated"] = "delegation.integrated"
    branch: str
    tip: str
    as_verified: bool | None = Field(default=None, description="Known for a pull request.")


class Ignored(Model):
    """A message without authority: unsigned, replayed, stale or refused. It changes nothing."""

    type: Literal["message.ignored"] = "message.ignored"
    kind: str
    why: str
    nonce: str | None = None
    excerpt: str = ""
    is_final: bool = True
    """Otherwise its nonce is not spent, and it may come again."""


Event = (
    Created
    | Routed
    | AdmissionDecided
    | Requeued
    | BaseChecked
    | Dispatched
    | Leased
    | RunStarted
    | Checkpointed
    | RunPaused
    | AnswerSent
    | LeaseExpired
    | OutcomeUnknown
    | StopRequested
    | RunEnded
    | AgentCompleted
    | Submitted
    | BaseMoved
    | RaceWon
    | CandidateDiscovered
    | CandidateMissing
    | ResultNormalized
    | AcceptanceWritten
    | VerificationRequested
    | VerificationCompleted
    | ReviewRequested
    | ReviewInterrupted
    | ReviewCompleted
    | Escalated
    | DecisionRequested
    | DecisionRecorded
    | CancelRequested
    | Blocked
    | Cancelled
    | Abandoned
    | BranchCreated
    | PublicationStarted
    | Published
    | NewsRecorded
    | Declined
    | Integrated
    | Ignored
)


@cache
def event_reader() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="type")])


class Entry(Model):
    """An event as the ledger holds it, chained to the one before."""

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
