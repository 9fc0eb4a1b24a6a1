"""The current state of a delegation, which the reducer builds from its events."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from idkmesh.domain.acceptance import AcceptanceTests
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import BlockReason, Duty, Tier, Verdict
from idkmesh.domain.connection import Admission, Reservation
from idkmesh.domain.conversation import SentMessage
from idkmesh.domain.evidence import Baseline
from idkmesh.domain.hosted import Merge, Publication, Push
from idkmesh.domain.model import Model, canonical, digest_of
from idkmesh.domain.plans import MergedParts, PlanProgress
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.request import Request
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.run import Record, ReviewOrder, Run
from idkmesh.domain.signed import Signed, Start
from idkmesh.domain.states import ENDED_STATES, RunState, State
from idkmesh.domain.work import Source


class RetryPlan(Model):
    """How the next run differs from a first run: its tier, starting point, added context and start time."""

    tier: Tier | None = None
    avoid: tuple[str, ...] = Field(
        default=(), description="Model families to avoid, as long as another is available."
    )
    troubled: str | None = Field(default=None, description="The connection that just had an outage.")
    start_from: CandidateReference | None = None
    context: tuple[str, ...] = ()
    not_before: datetime | None = None
    repair_of: str | None = Field(default=None, description="The run that failed a model's acceptance tests.")


class Approval(Model):
    """Who approved which run's candidate, and the reason if it was not verified."""

    by: str
    run: str
    override: str | None = None
    test_changes: bool = False
    commit: CandidateReference | None = Field(
        default=None, description="The candidate's commit with the approver's message or signature."
    )


class Landing(Model):
    """The commit message and branch name that a person chose when approving `run`. Later approvals keep them."""

    run: str
    message: str | None = None
    branch: str | None = None


class ResumePoint(Model):
    """The state that a delegation returns to when `retry` undoes a cancellation."""

    state: State
    reason: str | None = None
    detail: str | None = None
    run: str | None = Field(
        default=None, description="The verified run that a cancelled revision goes back to."
    )


class WriterOutcome(Model):
    """What came of asking a model for acceptance tests: the tests, or why there are none."""

    tests: AcceptanceTests | None = None
    why_none: Literal["untestable", "writer_failed", "no_connection"] | None = None
    detail: str = Field(default="", description="With `why_none`, the reason in a sentence for the person.")


class WriterPlan(Model):
    """The parent delegation's record of the agent that writes its acceptance tests."""

    connections: tuple[str, ...] = Field(description="The connections that the writer may use, best first.")
    allowance_usd: float
    shared_by: int = Field(default=1, description="How many racing delegations split the writer's cost.")
    delegation: str | None = Field(default=None, description="The writer's own delegation, once it exists.")
    runs: tuple[Run, ...] = ()

    @property
    def cost_usd(self) -> float:
        """This delegation's share of the writer's cost so far. Delegations in a race split the cost."""
        return sum(run.cost_usd for run in self.runs) / self.shared_by


