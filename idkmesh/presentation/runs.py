"""Says which run a diff or evidence belongs to, and whether later work has superseded it."""

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.run import Run
from idkmesh.domain.states import ENDED_STATES, NEEDS_A_PERSON, State


def number_of(d: Delegation, run: Run) -> int:
    return next(number for number, each in enumerate(d.runs, 1) if each.id == run.id)


def superseded(d: Delegation, run: Run) -> str | None:
    """A sentence if the run's candidate is not the present one, or is about to be replaced. Otherwise None."""
    if (present := d.candidate_run) and present.id != run.id:
        return f"Superseded: the present candidate is from run {number_of(d, present)}."
    is_settled = d.state in (*NEEDS_A_PERSON, *ENDED_STATES, State.APPROVED) and not d.live_run
    is_being_judged = d.state in (State.CANDIDATE_READY, State.VERIFICATION_PENDING, State.VERIFIED)
    return None if is_settled or is_being_judged else "Superseded: another run is under way."


def diff_caption(d: Delegation, run: Run) -> str:
    return f"The whole change of run {number_of(d, run)}. {superseded(d, run) or ''}".strip()
