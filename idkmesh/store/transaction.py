"""The object through which one database transaction adds events to a delegation and its relatives."""

from datetime import UTC, datetime

from sqlalchemy import Connection

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.linked_journal import LinkedJournal
from idkmesh.domain.reducer import Journal
from idkmesh.policy.lifecycle.holds import hold_queue
from idkmesh.store import snapshots
from idkmesh.store.entries import append
from idkmesh.store.queues import WakeSet, save_waiters, waits_for
from idkmesh.store.rows import run_rows


def insert_delegation(connection: Connection, key: str, journal: Journal) -> None:
    snapshots.add(connection, journal.delegation, append(connection, journal, ""), key)


def _has_reservation(d: Delegation) -> bool:
    return bool(d.reservation or d.reserved_usd)


class LedgerTransaction(LinkedJournal):
    """One delegation's new events, together with the open database transaction that will store them."""

    def __init__(self, delegation: Delegation, connection: Connection, head: str = "") -> None:
        super().__init__(delegation, datetime.now(UTC))
        self.connection = connection
        self.may_wake_a_queue = False
        self._had_reservation = _has_reservation(delegation)
        self._waited_for = waits_for(delegation)
        self._head = head
        self._runs_before = run_rows(delegation)
        self._relatives = {delegation.id: self}  # Shared by all journals of the database transaction.
        self.created: list[str] = []
        self.state_before, self.since_before = delegation.state, delegation.since
        self.awaited_tests = delegation.awaits_tests

    @classmethod
    def load(cls, connection: Connection, delegation_id: str) -> "LedgerTransaction":
        delegation, head = snapshots.load(connection, delegation_id)
        return cls(delegation, connection, head)

    def related(self, delegation_id: str) -> "LedgerTransaction":
        if delegation_id not in self._relatives:
            other = self._relatives[delegation_id] = self.load(self.connection, delegation_id)
            other._relatives, other.created = self._relatives, self.created
        return self._relatives[delegation_id]

    @property
    def changed_relatives(self) -> list["LedgerTransaction"]:
        return [each for each in self._relatives.values() if each.events and each is not self]

    def create_child(self, journal: Journal) -> None:
        insert_delegation(self.connection, f"child:{journal.delegation.id}", journal)
        self.created.append(journal.delegation.id)

    def save(self) -> None:
        """Store the events and the rows that follow from them."""
        d, connection = self.delegation, self.connection
        snapshots.save(connection, d, append(connection, self, self._head))
        snapshots.save_runs(connection, d, self._runs_before)
        if self._waited_for != waits_for(d):
            save_waiters(connection, d)

    @property
    def freed(self) -> WakeSet:
        d = self.delegation
        left = self._waited_for - waits_for(d)
        watchers = {hold_queue(name) for name in (d.id, d.request.shared_budget) if name and self.events}
        return WakeSet(connections=self._had_reservation and not _has_reservation(d), queues=left | watchers)

    def other(self, delegation_id: str) -> Delegation:
        return snapshots.load(self.connection, delegation_id)[0]

    def rivals(self) -> list[Delegation]:
        return snapshots.rivals(self.connection, self.delegation)
