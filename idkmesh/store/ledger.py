"""The ledger: creating, changing and finding delegations."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import copy_context
from datetime import UTC, datetime
from functools import cached_property
from typing import TypeVar

from sqlalchemy import Connection, bindparam, select, update

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.entry import Entry
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Created
from idkmesh.domain.reducer import Journal
from idkmesh.store import issues, snapshots, switches
from idkmesh.store.database import Database
from idkmesh.store.entries import insert_entries, is_one_history, read_entries
from idkmesh.store.home import Home
from idkmesh.store.queues import has_waiters, request_wake_up, save_waiters
from idkmesh.store.rows import run_rows
from idkmesh.store.schema import delegations
from idkmesh.store.scope import IS_LISTED, Scope, in_scope
from idkmesh.store.transaction import LedgerTransaction, insert_delegation
from idkmesh.telemetry import reporter

T = TypeVar("T")

_HEAD = select(delegations.c.head).where(delegations.c.id == bindparam("wanted"))


class Ledger:
    """The store of all delegations. Methods block; on an event loop, use `commit` and `read`."""

    def __init__(self, home: Home, cluster: Cluster | None = None) -> None:
        self.database = Database.of(home, cluster)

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
            insert_delegation(connection, key, journal)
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
                tx.may_wake_a_queue = has_waiters(connection)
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
            insert_entries(connection, entries[len(own) :])
            if known:
                snapshots.save(connection, d, entries[-1].digest)
            else:
                snapshots.add(connection, d, entries[-1].digest, key)
            snapshots.save_runs(connection, d, run_rows(known) if known else {})
            save_waiters(connection, d)
            request_wake_up(connection)
            return True

    def get(self, delegation_id: str) -> Delegation:
        with self.database.reading() as connection:
            return snapshots.load(connection, delegation_id)[0]

    def rivals(self, d: Delegation) -> list[Delegation]:
        with self.database.reading() as connection:
            return snapshots.rivals(connection, d)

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
            return switches.is_on(connection, switches.DRAIN)

    def set_draining(self, on: bool) -> None:
        with self.database.writing() as connection:
            switches.turn(connection, switches.DRAIN, on)

    def drain_set_at(self) -> str | None:
        with self.database.reading() as connection:
            return switches.set_at(connection, switches.DRAIN)

    def wake_up_requested_at(self) -> str | None:
        with self.database.reading() as connection:
            return switches.set_at(connection, switches.WAKE_QUEUES)


def _new_pool(name: str, threads: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor  # Imported late: read-only commands never need it.

    return ThreadPoolExecutor(threads, name)


async def _in_pool(pool: Executor, work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, work)


def _count_duplicates(connection: Connection, keys: Sequence[str]) -> None:
    again = update(delegations).where(delegations.c.key.in_(keys))
    connection.execute(again.values(duplicates=delegations.c.duplicates + 1))


def _by_key(connection: Connection, key: str) -> Delegation | None:
    known = connection.scalar(select(delegations.c.snapshot).where(delegations.c.key == key))
    return Delegation.model_validate_json(known) if known else None
