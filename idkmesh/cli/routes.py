"""`route explain`, and the same table for `run --dry-run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.harmless_rule import offer_rule
from idkmesh.cli.options import Issue, Json, Task, TaskFile, task_from
from idkmesh.cli.terminal import console, escape_controls, one_line, print_json, say
from idkmesh.domain.errors import UsageError

if TYPE_CHECKING:
    from idkmesh.domain.request import Request
    from idkmesh.domain.work import WorkUnit
    from idkmesh.service.delegations.preview import Preview
    from idkmesh.service.installation import Installation

app = typer.Typer(help="See how a task would be routed.", no_args_is_help=True)


@app.command()
def explain(
    text: Task = None,
    file: TaskFile = None,
    issue: Issue = None,
    batch: Annotated[
        Path | None,
        typer.Option(help="A file of tasks: one JSON object on each line, with title, body and labels."),
    ] = None,
    label: Annotated[list[str] | None, typer.Option(help="A label of the task; may be repeated.")] = None,
    json: Json = False,
) -> None:
    """Say who may attempt a task, and why. It starts nothing, and needs no repository or config."""
    import asyncio

    from idkmesh.service.delegations.preview import Previewer
    from idkmesh.service.delegations.task_files import read_batch
    from idkmesh.service.installation import Installation

    if issue is not None:
        if text is not None or file or batch or label:
            raise UsageError("--issue has its own text and labels. Give nothing else beside it.")
        return asyncio.run(_explain_issue(issue, json=json))
    if batch and (text is not None or file or label):
        raise UsageError("--batch holds its own tasks and labels. Give nothing else beside it.")
    works = (
        read_batch(batch)
        if batch
        else [task_from(text, file).model_copy(update={"labels": tuple(label or ())})]
    )
    previewer = Previewer.around(Installation().registry, Path.cwd())

    async def explain_all() -> None:
        for work in works:
            _report(work, await previewer.preview(work), json=json, many=bool(batch))

    return asyncio.run(explain_all())


async def _explain_issue(issue: str, *, json: bool) -> None:
    from idkmesh.service.forge import issues
    from idkmesh.service.installation import Installation

    named = await issues.one(Installation(), Path.cwd(), issue)
    _report(named.request.work, await named.sync.preview(named.request.work), json=json, many=False)


async def print_dry_run(
    installation: "Installation",
    requests: list["Request"],
    *,
    json: bool,
    many: bool,
    budget: float | None = None,
) -> int:
    from idkmesh.service.delegations.preview import Previewer

    for first in requests[:1]:
        assert first.work.source
        previewer = Previewer.for_request(installation.ledger, installation.registry, first, budget)
        for request in requests:
            _report(request.work, await previewer.preview(request.work), json=json, many=many)
        say(f"\nThe base would be {first.work.source.base[:12]}. Nothing was started.", "dim", stderr=json)
    return 0


def _report(work: "WorkUnit", preview: "Preview", *, json: bool, many: bool) -> None:
    if json:
        print_json(preview.as_json())
    elif many:
        route, selected = preview.route, preview.admission.selected or "-"
        tier = route.required_capability_tier or "-"
        print(f"{tier:<3} {route.authority_mode:<22} {selected:<16} {one_line(work.title, 70)}")
    else:
        _print(preview)
        offer_rule(preview.route)


def _writer_text(preview: "Preview") -> str:
    if not (writer := preview.writer):
        return preview.no_writer or ""
    cost = f"up to ${writer.allowance_usd:.2f}" if writer.allowance_usd else "no charge"
    return f"written by {writer.connections[0]} ({cost})"


def _print(preview: "Preview") -> None:
    from rich.table import Table
    from rich.text import Text

    from idkmesh.domain.connection import Kind
    from idkmesh.presentation.event_text import route_facts

    why = "\n".join(one_line(line, 400) for line in preview.route.explanation)
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    for name, value in (
        route_facts(preview.route) | {"Acceptance tests": _writer_text(preview), "Why": why}
    ).items():
        if value:
            facts.add_row(name, Text(escape_controls(value)))
    console().print(facts)
    agents = {connection.name for connection in preview.connections if connection.kind is Kind.AGENT}
    if not agents:
        return say("\nNo agent is configured. `idkmesh init` finds installed agents.", "dim")
    decided = preview.admission
    table = Table("connection", "admission", "why", box=None, pad_edge=False)
    for name in decided.eligible:
        status = Text("selected", "bold green") if name == decided.selected else Text("eligible", "green")
        why = str(decided.prices.get(name, "no charge"))
        if name == decided.selected and decided.route_set and decided.route_set.reviewer:
            why += f"\nreviewed by {decided.priced(decided.route_set.reviewer)}"
        table.add_row(name, status, Text(why))
    for rejected in (each for each in decided.rejected if each.connection in agents):
        style = "yellow" if rejected.connection in decided.waiting_for else "red"
        table.add_row(
            rejected.connection,
            Text("\n".join(rejected.reasons), style),
            Text(escape_controls("\n".join(rejected.details))),
        )
    console().print()
    return console().print(table)
