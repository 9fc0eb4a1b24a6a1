"""What control hands to connector and verifier workers, which have no ledger, and what comes back."""

from datetime import datetime

from pydantic import Field

from idkmesh.domain.acceptance import AcceptanceFile, AcceptanceJob
from idkmesh.domain.candidate import CandidateReference, ResultManifest
from idkmesh.domain.cluster import HostBinding
from idkmesh.domain.codes import Duty
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.model import Digest, Model, canonical, digest_of
from idkmesh.domain.observation import Failed, Remains
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.review import Review
from idkmesh.domain.route import Requirements, RoutingDecision
from idkmesh.domain.signed import Message
from idkmesh.domain.states import RunState
from idkmesh.domain.work import Source

# What stands for the connection and the driver of a run that a person, and no agent, made.
SUBMITTED = "(submitted)"


class Instruction(Model):
    """Four parts, kept apart so that nothing we inferred passes for what the person said."""

    words: str
    goal: str
    context: tuple[str, ...] = ()
    verification: tuple[str, ...] = ()


class Dispatch(Model):
    """One request for external work. Its id is its idempotency key, and is never used again."""

    id: str
    delegation: str
    run: str
    connection: str
    duty: Duty = Duty.CHANGE
    implementation: str
    work_unit: Digest
    title: str
    source: Source
    start_from: CandidateReference | None = None
    instruction: Digest
    requirements: Requirements
    credentials: tuple[str, ...] = ()
    allowance_usd: float = 0
    policy: ProjectPolicy
    dispatched_at: datetime
    binding: HostBinding | None = None
    handle: str | None = Field(default=None, description="What `Found` said, once the ledger has it.")

    @property
    def is_submission(self) -> bool:
        return self.implementation == SUBMITTED


class Pause(Model):
    """A living run's latest wait for a person. Its clocks stand still from `since` to `until`."""

    occasion: str
    is_plan: bool = False
    since: datetime
    until: datetime | None = None
    earlier_seconds: float = 0
    answer: str | None = None

    @property
    def seconds(self) -> float:
        """Of all its waits that are over."""
        return self.earlier_seconds + ((self.until or self.since) - self.since).total_seconds()


class HostOffer(Message):
    purpose = "offer"
    binding: HostBinding


class RunJob(Message):
    purpose = "dispatch"
    dispatch: Dispatch
    token: int = 0
    state: RunState = RunState.DISPATCHED
    checkpoint: CandidateReference | None = None
    pause: Pause | None = None
    activity: str | None = Field(default=None, description="The only activity that may take this job.")


class Discovery(Message):
    """A candidate, or why there is none."""

    purpose = "discover"
    run: str
    manifest: ResultManifest | None = None
    failure: Failed | None = None
    obstacle: str | None = Field(default=None, description="Why we cannot look yet. The work is still there.")
    remains: Remains = Remains()
    tests: tuple[AcceptanceFile, ...] = Field(default=(), description="The new test files of a test writer.")


class CheckJob(Message):
    """Check the base or, given a manifest, a candidate."""

    purpose = "check"
    turn: int = 0
    source: Source
    policy: ProjectPolicy
    ignore_failing: bool = False
    manifest: ResultManifest | None = None
    task: str = ""
    """With a manifest: what the person asked for, so that the verifier can recognise the task's examples."""
    acceptance: AcceptanceJob | None = None


class CheckReport(Message):
    """The verifier's answer to the job with that fingerprint."""

    purpose = "verify"
    job: Digest
    baseline: Baseline | None = None
    result: VerificationResult | None = None


class ReviewJob(Message):
    purpose = "review"
    reviewer: str
    instruction: Digest
    route: RoutingDecision
    manifest: ResultManifest
    verification: VerificationResult
    allowance_usd: float
    order: int = Field(default=0, description="The number of the `ReviewOrder`.")

    @property
    def call_key(self) -> str:
        """Equal for every attempt at one order, and different for any other order."""
        named = [self.delegation, self.manifest.candidate.digest, self.order]
        return digest_of(canonical(named)).removeprefix("sha256:")


class ReviewReport(Message):
    """The answer to the review job with that `order`. Without a `review`, the answer was lost."""

    purpose = "opine"
    review: Review | None = None
    order: int = 0
