"""A delegation with a pull request: when it is published, and what GitHub's news leads to."""

from idkmesh.domain import events as e
from idkmesh.domain import forge_events as n
from idkmesh.domain.codes import Impasse
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.fold import Journal
from idkmesh.domain.signed import Signed
from idkmesh.domain.states import ENDED_STATES, NEEDS_A_PERSON, State
from idkmesh.policy.authority import RELAY, Principal
from idkmesh.policy.process import decisions, intake, lease

_MOVED_ON = "the delegation has moved on since"
_STUCK = (Impasse.BRANCH_NOT_MADE, Impasse.HEAD_UNREADABLE)


def needs_publishing(d: Delegation) -> bool:
    """Whether GitHub lacks a branch, pull request or commit status that it should have."""
    run, hosted, known = d.current, d.source.hosted, d.publication
    if not hosted or not run or not run.candidate:
        return False
    if d.state is State.APPROVED:
        return not d.branch
    if d.state not in NEEDS_A_PERSON or d.live_run or d.reason in _STUCK or not run.verification:
        return False
    if known and known.candidate == run.candidate.commit:
        return known.verdict != run.verification.verdict
    # A push runs the repository's CI with its secrets. It waits for approval, unless drafts were chosen.
    is_there = run.candidate.pull_request and not known
    return bool(is_there or (hosted.drafts and d.state is State.AWAITING_HUMAN_DECISION))


def is_idle(d: Delegation) -> bool:
    """Nothing is under way, so the pull request's head is what we last knew or somebody else's."""
    return d.is_in_review or (d.state in NEEDS_A_PERSON and not d.live_run and not needs_publishing(d))


def head_is_current_candidate(d: Delegation) -> bool:
    """Whether the pull request's head is the present candidate, with its verdict."""
    run, known = d.current, d.publication
    return bool(run and run.candidate and known and known.candidate == run.candidate.commit and is_idle(d))


def reacts_to_ci(d: Delegation) -> bool:
    return head_is_current_candidate(d) and d.state is not State.BLOCKED


def _objection(d: Delegation, signal: Signed[n.ForgeMessage]) -> str | None:
    fact, head = signal.message.fact, d.publication and d.publication.pull_request.head_sha
    if signal.message.delegation != d.id or not d.source.hosted:
        return "it was signed for another delegation"
    if d.state in ENDED_STATES or d.merge:
        return f"it is already {'merged' if d.merge else d.state}"
    if isinstance(fact, n.Pushed) and not (fact.before == head and is_idle(d)):
        return _MOVED_ON
    if isinstance(fact, n.CiFailed):
        if not (fact.head == head and reacts_to_ci(d)):
            return _MOVED_ON
        if d.repairs >= d.policy.limits.max_attempts_per_tier or d.runs_spent >= d.policy.limits.max_runs:
            return "CI still fails, and the runs for that are used up; `revise` asks for another"
    return None


def apply_forge_event(
    journal: Journal, signal: Signed[n.ForgeMessage], signer: Principal | None, instruction: str
) -> None:
    d, fact = journal.delegation, signal.message.fact
    if signer != RELAY or signal.nonce in d.nonces:
        return journal.ignore(fact.kind, "it is not fresh news from our GitHub connection")
    if why := _objection(d, signal):
        # A head's CI has one nonce, and is as red when the delegation is idle again.
        is_final = not (why == _MOVED_ON and isinstance(fact, n.CiFailed))
        return journal.add(e.Ignored(kind=fact.kind, why=why, nonce=signal.nonce, is_final=is_final))
    was_idle = is_idle(d)
    journal.add(e.NewsRecorded(signal=signal))
    match fact:
        case n.Pushed(submission=None):
            journal.add(e.Blocked(reason=Impasse.HEAD_UNREADABLE, detail=fact.fault))
        case n.Pushed(submission=submission) if submission:
            intake.take_submission(journal, submission, instruction)
        case n.Closed() if was_idle:
            journal.add(e.Declined(by=fact.by))
        case n.Closed():
            decisions.cancel(journal, fact.by)
        case n.Merged() if was_idle or d.state is State.APPROVED:
            lease.conclude_stop(journal)
        case n.Merged():
            decisions.cancel(journal, fact.merge.by)
    return None
