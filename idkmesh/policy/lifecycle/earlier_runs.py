"""Rules for going back to an earlier run's candidate. Like the guards, this module must not import pydantic."""

from __future__ import annotations

from typing import TYPE_CHECKING

from idkmesh.domain.errors import Refused
from idkmesh.domain.states import State

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.run import Run


def chosen_run(d: Delegation, number: int | None) -> Run | None:
    """The run that `--run` names, or that of the present candidate. Raises `Refused` if it cannot be gone back to."""
    if number is None:
        return d.candidate_run
    if not 1 <= number <= len(d.runs) or not (run := d.runs[number - 1]).manifest:
        numbers = ", ".join(str(each) for each, run in enumerate(d.runs, 1) if run.manifest)
        raise Refused(f"run {number} has no candidate" + f"; these runs have one: {numbers}" * bool(numbers))
    if run is not d.candidate_run and _would_undo_a_push(d, run):
        raise Refused(
            f"its pull request has commits or a base that came after run {number}; "
            f"start from `idkmesh checkout {d.id} DIR --run {number}`, and `submit` that"
        )
    return run


def _would_undo_a_push(d: Delegation, run: Run) -> bool:
    later = d.runs[d.runs.index(run) + 1 :]
    moved_on = (each.dispatch.is_submission or each.source.base != run.source.base for each in later)
    return bool(d.publication) and any(moved_on)


def is_still_verified(d: Delegation, run: Run) -> bool:
    """Whether the run's candidate passed under the present policy, and any review that it needs has been made."""
    route = run.reroute
    return bool(
        run.is_verified
        and route
        and route.project_policy_revision == d.policy.fingerprint()
        and (run.review or not route.requirements.independent_review)
    )


def last_verified(d: Delegation, before: Run | None = None) -> Run | None:
    """The newest run whose candidate passed and was shown to a person, if it can be gone back to."""
    runs = d.runs[: d.runs.index(before)] if before else d.runs
    passed = (run for run in reversed(runs) if run.is_verified)
    run = next((run for run in passed if run.candidate and run.candidate.digest in d.shown), None)
    return None if run and _would_undo_a_push(d, run) else run


def kept_by_cancelling(d: Delegation) -> Run | None:
    """The verified run that a person could still approve after cancelling now.

    There is one only if the cancellation would stop later work, such as a revision.
    """
    if d.state in (State.AWAITING_HUMAN_DECISION, State.APPROVED, State.CANCELLED) or d.approval or d.merge:
        return None
    if (run := last_verified(d)) and d.state is State.BLOCKED and run is d.runs[-1]:
        # No run has followed the verified one. If a revision was asked for and could not start, cancelling drops only
        # that revision. Otherwise the verified run itself is blocked, as at a gate, and is cancelled.
        return run if d.noted_after == len(d.runs) else None
    return run
