"""Applies events to a delegation. Every change of state is checked against the tables in `states`."""

from datetime import datetime
from typing import assert_never

from idkmesh.domain import decision_reducer, plan_reducer
from idkmesh.domain import events as e
from idkmesh.domain import forge_events as n
from idkmesh.domain.codes import Action, BlockReason, FailureCode, Verdict
from idkmesh.domain.delegation import Delegation, ResumePoint, RetryPlan
from idkmesh.domain.hosted import Publication
from idkmesh.domain.jobs import Pause
from idkmesh.domain.observation import Paused, Usage
from idkmesh.domain.plan_events import PlanEvent
from idkmesh.domain.review import Review
from idkmesh.domain.run import Run
from idkmesh.domain.states import (
    DELEGATION_TRANSITIONS,
    LEASED_STATES,
    NEEDS_A_PERSON,
    RUN_TRANSITIONS,
    RunState,
    State,
    transition,
)

# Each ignored message takes a few hundred bytes, so a delegation records at most this many.
MAX_IGNORED = 500
_UNSIGNED_CANCELLATION = (
    "It was cancelled through Temporal, unsigned. Its work is kept, and `retry` undoes that."
)
_REVISION_CANCELLED = (
    "The revision was cancelled. The verified candidate before it is kept, and can still be approved."
)


class Journal:
    """A delegation and the events that one transaction adds to it."""

    def __init__(self, delegation: Delegation, now: datetime) -> None:
        self.delegation = delegation
        self.now = now
        self.events: list[e.Event] = []

    @classmethod
    def begin(cls, created: e.Created, now: datetime) -> "Journal":
        delegation = Delegation(
            id=created.start.message.delegation,
            request=created.request,
            start=created.start,
            policy=created.request.policy,
            created_at=now,
            since=now,
        )
        journal = cls(delegation, now)
        journal.add(created)
        return journal

    def add(self, event: e.Event) -> None:
        apply(self.delegation, event, self.now)
        self.events.append(event)

    def ignore(self, kind: str, why: str, excerpt: str = "") -> None:
        if self.delegation.ignored < MAX_IGNORED:
            self.add(e.Ignored(kind=kind, why=why, excerpt=excerpt[:500]))


def apply(delegation: Delegation, event: e.Event, at: datetime) -> None:
    delegation.seq += 1
    if isinstance(event, e.Ignored):
        delegation.ignored += 1
        # Use up a refused signal's nonce too. Otherwise a replay could be accepted in a later state.
        delegation.nonces += (event.nonce,) if event.nonce and event.is_final else ()
        return
    if _advances_turn(delegation, event):
        delegation.turn = delegation.seq
    state = _apply_event(delegation, event, at)
    if state is not None and state is not delegation.state:
        if delegation.state in NEEDS_A_PERSON:
            delegation.waited_seconds += (at - delegation.since).total_seconds()
        if delegation.state is State.CANCELLED:
            delegation.resume_point = None
        delegation.state = transition(DELEGATION_TRANSITIONS, delegation.state, state)
        delegation.since = at
        if state not in (State.BLOCKED, State.FAILED):
            delegation.reason = delegation.detail = None
        if state in (State.CREATED, State.WORKER_COMPLETED, State.CANDIDATE_READY):
            delegation.approval = delegation.branch = None
    if delegation.keeps_candidate:
        delegation.reason, delegation.detail = BlockReason.REVISION_CANCELLED, _REVISION_CANCELLED
    elif delegation.can_be_resumed:
        delegation.reason, delegation.detail = BlockReason.UNSIGNED_CANCELLATION, _UNSIGNED_CANCELLATION
    if delegation.state is not State.ADMITTED and not delegation.live_run:
        delegation.reservation = None
    run = delegation.candidate_run
    if delegation.state in NEEDS_A_PERSON and run and delegation.subject not in delegation.shown:
        delegation.shown += (delegation.subject,)


