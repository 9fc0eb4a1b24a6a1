"""The whole of a plan: getting its plan, starting each step when it is ready, and waiting for the results.

Nothing here schedules work. A step is created once the steps before it have finished, in the transaction that
finishes the last of them. From then on, admission queues it for a slot and for money like any other delegation.
"""

from collections.abc import Sequence
from dataclasses import replace

from idkmesh.domain import events as e
from idkmesh.domain import plan_events as p
from idkmesh.domain.codes import Action, Authority, BlockReason, Duty, FailureCode
from idkmesh.domain.connection import BATCH_BUDGET, Admission, Budget, ConnectionProfile
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.domain.jobs import Discovery
from idkmesh.domain.linked_journal import LinkedJournal
from idkmesh.domain.observation import Failed
from idkmesh.domain.plans import PlanProgress
from idkmesh.domain.reducer import Journal
from idkmesh.domain.states import State
from idkmesh.policy import admission
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.escalation import escalate
from idkmesh.policy.lifecycle import before_run, decisions, writers
from idkmesh.policy.lifecycle.holds import hold
from idkmesh.policy.plans import steps
from idkmesh.policy.plans.approval import awaiting_approval
from idkmesh.policy.plans.reading import read_plan

_NO_PLAN = Failed(code=FailureCode.CANDIDATE_MISSING, detail="The agent ended without writing a plan")


def record_planner(journal: Journal, found: Discovery, connections: Sequence[ConnectionProfile]) -> None:
    """Propose the plan that the planner wrote, or give the planner the reason why its plan is refused."""
    d, text = journal.delegation, found.remains.plan
    if d.state is not State.WORKER_COMPLETED or (run := d.runs[-1]).id != found.run:
        return
    remains = found.remains.model_copy(update={"plan": None})
    failure = _NO_PLAN.model_copy(update={"output": found.failure.output if found.failure else ""})
    try:
        if text:
            journal.add(p.PlanProposed(plan=read_plan(text).plan, run=run.id, remains=remains))
            journal.add(awaiting_approval(d))
            return
    except UsageError as error:
        detail = f"The plan was refused. {error}"
        failure = Failed(code=FailureCode.RESULT_NORMALIZATION_ERROR, detail=detail, output=text or "")
    journal.add(e.CandidateMissing(run=run.id, failure=failure.code, detail=failure.detail, remains=remains))
    journal.add(escalate(d, run, failure, connections, journal.now))


def held_by_steps(
    journal: Journal, connections: Sequence[ConnectionProfile], context: AdmissionContext
) -> bool:
    """Start or resume the steps of a queued whole. Returns False if the whole needs an agent of its own now."""
    d, progress = journal.delegation, journal.delegation.plan_progress
    if not progress or progress.needs_planner or d.merged_parts:
        return False
    assert d.route
    if context.closed_gates or d.route.authority_mode in (Authority.HUMAN_REQUIRED, Authority.DETERMINISTIC):
        journal.add(before_run.blocked_by_admission(d.route, Admission(), connections, context))
    elif not progress.is_approved:
        journal.add(awaiting_approval(d))
    elif not progress.is_complete:
        _plan_writer(journal, progress, connections, context)
        journal.add(p.StepsStarted())
    return True


def _plan_writer(
    journal: Journal,
    progress: PlanProgress,
    connections: Sequence[ConnectionProfile],
    context: AdmissionContext,
) -> None:
    """Plan the writer of acceptance tests for the whole task. The steps get none of their own."""
    d = journal.delegation
    assert d.route
    if d.writer or progress.records or not admission.has_test_writer(connections):
        return
    agents = admission.without_unasked_paid([c for c in connections if Duty.CHANGE in c.duties and c.enabled])
    if not agents or writers.why_not_wanted(before_run.work_with_notes(d), d.policy):
        return
    cheapest = min(agents, key=context.usd_per_run)
    for_other_steps = (len(progress.steps) - 1) * cheapest.cost_usd_per_run
    context = replace(
        context, budget_usd=min(context.budget_usd, d.plan_budget_usd - d.cost_usd - for_other_steps)
    )
    writers.record_choice(journal, writers.choose(d.route, connections, context, [cheapest]))


def held_by_whole(step: Journal, whole: Delegation) -> bool:
    """Make a step wait while its whole is routed again, or waits for a person's decision on the plan or a gate."""
    return not whole.waits_for_steps and hold(step, whole.id, f"its plan, {whole.id}, is not under way")


