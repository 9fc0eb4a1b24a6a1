"""Putting a plan before a person, and taking the person's edits."""

from idkmesh.domain.codes import BlockReason
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Blocked
from idkmesh.domain.evidence import counted
from idkmesh.domain.plan_events import PlanProposed
from idkmesh.domain.plans import Plan
from idkmesh.domain.reducer import Journal
from idkmesh.domain.text import dollars
from idkmesh.policy.plans.reading import read_plan


def awaiting_approval(d: Delegation) -> Blocked:
    assert d.plan_progress
    detail = (
        f"A plan of {counted(len(d.plan_progress.steps), 'step')} waits for your approval. The steps share a budget "
        f"of {dollars(d.plan_budget_usd)}, of which {dollars(d.cost_usd)} is spent."
    )
    return Blocked(reason=BlockReason.PLAN_PENDING, detail=detail)


def edited_plan(text: str) -> Plan:
    """The plan in a decision's text. Raises `Refused` if the text is not a valid plan."""
    try:
        return read_plan(text).plan
    except UsageError as error:
        raise Refused(str(error).rstrip(".")) from None


def record_edit(journal: Journal, text: str) -> None:
    journal.add(PlanProposed(plan=edited_plan(text)))
    journal.add(awaiting_approval(journal.delegation))
