"""The part of the reducer that applies a person's decisions, and keeps the notes that they add to the task."""

from itertools import takewhile

from idkmesh.domain import events as e
from idkmesh.domain import plan_reducer
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import Action
from idkmesh.domain.conversation import SentMessage, message_number
from idkmesh.domain.delegation import Approval, Delegation, Landing, RetryPlan
from idkmesh.domain.run import Run
from idkmesh.domain.signed import Decision
from idkmesh.domain.states import RUN_TRANSITIONS, RunState, State, transition

_REVISION, _CONFLICT = "A revision is wanted: ", "The change was moved to a newer base. "


def record_decision(d: Delegation, event: e.DecisionRecorded) -> None:
    decision = event.signal.message
    if d.is_on_local_branch and d.branch and d.approved_work:
        d.made_branches = d.made_branches | {d.branch: d.approved_work.commit}
    if (
        d.state is State.APPROVED
        and not d.source.hosted
        and decision.action in (Action.REJECT, Action.CANCEL)
    ):
        d.approval = d.branch = None
    chosen = d.runs[decision.run - 1] if decision.run else d.candidate_run
    goes_back = chosen is not d.candidate_run
    if chosen and (goes_back or (decision.run and chosen is not d.runs[-1])):
        restore(d, chosen)
    d.nonces += (event.signal.nonce,)
    d.opened_gates += event.gates
    if event.policy:
        d.policy, d.baseline = event.policy, None
    if decision.action is Action.APPROVE and (goes_back or not d.is_in_review):
        _record_approval(d, decision, event.by)
    if decision.action is Action.STRIKE:
        d.struck_tests += (decision.text.strip(),)
    d.has_added_tests |= decision.action is Action.ADD_TESTS
    if decision.action is Action.ANSWER and not d.waits_for_steps:  # A whole passes the answer on to a step.
        _record_answer(d, decision.text)
    if decision.action is Action.TELL:
        _record_message(d, event.by, decision.text)
    if decision.action is Action.REVISE:
        _record_revision(d, decision.text)
    if decision.action in (Action.ANSWER, Action.REVISE, Action.TELL) and d.writer and d.writer.delegation:
        d.has_words_after_writer = True
    plan_reducer.apply_decision(d, decision)
    if event.then is State.CREATED:
        d.round_start, d.plan = len(d.runs), d.plan.model_copy(update={"not_before": None})
        if d.baseline and d.baseline.cannot_run:
            d.baseline = None
    if event.then and (resumed := d.resume_point):
        d.reason, d.detail, d.resume_point = resumed.reason, resumed.detail, None
    elif event.then:
        cancel_unanswered_run(d)


def _record_approval(d: Delegation, decision: Decision, by: str) -> None:
    run, earlier = d.candidate_run, d.landing
    assert run
    if decision.message or decision.branch:
        kept = earlier if earlier and not decision.message else Landing(run=run.id, message=decision.message)
        d.landing = kept.model_copy(update={"branch": decision.branch or (earlier and earlier.branch)})
    approval = Approval(
        by=by,
        run=run.id,
        override=decision.text if decision.override else None,
        test_changes=decision.test_changes and not run.is_verified,
    )
    if d.is_on_local_branch and d.approval and d.approval.run == run.id:
        # Approving the same run again only remakes its branch, so keep the first approval's record.
        approval = d.approval
    d.approval, d.branch = approval.model_copy(update={"commit": decision.commit}), None


def _record_answer(d: Delegation, text: str) -> None:
    run = d.runs[-1]
    pause = run.pause if run.is_paused else None
    if pause:
        run.pause = pause.model_copy(update={"answer": text})
    # Leave the plan's text out of the note: notes affect routing and go to later runs, and a plan is not part
    # of the task.
    asked = "You showed a plan." if pause and pause.is_plan else f"You asked: {run.question}"
    d.notes += (f"{asked}\nThe answer: {text}",)
    d.noted_after = len(d.runs) - run.is_paused


def _record_message(d: Delegation, by: str, text: str) -> None:
    message = SentMessage(
        number=len(d.messages) + 1,
        by=by,
        text=text,
        note=len(d.notes),
        after_runs=len(d.runs),
    )
    d.messages += (message,)
    d.notes += (message.for_agent.text,)
    # The run now works on the person's words too, so it must not be undone as a repair that made things worse.
    d.noted_after, d.plan = len(d.runs), d.plan.model_copy(update={"repair_of": None})


def record_delivery(d: Delegation, event: e.MessageDelivered) -> None:
    delivered = {"run": event.run, "delivered_at": event.at}
    d.messages = tuple(m.model_copy(update=delivered) if m.number == event.number else m for m in d.messages)
    if not d.undelivered:
        d.noted_after = d.runs.index(d.run(event.run))


def _record_revision(d: Delegation, text: str) -> None:
    candidate_run, plan = d.candidate_run, d.plan
    d.notes += (f"{_REVISION}{text}",)
    d.repairs, d.noted_after = 0, len(d.runs)
    restart_from(
        d,
        candidate_run.candidate if candidate_run and candidate_run.source.base == d.source.base else d.origin,
    )
    # Continue from a checkpoint that is newer than every candidate, so that paid work is not discarded.
    unfinished = takewhile(lambda run: not run.candidate, reversed(d.runs))
    if plan.start_from and any(run.checkpoint == plan.start_from for run in unfinished):
        d.plan = d.plan.model_copy(update={"start_from": plan.start_from, "context": plan.context})


def move_base(d: Delegation, event: e.BaseMoved) -> None:
    d.moved_base, d.baseline = event.base, None
    restart_from(d, event.conflicted)
    if event.conflicted:
        files = ", ".join(event.conflicts)
        d.notes += (f"{_CONFLICT}Resolve the conflict markers in: {files}",)
        d.noted_after = len(d.runs)


def restart_from(d: Delegation, work: CandidateReference | None, *context: str) -> None:
    d.origin, d.plan = work, RetryPlan(tier=d.plan.tier, avoid=d.plan.avoid, start_from=work, context=context)


def restore(d: Delegation, run: Run) -> None:
    """Make the run's candidate the present one again, with the base and the notes that it was made from."""
    d.restored_run, index = run.id, d.runs.index(run)
    if run.source.base != d.source.base:
        assert d.request.work.source
        d.moved_base = None if run.source.base == d.request.work.source.base else run.source.base
        d.baseline = None
    restart_from(d, run.candidate)
    d.messages = tuple(m if m.run else m.model_copy(update={"is_withdrawn": True}) for m in d.messages)
    # Each run keeps its own notes from here on, because the person can later return to any of them.
    notes = _notes_of(d, run)
    for place, each in enumerate(d.runs):
        each.notes = _notes_of(d, each)
        each.is_set_aside = place > index or each.notes != notes[: len(each.notes)]
    d.notes, d.noted_after = notes, min(d.noted_after, index)


def _notes_of(d: Delegation, run: Run) -> tuple[str, ...]:
    """The notes that the run's agent got, with the answers that it got while it worked.

    The list ends before the first revision, conflict or message that came later.
    """
    if run.notes is not None:
        return run.notes
    heard = d.notes_heard_by(run)
    answers = takewhile(
        lambda note: not (note.startswith((_REVISION, _CONFLICT)) or message_number(note)), d.notes[heard:]
    )
    return (*d.notes[:heard], *answers)


def cancel_unanswered_run(d: Delegation) -> None:
    if d.runs and d.runs[-1].state is RunState.WAITING_HUMAN and not d.live_run:
        d.runs[-1].state = transition(RUN_TRANSITIONS, d.runs[-1].state, RunState.CANCELLED)