def shared_budget(whole: Delegation) -> Budget:
    """The money of a plan, which admission divides among its steps as it does a batch's among its tasks."""
    records = whole.plan_progress.records if whole.plan_progress else ()
    return Budget(
        limit=BATCH_BUDGET,
        cap=whole.plan_budget_usd - whole.held_for_writer_usd,
        spent=whole.cost_usd,
        reserved=sum(record.reserved_usd for record in records),
        highest_task_cost=max((record.cost_usd for record in records), default=0),
    )


def synchronise(tx: LinkedJournal) -> LinkedJournal:
    """Carry a change of a whole to its steps, or of a step to its whole. Returns the whole's journal."""
    if link := tx.delegation.request.step:
        steps.hand_result_to_whole(tx)
        _copy_state(tx, whole := tx.related(link.whole))
    else:
        _pass_decisions_on(whole := tx)
    _cancel_unwanted_steps(whole)
    if whole.delegation.waits_for_steps:
        _start_ready_steps(whole)
        _update_state(whole)
    return whole


def _progress(whole: Journal) -> PlanProgress:
    assert whole.delegation.plan_progress
    return whole.delegation.plan_progress


def _copy_state(step: Journal, whole: Journal) -> None:
    d = step.delegation
    before = next((each for each in _progress(whole).records if each.delegation == d.id), None)
    if (record := steps.record_of(d, is_replaced=bool(before and before.is_replaced))) != before:
        whole.add(p.StepUpdated(record=record))
    # The whole and its steps have one base. The test writer starts once the checks are known to run there.
    is_usable = d.baseline and not d.baseline.cannot_run and not d.awaits_baseline and d.runs
    if d.baseline and is_usable and not whole.delegation.baseline and whole.delegation.waits_for_steps:
        whole.add(e.BaseChecked(baseline=d.baseline))


def _pass_decisions_on(whole: LinkedJournal) -> None:
    for event in [each for each in whole.events if isinstance(each, e.DecisionRecorded)]:
        action = event.signal.message.action
        is_for_steps = action in steps.PASSED_ON and whole.delegation.waits_for_steps
        if not (is_for_steps or action in (Action.RETRY, Action.STOP)):
            continue
        if action is Action.STOP and _progress(whole).records and not whole.delegation.merged_parts:
            detail = f"{event.by} stopped its steps. Their work so far is kept, and `retry` goes on with it."
            whole.add(e.Blocked(reason=FailureCode.STOPPED, detail=detail))
        for record in _progress(whole).current.values():
            if not record.has_ended and steps.pass_on(event, step := whole.related(record.delegation)):
                _copy_state(step, whole)
                # Give an answer only to the first step that asks, because the whole shows that step's question.
                if action is Action.ANSWER:
                    break


def _cancel_unwanted_steps(whole: LinkedJournal) -> None:
    d = whole.delegation
    has_stopped = not d.is_open or d.cancelling or d.state is State.APPROVED
    for record in _progress(whole).records:
        if not record.has_ended and (has_stopped or record.is_replaced):
            step = whole.related(record.delegation)
            decisions.cancel(step, by=d.id, is_unsigned=d.resume_point is not None and not record.is_replaced)
            _copy_state(step, whole)


def _start_ready_steps(whole: LinkedJournal) -> None:
    progress = _progress(whole)
    finished = {part.key for part in progress.parts}
    for step in progress.steps:
        if step.key not in progress.current and finished.issuperset(step.after):
            whole.create_child(child := steps.create(whole, step))
            _copy_state(child, whole)


def _update_state(whole: Journal) -> None:
    """Block the whole only when none of its steps can go on without a person."""
    d, progress = whole.delegation, _progress(whole)
    if progress.is_complete:
        whole.add(p.StepsFinished())
    elif any(record.is_active for record in progress.current.values()):
        if d.state is State.BLOCKED:
            whole.add(p.StepsStarted())
    elif (detail := _why_stuck(progress)) != d.detail:
        whole.add(e.Blocked(reason=BlockReason.STEP_BLOCKED, detail=detail))


def _why_stuck(progress: PlanProgress) -> str:
    lines = [
        f"Step {record.key} ({record.delegation}) is {record.state}"
        + (
            f": {record.detail}"
            if record.reason
            else ". `retry` starts it again, and `edit-plan` can drop it."
        )
        for record in progress.current.values()
        if not record.part
    ]
    return "\n\n".join(lines)
