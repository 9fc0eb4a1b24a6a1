"""Adding, listing and revoking the tokens of remote workers. It needs no running service."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import TypeAdapter, ValidationError

from idkmesh.connectors.registry import Registry
from idkmesh.connectors.remote import tokens
from idkmesh.connectors.remote.driver import RemoteDriver
from idkmesh.connectors.remote.offer_store import OfferStore, OfferStoreUnavailable, OfferTransaction
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.model import Name
from idkmesh.domain.remote_offer import Worker
from idkmesh.store.home import Home


class Issued(Worker):
    """A new worker token, and the address at which to use it."""

    token: str
    base_url: str | None


def add(home: Home, connection: str, name: str) -> Issued:
    worker = _worker(connection, name)
    driver = Registry.load(home).driver(connection)
    if not isinstance(driver, RemoteDriver):
        raise UsageError(
            f'`{connection}` has the driver `{driver.driver}`. Name a connection with `driver = "remote"`.'
        )
    with _transaction(home) as transaction:
        token = tokens.issue(transaction, worker)
    return Issued(**dict(worker), token=token, base_url=str(driver.base_url) if driver.base_url else None)


def holders(home: Home) -> list[tokens.Holder]:
    with _transaction(home) as transaction:
        return tokens.holders(transaction)


def revoke(home: Home, connection: str, name: str) -> None:
    """Reads no configuration, so it also works for a removed connection or an invalid config.toml."""
    with _transaction(home) as transaction:
        tokens.revoke(transaction, _worker(connection, name))


def _worker(connection: str, name: str) -> Worker:
    try:
        TypeAdapter(list[Name]).validate_python([connection, name])
    except ValidationError:
        raise UsageError(
            "The names of connections and workers are up to 64 letters, digits, `_`, `.` and `-`, and start "
            "with a letter or digit. Give such names."
        ) from None
    return Worker(connection=connection, name=name)


@contextmanager
def _transaction(home: Home) -> Iterator[OfferTransaction]:
    try:
        with OfferStore(home).writing() as transaction:
            yield transaction
    except OfferStoreUnavailable as error:
        raise IdkmeshError(str(error), FailureCode.PROVIDER_UNAVAILABLE) from None
