"""A plan as a Markdown checklist, for an issue's status comment and for a pull request."""

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.states import State
from idkmesh.policy.forge.text import span
from idkmesh.presentation.plans import StepView, plan_of


def checklist(d: Delegation) -> str:
    if not (plan := plan_of(d)):
        return ""
    return f"**Plan**: {plan.headline}\n\n" + "\n".join(_item(step, plan.is_approved) for step in plan.steps)


def _item(step: StepView, is_approved: bool) -> str:
    after = f" after {span(', '.join(step.after), 200)}" if step.after else ""
    line = (
        f"- [{'x' if step.state == State.FINISHED else ' '}] {span(f'{step.key}: {step.title}', 250)}{after}"
    )
    if is_approved:
        return f"{line}: {step.status}" + (f", {span(step.facts)}" if step.facts else "")
    details = (
        (span(step.body, 400),) * bool(step.body),
        (f"Done when {span(step.done, 200)}",) * bool(step.done),
    )
    return "\n  - ".join((line, *(each for some in details for each in some)))
