"""Opens the ledger's database, SQLite or PostgreSQL, and migrates it to the current schema."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, insert, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from idkmesh.domain.cluster import POSTGRESQL, Cluster
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.store.home import Home
from idkmesh.store.schema import REVISION, census, metadata

_LOCK_WAIT_SECONDS = 20


class LedgerUnavailable(IdkmeshError):
    """The database cannot be used, and nothing was stored.

    Activities retry, so work is delayed but not lost.
    """

    def __init__(self, name: str, cause: object, remedy: str) -> None:
        first_line = str(cause).partition("\n")[0]
        super().__init__(
            f"The ledger {name} cannot be used: {first_line}. {remedy}, then try again.",
            FailureCode.PROVIDER_UNAVAILABLE,
        )


@dataclass(frozen=True)
class _Backend:
    engine: Engine
    name: str
    begin_reading: str
    begin_writing: str
    remedy: str


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # Turn off implicit transactions, so that we can choose between BEGIN and BEGIN IMMEDIATE.
    connection.isolation_level = None
    connection.execute("PRAGMA synchronous = FULL")


def _sqlite(path: Path) -> _Backend:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _LOCK_WAIT_SECONDS}, max_overflow=-1)
    event.listen(engine, "connect", _configure)
    remedy = "Free some disk, close the program that holds it or restore it from a backup"
    return _Backend(engine, str(path), "BEGIN", "BEGIN IMMEDIATE", remedy)


def _postgresql(address: str) -> _Backend:
    try:
        if not address.startswith(POSTGRESQL):
            raise ValueError
        url = make_url(address).set(drivername="postgresql+psycopg")
        engine = create_engine(
            url, connect_args={"connect_timeout": _LOCK_WAIT_SECONDS}, pool_pre_ping=True, max_overflow=40
        )
    except (ArgumentError, ValueError):
        raise UsageError(
            "`cluster.ledger` does not give an address such as postgresql://USER@HOST/DATABASE."
        ) from None
    except ImportError:
        raise UsageError(
            "`cluster.ledger` needs more packages. Install idkmesh with its `cluster` extra."
        ) from None
    # A write transaction takes a lock that all hosts share. The timeout makes PostgreSQL end a session that idles
    # while holding the lock, so that a frozen host cannot block the others.
    writing = (
        f"SELECT set_config('idle_in_transaction_session_timeout', '{_LOCK_WAIT_SECONDS}s', true), "
        "pg_advisory_xact_lock(hashtext('idkmesh ledger'))"
    )
    reading = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    return _Backend(
        engine, f"{url.host}/{url.database}", reading, writing, "Check the server and `cluster.ledger`"
    )


class Database:
    """Read and write transactions on the ledger's database."""

    def __init__(self, folder: Path, address: str | None = None) -> None:
        self._backend = _postgresql(address) if address else _sqlite(folder / "ledger.db")
        # This process's writers wait on a thread lock, which is handed over at once. Waiting for SQLite's own lock is
        # slower, because SQLite sleeps and polls.
        self._writer = threading.Lock()
        with self.reading() as connection:
            revision = _revision(connection)
        if revision != REVISION:
            self._migrate(folder)

    @classmethod
    def of(cls, home: Home, cluster: Cluster | None) -> "Database":
        address = cluster.ledger if cluster else None
        if address and not address.startswith(POSTGRESQL):
            from idkmesh.store.secrets import resolve_now

            address = resolve_now(address)
        return cls(home.folder("ledger"), address)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._backend.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise LedgerUnavailable(self._backend.name, error.orig, self._backend.remedy) from error

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._transaction(self._backend.begin_reading) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A write transaction.

        Only one runs at a time across all processes, so what it reads cannot change before it commits.
        """
        with self._writer, self._transaction(self._backend.begin_writing) as connection:
            yield connection

    def _migrate(self, folder: Path) -> None:
        from filelock import FileLock

        with FileLock(folder / "ledger.lock"):
            if self._backend.engine.name == "sqlite":
                with self._transaction("PRAGMA journal_mode = WAL"):
                    pass
            with self.writing() as connection:
                if not (revision := _revision(connection)):
                    _create(connection)
                elif revision != REVISION:
                    upgrade(connection, self._backend.name)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _create(connection: Connection) -> None:
    """Make a new ledger as the migrations would leave it. Alembic is slow to import, so it is not used here."""
    metadata.create_all(connection, checkfirst=False)
    connection.execute(insert(census), {"delegations": 0})
    connection.exec_driver_sql(
        "CREATE TABLE alembic_version "
        "(version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num))"
    )
    connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{REVISION}')")


def upgrade(connection: Connection, name: str) -> None:
    """Run the migrations that the ledger called `name` lacks."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "idkmesh.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError:
        raise UsageError(f"A newer idkmesh wrote {name}. Upgrade idkmesh to open it.") from None
