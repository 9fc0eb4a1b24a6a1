"""Checking the ledger and the artifacts against their digests."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import filterfalse

from sqlalchemy import Connection, select

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.entry import Entry
from idkmesh.domain.events import Created
from idkmesh.domain.reducer import Journal, apply
from idkmesh.domain.states import InvalidTransition
from idkmesh.store.artifacts import ArtifactDamaged, Artifacts
from idkmesh.store.entries import read_entries
from idkmesh.store.ledger import Ledger
from idkmesh.store.rows import run_rows, summary_row
from idkmesh.store.schema import census, delegations, events, runs


@dataclass
class Audit:
    """The result of checking the ledger: how much was checked, and a message for each problem found."""

    delegations: int = 0
    events: int = 0
    artifacts: int = 0
    faults: list[str] = field(default_factory=list)


def referenced(value: object) -> Iterator[str]:
    """The artifacts that an event names: attestations, bundles, instructions, acceptance tests, attachments."""
    if isinstance(value, dict):
        if value.keys() & {"locator", "captured_at", "media_type"} or value.keys() == {"path", "digest"}:
            yield value["digest"]
        if "dispatched_at" in value:
            yield value["instruction"]
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from referenced(part)


def audit(ledger: Ledger, artifacts: Artifacts) -> Audit:
    found, digests = Audit(), set[str]()
    with ledger.database.reading() as connection:
        rows = connection.execute(select(delegations.c.id).order_by("number")).all()
        orphans = (
            select(events.c.delegation).distinct().where(events.c.delegation.not_in(select(delegations.c.id)))
        )
        found.faults += [
            f"{name}: has events, but its record is missing" for name in connection.scalars(orphans)
        ]
        created = connection.scalar(select(census.c.delegations)) or 0
        if created != len(rows):
            found.faults.append(f"{created - len(rows)} delegation(s) are missing from the sequence")
        for row in rows:
            found.delegations += 1
            try:
                entries = read_entries(connection, row.id)
                found.events += len(entries)
                fault = broken_link(entries) or _derived_rows_fault(connection, row.id, entries)
                digests.update(digest for entry in entries for digest in referenced(entry.data))
            except (ValueError, KeyError, InvalidTransition):
                fault = "an event or the record was changed, and can no longer be read"
            if fault:
                found.faults.append(f"{row.id}: {fault}")
    for digest in sorted(filterfalse(artifacts.is_left_behind, digests)):
        found.artifacts += 1
        try:
            artifacts.original(digest)
        except (ArtifactDamaged, ValueError) as damage:
            found.faults.append(str(damage).partition(". ")[0])
    return found


def broken_link(entries: list[Entry]) -> str | None:
    previous = ""
    for seq, entry in enumerate(entries, 1):
        if entry.seq != seq:
            return f"event {seq} is missing"
        if entry.previous != previous:
            return f"event {seq} is out of order, or the one before it was changed"
        if entry.computed_digest() != entry.digest:
            return f"event {seq} was changed"
        previous = entry.digest
    return None


def _derived_rows_fault(connection: Connection, delegation_id: str, entries: list[Entry]) -> str | None:
    row = connection.execute(select(delegations).where(delegations.c.id == delegation_id)).mappings().one()
    if not entries or entries[-1].digest != row["head"]:
        return f"events after {len(entries)} are missing"
    rebuilt = replay(entries)
    summary = summary_row(rebuilt)
    if rebuilt != Delegation.model_validate_json(row["snapshot"]) or summary != {
        name: row[name] for name in summary
    }:
        return "its record does not follow from its events"
    for name, wanted in run_rows(rebuilt).items():
        stored = connection.execute(select(runs).where(runs.c.id == name)).mappings().first()
        if not stored or dict(stored) != wanted | {"id": name}:
            return f"the record of {name} does not follow from its events"
    return None


def replay(entries: list[Entry]) -> Delegation:
    first = Created.model_validate(entries[0].data)
    delegation = Journal.begin(first, entries[0].at).delegation
    for entry in entries[1:]:
        apply(delegation, entry.event(), entry.at)
    return delegation
