"""The part of the reducer that applies the events and decisions of plans and combinations."""

from typing import assert_never

from idkmesh.domain import plan_events as p
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import Action
from idkmesh.domain.connection import Admission
from idkmesh.domain.delegation import Delegation, RetryPlan, WriterOutcome
from idkmesh.domain.plans import Plan, PlanProgress, StepRecord, with_descendants
from idkmesh.domain.signed import Decision
from idkmesh.domain.states import State


def apply_request(d: Delegation) -> None:
    inherited = d.request.inherited
    d.opened_gates, d.shown_cases = inherited.opened_gates, inherited.shown_cases
    if inherited.written_tests:
        d.writer_outcome = WriterOutcome(tests=inherited.written_tests)
    if asked := d.request.plan:
        is_given = asked.plan is not None
        d.plan_progress = PlanProgress(
            plan=asked.plan, needs_planner=not is_given, is_approved=is_given, budget_usd=asked.budget_usd
        )


def apply_event(d: Delegation, event: p.PlanEvent) -> State | None:
    match event:
        case p.PlanProposed():
            _record_plan(d, event)
        case p.StepsStarted():
            d.admission = Admission()
            return State.WAITING_FOR_STEPS
        case p.StepUpdated():
            _record_step(d, event.record)
        case p.StepsFinished():
            assert d.plan_progress
            of_steps = (gate for record in d.plan_progress.current.values() for gate in record.opened_gates)
            d.opened_gates = tuple(dict.fromkeys((*d.opened_gates, *of_steps)))
            return State.QUEUED
        case p.PartsMerged():
            d.merged_parts = event.merged
            _start_afresh(d, event.merged.work)
        case p.ConflictsResolved():
            assert d.merged_parts
            work = d.run(event.run).candidate
            d.merged_parts = d.merged_parts.model_copy(update={"work": work, "is_resolved": True})
            _start_afresh(d, work)
            return State.CREATED
        case p.HandedOver():
            d.handed_to = event.to
            return State.FINISHED
        case _:
            assert_never(event)
    return None


def apply_decision(d: Delegation, decision: Decision) -> None:
    """Apply what a decision means for the delegation's plan."""
    if decision.action is Action.PLAN:
        d.plan_progress = d.plan_progress or PlanProgress()
        d.notes += (f"About the plan: {decision.text}",) if decision.text else ()
    if not (progress := d.plan_progress):
        return
    if decision.budget is not None:
        _update(d, budget_usd=decision.budget)
    if decision.action is Action.APPROVE_PLAN:
        _update(d, is_approved=True, needs_planner=False)
    elif decision.action is Action.PLAN or (decision.action is Action.REVISE and not progress.is_approved):
        _update(d, needs_planner=True)
        _start_afresh(d, None)
    elif decision.action is Action.RETRY:
        _replace_steps(d, {key for key, each in progress.current.items() if each.has_ended and not each.part})


def _update(d: Delegation, **fields: object) -> None:
    assert d.plan_progress
    d.plan_progress = d.plan_progress.model_copy(update=fields)


def _start_afresh(d: Delegation, work: CandidateReference | None) -> None:
    """Let the next run start from `work`, with none of the attempts, tier or feedback of earlier runs."""
    d.origin, d.plan, d.round_start = work, RetryPlan(start_from=work), len(d.runs)


def _record_plan(d: Delegation, event: p.PlanProposed) -> None:
    d.plan_progress = d.plan_progress or PlanProgress()
    _replace_steps(d, _changed_steps(d.plan_progress, event.plan))
    _update(d, plan=event.plan, needs_planner=False, is_approved=False)
    if event.run:
        run = d.run(event.run)
        run.artifacts, run.summary = event.remains.artifacts, event.remains.summary
        _update(d, planner_run=event.run)
    _start_afresh(d, None)


def _changed_steps(progress: PlanProgress, plan: Plan) -> set[str]:
    """The keys of the steps that `plan` drops or edits, and of those that build on them."""
    return with_descendants(progress.steps, (step.key for step in progress.steps if step not in plan.steps))


def _replace_steps(d: Delegation, keys: set[str]) -> None:
    assert d.plan_progress
    records = d.plan_progress.records
    _update(
        d, records=tuple(r.model_copy(update={"is_replaced": True}) if r.key in keys else r for r in records)
    )


def _record_step(d: Delegation, record: StepRecord) -> None:
    assert d.plan_progress
    records = {each.delegation: each for each in (*d.plan_progress.records, record)}
    _update(d, records=tuple(records.values()))
