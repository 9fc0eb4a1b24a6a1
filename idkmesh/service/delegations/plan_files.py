"""Turning a plan that a person supplies into a request."""

import math
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.domain.evidence import counted
from idkmesh.domain.plans import MAX_PLAN_CHARACTERS, PlanRequest
from idkmesh.domain.work import WorkUnit, work_from
from idkmesh.policy.plans.reading import WrittenPlan, read_plan
from idkmesh.store.config import read_text


def read_plan_text(file: Path) -> str:
    return read_text(Path("/dev/stdin") if str(file) == "-" else file, MAX_PLAN_CHARACTERS)


def plan_request(file: Path | None, budget_usd: float | None) -> tuple[PlanRequest, WorkUnit | None]:
    """The request for the plan in `file`, or else for an agent's plan, and the task that the file describes."""
    if not math.isfinite(budget_usd or 0):
        raise UsageError("--budget must be a number of dollars, such as 20.")
    if not file:
        return PlanRequest(budget_usd=budget_usd), None
    written = _read(file)
    task = written.task or f"Carry out a plan of {counted(len(written.plan.steps), 'step')}"
    return PlanRequest(plan=written.plan, budget_usd=budget_usd), work_from(task)


def _read(file: Path) -> WrittenPlan:
    text = read_plan_text(file)
    try:
        return read_plan(text)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
