"""One attempt at a task, as the reducer builds it from the events."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from idkmesh.domain.acceptance import AcceptanceFile
from idkmesh.domain.candidate import Attestation, CandidateReference, ResultManifest
from idkmesh.domain.codes import Duty, FailureCode, Tier, Verdict
from idkmesh.domain.connection import ConnectionProfile
from idkmesh.domain.conversation import Conversation
from idkmesh.domain.evidence import VerificationResult
from idkmesh.domain.jobs import Dispatch, Pause
from idkmesh.domain.model import Model
from idkmesh.domain.observation import Overdue, Usage
from idkmesh.domain.review import Review
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.states import LIVE_STATES, RunState
from idkmesh.domain.work import Source


class ReviewOrder(Model):
    """A request for an independent review, with the money that is reserved for it."""

    reviewer: str
    allowance_usd: float
    number: int = Field(default=0, description="Tells one delegation's review requests apart.")
    is_charged: bool = Field(default=False, description="Whether the allowance already counts as spent.")


class Record(BaseModel):
    """A mutable record. Only `reducer.apply` changes it."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Run(Record):
    """One attempt by one connection, with its candidate and the candidate's verification."""

    id: str
    connection: str
    state: RunState = RunState.DISPATCHED
    tier: Tier
    profile: ConnectionProfile
    dispatch: Dispatch
    token: int = 0
    handle: str | None = None
    overdue: Overdue | None = None
    failure: FailureCode | None = None
    failure_detail: str | None = None
    question: str | None = None
    summary: str | None = Field(default=None, description="The agent's closing words. Nothing checks them.")
    pause: Pause | None = None
    conversation: Conversation | None = None
    why_afresh: str | None = Field(default=None, description="Why `dispatch.resumes` could not be loaded.")
    made_way: bool = Field(default=False, description="Another run followed only to take a person's message.")
    notes: tuple[str, ...] | None = Field(
        default=None,
        description="The notes that the run worked from. Set when a person goes back to any run.",
    )
    is_set_aside: bool = Field(
        default=False, description="A person went back to work that this run is not in."
    )
    checkpoint: CandidateReference | None = None
    candidate: CandidateReference | None = None
    manifest: ResultManifest | None = None
    reroute: RoutingDecision | None = None
    verification: VerificationResult | None = None
    verifier_outages: int = 0
    told_failing: tuple[str, ...] | None = Field(
        default=None, description="The failures that the agent was told of, if the base was not yet checked."
    )
    was_not_told: bool = Field(
        default=False, description="Only failures of the base remain, and the agent was not told of them all."
    )
    review_order: ReviewOrder | None = None
    review: Review | None = None
    artifacts: tuple[Attestation, ...] = ()
    usage: Usage = Usage()
    usage_at_checkpoint: Usage = Usage()
    review_cost_usd: float = 0
    ended_at: datetime | None = None

    @property
    def cost_usd(self) -> float:
        return self.usage.cost_usd + self.review_cost_usd

    @property
    def source(self) -> Source:
        return self.dispatch.source

    @property
    def duty(self) -> Duty:
        return self.dispatch.duty

    @property
    def resumed_run(self) -> str | None:
        """The earlier run whose conversation this run continued."""
        return self.dispatch.resumes.run if self.dispatch.resumes and not self.why_afresh else None

    @property
    def is_paused(self) -> bool:
        """Whether the agent is still running while it waits for a person.

        False for an agent that exited in order to ask its question.
        """
        return self.state is RunState.WAITING_HUMAN and not self.ended_at

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES or self.is_paused

    @property
    def was_refused_for_capacity(self) -> bool:
        """Whether the provider refused the run because it was full, so that no work started."""
        return self.failure is FailureCode.CAPACITY_UNAVAILABLE and not self.handle

    @property
    def doubts_only_test_edits(self) -> bool:
        """Whether `approve --test-changes` is enough to approve this run's candidate.

        False if the route requires an independent review, because only a verified candidate gets that review.
        """
        needs_review = self.reroute and self.reroute.requirements.independent_review
        return bool(self.verification and self.verification.doubts_only_test_edits and not needs_review)

    @property
    def addable_tests(self) -> tuple[AcceptanceFile, ...]:
        """The passing acceptance test files that `add-tests` can add to this run's candidate.

        If a person and a model wrote a file at the same path, the person's file is used.
        """
        results = self.verification.acceptance if self.verification else ()
        files = {file.path: file for result in reversed(results) for file in result.passing_files}
        return tuple(files.values())

    @property
    def commit_message(self) -> str | None:
        return self.manifest.message if self.manifest else None

    @property
    def is_verified(self) -> bool:
        return self.verification is not None and self.verification.verdict is Verdict.PASSED
