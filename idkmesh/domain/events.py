"""The events of a delegation. They are stored permanently, so types and field names must never change."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from idkmesh.domain.candidate import CandidateReference, ResultManifest
from idkmesh.domain.codes import FailureCode, Tier
from idkmesh.domain.connection import Admission, ConnectionProfile, Reservation
from idkmesh.domain.conversation import Conversation
from idkmesh.domain.delegation import RetryPlan, WriterOutcome, WriterPlan
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.forge_events import ForgeMessage
from idkmesh.domain.hosted import Publication, Push
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.model import Model
from idkmesh.domain.observation import Overdue, Paused, Remains, Usage
from idkmesh.domain.plan_events import PlanEvent
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.request import Request
from idkmesh.domain.review import Review
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.run import ReviewOrder
from idkmesh.domain.signed import Decision, Signed, Start
from idkmesh.domain.states import RunState, State


class Created(Model):
    """A signed request started the delegation."""

    type: Literal["delegation.created"] = "delegation.created"
    request: Request
    start: Signed[Start]
    by: str | None = None


class Routed(Model):
    """The task was routed.

    If `run` is set, the task was routed again, using the paths that this run's candidate changes.
    """

    type: Literal["route.decided"] = "route.decided"
    route: RoutingDecision
    run: str | None = None
    by_message: bool = False


class AdmissionDecided(Model):
    """Admission ran. If it selected a connection, `reservation` holds the slot and the money."""

    type: Literal["admission.decided"] = "admission.decided"
    admission: Admission
    reservation: Reservation | None = None


class Requeued(Model):
    """The reservation was given up before dispatch, and the delegation went back to the queue."""

    type: Literal["admission.withdrawn"] = "admission.withdrawn"
    why: str


class BaseChecked(Model):
    """The checks were run on the base commit."""

    type: Literal["base.checked"] = "base.checked"
    baseline: Baseline


class Dispatched(Model):
    """A run is about to start. This is stored first, so that recovery knows to look for the run."""

    type: Literal["run.dispatched"] = "run.dispatched"
    dispatch: Dispatch
    tier: Tier


class Leased(Model):
    """The run's work was found, and a lease with a new fencing token was granted."""

    type: Literal["run.leased"] = "run.leased"
    run: str
    token: int
    handle: str


class RunStarted(Model):
    """The agent was seen running."""

    type: Literal["run.started"] = "run.started"
    run: str


class Checkpointed(Model):
    """The agent's unfinished work was saved."""

    type: Literal["run.checkpointed"] = "run.checkpointed"
    run: str
    checkpoint: CandidateReference
    usage: Usage = Usage()


class RunPaused(Model):
    """The agent is still running, but waits for a person's answer."""

    type: Literal["run.paused"] = "run.paused"
    run: str
    paused: Paused


class AnswerSent(Model):
    """An answer is about to be sent to the agent. This is stored first, so that it is sent at most once."""

    type: Literal["run.answering"] = "run.answering"
    run: str


class MessageDelivered(Model):
    """The agent has received a person's message: while it worked, or in its run's instruction."""

    type: Literal["run.message_delivered"] = "run.message_delivered"
    run: str
    number: int
    at: datetime
    in_instruction: bool = False


class ConversationSaved(Model):
    """An ended run left a conversation that a later run can resume, or could not load the one that it was given."""

    type: Literal["run.conversation_saved"] = "run.conversation_saved"
    run: str
    conversation: Conversation | None = None
    why_afresh: str | None = None


class LeaseExpired(Model):
    """The run's worker went silent, or the activity that observed the run was lost."""

    type: Literal["run.lease_expired"] = "run.lease_expired"
    run: str
    token: int


class OutcomeUnknown(Model):
    """The driver cannot tell whether the run is still going."""

    type: Literal["run.outcome_unknown"] = "run.outcome_unknown"
    run: str
    detail: str


class StopRequested(Model):
    """The run must stop: for the cause in `overdue` if that is set, and otherwise because it was cancelled."""

    type: Literal["run.cancel_requested"] = "run.cancel_requested"
    run: str
    overdue: Overdue | None = None


class RunEnded(Model):
    """The run stopped without a result."""

    type: Literal["run.ended"] = "run.ended"
    run: str
    state: RunState
    failure: FailureCode | None = None
    detail: str | None = None
    question: str | None = None
    remains: Remains = Remains()
    usage: Usage = Usage()


class AgentCompleted(Model):
    """The agent stopped and reported success. Its result has not been collected yet."""

    type: Literal["agent.completed"] = "agent.completed"
    run: str
    token: int
    evidence: str
    usage: Usage


class Submitted(Model):
    """A person submitted a change.

    It is recorded as a run with no agent, whose dispatch refers to the files.
    """

    type: Literal["candidate.submitted"] = "candidate.submitted"
    dispatch: Dispatch
    profile: ConnectionProfile
    tier: Tier


class BaseMoved(Model):
    """The base commit changed.

    If moving to the new base caused a conflict, `conflicted` holds the files with conflict markers, for an
    agent to resolve.
    """

    type: Literal["base.moved"] = "base.moved"
    base: str
    conflicted: CandidateReference | None = None
    conflicts: tuple[str, ...] = ()


class RaceWon(Model):
    """This delegation won its race."""

    type: Literal["race.won"] = "race.won"


class CandidateDiscovered(Model):
    """A finished run's candidate was collected."""

    type: Literal["candidate.discovered"] = "candidate.discovered"
    run: str
    candidate: CandidateReference
    summary: str | None = None


