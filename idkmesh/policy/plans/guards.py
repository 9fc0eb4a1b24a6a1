"""The guards of the decisions on a plan. Every command imports this module, so it may not import pydantic."""

from __future__ import annotations

from typing import TYPE_CHECKING

from idkmesh.domain.codes import Action, BlockReason, Rejection
from idkmesh.domain.errors import Refused
from idkmesh.domain.states import State
from idkmesh.policy.lifecycle.decision_guards import Transition, _require_waiting_for_person

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.signed import Decision


def approve_plan(d: Delegation, decision: Decision) -> Transition:
    if not (progress := d.plan_progress) or not progress.plan or progress.is_approved:
        raise Refused("no plan waits for approval")
    _require_waiting_for_person(d)
    return Transition(State.CREATED)


def ask_for_plan(d: Delegation, decision: Decision) -> Transition:
    _require_splittable(d)
    if d.plan_progress and d.plan_progress.records:
        raise Refused(f"its steps have started; change the others with `idkmesh edit-plan {d.id}`")
    return Transition(State.CREATED)


def edit_plan(d: Delegation, decision: Decision) -> Transition:
    _require_splittable(d)
    if d.reason == Rejection.HUMAN_GATE_PENDING and not d.runs:
        raise Refused(f"its gate comes first; open it with `idkmesh approve {d.id} --gate`")
    return Transition(None)


def _require_splittable(d: Delegation) -> None:
    _require_waiting_for_person(d)
    request = d.request
    if request.step:
        raise Refused(f"it is a step; split it in its plan with `idkmesh edit-plan {request.step.whole}`")
    if request.parent or request.race or request.work.is_question or request.parts:
        raise Refused("only a single task that changes files can be split into steps")
    if d.merged_parts or d.publication or d.state is not State.BLOCKED:
        raise Refused("it already has a whole change; ask for more with `revise`")


def for_whole(d: Delegation, decision: Decision) -> Transition | None:
    """The transition of an ordinary decision on a delegation with a plan, or None if the ordinary guard applies."""
    action, progress = decision.action, d.plan_progress
    if (
        action is Action.RETRY
        and decision.budget is not None
        and not progress
        and decision.delegation == d.id
    ):
        raise Refused("--budget is for a plan; one task's budget is `spend_usd_max` in idkmesh.toml")
    if action is Action.RETRY and d.reason == BlockReason.PLAN_PENDING and not decision.policy:
        raise Refused(f"it waits for `idkmesh approve {d.id} --plan`")
    if action is Action.APPROVE and d.reason == BlockReason.PLAN_PENDING and not d.candidate_run:
        raise Refused("it has no candidate; to start the steps of its plan, add --plan")
    if (
        action is Action.APPROVE
        and d.request.step
        and d.merged_parts
        and d.subject == d.merged_parts.work.digest
    ):
        raise Refused("its candidate only resolves the conflicts of earlier steps; its own work is not done")
    moves_base = action is Action.REFRESH or (
        decision.submission and decision.submission.base != d.source.base
    )
    if d.request.step and moves_base:
        raise Refused("a step keeps the base of its plan; `refresh` the whole once its steps are done")
    is_split = progress and progress.plan and not (progress.needs_planner or d.merged_parts)
    if action is Action.TELL and is_split:
        raise Refused(f"only its steps have agents; name one of those, which `idkmesh show {d.id}` lists")
    if not progress or not d.waits_for_steps:
        return None
    if action is Action.STOP and d.state is State.WAITING_FOR_STEPS:
        return Transition(None)
    if action is Action.RETRY:
        _require_waiting_for_person(d)
        return Transition(State.CREATED)
    if any(action in record.actions for record in progress.current.values()):
        return Transition(None)
    if action in (Action.REVISE, Action.SUBMIT):
        raise Refused(f"its steps are not finished; decide on a step, which `idkmesh show {d.id}` lists")
    return None
