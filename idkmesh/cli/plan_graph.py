"""Drawing a plan's graph in a terminal."""

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from idkmesh.cli.terminal import escape_controls, one_line
from idkmesh.domain.states import State
from idkmesh.presentation.plans import NOT_STARTED, PlanView, StepView, graph_rows

_STYLES = {State.FINISHED: "green", State.BLOCKED: "yellow", State.CANCELLED: "red", NOT_STARTED: "dim"}
_KEY_WIDTH, _TITLE_WIDTH = 16, 40


def render_plan(plan: PlanView) -> RenderableType:
    """The graph with each step's state and cost. Below it are the steps' texts, or later their evidence."""
    rows, width = graph_rows(plan.steps), min(max(len(step.key) for step in plan.steps), _KEY_WIDTH)
    lines: list[RenderableType] = [Text(f"Plan: {plan.headline}", "bold")]
    titles = [one_line(step.title, _TITLE_WIDTH) for step in plan.steps]
    for row, title, step in zip(rows, titles, plan.steps, strict=True):
        style = _STYLES.get(step.state, "cyan")
        line = Text.assemble(f"  {row}  ", (step.key.ljust(width), "bold"), f"  {title}")
        if plan.is_approved:
            line.pad_right(max(map(cell_len, titles)) - cell_len(title))
            line.append(f"  {step.status}", style).append(f"  {step.facts}" if step.facts else "", "dim")
        line.no_wrap, line.overflow = True, "ellipsis"
        lines.append(line)
    details = Table.grid(padding=(0, 2))
    details.add_column(style="bold")
    details.add_column(overflow="fold")
    for step in plan.steps:
        if text := _evidence(step) if plan.is_approved else _description(step):
            details.add_row(Text(f"  {step.key}"), Text(escape_controls(text).expandtabs(4)))
    return Group(*lines, *((Text(), details) if details.rows else ()))


def _description(step: StepView) -> str:
    after = step.after and f"After: {', '.join(step.after)}"
    return "\n".join(
        str(each) for each in (step.title, step.body, step.done and f"Done when: {step.done}", after) if each
    )


def _evidence(step: StepView) -> str:
    return "\n".join(filter(None, (step.delegation, step.summary)))
