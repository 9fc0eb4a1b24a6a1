"""Classifies what became of a run, for the outcomes report."""

from enum import StrEnum

from idkmesh.domain.codes import Duty, FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import Ground, ProofLevel
from idkmesh.domain.run import Run
from idkmesh.domain.states import State


class RunOutcome(StrEnum):
    """What followed a run. `MOVED` marks a run that only rebased an earlier candidate."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    REVISED = "revised"
    RETRIED = "retried"
    ESCALATED = "escalated"
    MOVED = "moved"
    WROTE_TESTS = "wrote_tests"
    PLANNED = "planned"
    STEP = "step"
    ANSWERED = "answered"


class ReviewOutcome(StrEnum):
    """Whether the independent review took place, and whether it objected."""

    MISSING = "missing"
    AGREED = "agreed"
    OBJECTED = "objected"


def _is_move(d: Delegation, index: int) -> bool:
    run = d.runs[index]
    return index > 0 and run.dispatch.is_submission and run.source.base != d.runs[index - 1].source.base


def _is_accepted(d: Delegation, run: Run) -> bool:
    """Whether the run's candidate was accepted.

    On a forge the merge decides, since a draft can be merged unapproved.
    """
    if d.handed_to:
        return run is d.candidate_run
    if d.state is State.INTEGRATED and d.publication:
        holders = [r for r in d.runs if r.candidate and r.candidate.commit == d.publication.candidate]
        return bool(holders) and holders[-1] is run
    return bool(d.approval and d.approval.run == run.id and d.state in (State.APPROVED, State.INTEGRATED))


def outcome_of(d: Delegation, index: int) -> RunOutcome | None:
    """The outcome of the run at `index`.

    The outcome of a rebased candidate counts for the run that first made it.
    """
    if d.request.parent:
        return RunOutcome.WROTE_TESTS
    if d.request.work.is_question:
        return RunOutcome.ANSWERED
    if d.runs[index].duty is Duty.PLAN:
        return RunOutcome.PLANNED
    if d.request.step:
        return RunOutcome.STEP
    if _is_move(d, index):
        return RunOutcome.MOVED
    while index + 1 < len(d.runs) and _is_move(d, index + 1) and d.runs[index].id != d.restored_run:
        index += 1
    run = d.runs[index]
    if _is_accepted(d, run):
        return RunOutcome.ACCEPTED
    if index + 1 == len(d.runs):
        return RunOutcome.REJECTED if d.state is State.REJECTED else None
    if run.failure:
        return RunOutcome.ESCALATED if d.runs[index + 1].tier.rank > run.tier.rank else RunOutcome.RETRIED
    return RunOutcome.REVISED if run.candidate else None


def review_outcome(run: Run) -> ReviewOutcome | None:
    """The outcome of the run's independent review, or None if none has been tried."""
    if not run.review:
        return None
    if run.review.missing:
        return ReviewOutcome.MISSING
    return ReviewOutcome.OBJECTED if run.review.objects else ReviewOutcome.AGREED


def proof_of(d: Delegation, run: Run | None) -> ProofLevel | None:
    """The level of proof of the run's candidate. None unless the verdict is `passed` or `inconclusive`."""
    proof = run.verification.proof if run and run.verification else None
    return proof.level(d.baseline) if proof else None


def found_nothing_to_test(run: Run) -> bool:
    """Whether a test writer's run ended without any test file. This does not count as a failure of the connection."""
    return run.duty is Duty.TESTS and run.failure is FailureCode.CANDIDATE_MISSING


def is_flaky(run: Run) -> bool:
    return bool(run.verification and any(each.ground is Ground.FLAKY for each in run.verification.concerns))