class Delegation(Record):
    """One task from its request to its final decision, with all of its runs."""

    id: str
    state: State = State.CREATED
    reason: str | None = None
    detail: str | None = None
    branch: str | None = None
    request: Request
    start: Signed[Start]
    policy: ProjectPolicy
    moved_base: str | None = None
    won_race: bool = False
    route: RoutingDecision | None = None
    opened_gates: tuple[str, ...] = ()
    admission: Admission | None = None
    reservation: Reservation | None = None
    baseline: Baseline | None = None
    runs: list[Run] = []
    plan: RetryPlan = RetryPlan()
    round_start: int = Field(default=0, description="The index of the first run since a person last acted.")
    origin: CandidateReference | None = Field(default=None, description="The candidate under revision.")
    notes: tuple[str, ...] = Field(default=(), description="A person's revisions, answers and messages.")
    messages: tuple[SentMessage, ...] = ()
    noted_after: int = Field(default=0, description="How many runs came before the last entry of `notes`.")
    shown: tuple[str, ...] = Field(
        default=(), description="The digests of the candidates that a person was asked about."
    )
    plan_progress: PlanProgress | None = None
    merged_parts: MergedParts | None = None
    handed_to: str | None = Field(default=None, description="The delegation that took over the candidate.")
    writer: WriterPlan | None = None
    writer_outcome: WriterOutcome | None = None
    struck_tests: tuple[str, ...] = Field(default=(), description="Acceptance tests that no longer count.")
    shown_cases: tuple[str, ...] = Field(default=(), description="Acceptance cases given as feedback.")
    has_words_after_writer: bool = Field(default=False, description="A person said more than the writer saw.")
    has_had_repair: bool = Field(default=False, description="Whether the one repair run has been used.")
    has_added_tests: bool = Field(
        default=False, description="A person added the acceptance tests to a change."
    )
    restored_run: str | None = Field(default=None, description="An earlier run that a person went back to.")
    approval: Approval | None = None
    landing: Landing | None = None
    made_branches: dict[str, str] = Field(
        default={}, description="The commit of each earlier approval's branch."
    )
    publishing: Push | None = None
    publication: Publication | None = None
    repairs: int = Field(default=0, description="Runs that failing CI has started since the last revision.")
    merge: Merge | None = None
    cancelling: bool = False
    resume_point: ResumePoint | None = None
    lost_review: str | None = Field(default=None, description="The last candidate whose review was lost.")
    nonces: tuple[str, ...] = ()
    ignored: int = 0
    waited_seconds: float = Field(default=0, description="The total length of past waits for a person.")
    seq: int = 0
    turn: int = Field(
        default=0, description="The `seq` of the last event that made pending jobs and decisions stale."
    )
    created_at: datetime
    since: datetime

    @property
    def source(self) -> Source:
        """The repository and base commit of the next run. An existing candidate's base is in `Run.source`."""
        first = self.request.work.source
        assert first
        return first.model_copy(update={"base": self.moved_base}) if self.moved_base else first

    @property
    def duty(self) -> Duty:
        """What the next run is for."""
        return Duty.PLAN if self.plan_progress and self.plan_progress.needs_planner else self.request.duty

    @property
    def waits_for_steps(self) -> bool:
        return self.state is State.WAITING_FOR_STEPS or self.reason == BlockReason.STEP_BLOCKED

    @property
    def plan_budget_usd(self) -> float:
        """What a whole may spend together with its planner, its steps and its test writer."""
        assert self.plan_progress and self.route
        given = self.plan_progress.budget_usd
        return self.route.requirements.spend_usd_max if given is None else given

    @property
    def resolves_conflicts(self) -> bool:
        """Whether the next run's job is to resolve conflicts between the merged parts."""
        merged = self.merged_parts
        return bool(
            merged and merged.has_open_conflicts and (self.request.step or self.origin == merged.work)
        )

    @property
    def step_key(self) -> str | None:
        """The key of the step that the next run carries out, if any."""
        return self.request.step.key if self.request.step and not self.resolves_conflicts else None

    def is_plain_merge(self, run: Run) -> bool:
        """Whether the run's candidate is the merge of the parts, which no agent or person has edited."""
        merged = self.merged_parts
        return bool(merged and run.dispatch.is_submission and run.dispatch.start_from == merged.work)

    @property
    def acceptance_tests(self) -> tuple[AcceptanceTests, ...]:
        """The acceptance tests that a person supplied, followed by those that a model wrote."""
        is_on = self.policy.policy.acceptance != "off"
        written = self.writer_outcome.tests if self.writer_outcome and is_on else None
        return tuple(tests for tests in (self.request.acceptance, written) if tests)

    @property
    def can_use_a_writer(self) -> bool:
        """Whether the current policy allows a test writer, and has a check that could run its tests."""
        return self.policy.policy.acceptance != "off" and bool(self.policy.checks)

    @property
    def writer_runs(self) -> tuple[Run, ...]:
        return self.writer.runs if self.writer else ()

    @property
    def awaits_tests(self) -> bool:
        """Whether a candidate is ready, but cannot be verified until the acceptance tests are written."""
        is_writing = (
            self.writer is not None and self.writer.delegation is not None and not self.writer_outcome
        )
        return is_writing and self.state is State.CANDIDATE_READY

    @property
    def awaits_baseline(self) -> bool:
        """Whether the checks on the base run beside the agent, and their results are not recorded yet."""
        return self.baseline is not None and self.baseline.provisional

    @property
    def is_stopping_writer(self) -> bool:
        return any(run.state is RunState.CANCEL_REQUESTED for run in self.writer_runs)

    @property
    def held_for_writer_usd(self) -> float:
        """The part of the budget that is set aside for the test writer, and that the implementer may not spend."""
        if not self.writer or (self.writer_outcome and not any(run.is_live for run in self.writer.runs)):
            return 0
        if not self.writer.delegation and not self.can_use_a_writer:
            return 0
        return max(self.writer.allowance_usd / self.writer.shared_by - self.writer.cost_usd, 0)

    @property
    def undelivered(self) -> list[SentMessage]:
        return [message for message in self.messages if not (message.run or message.is_withdrawn)]

    @property
    def live_run(self) -> Run | None:
        return self.runs[-1] if self.runs and self.runs[-1].is_live else None

    @property
    def candidate_run(self) -> Run | None:
        """The run with the present candidate: the newest one, unless a person went back to an earlier one."""
        if self.restored_run:
            return self.run(self.restored_run)
        return next((run for run in reversed(self.runs) if run.candidate), None)

    @property
    def awaits_discovery(self) -> bool:
        """Whether the last run succeeded but its result has not yet been collected from the driver."""
        planner = self.plan_progress and self.plan_progress.planner_run
        return self.state is not State.ANSWERED and any(
            r.state is RunState.SUCCEEDED and not (r.candidate or r.failure or r.id == planner)
            for r in self.runs[-1:]
        )

    @property
    def answer(self) -> str | None:
        """The agent's answer to a question."""
        return self.runs[-1].summary if self.state is State.ANSWERED else None

    @property
    def round(self) -> list[Run]:
        """The runs since a person last acted. Limits on attempts and runs count only these."""
        return self.runs[self.round_start :]

    @property
    def runs_spent(self) -> int:
        return sum(
            not (run.was_refused_for_capacity or run.made_way or run.was_not_told) for run in self.round
        )

    @property
    def cost_usd(self) -> float:
        others = (each.cost_usd for each in (self.writer, self.plan_progress) if each)
        return round(sum(run.cost_usd for run in self.runs) + sum(others), 6)

    @property
    def reserved_usd(self) -> float:
        """The money reserved for the current run or review, which other delegations may not spend."""
        if self.reservation:
            return self.reservation.allowance_usd
        order = self.pending_review
        return order.allowance_usd if order and not order.is_charged else 0

    @property
    def pending_review(self) -> ReviewOrder | None:
        return (
            self.candidate_run.review_order if self.state is State.VERIFIED and self.candidate_run else None
        )

    @property
    def can_be_resumed(self) -> bool:
        """Whether the cancellation was unsigned or only stopped a revision, so that `retry` can undo it."""
        return self.state is State.CANCELLED and self.resume_point is not None

    @property
    def keeps_candidate(self) -> bool:
        """Whether a revision was cancelled, and a person can still decide on the verified candidate before it."""
        return self.state is State.CANCELLED and bool(self.resume_point and self.resume_point.run)

    @property
    def is_on_local_branch(self) -> bool:
        """Whether the change is approved, has its branch in the user's repository, and is not merged yet."""
        return self.state is State.APPROVED and bool(self.branch) and not self.source.hosted

    @property
    def default_branch(self) -> str:
        return f"idkmesh/{self.id}"

    @property
    def wanted_branch(self) -> str:
        return (self.landing and self.landing.branch) or self.default_branch

    @property
    def approved_work(self) -> CandidateReference | None:
        """The commit that an approval puts on the branch. Its tree is that of the approved candidate."""
        return (self.approval.commit or self.run(self.approval.run).candidate) if self.approval else None

    @property
    def has_ended(self) -> bool:
        """Whether the delegation is final, so that no decision can restart it."""
        return self.state in ENDED_STATES and not self.can_be_resumed

    @property
    def is_open(self) -> bool:
        """Whether a workflow still has something to do or to wait for."""
        return self.state not in ENDED_STATES and not (self.state is State.APPROVED and self.branch)

    @property
    def is_in_review(self) -> bool:
        """Whether the change is approved and is now a pull request, whose events can start more work."""
        return self.state is State.APPROVED and bool(self.branch and self.publication)

    @property
    def merged_as_verified(self) -> bool:
        """Whether the pull request was merged at the head that passed verification, into the intended branch."""
        merge, publication = self.merge, self.publication
        is_head = (
            merge
            and publication
            and (merge.head, merge.branch) == (publication.pull_request.head_sha, self.source.branch)
        )
        # A candidate whose only doubt was its edits to tests counts as verified once a person has approved those.
        took_test_changes = self.approval and self.approval.test_changes
        return bool(is_head and publication and (publication.verdict is Verdict.PASSED or took_test_changes))

    @property
    def subject(self) -> str:
        """The digest of what a person decides on: the newest candidate, or the task while there is no
        candidate.
        """
        run = self.candidate_run
        return run.candidate.digest if run and run.candidate else self.request.work.fingerprint()

    @property
    def evidence(self) -> str:
        """A digest of the delegation's current state, which changes with every accepted event.

        A decision includes the digest that the person saw, so that a decision on an outdated view is refused.
        """
        run = self.candidate_run
        verification = run.verification.fingerprint() if run and run.verification else None
        return digest_of(canonical([self.subject, verification, self.turn]))

    def cost_of(self, run: Run) -> float:
        """What the run cost this delegation. Delegations in a race share one test writer, and split its cost."""
        return run.cost_usd / (self.writer.shared_by if self.writer and run.duty is Duty.TESTS else 1)

    def run(self, run_id: str) -> Run:
        return next(run for run in self.runs if run.id == run_id)

    def notes_heard_by(self, run: Run) -> int:
        """How many notes the run's agent got, in its instruction or as messages."""
        return max([run.dispatch.notes, *(each.note + 1 for each in self.messages if each.run == run.id)])

    def closed_gates(self, route: RoutingDecision | None) -> tuple[str, ...]:
        return tuple(gate for gate in (route.gates if route else ()) if gate not in self.opened_gates)
