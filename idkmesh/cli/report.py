"""`idkmesh report`: the results and cost of past delegations."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Json, RepositoryFilter, stored_name
from idkmesh.cli.terminal import console, one_line, print_json, say
from idkmesh.domain.errors import UsageError

if TYPE_CHECKING:
    from idkmesh.presentation.outcome_tables import Table

_DAYS_SHOWN = 14


def report(
    days: Annotated[
        int | None,
        typer.Option(min=1, max=36_500, metavar="N", help="Only delegations of the last N days (UTC)."),
    ] = None,
    repository: RepositoryFilter = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV on standard output.")] = False,
    json: Json = False,
) -> None:
    """Report outcomes: what was verified and accepted, what it cost, and what waits."""
    from idkmesh.presentation.outcome_tables import as_csv, tables
    from idkmesh.service.delegations.outcomes import outcomes
    from idkmesh.service.installation import Installation

    if csv and json:
        raise UsageError("Give either --csv or --json.")
    found = outcomes(Installation().ledger, days, stored_name(repository) if repository else None)
    if json:
        print_json(found.model_dump(mode="json"))
    elif csv:
        sys.stdout.write(as_csv(found))
    elif not found.totals.delegations and not found.queue_by_tier:
        say(
            f"No delegations to report on in {found.repository}. Without --repository, every one counts."
            if repository
            else 'No delegations to report on. Start one with `idkmesh run "TASK"`.'
        )
    else:
        period = f"since {found.since:%Y-%m-%d}" if found.since else "of all time"
        say(f"Outcomes {period}, in {found.repository or 'every repository'}", "bold")
        for table in tables(found):
            _print(table)


def _print(table: "Table") -> None:
    from rich.padding import Padding
    from rich.table import Table as Grid

    from idkmesh.presentation.outcome_tables import figure, heading

    rows = table.rows[-_DAYS_SHOWN:] if table.name == "days" else table.rows
    say(f"\n{table.title}" + (f" (the last {len(rows)})" if len(rows) < len(table.rows) else ""), "bold")
    if not rows:
        return say("  none", "dim")
    cells = [[one_line(figure(value, column)) for column, value in row.items()] for row in rows]
    headings = list(map(heading, rows[0]))
    if table.is_record:
        cells, headings = [list(pair) for pair in zip(headings, cells[0], strict=True)], ["", ""]
    grid = Grid(box=None, pad_edge=False, show_header=not table.is_record, header_style="dim")
    for index, title in enumerate(headings):
        grid.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in cells:
        grid.add_row(*row)
    return console().print(Padding(grid, (0, 0, 0, 2), expand=False))
