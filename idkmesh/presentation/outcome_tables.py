"""The outcomes report as titled tables, formatted for display or as CSV."""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from idkmesh.domain.outcomes import Outcomes
from idkmesh.domain.text import dollars, escape_controls, format_duration

TITLES: Mapping[str, str] = {
    "totals": "Totals",
    "queue_by_tier": "Queue by tier",
    "blocked_by_authority": "Blocked by authority",
    "blocked_otherwise": "Blocked for other reasons",
    "by_connection": "By connection",
    "by_tier": "By tier",
    "by_proof": "Acceptance by proof",
    "failures": "Failures and escalations",
    "waiting_on_people": "Waiting on people",
    "independent_review": "Independent review",
    "disagreement": "Disagreement",
    "families": "Model families",
    "days": "By day",
}
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Table:
    """One section of the outcomes report."""

    name: str
    rows: list[dict[str, Any]]
    is_record: bool
    """True for a table that has a single row, and so no column of row names."""

    @property
    def title(self) -> str:
        return TITLES[self.name]


def tables(outcomes: Outcomes) -> Iterator[Table]:
    parts = outcomes.model_dump(mode="json")
    for name in TITLES:
        is_record = isinstance(parts[name], dict)
        yield Table(name, [parts[name]] if is_record else parts[name], is_record)


def heading(column: str) -> str:
    return column.removesuffix("_usd").removesuffix("_seconds").replace("_", " ")


def figure(value: Any, column: str) -> str:
    """Format a value by its unit, which is taken from the column's name."""
    if value is None:
        return "-"
    if column.endswith("usd"):
        return dollars(value)
    if column.endswith("seconds"):
        return format_duration(value)
    if column.endswith("rate") or column.startswith("share"):
        return f"{value:.0%}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def as_csv(outcomes: Outcomes) -> str:
    """The report with one figure on each line, so that a single header serves every table."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("section", "name", "measure", "value"))
    scope = {
        "repository": as_text(outcomes.repository or "all"),
        "since": outcomes.since.isoformat(timespec="seconds") if outcomes.since else "",
        "until": outcomes.generated_at.isoformat(timespec="seconds"),
    }
    writer.writerows(("report", "", measure, value) for measure, value in scope.items())
    for table in tables(outcomes):
        for row in table.rows:
            cells = list(row.items())
            name = "" if table.is_record else as_text(cells.pop(0)[1])
            writer.writerows((table.name, name, measure, value) for measure, value in cells)
    return text.getvalue()


def as_text(cell: str) -> str:
    """Escape a cell that starts like a formula, which a spreadsheet would otherwise run."""
    cell = escape_controls(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
