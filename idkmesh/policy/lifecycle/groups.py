"""Delegations that depend on others: those of a batch, of a race, and those that build on another."""

from dataclasses import dataclass

from idkmesh.domain import events as e
from idkmesh.domain.codes import Action, BlockReason
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import counted
from idkmesh.domain.reducer import Journal
from idkmesh.domain.signed import Decision
from idkmesh.domain.states import State
from idkmesh.policy.lifecycle import decisions
from idkmesh.policy.lifecycle.holds import hold


@dataclass(frozen=True)
class BatchLoad:
    """The rest of a batch at one instant. Work under way counts as unreviewed, so the cap is never passed."""

    max_unreviewed: int
    unreviewed: int
    untried: int


def held_by_predecessor(journal: Journal, predecessor: Delegation) -> bool:
    if journal.delegation.moved_base:
        return False
    if predecessor.branch and predecessor.candidate_run and predecessor.candidate_run.candidate:
        journal.add(e.BaseMoved(base=predecessor.candidate_run.candidate.commit))
        return False
    if predecessor.has_ended:
        detail = f"It builds on {predecessor.id}, which is {predecessor.state}. Run it again without --after."
        journal.add(e.Blocked(reason=BlockReason.PREDECESSOR_CLOSED, detail=detail))
        return True
    return hold(journal, predecessor.id, f"it builds on {predecessor.id}, which is not approved yet")


def held_by_batch(journal: Journal, load: BatchLoad) -> bool:
    d = journal.delegation
    assert d.request.batch
    # A revision or an answer continues work that a person has just looked at. A retry adds to their pile.
    if d.runs and not d.round and d.noted_after == len(d.runs):
        return False
    if load.unreviewed >= load.max_unreviewed:
        why = f"its batch is paused at {counted(load.max_unreviewed, 'unreviewed candidate')}; see `idkmesh review`"
        return hold(journal, d.request.batch, why)
    return bool(d.runs and load.untried) and hold(
        journal, d.request.batch, "first attempts go before retries"
    )


def finish_race(journal: Journal, rivals: list[Delegation]) -> None:
    """The first verified candidate wins."""
    d = journal.delegation
    if d.state is not State.VERIFIED or d.won_race or not d.candidate_run or not d.candidate_run.is_verified:
        return
    if winner := next((rival for rival in rivals if rival.won_race), None):
        decisions.cancel(journal, by=winner.id)
    else:
        journal.add(e.RaceWon())


def settle_race(journal: Journal, decision: Decision, rivals: list[Delegation]) -> None:
    """Call after a racer has handled a decision that a trusted key signed.

    An approved racer wins, verified or not. A loser obeys the winner's cancellation even where `[roles]`
    does not list the control key that signed it, because the ledger itself shows that the race is over.
    """
    d = journal.delegation
    if d.approval:
        if not d.won_race:
            journal.add(e.RaceWon())
    elif decision.action is Action.CANCEL:
        winners = (rival for rival in rivals if rival.approval or (rival.won_race and not d.won_race))
        if winner := next(winners, None):
            decisions.cancel(journal, by=winner.id)
