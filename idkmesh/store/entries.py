"""Appending to and reading a delegation's hash-chained events."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, insert, select

from idkmesh.domain.entry import Entry
from idkmesh.domain.events import Ignored
from idkmesh.domain.reducer import Journal
from idkmesh.store.rows import stamp
from idkmesh.store.schema import events

_ADD_EVENTS = insert(events)


def read_entries(connection: Connection, delegation_id: str, after: int = 0) -> list[Entry]:
    query = select(events).where(events.c.delegation == delegation_id, events.c.seq > after).order_by("seq")
    rows = connection.execute(query).mappings()
    return [Entry.model_validate({**row, "data": json.loads(row["data"])}) for row in rows]


def append(connection: Connection, journal: Journal, head: str) -> str:
    """Store the journal's events after the entry with the digest `head`, and return the new last digest."""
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


def insert_entries(connection: Connection, entries: Sequence[Entry]) -> None:
    """Store entries that already have their digests."""
    connection.execute(_ADD_EVENTS, [_event_row(entry) for entry in entries])


def _event_row(entry: Entry) -> dict[str, Any]:
    return dict(entry) | {"at": stamp(entry.at), "data": json.dumps(entry.data)}


def is_one_history(one: Sequence[Entry], other: Sequence[Entry]) -> bool:
    """Whether the shorter history is a prefix of the longer."""
    return all(a.digest == b.digest for a, b in zip(one, other, strict=False))
