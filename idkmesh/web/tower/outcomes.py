"""The outcomes, as charts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from math import ceil
from pathlib import PurePath
from typing import Annotated

from fastapi import Query, Response

from idkmesh.domain.outcomes import Day, Outcomes
from idkmesh.presentation.outcome_tables import TITLES, as_csv
from idkmesh.service.delegations.outcomes import outcomes
from idkmesh.store.summaries import repositories
from idkmesh.web.authentication import Authenticated
from idkmesh.web.thread_offload import in_thread
from idkmesh.web.tower.base import page_router
from idkmesh.web.tower.rendering import page

PERIODS = {7: "7 days", 30: "30 days", 90: "90 days", 0: "All time"}
FEWEST_COLUMNS, MOST_COLUMNS = 7, 45

router = page_router()

Days = Annotated[int, Query(ge=0, le=36_500)]


@dataclass(frozen=True)
class Column:
    """One column of the chart: the outcomes of one day, or of several adjacent days."""

    first: date
    last: date
    days: Sequence[Day]

    def total(self, name: str) -> int:
        return sum(getattr(day, name) for day in self.days)

    @property
    def size(self) -> int:
        return sum(map(self.total, ("accepted", "not_accepted", "open")))


def columns(found: Outcomes) -> list[Column]:
    """Columns for the whole period, including days without work. In a long period, each spans several days."""
    today, known = found.generated_at.date(), {day.day: day for day in found.days}
    first = found.since.date() if found.since else min([*known, today - timedelta(FEWEST_COLUMNS - 1)])
    width = ceil(((today - first).days + 1) / MOST_COLUMNS)
    dates = [first + timedelta(offset) for offset in range((today - first).days + 1)]
    spans = (dates[start : start + width] for start in range(0, len(dates), width))
    return [Column(span[0], span[-1], [known[day] for day in span if day in known]) for span in spans]


@router.get("/outcomes")
@in_thread
def show(visit: Authenticated, days: Days = 30, repository: str = "") -> Response:
    found = outcomes(visit.installation.ledger, days, repository or None, visit.caller.scope)
    return page(
        visit,
        "outcomes.html",
        o=found,
        titles=TITLES,
        columns=columns(found),
        days=days,
        periods=PERIODS,
        repositories=repositories(visit.installation.ledger.database, visit.caller.scope),
    )


@router.get("/outcomes.csv")
@in_thread
def download(visit: Authenticated, days: Days = 30, repository: str = "") -> Response:
    text = as_csv(outcomes(visit.installation.ledger, days, repository or None, visit.caller.scope))
    name = re.sub(
        r"[^A-Za-z0-9]+", "-", f"{PurePath(repository).name} {f'{days} days' if days else 'all time'}"
    )
    saved_as = {"Content-Disposition": f'attachment; filename="idkmesh-outcomes-{name.strip("-")}.csv"'}
    return Response(text, media_type="text/csv", headers=saved_as)