def _advances_turn(d: Delegation, event: e.Event) -> bool:
    """Whether the event makes pending jobs and decisions stale.

    Events that arrive beside the main steps, such as a test writer's or the base check's, must not do that.
    """
    if isinstance(event, e.WriterUpdated | e.AcceptanceWritten):
        return d.request.parent is not None
    if isinstance(event, e.BaseChecked):
        return not d.awaits_baseline
    is_message = isinstance(event, e.DecisionRecorded) and event.signal.message.action is Action.TELL
    if is_message or (isinstance(event, e.Routed) and event.by_message):
        # A message replaces the job that observes a running agent, because that job carries the messages. A job that
        # starts, verifies or reviews a run stays valid.
        return d.state in NEEDS_A_PERSON or bool(d.live_run and d.live_run.state in LEASED_STATES)
    return True


def _apply_event(d: Delegation, event: e.Event, at: datetime) -> State | None:
    """Copy the event's data into the delegation, and return the state that the event leads to, if any."""
    if isinstance(event, PlanEvent):
        return plan_reducer.apply_event(d, event)
    match event:
        case e.Created():
            plan_reducer.apply_request(d)
        case e.Ignored():
            pass
        case e.Routed(run=None):
            d.route = event.route
            return State.QUEUED if d.state is State.CREATED else None
        case e.Routed():
            assert event.run
            d.run(event.run).reroute = event.route
        case e.AdmissionDecided():
            d.admission, d.reservation = event.admission, event.reservation
            return State.ADMITTED if event.reservation else None
        case e.Requeued():
            return State.QUEUED
        case e.BaseChecked():
            d.baseline = event.baseline
        case e.Dispatched(dispatch=dispatch):
            assert d.reservation and not d.live_run
            profile = d.reservation.connection
            d.runs.append(
                Run(
                    id=dispatch.run,
                    connection=profile.name,
                    tier=event.tier,
                    profile=profile,
                    dispatch=dispatch,
                    told_failing=d.baseline.failing if d.baseline and d.awaits_baseline else None,
                )
            )
            _note_shown(d, _submitted_acceptance_files(d))
            return State.DISPATCHED
        case e.Leased():
            run = _transition_run(d, event.run, RunState.LEASED)
            run.token, run.handle = event.token, event.handle
            if run.pause and not run.pause.until:
                run.pause, run.question = run.pause.model_copy(update={"until": at}), None
            return State.WAITING_FOR_AGENT
        case e.RunStarted():
            _transition_run(d, event.run, RunState.RUNNING)
        case e.Checkpointed():
            run = _transition_run(d, event.run, RunState.CHECKPOINTED)
            run.checkpoint, run.usage_at_checkpoint = event.checkpoint, event.usage
        case e.RunPaused():
            _pause(_transition_run(d, event.run, RunState.WAITING_HUMAN), event.paused, at)
        case e.LeaseExpired() | e.AnswerSent():
            _transition_run(d, event.run, RunState.RECOVERING)
        case e.MessageDelivered():
            decision_reducer.record_delivery(d, event)
        case e.ConversationSaved():
            run = d.run(event.run)
            run.conversation, run.why_afresh = event.conversation, event.why_afresh
        case e.OutcomeUnknown():
            _transition_run(d, event.run, RunState.UNKNOWN)
        case e.StopRequested() if d.run(event.run).state is RunState.CANCEL_REQUESTED:
            d.run(event.run).overdue = event.overdue
        case e.StopRequested():
            _transition_run(d, event.run, RunState.CANCEL_REQUESTED).overdue = event.overdue
        case e.RunEnded():
            run = _record_end(_transition_run(d, event.run, event.state), event.usage, at)
            run.failure, run.failure_detail, run.question = event.failure, event.detail, event.question
            run.checkpoint = event.remains.work or run.checkpoint
            run.artifacts, run.summary = event.remains.artifacts, event.remains.summary
        case e.AgentCompleted():
            _record_end(_transition_run(d, event.run, RunState.SUCCEEDED), event.usage, at)
            return State.WORKER_COMPLETED
        case e.Submitted(dispatch=dispatch, profile=profile):
            _end_repair(d)
            decision_reducer.cancel_unanswered_run(d)
            run = Run(
                id=dispatch.run, connection=profile.name, tier=event.tier, profile=profile, dispatch=dispatch
            )
            run.state, run.ended_at = RunState.SUCCEEDED, at
            d.runs.append(run)
            # Start any later run from the submitted work, so that it keeps the commits on the pull request.
            if d.publication:
                decision_reducer.restart_from(d, dispatch.start_from)
            return State.WORKER_COMPLETED
        case e.BaseMoved():
            decision_reducer.move_base(d, event)
        case e.RaceWon():
            d.won_race = True
        case e.CandidateDiscovered():
            run = d.run(event.run)
            run.candidate, run.summary, d.restored_run = event.candidate, event.summary, None
        case e.CandidateMissing():
            run = d.run(event.run)
            run.failure, run.failure_detail = event.failure, event.detail
            run.artifacts, run.summary = event.remains.artifacts, event.remains.summary
            run.checkpoint = event.remains.work or run.checkpoint
        case e.Answered():
            run = d.run(event.run)
            run.artifacts, run.summary = event.remains.artifacts, event.remains.summary
            return State.ANSWERED
        case e.ResultNormalized():
            run = d.run(event.run)
            run.manifest, run.artifacts = event.manifest, event.manifest.artifacts
            return State.CANDIDATE_READY
        case e.WriterUpdated():
            if not d.writer:  # A later run can get a writer although an earlier one found no connection.
                d.writer_outcome = None
            d.writer = event.writer
        case e.AcceptanceWritten():
            d.writer_outcome = event.outcome
            return State.FINISHED if d.request.parent and d.is_open and not d.live_run else None
        case e.VerificationRequested():
            run = d.run(event.run)
            run.verification = run.failure = run.failure_detail = None
            run.verifier_outages = 0
            if run.review and run.review.lost:
                run.review = None
            return State.VERIFICATION_PENDING
        case e.VerificationCompleted():
            _note_shown(d, [case for each in event.result.acceptance for case in each.shown])
            if event.result.verdict is not Verdict.VERIFIER_UNAVAILABLE and not event.result.retryable:
                _end_repair(d)
            run = d.run(event.run)
            if d.baseline and run.told_failing is not None:
                run.was_not_told = not d.baseline.failures_left_by(event.result) <= set(run.told_failing)
            return _record_verdict(run, event)
        case e.ReviewRequested():
            d.run(event.run).review_order = event.order
        case e.ReviewInterrupted():
            _charge_review_reservation(d.run(event.run))
        case e.ReviewCompleted():
            _record_review(d, d.run(event.run), event.review)
        case e.Escalated():
            d.plan = event.plan
            d.runs[-1].made_way = event.cause is FailureCode.INTERRUPTED
            d.has_had_repair |= event.plan.repair_of is not None
            return State.QUEUED
        case e.DecisionRequested():
            return State.AWAITING_HUMAN_DECISION
        case e.DecisionRecorded():
            decision_reducer.record_decision(d, event)
            return event.then
        case e.CancelRequested() if event.keeps:
            d.cancelling, d.resume_point = True, ResumePoint(state=State.VERIFIED, run=event.keeps)
        case e.CancelRequested():
            d.cancelling, d.resume_point = True, _resume_point(d) if event.is_unsigned else None
        case e.Blocked():
            d.reason, d.detail, d.plan = event.reason, event.detail, event.plan or d.plan
            return State.BLOCKED
        case e.Cancelled() if d.resume_point:
            d.cancelling, d.plan = False, event.plan or d.plan
            if d.resume_point.run:
                decision_reducer.cancel_unanswered_run(d)
                decision_reducer.restore(d, d.run(d.resume_point.run))
            return State.CANCELLED
        case e.Cancelled():
            d.reason = d.detail = None
            decision_reducer.cancel_unanswered_run(d)
            return State.CANCELLED
        case e.Abandoned():
            d.reason, d.detail = event.reason, event.detail
            return State.FAILED
        case e.BranchCreated():
            d.branch = event.branch
        case e.PublicationStarted():
            d.publishing = event.push
        case e.Published():
            d.publication = event.publication
        case e.ForgeEventRecorded():
            d.nonces += (event.signal.nonce,)
            return _apply_forge_event(d, event.signal.message.fact)
        case e.Declined():
            decision_reducer.cancel_unanswered_run(d)
            return State.REJECTED
        case e.Integrated():
            decision_reducer.cancel_unanswered_run(d)
            return State.INTEGRATED
        case _:
            assert_never(event)
    return None