class CandidateMissing(Model):
    """A finished run left no usable candidate."""

    type: Literal["candidate.missing"] = "candidate.missing"
    run: str
    failure: FailureCode
    detail: str
    remains: Remains


class Answered(Model):
    """A run answered the delegation's question. The answer is the `summary` of `remains`."""

    type: Literal["delegation.answered"] = "delegation.answered"
    run: str
    remains: Remains


class ResultNormalized(Model):
    """The candidate's manifest was stored, so the candidate can be verified."""

    type: Literal["result.normalized"] = "result.normalized"
    run: str
    manifest: ResultManifest


class WriterUpdated(Model):
    """A writer of acceptance tests was planned, or one of its runs has changed."""

    type: Literal["acceptance.writer_updated"] = "acceptance.writer_updated"
    writer: WriterPlan


class AcceptanceWritten(Model):
    """The writer of acceptance tests has ended, with or without tests."""

    type: Literal["acceptance.written"] = "acceptance.written"
    outcome: WriterOutcome


class VerificationRequested(Model):
    """The candidate was handed to the verifier."""

    type: Literal["verification.requested"] = "verification.requested"
    run: str


class VerificationCompleted(Model):
    """The verifier returned its result."""

    type: Literal["verification.completed"] = "verification.completed"
    run: str
    result: VerificationResult


class ReviewRequested(Model):
    """An independent review of the verified candidate was requested."""

    type: Literal["review.requested"] = "review.requested"
    run: str
    order: ReviewOrder


class ReviewInterrupted(Model):
    """The delegation was cancelled during an independent review.

    The money reserved for the review counts as spent, unless the review's answer is recorded later.
    """

    type: Literal["review.interrupted"] = "review.interrupted"
    run: str


class ReviewCompleted(Model):
    """The independent review returned, or was recorded as missing or lost."""

    type: Literal["review.completed"] = "review.completed"
    run: str
    review: Review


class Escalated(Model):
    """A run failed, and another will follow according to `plan`."""

    type: Literal["run.escalated"] = "run.escalated"
    cause: FailureCode
    why: str
    plan: RetryPlan


class DecisionRequested(Model):
    """The candidate is ready for a person's decision."""

    type: Literal["human.decision_requested"] = "human.decision_requested"
    subject: str


class DecisionRecorded(Model):
    """A person's signed decision was accepted. `then` is the state that it leads to, if any."""

    type: Literal["human.decision_recorded"] = "human.decision_recorded"
    signal: Signed[Decision]
    by: str
    then: State | None = None
    gates: tuple[str, ...] = ()
    policy: ProjectPolicy | None = None


class CancelRequested(Model):
    """Someone asked to cancel the delegation. Its run may still be going."""

    type: Literal["delegation.cancel_requested"] = "delegation.cancel_requested"
    by: str
    is_unsigned: bool = False
    """The request came through Temporal with no signature.

    Anyone could have sent it, so `retry` can undo it.
    """
    keeps: str | None = Field(default=None, description="An earlier, verified run that stays within reach.")


class Blocked(Model):
    """The delegation cannot continue until a person acts."""

    type: Literal["delegation.blocked"] = "delegation.blocked"
    reason: str
    detail: str
    plan: RetryPlan | None = None


class Cancelled(Model):
    """All work has stopped after a cancellation.

    `plan` is for the next run, if the cancellation is undone.
    """

    type: Literal["delegation.cancelled"] = "delegation.cancelled"
    plan: RetryPlan | None = None


class Abandoned(Model):
    """The delegation failed permanently."""

    type: Literal["delegation.failed"] = "delegation.failed"
    reason: str
    detail: str


class BranchCreated(Model):
    """The branch with the approved change was created."""

    type: Literal["branch.created"] = "branch.created"
    branch: str
    commit: str


class PublicationStarted(Model):
    """A push is about to be made. This is stored first, so that a repeated attempt recognises the push."""

    type: Literal["pull_request.publishing"] = "pull_request.publishing"
    push: Push


class Published(Model):
    """The pull request was created or updated."""

    type: Literal["pull_request.published"] = "pull_request.published"
    publication: Publication


class ForgeEventRecorded(Model):
    """The forge reported an event on the pull request: a push, a CI failure, a close or a merge."""

    type: Literal["pull_request.changed"] = "pull_request.changed"
    signal: Signed[ForgeMessage]


class Declined(Model):
    """The pull request or the issue was closed while the delegation waited for a person."""

    type: Literal["delegation.rejected"] = "delegation.rejected"
    by: str


class Integrated(Model):
    """The change was merged into its target branch."""

    type: Literal["delegation.integrated"] = "delegation.integrated"
    branch: str
    tip: str
    as_verified: bool | None = Field(
        default=None, description="Whether the verified head was merged. Only known for a pull request."
    )


class Ignored(Model):
    """A message was unsigned, replayed, stale or refused. It is recorded and has no other effect."""

    type: Literal["message.ignored"] = "message.ignored"
    kind: str
    why: str
    nonce: str | None = None
    excerpt: str = ""
    is_final: bool = True
    """If false, the message's nonce stays unused, so the message may be sent again."""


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
    | MessageDelivered
    | ConversationSaved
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
    | Answered
    | ResultNormalized
    | WriterUpdated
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
    | ForgeEventRecorded
    | Declined
    | Integrated
    | PlanEvent
    | Ignored
)
