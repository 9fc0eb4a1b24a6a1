"""Records which waiting delegations a notification has been sent for."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, exists, insert, select

from idkmesh.domain.states import NEEDS_A_PERSON
from idkmesh.store.ledger import Ledger
from idkmesh.store.rows import stamp
from idkmesh.store.schema import delegations, notices

_NOTIFIED = exists().where(notices.c.delegation == delegations.c.id, notices.c.since == delegations.c.since)
_NOT_NOTIFIED = select(delegations.c.id, delegations.c.since).where(
    delegations.c.state.in_(NEEDS_A_PERSON), ~_NOTIFIED
)


class NoticeToSend(NamedTuple):
    """A waiting delegation that the caller is now responsible for sending a notification about."""

    delegation: str
    last_notified: datetime | None
    """The start of the previous wait that a notification was sent for, if any."""


def claim_next(ledger: Ledger, begun_after: datetime) -> NoticeToSend | None:
    """Take the oldest delegation that waits for a person and has had no notification about this wait.

    The wait is marked as notified in the same transaction, so that no other caller sends a second notification.
    """
    query = (
        _NOT_NOTIFIED.where(delegations.c.since > stamp(begun_after)).order_by(delegations.c.since).limit(1)
    )
    with ledger.database.reading() as connection:
        if not connection.execute(query).first():
            return None
    with ledger.database.writing() as connection:
        if not (wait := connection.execute(query).first()):
            return None
        own = notices.c.delegation == wait.id
        earlier = connection.scalar(select(notices.c.since).where(own))
        connection.execute(delete(notices).where(own))
        connection.execute(insert(notices), {"delegation": wait.id, "since": wait.since})
    return NoticeToSend(wait.id, datetime.fromisoformat(earlier) if earlier else None)


def release(ledger: Ledger, delegation: str) -> None:
    with ledger.database.writing() as connection:
        connection.execute(delete(notices).where(notices.c.delegation == delegation))