def _note_shown(d: Delegation, cases: list[str]) -> None:
    d.shown_cases = tuple(dict.fromkeys((*d.shown_cases, *cases)))


def _submitted_acceptance_files(d: Delegation) -> list[str]:
    """The acceptance test files that a person put into the change, where the next agent can read them."""
    paths = [file.path for tests in d.acceptance_tests for file in tests.files]
    diffs = [run.manifest.summary for run in d.runs if run.dispatch.is_submission and run.manifest]
    if d.has_added_tests or any(diff.files > len(diff.listed) for diff in diffs):
        return paths
    return [path for path in paths if any(file.path == path for diff in diffs for file in diff.listed)]


def _end_repair(d: Delegation) -> None:
    if d.plan.repair_of:
        d.plan = RetryPlan(tier=d.plan.tier, avoid=d.plan.avoid, start_from=d.origin)


def _transition_run(d: Delegation, run_id: str, state: RunState) -> Run:
    run = d.run(run_id)
    run.state = transition(RUN_TRANSITIONS, run.state, state)
    return run


def _record_end(run: Run, usage: Usage, at: datetime) -> Run:
    run.usage, run.ended_at = usage, at
    return run


def _pause(run: Run, paused: Paused, at: datetime) -> None:
    earlier = run.pause
    run.question = paused.question
    run.pause = Pause(
        occasion=paused.occasion,
        is_plan=paused.is_plan,
        since=min(max(paused.since, (earlier and earlier.until) or run.dispatch.dispatched_at), at),
        earlier_seconds=earlier.seconds if earlier else 0,
    )


