"""Exports a delegation from one ledger, and imports it into another."""

from functools import cached_property

from pydantic import ValidationError
from sqlalchemy import select

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.entry import Entry
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.model import Model
from idkmesh.store import batches, schema
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.audit import broken_link, referenced, replay
from idkmesh.store.entries import read_entries
from idkmesh.store.ledger import Ledger

TOO_NEW = "A newer idkmesh wrote the ledger on the ref. Upgrade idkmesh to read it."
# The kinds of artifact that are exported. All others are logs.
_EXPORTED_KINDS = ("bundle", "diff", "paths")


def heads(ledger: Ledger) -> dict[str, str]:
    with ledger.database.reading() as connection:
        return dict(connection.execute(select(schema.delegations.c.id, schema.delegations.c.head)).all())


class Record(Model):
    """A delegation's idempotency key, events and batch limits: all that another ledger needs to import it."""

    key: str
    entries: tuple[Entry, ...]
    batch_terms: tuple[float, int] | None = None

    @classmethod
    def of(cls, ledger: Ledger, delegation_id: str) -> "Record":
        own, terms = schema.delegations.c, schema.batches.c
        with ledger.database.reading() as connection:
            key, group = connection.execute(select(own.key, own.group).where(own.id == delegation_id)).one()
            batch = connection.execute(
                select(terms.budget_usd, terms.max_unreviewed).where(terms.id == group)
            )
            found = batch.first()
            entries = tuple(read_entries(connection, delegation_id))
        return cls(key=key, entries=entries, batch_terms=(found[0], found[1]) if found else None)

    @cached_property
    def delegation(self) -> Delegation:
        if fault := broken_link(list(self.entries)):
            raise Refused(
                f"The history of {self.entries[0].delegation} is damaged: {fault}. See `idkmesh ledger verify`.",
                FailureCode.CONFLICT,
            )
        try:
            return replay(list(self.entries))
        except ValidationError:
            raise UsageError(TOO_NEW) from None

    @cached_property
    def for_transfer(self) -> frozenset[str]:
        """The digests of the artifacts needed to continue the work.

        Logs and a run's earlier checkpoints are left out.
        """
        return frozenset(referenced(_without_logs(self.delegation.model_dump(mode="json"))))

    def restore(self, ledger: Ledger, artifacts: Artifacts) -> bool:
        """Import the record, and return whether anything was new.

        Raises `Refused` if the ledger has a different history.
        """
        d = self.delegation
        named = {digest for entry in self.entries for digest in referenced(entry.data)}
        artifacts.leave_behind(named - self.for_transfer)
        if d.request.batch and self.batch_terms and not ledger.has(d.id):
            with ledger.database.writing() as connection:
                batches.set_limits(connection, d.request.batch, *self.batch_terms)
        return ledger.adopt(self.key, self.entries, d)


def _without_logs(value: object) -> object:
    if isinstance(value, dict):
        is_log = "captured_at" in value and value.get("kind") not in _EXPORTED_KINDS
        return None if is_log else {name: _without_logs(part) for name, part in value.items()}
    return list(map(_without_logs, value)) if isinstance(value, list) else value
