"""The jobs that control sends to connector and verifier workers, which cannot read the ledger, and the
replies.
"""

from datetime import datetime

from pydantic import Field

from idkmesh.domain.acceptance import AcceptanceFile, AcceptanceJob
from idkmesh.domain.attachments import Attachment
from idkmesh.domain.candidate import CandidateReference, ResultManifest
from idkmesh.domain.cluster import HostBinding
from idkmesh.domain.codes import Duty
from idkmesh.domain.conversation import AgentMessage, Resumption
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.model import Digest, Model, canonical, digest_of
from idkmesh.domain.observation import Failed, Remains
from idkmesh.domain.plans import Part
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.review import Review
from idkmesh.domain.route import Requirements, RoutingDecision
from idkmesh.domain.signed import Message
from idkmesh.domain.states import RunState
from idkmesh.domain.work import Source

# The connection and driver name of a run that a person submitted, with no agent.
SUBMITTED = "(submitted)"


class Instruction(Model):
    """The instruction that an agent receives. `words` holds the user's own text, without what idkmesh adds."""

    words: str
    goal: str
    context: tuple[str, ...] = ()
    verification: tuple[str, ...] = ()


class Dispatch(Model):
    """One request to start a run. Its id is its idempotency key, and is never reused."""

    id: str
    delegation: str
    run: str
    connection: str
    duty: Duty = Duty.CHANGE
    implementation: str
    work_unit: Digest
    title: str
    closes: tuple[str, ...] = Field(default=(), description='The phrases of the task such as "Fixes #956".')
    earlier_message: str | None = Field(default=None, description="The commit message of the work continued.")
    source: Source
    start_from: CandidateReference | None = None
    instruction: Digest
    is_question: bool = False
    attachments: tuple[Attachment, ...] = ()
    notes: int = Field(default=0, description="How many of the delegation's notes the instruction holds.")
    resumes: Resumption | None = None
    step: str | None = Field(default=None, description="The key of the plan's step that the run carries out.")
    earlier_steps: CandidateReference | None = Field(
        default=None, description="The work of the steps before this one, which the run's diff leaves out."
    )
    parts: tuple[Part, ...] = Field(
        default=(), description="The changes that each get a commit in the candidate."
    )
    requirements: Requirements
    credentials: tuple[str, ...] = ()
    allowance_usd: float = 0
    policy: ProjectPolicy
    dispatched_at: datetime
    binding: HostBinding | None = None
    handle: str | None = Field(default=None, description="The handle from `Found`, once it is recorded.")

    @property
    def is_submission(self) -> bool:
        return self.implementation == SUBMITTED


class Pause(Model):
    """A live run's latest wait for a person. The run's time limits do not count from `since` to `until`."""

    occasion: str
    is_plan: bool = False
    since: datetime
    until: datetime | None = None
    earlier_seconds: float = 0
    answer: str | None = None

    @property
    def seconds(self) -> float:
        """The total length of the run's finished waits, including this one if it is over."""
        return self.earlier_seconds + ((self.until or self.since) - self.since).total_seconds()


class HostOffer(Message):
    """A connector host's offer to take the next run."""

    purpose = "offer"
    binding: HostBinding


class RunJob(Message):
    """What a connector worker needs in order to start, observe, stop or collect one run."""

    purpose = "dispatch"
    dispatch: Dispatch
    token: int = 0
    state: RunState = RunState.DISPATCHED
    checkpoint: CandidateReference | None = None
    pause: Pause | None = None
    messages: tuple[AgentMessage, ...] = Field(default=(), description="Messages that the agent lacks.")
    may_interrupt: bool = Field(default=False, description="Stop the run if its agent cannot take them.")
    activity: str | None = Field(default=None, description="The only activity that may take this job.")


class Discovery(Message):
    """The result of collecting a run's work: a candidate, or the reason why there is none."""

    purpose = "discover"
    run: str
    manifest: ResultManifest | None = None
    failure: Failed | None = None
    obstacle: str | None = Field(
        default=None, description="Why the work cannot be collected yet. It is not lost."
    )
    remains: Remains = Remains()
    tests: tuple[AcceptanceFile, ...] = Field(default=(), description="The new test files of a test writer.")


class CheckJob(Message):
    """Asks the verifier to check the base or, if `manifest` is set, a candidate."""

    purpose = "check"
    turn: int = 0
    source: Source
    policy: ProjectPolicy
    ignore_failing: bool = False
    manifest: ResultManifest | None = None
    task: str = ""
    """The task's text, set when a candidate is checked. The verifier looks for code that hard-codes its examples."""
    acceptance: AcceptanceJob | None = None
    parts: tuple[Part, ...] = ()
    """The changes of a combination, among which the verifier looks for clashes if the checks fail."""
    repeats_a_step: bool = False
    """A plan's last step was verified with exactly these files, so that run of the checks counts."""


class CheckReport(Message):
    """The verifier's reply. `job` is the fingerprint of the `CheckJob` that it answers."""

    purpose = "verify"
    job: Digest
    baseline: Baseline | None = None
    result: VerificationResult | None = None


class ReviewJob(Message):
    """Asks a model for an independent review of a verified candidate."""

    purpose = "review"
    reviewer: str
    instruction: Digest
    messages: str = Field(default="", description="What the person told the agent after that instruction.")
    route: RoutingDecision
    manifest: ResultManifest
    verification: VerificationResult
    allowance_usd: float
    order: int = Field(default=0, description="The number of the `ReviewOrder`.")

    @property
    def call_key(self) -> str:
        """The idempotency key of the model call: equal for all attempts at one `ReviewOrder`, and unique to
        that order.
        """
        named = [self.delegation, self.manifest.candidate.digest, self.instruction, self.order]
        return digest_of(canonical(named)).removeprefix("sha256:")


class ReviewReport(Message):
    """The reply to the `ReviewJob` with the same `order`.

    If `review` is None, the reviewer's answer was lost.
    """

    purpose = "opine"
    review: Review | None = None
    order: int = 0
