"""The ledger: hash-chained events, and the rows that are derived from them."""

import asyncio
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from idkmesh.domain.cluster import POSTGRESQL, Cluster
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Created, Entry, Ignored
from idkmesh.domain.linked_journal import LinkedJournal
from idkmesh.domain.reducer import Journal
from idkmesh.domain.states import State
from idkmesh.policy.lifecycle.holds import hold_queue
from idkmesh.store import issues, search
from idkmesh.store.database import Database
from idkmesh.store.home import Home
from idkmesh.store.rows import run_rows, stamp, summary_row
from idkmesh.store.schema import census, delegations, events, runs, switches, waiters
from idkmesh.store.scope import IS_LISTED, Scope, in_scope
from idkmesh.telemetry import reporter

T = TypeVar("T")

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
_BY_ID = delegations.c.id == bindparam("wanted")
_LOAD = select(delegations.c.snapshot, delegations.c.head).where(_BY_ID)
_HEAD = select(delegations.c.head).where(_BY_ID)
_SAVE = update(delegations).where(_BY_ID)
_SAVE_RUN = update(runs).where(runs.c.id == bindparam("wanted"))
_ANY_WAITER = select(waiters.c.place).limit(1)
_DRAIN = "drain"
_DRAINING = select(switches.c.is_on).where(switches.c.name == _DRAIN)
_WAKE = "wake_queues"
_SET_AT = select(switches.c.set_at).where(switches.c.name == bindparam("wanted"))
_ADD_EVENTS = insert(events)


@dataclass(frozen=True)
class WakeSet:
    """The queues whose first waiting delegation should be woken after a transaction commits.

    `connections` means every connection's queue. It is set when a run releases its reservation, because that also
    frees budget, which a task waiting for any connection may need.
    """

    connections: bool = False
    queues: frozenset[str] = frozenset()


def _has_reservation(d: Delegation) -> bool:
    return bool(d.reservation or d.reserved_usd)


class LedgerTransaction(LinkedJournal):
    """One delegation's new events, together with the open database transaction that will store them."""

    def __init__(self, delegation: Delegation, connection: Connection, head: str = "") -> None:
        super().__init__(delegation, datetime.now(UTC))
        self.connection = connection
        self.may_wake_a_queue = False
        self._had_reservation = _has_reservation(delegation)
        self._waited_for = _waits_for(delegation)
        self._head = head
        self._runs_before = run_rows(delegation)
        self._relatives = {delegation.id: self}  # Shared by all journals of the database transaction.
        self.created: list[str] = []
        self.state_before, self.since_before = delegation.state, delegation.since
        self.awaited_tests = delegation.awaits_tests

    @classmethod
    def load(cls, connection: Connection, delegation_id: str) -> "LedgerTransaction":
        row = _load(connection, delegation_id)
        return cls(Delegation.model_validate_json(row.snapshot), connection, row.head)

    def related(self, delegation_id: str) -> "LedgerTransaction":
        if delegation_id not in self._relatives:
            other = self._relatives[delegation_id] = self.load(self.connection, delegation_id)
            other._relatives, other.created = self._relatives, self.created
        return self._relatives[delegation_id]

    @property
    def changed_relatives(self) -> list["LedgerTransaction"]:
        return [each for each in self._relatives.values() if each.events and each is not self]

    def create_child(self, journal: Journal) -> None:
        _insert(self.connection, f"child:{journal.delegation.id}", journal)
        self.created.append(journal.delegation.id)

    def save(self) -> None:
        """Store the events and the rows that follow from them."""
        d, connection = self.delegation, self.connection
        head = _append(connection, self, self._head)
        connection.execute(
            _SAVE, summary_row(d) | {"wanted": d.id, "head": head, "snapshot": d.model_dump_json()}
        )
        _save_runs(connection, d, self._runs_before)
        if self._waited_for != _waits_for(d):
            _save_waiters(connection, d)

    @property
    def freed(self) -> WakeSet:
        d = self.delegation
        left = self._waited_for - _waits_for(d)
        watchers = {hold_queue(name) for name in (d.id, d.request.shared_budget) if name and self.events}
        return WakeSet(connections=self._had_reservation and not _has_reservation(d), queues=left | watchers)

    def other(self, delegation_id: str) -> Delegation:
        return Delegation.model_validate_json(_load(self.connection, delegation_id).snapshot)

    def rivals(self) -> list[Delegation]:
        return _rivals(self.connection, self.delegation)


