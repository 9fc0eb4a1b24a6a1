"""Totals for the outcomes report, computed in SQL from the ledger's summary columns without loading events."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, Select, Table, func, select

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.run_outcome import RunOutcome
from idkmesh.domain.states import ENDED_STATES, State
from idkmesh.policy import endings
from idkmesh.store.ledger import Ledger
from idkmesh.store.rows import stamp
from idkmesh.store.schema import delegations, runs
from idkmesh.store.scope import IS_TOP_LEVEL, Scope, in_scope

_d, _r = delegations.c, runs.c
_UNDER_WAY = [state for state in State if state not in (*ENDED_STATES, State.APPROVED)]
_COUNT = func.count().label("number")

_OPEN = (
    select(_d.state, _d.reason, _d.tier, _COUNT, func.min(_d.since).label("since"))
    .where(_d.state.in_(_UNDER_WAY))
    .group_by(_d.state, _d.reason, _d.tier)
)
_DAY = func.substr(_d.created_at, 1, 10).label("day")
_DAYS = select(
    _DAY,
    _d.state,
    _COUNT,
    func.sum(_d.cost_usd).label("cost_usd"),
    func.sum(_d.duplicates).label("duplicates"),
).group_by(_DAY, _d.state)
_WAITS = select(_d.waited_seconds).where(_d.waited_seconds > 0).order_by(_d.waited_seconds)
_KINDS = (_r.connection, _r.tier, _r.family, _r.failure, _r.verdict, _r.flaky, _r.review, _r.fate, _r.proof)
# A run that wrote acceptance tests or answered a question is no attempt at a change. Its cost is still included.
_NO_ATTEMPTS = (RunOutcome.WROTE_TESTS, RunOutcome.ANSWERED, RunOutcome.PLANNED)
# Nor is a run that a person cut short, or whose agent found that there is no change to make.
_NO_FAILURES = (FailureCode.INTERRUPTED, FailureCode.STOPPED, *endings.FINDINGS)
_ATTEMPTS = (
    func.count()
    .filter(
        func.coalesce(_r.fate, "").not_in(_NO_ATTEMPTS), func.coalesce(_r.failure, "").not_in(_NO_FAILURES)
    )
    .label("number")
)
_RUNS = (
    select(*_KINDS, _ATTEMPTS, func.sum(_r.cost_usd).label("cost_usd"))
    .where(_r.ended_at.is_not(None), _r.fate.is_distinct_from(RunOutcome.MOVED))
    .group_by(*_KINDS)
)

Group = Row[*tuple[Any, ...]]


@dataclass(frozen=True)
class Aggregates:
    """The grouped counts and sums that the outcomes report is built from."""

    open_now: list[Group]
    days: list[Group]
    waits: list[float]
    runs: list[Group]


def read_aggregates(
    ledger: Ledger, since: datetime | None, repository: str | None, scope: Scope = None
) -> Aggregates:
    """Query the totals.

    A run counts for the day on which its delegation was created, so that costs and outcomes match.
    """

    def among(table: Table, query: Select[*tuple[Any, ...]], since: datetime | None) -> list[Group]:
        if since:
            query = query.where(table.c.created_at >= stamp(since))
        if repository:
            query = query.where(table.c.repository == repository)
        if table is delegations:
            query = query.where(IS_TOP_LEVEL)
        return list(connection.execute(query.where(*in_scope(table, scope))))

    with ledger.database.reading() as connection:
        return Aggregates(
            open_now=among(delegations, _OPEN, None),
            days=among(delegations, _DAYS, since),
            waits=[seconds for (seconds,) in among(delegations, _WAITS, since)],
            runs=among(runs, _RUNS, since),
        )


def spend(connection: Connection, since: str, scope: Scope = None) -> dict[str, float]:
    """The cost, by connection, of the runs that have ended since the start of the day `since`."""
    query = select(_r.connection, func.sum(_r.cost_usd)).where(_r.ended_at >= since).group_by(_r.connection)
    return {name: round(cost, 6) for name, cost in connection.execute(query.where(*in_scope(runs, scope)))}
