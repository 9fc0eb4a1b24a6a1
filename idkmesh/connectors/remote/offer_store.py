"""The SQLite file of offers, which are runs that remote workers may claim, and of those workers' messages.

The file is outside the run folders, which `gc` deletes, so a finished dispatch is never offered again.
"""

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from filelock import FileLock

from idkmesh.domain.remote import Assignment, Claim
from idkmesh.domain.remote_offer import Offer, Uptime, Worker
from idkmesh.policy.remote_workers import expire_if_lost
from idkmesh.store.home import Home

_LOCK_WAIT_SECONDS = 20
_SCHEMA = """
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE offers (
    number INTEGER PRIMARY KEY, dispatch TEXT NOT NULL UNIQUE, connection TEXT NOT NULL,
    is_open INTEGER NOT NULL, worker TEXT, claim TEXT, lost_at REAL, state TEXT NOT NULL
);
CREATE INDEX open_offers ON offers (connection) WHERE is_open;
CREATE INDEX held_offers ON offers (lost_at) WHERE lost_at IS NOT NULL;
CREATE UNIQUE INDEX claims ON offers (connection, worker, claim);
CREATE TABLE assignments (dispatch TEXT PRIMARY KEY, assignment TEXT NOT NULL);
CREATE TABLE uptime (seconds REAL NOT NULL, ticked_at REAL NOT NULL);
INSERT INTO uptime VALUES (0, 0);
CREATE TABLE tokens (
    hash TEXT PRIMARY KEY, connection TEXT NOT NULL, name TEXT NOT NULL, created_at TEXT NOT NULL,
    UNIQUE (connection, name)
);
PRAGMA user_version = 1;
COMMIT;
"""
_SAVE = """
INSERT INTO offers (dispatch, connection, is_open, worker, claim, lost_at, state) VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (dispatch) DO UPDATE SET (is_open, worker, claim, lost_at, state) =
    (excluded.is_open, excluded.worker, excluded.claim, excluded.lost_at, excluded.state)
"""


class OfferStoreUnavailable(Exception):
    """The database cannot be used.

    This is not an `IdkmeshError`, because callers take that as a final answer, and this failure should be retried.
    """


class OfferTransaction:
    """One transaction on the offer store. All of its reads use the same instant of the `Uptime` clock."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.wall = time.time()
        seconds, ticked_at = database.execute("SELECT seconds, ticked_at FROM uptime").fetchone()
        self.now = Uptime(seconds=seconds, ticked_at=ticked_at).at(self.wall)

    def offer(self, dispatch: str) -> Offer | None:
        return next(self._offers("dispatch = ?", dispatch), None)

    def offer_for(self, worker: Worker, claim: Claim) -> Offer | None:
        """The offer that this same claim got before, if the claim is a retry, or else the oldest open offer."""
        already_claimed = self._offers(
            "(connection, worker, claim) = (?, ?, ?)", worker.connection, worker.name, claim.nonce
        )
        oldest = self._offers("is_open AND connection = ? ORDER BY number LIMIT 1", worker.connection)
        return next(already_claimed, None) or next(oldest, None)

    def at_work(self) -> list[Offer]:
        """The offers that a worker holds and that are not yet considered lost."""
        return list(self._offers("lost_at > ?", self.now))

    def anyone_at_work(self) -> bool:
        return bool(self.database.execute("SELECT 1 FROM offers WHERE lost_at > ?", [self.now]).fetchall())

    def assignment(self, dispatch: str) -> Assignment:
        """The assignment of an offer that has not ended. It is deleted when the offer ends."""
        row = self.database.execute("SELECT assignment FROM assignments WHERE dispatch = ?", [dispatch])
        return Assignment.model_validate_json(row.fetchone()[0])

    def save(self, offer: Offer, assignment: Assignment | None = None) -> Offer:
        dispatch = offer.binding.dispatch
        indexed = (offer.connection, offer.is_open, offer.worker, offer.claim, offer.lost_at)
        self.database.execute(_SAVE, (dispatch, *indexed, offer.model_dump_json()))
        if offer.ending:
            self.database.execute("DELETE FROM assignments WHERE dispatch = ?", [dispatch])
        elif assignment:
            row = (dispatch, assignment.model_dump_json())
            self.database.execute("INSERT INTO assignments VALUES (?, ?)", row)
        return offer

    def _offers(self, condition: str, *values: object) -> Iterator[Offer]:
        for (state,) in self.database.execute(
            f"SELECT state FROM offers WHERE {condition}", values
        ).fetchall():
            yield expire_if_lost(Offer.model_validate_json(state), self.now)


class OfferStore:
    """Opens transactions on the offers. Every method blocks, and threads and processes may share the file."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._lock = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[OfferTransaction]:
        with self._transaction("BEGIN") as transaction:
            yield transaction

    @contextmanager
    def writing(self) -> Iterator[OfferTransaction]:
        with self._transaction("BEGIN IMMEDIATE") as transaction:
            yield transaction

    def offer(self, dispatch: str) -> Offer | None:
        with self.reading() as transaction:
            return transaction.offer(dispatch)

    def update(self, dispatch: str, rule: Callable[[Offer], Offer]) -> Offer:
        """Apply `rule` to the dispatch's offer, which must exist, and store the result."""
        with self.writing() as transaction:
            offer = transaction.offer(dispatch)
            assert offer
            return transaction.save(rule(offer))

    def tick(self) -> bool:
        """Advance the clock by which leases expire. Returns False if no worker holds a run.

        The clock runs only while workers can reach the server.
        """
        # A tick lost in a crash only gives the workers more time, so this write need not wait for the disk.
        with self._transaction("BEGIN IMMEDIATE", synchronous="NORMAL") as transaction:
            transaction.database.execute(
                "UPDATE uptime SET seconds = ?, ticked_at = ?", (transaction.now, transaction.wall)
            )
            return transaction.anyone_at_work()

    @contextmanager
    def _transaction(self, begin: str, synchronous: str = "FULL") -> Iterator[OfferTransaction]:
        try:
            with self._lock, self._database as database:
                database.execute(f"PRAGMA synchronous = {synchronous}")
                database.execute(begin)
                yield OfferTransaction(database)
        except sqlite3.DatabaseError as error:
            raise OfferStoreUnavailable(
                f"The state of remote workers in {self.home.folder('remote')} cannot be used: {error}. "
                "Free some disk or close the program that holds it, then try again."
            ) from error

    @cached_property
    def _database(self) -> sqlite3.Connection:
        path = self.home.folder("remote") / "desk.db"
        database = sqlite3.connect(
            path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, database.close)
        with FileLock(path.with_suffix(".lock")), database:
            if database.execute("PRAGMA user_version").fetchone() == (0,):
                database.executescript(_SCHEMA)
        return database
