"""Handles a person's decisions. A refused decision is recorded, and has no other effect."""

from collections.abc import Sequence
from typing import NamedTuple

from idkmesh.domain import events as e
from idkmesh.domain.codes import Action
from idkmesh.domain.connection import ConnectionProfile
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.domain.observation import Remains
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.reducer import Journal
from idkmesh.domain.signed import Decision, Signed
from idkmesh.domain.states import RunState, State
from idkmesh.policy.authority import Principal, denial, require_own
from idkmesh.policy.decision_table import DECISIONS, transition_of
from idkmesh.policy.lifecycle import before_run, lease
from idkmesh.policy.lifecycle.decision_guards import Transition, can_stop
from idkmesh.policy.lifecycle.earlier_runs import kept_by_cancelling
from idkmesh.policy.plans import approval


class DecisionAttachments(NamedTuple):
    """What a decision refers to in the artifact store."""

    policy: ProjectPolicy | None = None
    instruction: str = ""


def effect_of(d: Delegation, signal: Signed[Decision], signer: Principal | None) -> Transition:
    """Check the decision's signer, nonce and guard, and return its transition.

    Raises `Refused` with the reason.
    """
    decision, spec = signal.message, DECISIONS[signal.message.action]
    if why := denial(signer, spec.roles, d.policy):
        raise Refused(why)
    assert signer
    require_own(signer, d, signal.key)
    if decision.delegation != d.id:
        raise Refused("it was signed for another delegation")
    if signal.nonce in d.nonces:
        raise Refused("it was already used")
    if spec.needs_current_view and decision.subject != d.subject:
        raise Refused(f"it is about another candidate than the present one; see `idkmesh show {d.id}`")
    effect = transition_of(d, decision)
    if decision.action is Action.EDIT_PLAN:
        approval.edited_plan(decision.text)
    if spec.needs_current_view and decision.evidence != d.evidence:
        raise Refused(f"the delegation has moved on since it was signed; see `idkmesh show {d.id}`")
    return effect


def decide(
    journal: Journal,
    signal: Signed[Decision],
    signer: Principal | None,
    attachments: DecisionAttachments,
    connections: Sequence[ConnectionProfile],
) -> None:
    d, decision = journal.delegation, signal.message
    try:
        effect = effect_of(d, signal, signer)
    except Refused as refusal:
        if signer and signal.nonce not in d.nonces:
            # The sender is waiting for this refusal, so record it even past the limit on ignored messages.
            journal.add(e.Ignored(kind=decision.action, why=str(refusal), nonce=signal.nonce))
        else:
            journal.ignore(decision.action, str(refusal))
        return
    assert signer
    refreshed = attachments.policy if decision.action is Action.RETRY else None
    journal.add(
        e.DecisionRecorded(
            signal=signal, by=signer.name, then=effect.then, gates=effect.gates, policy=refreshed
        )
    )
    if decision.action is Action.CANCEL:
        kept = kept_by_cancelling(d)
        cancel(journal, signer.name, keeps=kept.id if kept else None)
    elif decision.action is Action.STOP:
        lease.request_stop(journal, signer.name)
    elif decision.action in (Action.SUBMIT, Action.REFRESH, Action.ADD_TESTS) and decision.submission:
        before_run.take_submission(journal, decision.submission, attachments.instruction)
    elif decision.action is Action.EDIT_PLAN:
        approval.record_edit(journal, decision.text)
    elif decision.action is Action.RECONCILE and decision.stopped:
        lease.record_stopped(journal, d.runs[-1], Remains(), connections)


def cancel(journal: Journal, by: str, *, is_unsigned: bool = False, keeps: str | None = None) -> None:
    """Record the request to cancel. A live run becomes cancelled later, once it is known to have stopped."""
    d = journal.delegation
    is_approved_here = d.state is State.APPROVED and d.approval and not d.source.hosted
    if not can_stop(d) or (is_unsigned and (d.can_be_resumed or is_approved_here)):
        return
    # A signed cancellation makes an earlier unsigned one final.
    if not d.cancelling or (d.resume_point and not is_unsigned):
        journal.add(e.CancelRequested(by=by, is_unsigned=is_unsigned, keeps=keeps))
    if d.candidate_run and d.pending_review and not d.pending_review.is_charged:
        journal.add(e.ReviewInterrupted(run=d.candidate_run.id))
    if not (run := d.live_run):
        lease.conclude_stop(journal)
    elif run.state is not RunState.CANCEL_REQUESTED:
        journal.add(e.StopRequested(run=run.id))
