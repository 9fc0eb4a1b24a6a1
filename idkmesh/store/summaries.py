"""Plain rows about delegations. Reading them needs none of the domain's models, so `list` starts quickly."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select

from idkmesh.domain.states import State
from idkmesh.store import search
from idkmesh.store.database import Database
from idkmesh.store.schema import delegations
from idkmesh.store.scope import IS_LISTED, IS_WAITING, Scope, in_scope

_SUMMARY = (
    "id",
    "state",
    "reason",
    "proof",
    "title",
    "repository",
    "tier",
    "connection",
    "cost_usd",
    "created_at",
    "since",
)


def summaries(
    database: Database,
    states: Sequence[State] = (),
    limit: int | None = None,
    group: str | None = None,
    *,
    with_children: bool = False,
    only_waiting: bool = False,
    repository: str | None = None,
    words: str | None = None,
) -> list[dict[str, Any]]:
    """Summary rows of the delegations that match, newest first."""
    query = select(*(delegations.c[name] for name in _SUMMARY)).order_by(delegations.c.number.desc())
    query = query.where(*search.matching(repository, words))
    if not with_children:
        query = query.where(IS_LISTED)
    if only_waiting:
        query = query.where(IS_WAITING)
    if group:
        query = query.where(delegations.c.group == group)
    if states:
        query = query.where(delegations.c.state.in_(states))
    with database.reading() as connection:
        rows = connection.execute(query.limit(limit)).all()
    return [dict(zip(_SUMMARY, row, strict=True)) for row in rows]


def repositories(database: Database, scope: Scope = None) -> list[str]:
    """The repositories that have delegations, with the most recently used first."""
    query = (
        select(delegations.c.repository)
        .group_by(delegations.c.repository)
        .order_by(func.max(delegations.c.number).desc())
    )
    with database.reading() as connection:
        return list(connection.scalars(query.where(*in_scope(delegations, scope))))
