"""Each delegation's current state, stored beside its events so that no read has to replay them."""

from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.store import search
from idkmesh.store.rows import run_rows, summary_row
from idkmesh.store.schema import census, delegations, runs

_BY_ID = delegations.c.id == bindparam("wanted")
_LOAD = select(delegations.c.snapshot, delegations.c.head).where(_BY_ID)
_SAVE = update(delegations).where(_BY_ID)
_SAVE_RUN = update(runs).where(runs.c.id == bindparam("wanted"))


def load(connection: Connection, delegation_id: str) -> tuple[Delegation, str]:
    """The delegation, and the digest of its last event."""
    if row := connection.execute(_LOAD, {"wanted": delegation_id}).first():
        return Delegation.model_validate_json(row.snapshot), row.head
    raise UsageError(f"No delegation has the id `{delegation_id}`.", FailureCode.NOT_FOUND)


def rivals(connection: Connection, d: Delegation) -> list[Delegation]:
    if not d.request.race:
        return []
    others = (delegations.c.group == d.request.group) & (delegations.c.id != d.id)
    snapshots = connection.scalars(select(delegations.c.snapshot).where(others))
    return [Delegation.model_validate_json(snapshot) for snapshot in snapshots]


def add(connection: Connection, d: Delegation, head: str, key: str) -> None:
    connection.execute(insert(delegations), _row(d, head) | {"key": key})
    search.add(connection, d.id, d.request.work.text)
    connection.execute(update(census).values(delegations=census.c.delegations + 1))


def save(connection: Connection, d: Delegation, head: str) -> None:
    connection.execute(_SAVE, _row(d, head) | {"wanted": d.id})


def _row(d: Delegation, head: str) -> dict[str, Any]:
    return summary_row(d) | {"head": head, "snapshot": d.model_dump_json()}


def save_runs(connection: Connection, d: Delegation, before: dict[str, dict[str, Any]]) -> None:
    for name, row in run_rows(d).items():
        if name not in before:
            connection.execute(insert(runs), row | {"id": name})
        elif row != before[name]:
            connection.execute(_SAVE_RUN, row | {"wanted": name})
