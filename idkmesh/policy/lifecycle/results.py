"""The steps between a worker's completion and a person's decision: discover, verify, review, present."""

import math
from collections.abc import Mapping, Sequence

from idkmesh.domain import events as e
from idkmesh.domain.codes import FailureCode, Rejection, Verdict
from idkmesh.domain.connection import ConnectionProfile
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import VerificationResult
from idkmesh.domain.jobs import Discovery
from idkmesh.domain.observation import Failed, Usage
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.reducer import Journal
from idkmesh.domain.review import Review
from idkmesh.domain.run import ReviewOrder
from idkmesh.domain.states import State
from idkmesh.policy import endings
from idkmesh.policy.admission import AdmissionContext, reviewer_for
from idkmesh.policy.escalation import escalate
from idkmesh.policy.lifecycle import acceptance, messages
from idkmesh.policy.lifecycle.before_run import route_of

VERIFIER_TRIES = 3
# Roughly the cost of the longest review. If less is unreserved, a review waits for other runs to release
# their money.
AMPLE_FOR_A_REVIEW_USD = 2

_UNREVISED = Failed(code=FailureCode.CANDIDATE_MISSING, detail="The agent left the candidate as it was")
_GAVE_UP = Failed(code=FailureCode.CANDIDATE_MISSING, detail="The agent did not make the change")
_MISSED_A_MESSAGE = Failed(code=FailureCode.INTERRUPTED, detail="It ended before a message reached it")
_NO_REVIEWER = "No usable model connection of another family is configured."


def record_discovery(journal: Journal, found: Discovery, connections: Sequence[ConnectionProfile]) -> None:
    d = journal.delegation
    if d.state is not State.WORKER_COMPLETED or d.runs[-1].id != found.run:
        return
    if found.obstacle:
        detail = (
            f"The agent is done, but its work cannot be collected. {found.obstacle} Then retry, at no cost."
        )
        journal.add(e.Blocked(reason=FailureCode.CONFIGURATION_ERROR, detail=detail))
        return
    run, manifest = d.runs[-1], found.manifest
    messages.record_remains(journal, run, found.remains)
    missed_a_message = messages.came_too_late(d) and not found.remains.refusal
    if run.dispatch.is_question and found.remains.summary and not missed_a_message:
        journal.add(e.Answered(run=run.id, remains=found.remains))
        return
    unrevised = manifest and d.origin and d.origin.tree == manifest.candidate.tree
    gave_up = not d.request.parent and endings.declared(found.remains.summary)
    if manifest and (run.dispatch.is_submission or not (unrevised or gave_up)):
        journal.add(
            e.CandidateDiscovered(run=run.id, candidate=manifest.candidate, summary=found.remains.summary)
        )
        journal.add(e.ResultNormalized(run=run.id, manifest=manifest))
        if missed_a_message:
            journal.add(messages.follow_up(d))
        return
    failure = found.failure or (_GAVE_UP if gave_up else _UNREVISED)
    failure = _MISSED_A_MESSAGE if missed_a_message else failure
    journal.add(
        e.CandidateMissing(run=run.id, failure=failure.code, detail=failure.detail, remains=found.remains)
    )
    journal.add(
        messages.follow_up(d) if missed_a_message else escalate(d, run, failure, connections, journal.now)
    )


def request_verification(journal: Journal, ceilings: Ceilings, paths: Sequence[str]) -> None:
    """Request verification.

    The first route was estimated from the task's text, so route again by the changed paths.
    """
    d = journal.delegation
    if d.state is State.CANDIDATE_READY and d.candidate_run and not d.awaits_tests:
        if d.route and d.route.project_policy_revision != d.policy.fingerprint():
            journal.add(e.Routed(route=route_of(d, ceilings)))
        journal.add(e.Routed(route=route_of(d, ceilings, paths), run=d.candidate_run.id))
        journal.add(e.VerificationRequested(run=d.candidate_run.id))


