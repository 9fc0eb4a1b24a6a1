"""A step's delegation: how the whole creates it, when its result is taken, and what the whole records of it.

A step has the person's base and the whole's policy, and only its files start from the results of earlier steps. So
results that nobody has approved never decide the setup's hosts, the checks or the tests that a step is judged by.
"""

from contextlib import suppress

from idkmesh.domain import events as e
from idkmesh.domain import plan_events as p
from idkmesh.domain.codes import Action, Verdict
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.domain.evidence import Concern, Ground, clipped
from idkmesh.domain.plans import (
    STEP_PREFIX,
    MergedParts,
    Part,
    PlanStep,
    StepLink,
    StepRecord,
    tips_of,
    with_ancestors,
)
from idkmesh.domain.reducer import Journal
from idkmesh.domain.request import Inherited, Request
from idkmesh.domain.run import Run
from idkmesh.domain.signed import Decision, Signed, Start
from idkmesh.domain.states import ENDED_STATES, RunState, State
from idkmesh.policy.commit_message import closed_by
from idkmesh.policy.decision_table import transition_of
from idkmesh.policy.lifecycle import lease
from idkmesh.policy.plans import instructions
from idkmesh.policy.verdicts.findings import TABLE

PASSED_ON = (Action.OPEN_GATE, Action.ANSWER)
"""The decisions that a waiting whole only passes on to its steps. `retry` and `stop` act on the whole too."""
_FILES_LISTED = 12
_DETAIL_BYTES = 2000
_VERIFYING = (State.WORKER_COMPLETED, State.CANDIDATE_READY, State.VERIFICATION_PENDING, State.VERIFIED)
# The whole records only these coarse states, so that a step adds few events to it.
_RECORDED_STATES = {
    **dict.fromkeys((State.CREATED, State.QUEUED), State.QUEUED),
    **dict.fromkeys((State.ADMITTED, State.DISPATCHED), State.WAITING_FOR_AGENT),
    **dict.fromkeys(_VERIFYING, State.VERIFICATION_PENDING),
}


def create(whole: Journal, step: PlanStep) -> Journal:
    """The delegation of a step whose earlier steps have all finished."""
    d, progress = whole.delegation, whole.delegation.plan_progress
    assert progress and progress.plan and d.route
    inputs = with_ancestors(progress.parts, step.after)
    link = StepLink(
        whole=d.id,
        key=step.key,
        context=instructions.context_of_step(d, step),
        external_processing=d.route.requirements.external_processing,
        closes=closed_by(d.request.work) if step is progress.steps[-1] else (),
        accepted=tuple(concern for part in inputs for concern in progress.current[part.key].accepted),
    )
    text = {"title": step.title, "body": instructions.body_of(step), "labels": (), "issue": None}
    request = Request(
        work=d.request.work.model_copy(update=text | {"source": d.source}),
        policy=d.policy,
        connection=d.request.connection,
        # What fails on the base may be another step's job. The whole must still fix it.
        ignore_failing=True,
        batch=d.request.batch,
        step=link,
        parts=inputs,
        inherited=Inherited(opened_gates=d.opened_gates),
    )
    # The whole's signed start message authorises the step. The id and the nonce do not depend on timing, so the
    # step's dispatch ids stay the same after the ledger is restored from a backup.
    message = Start(delegation=_new_id(d, progress.steps.index(step) + 1), request=request.fingerprint())
    start = Signed[Start](message=message, key="", nonce=d.start.nonce, signature="")
    child = Journal.begin(e.Created(request=request, start=start, by=d.id), whole.now)
    if len(tips := tips_of(inputs)) == 1:
        child.add(p.PartsMerged(merged=MergedParts(parts=inputs, work=tips[0].work)))
    return child


def _new_id(whole: Delegation, number: int) -> str:
    assert whole.plan_progress
    taken = {record.delegation for record in whole.plan_progress.records}
    suffixes = ("", *(f"-{again + 2}" for again in range(len(taken))))
    return next(
        name for each in suffixes if (name := f"{STEP_PREFIX}{number}{each}-of-{whole.id}") not in taken
    )