class Ledger:
    """The store of all delegations. Methods block; on an event loop, use `commit` and `read`."""

    def __init__(self, home: Home, cluster: Cluster | None = None) -> None:
        address = cluster.ledger if cluster else None
        if address and not address.startswith(POSTGRESQL):
            from idkmesh.store.secrets import resolve_now

            address = resolve_now(address)
        self.database = Database(home.folder("ledger"), address)

    def create(self, key: str, created: Created) -> tuple[Delegation, bool]:
        """Create the delegation, or return the one that this idempotency key already has.

        The flag says whether it is new.
        """
        with self.database.writing() as connection:
            if existing := _by_key(connection, key):
                if existing.request.identity() != created.request.identity():
                    raise Refused(
                        f"conflict: that key belongs to {existing.id}, which has other content. Use a new key.",
                        FailureCode.CONFLICT,
                    )
                _count_duplicates(connection, [key])
                return existing, False
            journal = Journal.begin(created, datetime.now(UTC))
            if holder := issues.holder(connection, journal.delegation):
                raise issues.taken_by(holder)
            _insert(connection, key, journal)
            return journal.delegation, True

    @contextmanager
    def transaction(
        self, delegation_id: str, *, caller_wakes_queues: bool = False
    ) -> Iterator[LedgerTransaction]:
        """Add events to a delegation. Every writer goes through here.

        One transaction stores the events, the derived rows and a request to wake the queues, which the control
        worker picks up. Telemetry is reported after the commit. The control worker itself passes
        `caller_wakes_queues`, because it signals the waiting workflows directly.
        """
        with self.database.writing() as connection:
            yield (tx := LedgerTransaction.load(connection, delegation_id))
            if not tx.events:
                return
            d = tx.delegation
            if d.writer or d.plan_progress or d.request.works_for or d.request.parts:
                from idkmesh.policy.lifecycle import children  # It loads the router, which is slow to import.

                children.synchronise(tx)
            for each in (changed := (tx, *tx.changed_relatives)):
                each.save()
            if caller_wakes_queues:
                tx.may_wake_a_queue = connection.scalar(_ANY_WAITER) is not None
            # Also request a wake-up if this transaction changed a child, such as a test writer. A child that its
            # parent ends may give up its place in a queue or on a connection.
            if not caller_wakes_queues or any(
                each.delegation.request.works_for or each.delegation.handed_to for each in changed[1:]
            ):
                request_wake_up(connection)
        if report := reporter():
            for each in changed:
                report.committed(each, each.state_before, each.since_before)

    async def commit(
        self,
        delegation_id: str,
        edit: Callable[[LedgerTransaction], None],
        *,
        caller_wakes_queues: bool = False,
    ) -> LedgerTransaction:
        """`transaction` for coroutines: `edit` and the wait for the write lock run in a thread."""

        def transact() -> LedgerTransaction:
            with self.transaction(delegation_id, caller_wakes_queues=caller_wakes_queues) as tx:
                edit(tx)
            return tx

        return await _in_pool(self._write_pool, transact)

    async def read(self, query: Callable[..., T], *arguments: object) -> T:
        """Run a blocking query in a thread, as in `await ledger.read(ledger.get, name)`."""
        return await _in_pool(self._read_pool, lambda: query(*arguments))

    # The ledger has its own thread pools. In asyncio's default pool, calls that wait for a locked ledger could take
    # every thread from other work.
    @cached_property
    def _write_pool(self) -> Executor:
        return _new_pool("ledger-write", 2)

    @cached_property
    def _read_pool(self) -> Executor:
        return _new_pool("ledger-read", 4)

    def adopt(self, key: str, entries: Sequence[Entry], d: Delegation) -> bool:
        """Import the events from another ledger that this ledger lacks, and return whether there were any.

        `d` is the delegation's state after all of `entries`.
        """
        with self.database.writing() as connection:
            named = (delegations.c.id == d.id) | (delegations.c.key == key)
            rows = connection.scalars(select(delegations.c.snapshot).where(named)).all()
            known = Delegation.model_validate_json(rows[0]) if rows else None
            own = read_entries(connection, d.id)
            if len(rows) > bool(own) or not is_one_history(own, entries):
                raise Refused(f"{d.id} has another history here.", FailureCode.CONFLICT)
            if len(own) >= len(entries):
                return False
            connection.execute(_ADD_EVENTS, [_event_row(entry) for entry in entries[len(own) :]])
            row = summary_row(d) | {"head": entries[-1].digest, "snapshot": d.model_dump_json()}
            if known:
                connection.execute(_SAVE, row | {"wanted": d.id})
            else:
                _insert_row(connection, d, row | {"key": key})
            _save_runs(connection, d, run_rows(known) if known else {})
            _save_waiters(connection, d)
            request_wake_up(connection)
            return True

    def get(self, delegation_id: str) -> Delegation:
        with self.database.reading() as connection:
            return Delegation.model_validate_json(_load(connection, delegation_id).snapshot)

    def rivals(self, d: Delegation) -> list[Delegation]:
        with self.database.reading() as connection:
            return _rivals(connection, d)

    def by_key(self, key: str) -> Delegation | None:
        with self.database.reading() as connection:
            return _by_key(connection, key)

    def count_duplicates(self, keys: Sequence[str]) -> None:
        """Count repeated requests that the caller recognised without calling `create`."""
        with self.database.writing() as connection:
            _count_duplicates(connection, keys)

    def heads(self, groups: Collection[str | None]) -> dict[str, str]:
        query = select(delegations.c.id, delegations.c.head).where(delegations.c.group.in_(groups))
        with self.database.reading() as connection:
            return {row.id: row.head for row in connection.execute(query)}

    def has(self, delegation_id: str) -> bool:
        return self.head(delegation_id) is not None

    def head(self, delegation_id: str) -> str | None:
        """The digest of the delegation's last event. Comparing it is a cheap way to detect a change."""
        with self.database.reading() as connection:
            head: str | None = connection.scalar(_HEAD, {"wanted": delegation_id})
        return head

    def resolve(self, prefix: str, scope: Scope = None) -> str:
        prefix = prefix.encode(errors="replace").decode().replace("\0", "?").strip().lower()
        within = delegations.c.id.startswith(prefix, autoescape=True)
        query = select(delegations.c.id).where(
            within, IS_LISTED | (delegations.c.id == prefix), *in_scope(delegations, scope)
        )
        with self.database.reading() as connection:
            found = connection.scalars(query.order_by("id").limit(4)).all()
        if prefix and found and (len(found) == 1 or found[0] == prefix):
            return str(found[0])
        if prefix and found:
            raise UsageError(
                f"`{prefix}` fits several delegations ({', '.join(found)}). Type more of the id."
            )
        raise UsageError(
            f"No delegation has the id `{prefix[:80]}`. See `idkmesh list`.", FailureCode.NOT_FOUND
        )

    def summaries(
        self,
        states: Sequence[State] = (),
        limit: int | None = None,
        group: str | None = None,
        *,
        with_children: bool = False,
        repository: str | None = None,
        words: str | None = None,
    ) -> list[dict[str, Any]]:
        """Summary rows of the delegations that match, newest first."""
        query = select(*(delegations.c[name] for name in _SUMMARY)).order_by(delegations.c.number.desc())
        query = query.where(*search.matching(repository, words))
        if not with_children:
            query = query.where(IS_LISTED)
        if group:
            query = query.where(delegations.c.group == group)
        if states:
            query = query.where(delegations.c.state.in_(states))
        with self.database.reading() as connection:
            rows = connection.execute(query.limit(limit)).all()
        return [dict(zip(_SUMMARY, row, strict=True)) for row in rows]

    def ids(self) -> list[str]:
        with self.database.reading() as connection:
            return list(connection.scalars(select(delegations.c.id).order_by(delegations.c.number)))

    def open_ids(self, *, holding_a_slot: bool = False, with_children: bool = True) -> list[str]:
        wanted = delegations.c.slot.is_not(None) if holding_a_slot else delegations.c.is_open
        conditions = [wanted] if with_children else [wanted, IS_LISTED]
        with self.database.reading() as connection:
            return list(
                connection.scalars(select(delegations.c.id).where(*conditions).order_by(delegations.c.number))
            )

    def entries(self, delegation_id: str, after: int = 0) -> list[Entry]:
        with self.database.reading() as connection:
            return read_entries(connection, delegation_id, after)

    def is_draining(self) -> bool:
        with self.database.reading() as connection:
            return draining(connection)

    def set_draining(self, on: bool) -> None:
        with self.database.writing() as connection:
            _set_switch(connection, _DRAIN, on)

    def drain_set_at(self) -> str | None:
        return self._set_at(_DRAIN)

    def wake_up_requested_at(self) -> str | None:
        return self._set_at(_WAKE)

    def _set_at(self, switch: str) -> str | None:
        with self.database.reading() as connection:
            at: str | None = connection.scalar(_SET_AT, {"wanted": switch})
        return at


