"""Rules for delegations that depend on others: in a batch, in a race, or started with `--after`."""

from dataclasses import dataclass

from idkmesh.domain import events as e
from idkmesh.domain.codes import Action, BlockReason
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import counted
from idkmesh.domain.linked_journal import LinkedJournal
from idkmesh.domain.reducer import Journal
from idkmesh.domain.signed import Decision
from idkmesh.domain.states import State
from idkmesh.policy.lifecycle import decisions
from idkmesh.policy.lifecycle.holds import hold


@dataclass(frozen=True)
class BatchLoad:
    """Counts of a batch's other delegations.

    Running tasks count as `unreviewed`, because each may produce a candidate. `untried` counts the tasks that
    still wait for their first run.
    """

    max_unreviewed: int
    unreviewed: int
    untried: int


def held_by_predecessor(journal: Journal, predecessor: Delegation) -> bool:
    """Whether the delegation must wait for its predecessor, the delegation named by `--after`.

    Once the predecessor is approved, its candidate becomes this delegation's base.
    """
    if journal.delegation.moved_base:
        return False
    if predecessor.branch and (work := predecessor.approved_work):
        journal.add(e.BaseMoved(base=work.commit))
        return False
    if predecessor.handed_to and isinstance(journal, LinkedJournal):
        return held_by_predecessor(journal, journal.related(predecessor.handed_to).delegation)
    if predecessor.has_ended:
        detail = f"It builds on {predecessor.id}, which is {predecessor.state}. Run it again without --after."
        journal.add(e.Blocked(reason=BlockReason.PREDECESSOR_CLOSED, detail=detail))
        return True
    return hold(journal, predecessor.id, f"it builds on {predecessor.id}, which is not approved yet")


def held_by_batch(journal: Journal, load: BatchLoad) -> bool:
    """Whether the delegation must wait for its batch.

    It waits if the batch has reached `max_unreviewed`. A retry also waits until every other task has had a
    first run.
    """
    d = journal.delegation
    assert d.request.batch
    # Do not hold a revision or an answer, which continues work that a person has just reviewed. A retry is
    # held, because it adds unreviewed work.
    if d.runs and not d.round and d.noted_after == len(d.runs):
        return False
    if load.unreviewed >= load.max_unreviewed:
        why = f"its batch is paused at {counted(load.max_unreviewed, 'unreviewed candidate')}; see `idkmesh review`"
        return hold(journal, d.request.batch, why)
    return bool(d.runs and load.untried) and hold(
        journal, d.request.batch, "first attempts go before retries"
    )


def finish_race(journal: Journal, rivals: list[Delegation]) -> None:
    """Let the first verified candidate win its race, and cancel a racer that is verified later."""
    d = journal.delegation
    if d.state is not State.VERIFIED or d.won_race or not d.candidate_run or not d.candidate_run.is_verified:
        return
    if winner := next((rival for rival in rivals if rival.won_race), None):
        decisions.cancel(journal, by=winner.id)
    elif not any(_lacks_a_message_to(rival, d) for rival in rivals):
        journal.add(e.RaceWon())


def _lacks_a_message_to(rival: Delegation, d: Delegation) -> bool:
    """Whether the person told the rival something that `d` was not told. A win would then discard that message."""
    own = {message.text for message in d.messages}
    return rival.is_open and any(not each.is_withdrawn and each.text not in own for each in rival.messages)


def settle_race(journal: Journal, decision: Decision, rivals: list[Delegation]) -> None:
    """Update the race after one of its delegations has handled a decision that a trusted key signed.

    An approved delegation wins, verified or not. A loser obeys the winner's cancellation even where `[roles]`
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