def hand_result_to_whole(step: Journal) -> None:
    """Hand the step's verified or approved candidate to its whole. An ordinary delegation would ask a person here."""
    d, run = step.delegation, step.delegation.candidate_run
    assert d.request.step
    if not run or d.cancelling:
        return
    if d.state in (State.AWAITING_HUMAN_DECISION, State.APPROVED) or _has_only_accepted_doubts(step, run):
        is_resolution = d.merged_parts and d.merged_parts.has_open_conflicts
        step.add(p.ConflictsResolved(run=run.id) if is_resolution else p.HandedOver(to=d.request.step.whole))


def _concerns(run: Run) -> tuple[Concern, ...]:
    concerns = run.verification.concerns if run.verification else ()
    return tuple(each for each in concerns if TABLE[each.ground].verdict is not Verdict.PASSED)


def _doubts(run: Run) -> tuple[Concern, ...]:
    """The concerns that need a person. The base's own failures do not, because the whole is checked for them."""
    return tuple(each for each in _concerns(run) if each.ground is not Ground.IGNORED_FAILURES)


def _has_only_accepted_doubts(step: Journal, run: Run) -> bool:
    """Whether a person accepted each of the doubts, if any, in an earlier step whose change this one contains."""
    d = step.delegation
    assert d.request.step
    if d.reason != Verdict.INCONCLUSIVE or not run.reroute or not _concerns(run):
        return False
    needs_more = d.closed_gates(run.reroute) or run.reroute.requirements.independent_review
    return not needs_more and all(doubt in d.request.step.accepted for doubt in _doubts(run))


def pass_on(event: e.DecisionRecorded, step: Journal) -> bool:
    """Apply a decision on the whole to one of its steps, if it fits there. Returns whether it did."""
    with suppress(Refused):
        effect = transition_of(step.delegation, event.signal.message)
        step.add(event.model_copy(update={"then": effect.then, "gates": effect.gates}))
        if event.signal.message.action is Action.STOP:
            lease.request_stop(step, event.by)
        return True
    return False


def _fitting_actions(d: Delegation) -> tuple[Action, ...]:
    fitting = []
    for action in PASSED_ON:
        trial = Decision(delegation=d.id, action=action, subject=d.subject, evidence=d.evidence, text="?")
        with suppress(Refused):
            transition_of(d, trial)
            fitting.append(action)
    return tuple(fitting)


def record_of(d: Delegation, *, is_replaced: bool = False) -> StepRecord:
    assert d.request.step
    record = StepRecord(
        key=d.request.step.key,
        delegation=d.id,
        state=_RECORDED_STATES.get(d.state, d.state),
        reason=d.reason,
        detail=d.detail and clipped(d.detail, _DETAIL_BYTES),
        actions=() if d.state in ENDED_STATES else _fitting_actions(d),
        connection=d.reservation.connection.name
        if d.reservation
        else d.runs[-1].connection
        if d.runs
        else None,
        runs=len(d.runs),
        cost_usd=d.cost_usd,
        reserved_usd=d.reserved_usd,
        is_live=d.live_run is not None,
        is_stopping=d.live_run is not None and d.live_run.state is RunState.CANCEL_REQUESTED,
        is_replaced=is_replaced,
    )
    return record.model_copy(update=_result_of(d)) if d.state is State.FINISHED else record


def _result_of(d: Delegation) -> dict[str, object]:
    run, merged = d.candidate_run, d.merged_parts
    assert d.request.step and run and run.candidate and run.manifest
    part = Part(
        key=d.request.step.key,
        title=d.request.work.title,
        after=tuple(each.key for each in tips_of(d.request.parts)),
        base=run.source.base,
        work=run.candidate,
        families=run.profile.families,
        resolution=merged.work if merged and merged.is_resolved else None,
    )
    diff = run.manifest.summary
    return {
        "part": part,
        "summary": clipped(run.verification.summary, _DETAIL_BYTES) if run.verification else "",
        "diff": diff.model_copy(update={"listed": diff.listed[:_FILES_LISTED]}),
        "rewritten_tests": run.manifest.rewritten_tests,
        "accepted": _doubts(run),
        "accepted_by": d.approval.by if d.approval and not run.is_verified else None,
        "opened_gates": d.opened_gates,
    }
