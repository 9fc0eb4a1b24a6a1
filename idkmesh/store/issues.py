"""The delegations that were started from issues on a forge."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from idkmesh.domain.codes import UNDOABLE_CANCELLATIONS, FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.domain.states import ENDED_STATES
from idkmesh.store.schema import delegations

_c = delegations.c
_UNENDED = _c.state.not_in(ENDED_STATES) | _c.reason.in_(UNDOABLE_CANCELLATIONS)


class Followed(NamedTuple):
    """A delegation whose issue the forge poller must watch. `head` is the digest of its last event."""

    id: str
    repository: str
    issue: int
    head: str


def holder(connection: Connection, new: Delegation) -> str | None:
    """The id of the delegation that is already working on the same issue as `new`, if any.

    An issue can have only one unfinished delegation at a time.
    """
    if not new.source.hosted:
        return None
    same = (_c.issue == new.request.work.issue, _c.project == new.source.project)
    found: str | None = connection.scalar(select(_c.id).where(*same, _UNENDED))
    return found


def taken_by(holder: str) -> Refused:
    return Refused(f"{holder} already has this issue. Finish or cancel that first.", FailureCode.CONFLICT)


def latest(connection: Connection, project: str, issue: int) -> str | None:
    query = select(_c.id).where(_c.issue == issue, _c.project == project).order_by(_c.number.desc())
    found: str | None = connection.scalar(query.limit(1))
    return found


def followed(connection: Connection, ended_after: str) -> list[Followed]:
    """The delegations started from issues that are unfinished or ended after `ended_after`, oldest first."""
    query = select(_c.id, _c.repository, _c.issue, _c.head).where(
        _c.issue > 0, _UNENDED | (_c.since > ended_after)
    )
    return [Followed(*row) for row in connection.execute(query.order_by(_c.number))]