def record_verification(
    journal: Journal, result: VerificationResult, connections: Sequence[ConnectionProfile]
) -> None:
    d, run = journal.delegation, journal.delegation.candidate_run
    if d.state is not State.VERIFICATION_PENDING or not run or result.candidate != d.subject:
        return
    journal.add(e.VerificationCompleted(run=run.id, result=result))
    if result.verdict is Verdict.PASSED:
        return
    if result.verdict is Verdict.VERIFIER_UNAVAILABLE and run.verifier_outages < VERIFIER_TRIES:
        return
    if messages.came_too_late(d):
        journal.add(messages.follow_up(d))
    elif run.failure is FailureCode.VERIFICATION_FAILED and d.plan.repair_of:
        acceptance.undo_repair(journal)
    elif run.failure is FailureCode.VERIFICATION_FAILED:
        failure = Failed(code=run.failure, detail=result.summary)
        journal.add(escalate(d, run, failure, connections, journal.now))
    else:
        detail = result.summary + (acceptance.OUTDATED if acceptance.may_be_outdated(d, run) else "")
        journal.add(acceptance.repair(d, run) or e.Blocked(reason=result.verdict, detail=detail))


def awaits_review(d: Delegation) -> bool:
    run = d.candidate_run
    return bool(run and run.reroute and run.reroute.requirements.independent_review and not run.review)


def present(
    journal: Journal,
    connections: Sequence[ConnectionProfile],
    context: AdmissionContext,
    highest_costs: Mapping[str, float] | None = None,
) -> None:
    """A verified candidate goes to a person, by way of any review and gate that its route calls for.

    `highest_costs` has the most that each reviewer's review can cost. A review reserves no more than that.
    """
    d, run = journal.delegation, journal.delegation.candidate_run
    if d.state is not State.VERIFIED or not run or not run.reroute or run.review_order:
        return
    if messages.came_too_late(d):
        journal.add(messages.follow_up(d))
        return
    if awaits_review(d):
        if reviewer := reviewer_for(run.profile, run.reroute, _independent(d, connections), context):
            is_paid = any(c.name == reviewer and c.billing.is_paid for c in connections)
            highest = (highest_costs or {}).get(reviewer, math.inf)
            allowance = min(max(context.unreserved_usd, 0), highest) if is_paid else 0
            if not is_paid or allowance >= min(context.affordable_usd, AMPLE_FOR_A_REVIEW_USD, highest):
                order = ReviewOrder(reviewer=reviewer, allowance_usd=allowance, number=d.seq)
                journal.add(e.ReviewRequested(run=run.id, order=order))
            return
        journal.add(e.ReviewCompleted(run=run.id, review=Review(candidate=d.subject, missing=_NO_REVIEWER)))
        return
    assert run.verification
    if not run.is_verified:
        journal.add(e.Blocked(reason=run.verification.verdict, detail=run.verification.summary))
    elif gates := d.closed_gates(run.reroute):
        detail = (
            f"The checks pass, but the change touches gated paths ({', '.join(gates)}). Open the gate first."
        )
        journal.add(e.Blocked(reason=Rejection.HUMAN_GATE_PENDING, detail=detail))
    else:
        journal.add(e.DecisionRequested(subject=d.subject))


def _independent(d: Delegation, connections: Sequence[ConnectionProfile]) -> list[ConnectionProfile]:
    """The connections that share no provider or model family with an agent that made one of the merged parts."""
    makers = [part.families for part in (d.merged_parts.parts if d.merged_parts else ())]
    return [
        c
        for c in connections
        if not any(c.families.provider == each.provider or c.families.model == each.model for each in makers)
    ]


def waits_for_budget(d: Delegation) -> bool:
    """Whether the review waits for budget.

    Call this after `present`, which requests every affordable review.
    """
    return (
        d.state is State.VERIFIED
        and awaits_review(d)
        and not (d.candidate_run and d.candidate_run.review_order)
    )


def record_lost_review(journal: Journal, why: str) -> None:
    """Record the pending review as lost.

    It may have been sent and its cost is unknown, so charge its whole reservation.
    """
    d = journal.delegation
    if order := d.pending_review:
        usage = Usage(requests=1, cost_usd=order.allowance_usd)
        lost = Review(candidate=d.subject, reviewer=order.reviewer, missing=why, lost=True, usage=usage)
        record_review(journal, lost)


def record_review(journal: Journal, review: Review) -> None:
    d, run = journal.delegation, journal.delegation.candidate_run
    if d.state is State.VERIFIED and run and run.review_order and review.candidate == d.subject:
        journal.add(e.ReviewCompleted(run=run.id, review=review))
