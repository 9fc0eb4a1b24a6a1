"""Limiting a ledger query to the repositories that a caller may see."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Table

Scope = Sequence[str] | None
"""Repositories, spelled as in `Source.repository`. None means all, and an empty sequence means none."""


def in_scope(table: Table, scope: Scope) -> list[ColumnElement[bool]]:
    """The `where` conditions that limit a query on `table` to the scope."""
    return [] if scope is None else [table.c.repository.in_(scope)]
