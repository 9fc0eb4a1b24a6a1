"""A delegation with a pull request: when to publish, and how events from the forge change it."""

from idkmesh.domain import events as e
from idkmesh.domain import forge_events as n
from idkmesh.domain.codes import BlockReason
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.hosted import Push
from idkmesh.domain.reducer import Journal
from idkmesh.domain.signed import Signed
from idkmesh.domain.states import NEEDS_A_PERSON, State
from idkmesh.policy.authority import FORGE_KEY, Principal
from idkmesh.policy.lifecycle import before_run, decisions, lease

_MOVED_ON = "the delegation has moved on since"
_STUCK = (BlockReason.BRANCH_NOT_MADE, BlockReason.BASE_OUTDATED, BlockReason.HEAD_UNREADABLE)


def needs_publishing(d: Delegation) -> bool:
    """Whether the forge lacks a branch, pull request or commit status that it should have."""
    run, hosted, publication = d.candidate_run, d.source.hosted, d.publication
    if not hosted or not run or not run.candidate:
        return False
    if d.state is State.APPROVED:
        return not d.branch
    if d.state not in NEEDS_A_PERSON or d.live_run or d.reason in _STUCK or not run.verification:
        return False
    if publication and publication.candidate == run.candidate.commit:
        return publication.verdict != run.verification.verdict
    # A push runs the repository's CI, which can read its secrets. So push only after approval, unless draft
    # pull requests are enabled.
    agent_opened_it = run.candidate.pull_request and not publication
    return bool(agent_opened_it or (hosted.drafts and d.state is State.AWAITING_HUMAN_DECISION))


def unfinished_push(d: Delegation) -> Push | None:
    """Our push to the existing pull request, if it was begun and its end is not recorded. It may have arrived."""
    push, known = d.publishing, d.publication
    if not push or not known or push.head == known.pull_request.head_sha:
        return None
    commits = [run.candidate.commit for run in reversed(d.runs) if run.candidate]
    newest = next((commit for commit in commits if commit in (push.candidate, known.candidate)), None)
    return push if newest != known.candidate else None


def is_idle(d: Delegation) -> bool:
    """Whether no run or push of ours is in progress, so that any new head is somebody else's push."""
    return d.is_in_review or (d.state in NEEDS_A_PERSON and not d.live_run and not needs_publishing(d))


def head_is_current_candidate(d: Delegation) -> bool:
    """Whether the pull request's head is the current candidate, and its verdict is posted."""
    run, publication = d.candidate_run, d.publication
    return bool(
        run and run.candidate and publication and publication.candidate == run.candidate.commit and is_idle(d)
    )


def reacts_to_ci(d: Delegation) -> bool:
    return head_is_current_candidate(d) and d.state is not State.BLOCKED


def _reason_to_ignore(d: Delegation, signal: Signed[n.ForgeMessage]) -> str | None:
    event, head = signal.message.fact, d.publication and d.publication.pull_request.head_sha
    if signal.message.delegation != d.id or not d.source.hosted:
        return "it was signed for another delegation"
    if d.has_ended or d.merge:
        return f"it is already {'merged' if d.merge else d.state}"
    if isinstance(event, n.Pushed) and not (event.before == head and is_idle(d)):
        return _MOVED_ON
    if isinstance(event, n.CiFailed):
        if not (event.head == head and reacts_to_ci(d)):
            return _MOVED_ON
        if d.repairs >= d.policy.limits.max_attempts_per_tier or d.runs_spent >= d.policy.limits.max_runs:
            return "CI still fails, and the runs for that are used up; `revise` asks for another"
    return None


def apply_forge_event(
    journal: Journal, signal: Signed[n.ForgeMessage], signer: Principal | None, instruction: str
) -> None:
    d, event = journal.delegation, signal.message.fact
    if signer != FORGE_KEY or signal.nonce in d.nonces:
        return journal.ignore(event.kind, "it is a repeat, or is not signed with the forge key")
    if why := _reason_to_ignore(d, signal):
        # Leave a CI failure's nonce unused, so that it can be sent again once the delegation is idle.
        is_final = not (why == _MOVED_ON and isinstance(event, n.CiFailed))
        return journal.add(e.Ignored(kind=event.kind, why=why, nonce=signal.nonce, is_final=is_final))
    was_idle = is_idle(d)
    journal.add(e.ForgeEventRecorded(signal=signal))
    match event:
        case n.Pushed(submission=None):
            journal.add(e.Blocked(reason=BlockReason.HEAD_UNREADABLE, detail=event.fault))
        case n.Pushed(submission=submission) if submission:
            before_run.take_submission(journal, submission, instruction)
        case n.Closed() if was_idle:
            journal.add(e.Declined(by=event.by))
        case n.Closed():
            decisions.cancel(journal, event.by)
        case n.Merged() if was_idle or d.state is State.APPROVED:
            lease.conclude_stop(journal)
        case n.Merged():
            decisions.cancel(journal, event.merge.by)
    return None
