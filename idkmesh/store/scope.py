"""Limiting a ledger query to the repositories that a caller may see."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Table, select

from idkmesh.domain.states import State
from idkmesh.store.schema import delegations

Scope = Sequence[str] | None
"""Repositories, spelled as in `Source.repository`. None means all, and an empty sequence means none."""


_all = delegations.alias()
# Filtering by row number lets a query use its covering index, and not read each long row for `parent`.
IS_TOP_LEVEL = delegations.c.number.not_in(select(_all.c.number).where(_all.c.parent > ""))
IS_LISTED = IS_TOP_LEVEL | (delegations.c.state == State.BLOCKED)
"""A child is shown as part of its parent. It is listed only while an unknown outcome blocks it."""


def in_scope(table: Table, scope: Scope) -> list[ColumnElement[bool]]:
    """The `where` conditions that limit a query on `table` to the scope."""
    return [] if scope is None else [table.c.repository.in_(scope)]
