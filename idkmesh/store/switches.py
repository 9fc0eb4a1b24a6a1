"""Switches that the ledger keeps for the whole installation, with the time at which each was last set."""

from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, delete, insert, select

from idkmesh.store.rows import stamp
from idkmesh.store.schema import switches

DRAIN = "drain"
"""While this is on, no new run starts."""
WAKE_QUEUES = "wake_queues"
"""Only its time matters: a new time asks the control worker to wake the queues."""

_NAMED = switches.c.name == bindparam("wanted")
_IS_ON = select(switches.c.is_on).where(_NAMED)
_SET_AT = select(switches.c.set_at).where(_NAMED)


def is_on(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(_IS_ON, {"wanted": name}))


def set_at(connection: Connection, name: str) -> str | None:
    at: str | None = connection.scalar(_SET_AT, {"wanted": name})
    return at


def turn(connection: Connection, name: str, on: bool) -> None:
    connection.execute(delete(switches).where(switches.c.name == name))
    connection.execute(insert(switches), {"name": name, "is_on": on, "set_at": stamp(datetime.now(UTC))})
