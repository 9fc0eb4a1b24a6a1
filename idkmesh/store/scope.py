"""The conditions that limit a list of delegations: what is listed, what waits, and what a caller may see."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Table, select

from idkmesh.domain.codes import BlockReason
from idkmesh.domain.states import NEEDS_A_PERSON, State
from idkmesh.store.schema import delegations

Scope = Sequence[str] | None
"""Repositories, spelled as in `Source.repository`. None means all, and an empty sequence means none."""


_all = delegations.alias()
# Matches delegations that have no parent. The filter uses row numbers, so that a query can be answered from indexes
# without reading each large row for its `parent`.
IS_TOP_LEVEL = delegations.c.number.not_in(select(_all.c.number).where(_all.c.parent > ""))
IS_LISTED = IS_TOP_LEVEL | (delegations.c.state == State.BLOCKED)
"""Matches the delegations that lists show: those with no parent, and any child that is blocked.

Other children are shown only as part of their parent.
"""
# Written as one `IN` and a filter, because an `OR` of the two cases could not be answered from one index.
IS_WAITING = delegations.c.state.in_([*sorted(NEEDS_A_PERSON), State.CANCELLED]) & (
    (delegations.c.state != State.CANCELLED) | (delegations.c.reason == BlockReason.REVISION_CANCELLED)
)
"""Matches the delegations that wait for a person, including those that keep a candidate after a cancelled revision."""


def in_scope(table: Table, scope: Scope) -> list[ColumnElement[bool]]:
    """The `where` conditions that limit a query on `table` to the scope."""
    return [] if scope is None else [table.c.repository.in_(scope)]
