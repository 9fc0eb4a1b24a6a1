"""Remote workers' tokens. Each is 256 random bits, so an unsalted hash is safe to store."""

import secrets
from datetime import UTC, datetime

from idkmesh.connectors.remote.offer_store import OfferTransaction
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.model import digest_of
from idkmesh.domain.remote import WORKER_TOKEN_PREFIX
from idkmesh.domain.remote_offer import Worker


class Holder(Worker):
    """A worker that has a token."""

    created_at: datetime


def issue(transaction: OfferTransaction, worker: Worker) -> str:
    token = WORKER_TOKEN_PREFIX + secrets.token_hex(32)
    row = (_hash(token), worker.connection, worker.name, datetime.now(UTC).isoformat(timespec="seconds"))
    if not transaction.database.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?)", row).rowcount:
        raise Refused(
            f"{worker.name} already has a token for {worker.connection}. Choose another name, or first run "
            f"`idkmesh tokens revoke {worker.connection} {worker.name}`.",
            FailureCode.CONFLICT,
        )
    return token


def revoke(transaction: OfferTransaction, worker: Worker) -> None:
    key = (worker.connection, worker.name)
    if not transaction.database.execute("DELETE FROM tokens WHERE (connection, name) = (?, ?)", key).rowcount:
        raise UsageError(
            f"{worker.name} has no token for {worker.connection}. See `idkmesh tokens list`.",
            FailureCode.NOT_FOUND,
        )


def holders(transaction: OfferTransaction) -> list[Holder]:
    rows = transaction.database.execute(
        "SELECT connection, name, created_at FROM tokens ORDER BY connection, name"
    )
    return [Holder(connection=connection, name=name, created_at=at) for connection, name, at in rows]


def bearer(transaction: OfferTransaction, token: str) -> Worker:
    """The worker that owns this token. Raises `Refused` for an unknown token."""
    row = transaction.database.execute(
        "SELECT connection, name FROM tokens WHERE hash = ?", [_hash(token)]
    ).fetchone()
    if not row:
        raise Refused(
            "The token is missing, unknown or revoked. Get one with `idkmesh tokens add`, and send it as "
            "`Authorization: Bearer TOKEN`.",
            FailureCode.AUTHENTICATION_ERROR,
        )
    return Worker(connection=row[0], name=row[1])


def _hash(token: str) -> str:
    return digest_of(token.encode())
