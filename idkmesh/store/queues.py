"""The queues in which delegations wait for a connection, for budget or for another delegation."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.states import State
from idkmesh.policy.lifecycle.holds import hold_queue
from idkmesh.store import switches
from idkmesh.store.rows import stamp
from idkmesh.store.schema import waiters

_ANY_WAITER = select(waiters.c.place).limit(1)


@dataclass(frozen=True)
class WakeSet:
    """The queues whose first waiting delegation should be woken after a transaction commits.

    `connections` means every connection's queue. It is set when a run releases its reservation, because that also
    frees budget, which a task waiting for any connection may need.
    """

    connections: bool = False
    queues: frozenset[str] = frozenset()


def has_waiters(connection: Connection) -> bool:
    return connection.scalar(_ANY_WAITER) is not None


def request_wake_up(connection: Connection) -> None:
    """Ask the control worker to wake the first delegation of each queue.

    The request is stored, so it survives a crash.
    """
    if has_waiters(connection):
        switches.turn(connection, switches.WAKE_QUEUES, True)


def waits_for(d: Delegation) -> frozenset[str]:
    return frozenset(d.admission.waiting_for if d.admission and d.state is State.QUEUED else ())


def queue_position(d: Delegation) -> str:
    """The delegation's sort key in queues: its submission time.

    In a batch, a retry goes behind the first attempts. A test writer goes behind every implementer.
    """
    if d.request.parent:
        return f"writer-{stamp(d.created_at)} {d.id}"
    return f"{stamp(d.since if d.request.batch and d.runs else d.created_at)} {d.id}"


def _position_in(queue: str, d: Delegation) -> str:
    """The delegation's sort key in one queue.

    In a batch's queue, a retry sorts after all first attempts. The retry waits for those attempts and only a queue's
    first entry is woken, so a retry at the front would block the queue.
    """
    is_last = d.runs and d.request.batch and queue == hold_queue(d.request.batch)
    return f"retry-{queue_position(d)}" if is_last else queue_position(d)


def save_waiters(connection: Connection, d: Delegation) -> None:
    connection.execute(delete(waiters).where(waiters.c.delegation == d.id))
    if rows := [
        {"delegation": d.id, "connection": name, "place": _position_in(name, d)} for name in waits_for(d)
    ]:
        connection.execute(insert(waiters), rows)