def _record_verdict(run: Run, event: e.VerificationCompleted) -> State | None:
    run.verification = result = event.result
    if result.verdict is Verdict.PASSED:
        _apply_review(run)
        return State.VERIFIED
    if result.verdict is Verdict.VERIFIER_UNAVAILABLE:
        run.verifier_outages += 1
    elif result.retryable:
        run.failure, run.failure_detail = FailureCode.VERIFICATION_FAILED, result.summary
        return State.VERIFICATION_FAILED
    return None


def _charge_review_reservation(run: Run) -> None:
    assert run.review_order
    run.review_cost_usd += run.review_order.allowance_usd
    run.review_order = run.review_order.model_copy(update={"is_charged": True})


def _record_review(d: Delegation, run: Run, review: Review) -> None:
    if run.review_order and run.review_order.is_charged:
        run.review_cost_usd -= run.review_order.allowance_usd
    run.review_cost_usd += review.usage.cost_usd
    # If an earlier review of this candidate was lost and the new one could not be made, keep the review
    # marked as lost, because the earlier one may have objected.
    if review.lost or (review.missing and d.lost_review == review.candidate):
        d.lost_review, review = review.candidate, review.model_copy(update={"lost": True})
    run.review, run.review_order = review, None
    _apply_review(run)


def _resume_point(d: Delegation) -> ResumePoint:
    if d.live_run or d.state in (State.QUEUED, State.ADMITTED):
        return ResumePoint(state=State.CREATED)
    return ResumePoint(state=d.state, reason=d.reason, detail=d.detail)


def _apply_review(run: Run) -> None:
    """Make a passing verdict inconclusive if the review objects or its answer was lost.

    A review never turns another verdict into a pass.
    """
    if run.review and (run.review.objects or run.review.lost) and run.verification and run.is_verified:
        summary = (
            "The checks pass, but the independent review was lost. `retry` asks for it again, with no new run."
            if run.review.lost
            else f"The checks pass, but the independent reviewer ({run.review.reviewer}) objects."
        )
        run.verification = run.verification.model_copy(
            update={"verdict": Verdict.INCONCLUSIVE, "summary": summary}
        )


def _apply_forge_event(d: Delegation, event: n.ForgeEvent) -> State | None:
    match event:
        case n.Pushed(submission=submission):
            d.approval = d.branch = None
            d.publication = Publication(
                pull_request=event.pull_request, candidate=submission.work.commit if submission else None
            )
        case n.CiFailed():
            assert d.candidate_run
            d.repairs, d.noted_after = d.repairs + 1, len(d.runs)
            decision_reducer.restart_from(
                d, d.candidate_run.candidate, f"The pull request's CI fails on this change:\n{event.report}"
            )
            return State.CREATED
        case n.Merged():
            d.merge = event.merge
    return None