def _new_pool(name: str, threads: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor  # Imported late: read-only commands never need it.

    return ThreadPoolExecutor(threads, name)


async def _in_pool(pool: Executor, work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, work)


def _set_switch(connection: Connection, name: str, on: bool) -> None:
    connection.execute(delete(switches).where(switches.c.name == name))
    connection.execute(insert(switches), {"name": name, "is_on": on, "set_at": stamp(datetime.now(UTC))})


def request_wake_up(connection: Connection) -> None:
    """Ask the control worker to wake the first delegation of each queue.

    The request is stored, so it survives a crash.
    """
    if connection.scalar(_ANY_WAITER) is not None:
        _set_switch(connection, _WAKE, True)


def draining(connection: Connection) -> bool:
    return bool(connection.scalar(_DRAINING))


def read_entries(connection: Connection, delegation_id: str, after: int = 0) -> list[Entry]:
    query = select(events).where(events.c.delegation == delegation_id, events.c.seq > after).order_by("seq")
    rows = connection.execute(query).mappings()
    return [Entry.model_validate({**row, "data": json.loads(row["data"])}) for row in rows]


def _count_duplicates(connection: Connection, keys: Sequence[str]) -> None:
    again = update(delegations).where(delegations.c.key.in_(keys))
    connection.execute(again.values(duplicates=delegations.c.duplicates + 1))


def _rivals(connection: Connection, d: Delegation) -> list[Delegation]:
    if not d.request.race:
        return []
    others = (delegations.c.group == d.request.group) & (delegations.c.id != d.id)
    snapshots = connection.scalars(select(delegations.c.snapshot).where(others))
    return [Delegation.model_validate_json(snapshot) for snapshot in snapshots]


def _by_key(connection: Connection, key: str) -> Delegation | None:
    known = connection.scalar(select(delegations.c.snapshot).where(delegations.c.key == key))
    return Delegation.model_validate_json(known) if known else None


def _load(connection: Connection, delegation_id: str) -> Row[Any, Any]:
    if row := connection.execute(_LOAD, {"wanted": delegation_id}).first():
        return row
    raise UsageError(f"No delegation has the id `{delegation_id}`.", FailureCode.NOT_FOUND)


def _insert(connection: Connection, key: str, journal: Journal) -> None:
    row = summary_row(journal.delegation) | {"key": key, "head": _append(connection, journal, "")}
    _insert_row(connection, journal.delegation, row | {"snapshot": journal.delegation.model_dump_json()})


def _insert_row(connection: Connection, d: Delegation, row: dict[str, Any]) -> None:
    connection.execute(insert(delegations), row)
    search.add(connection, d.id, d.request.work.text)
    connection.execute(update(census).values(delegations=census.c.delegations + 1))


def _append(connection: Connection, journal: Journal, head: str) -> str:
    rows = []
    for seq, event in enumerate(journal.events, journal.delegation.seq - len(journal.events) + 1):
        entry = Entry(
            delegation=journal.delegation.id,
            seq=seq,
            at=journal.now,
            type=event.type,
            authoritative=not isinstance(event, Ignored),
            data=event.model_dump(mode="json", exclude={"type"}),
            previous=head,
        )
        head = entry.computed_digest()
        rows.append(_event_row(entry) | {"digest": head})
    connection.execute(_ADD_EVENTS, rows)
    return head


def _event_row(entry: Entry) -> dict[str, Any]:
    return dict(entry) | {"at": stamp(entry.at), "data": json.dumps(entry.data)}


def is_one_history(one: Sequence[Entry], other: Sequence[Entry]) -> bool:
    """Whether the shorter history is a prefix of the longer."""
    return all(a.digest == b.digest for a, b in zip(one, other, strict=False))


def _save_runs(connection: Connection, d: Delegation, before: dict[str, dict[str, Any]]) -> None:
    for name, row in run_rows(d).items():
        if name not in before:
            connection.execute(insert(runs), row | {"id": name})
        elif row != before[name]:
            connection.execute(_SAVE_RUN, row | {"wanted": name})


def _waits_for(d: Delegation) -> frozenset[str]:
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


def _save_waiters(connection: Connection, d: Delegation) -> None:
    connection.execute(delete(waiters).where(waiters.c.delegation == d.id))
    if rows := [
        {"delegation": d.id, "connection": name, "place": _position_in(name, d)} for name in _waits_for(d)
    ]:
        connection.execute(insert(waiters), rows)
