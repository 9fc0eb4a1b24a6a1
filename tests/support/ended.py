"""Fills an Actions ledger ref with copies of one delegation that ended a month ago."""

import asyncio
import json
from datetime import timedelta

from idkmesh.domain.entry import Entry
from idkmesh.service.github_actions import ref_files
from idkmesh.service.github_actions.ref import Ref
from idkmesh.store.ledger_ref.key import LedgerKey
from idkmesh.store.ledger_ref.records import Record
from tests.support.mesh import FIX

FIRST_COPIED_ISSUE = 1_000_000


def _aged(record, name, issue):
    original = record.delegation
    text = record.model_dump_json().replace(original.id, name)
    data = json.loads(text.replace(f'"issue":{original.request.work.issue}', f'"issue":{issue}'))
    entries, previous = [], ""
    for entry in map(Entry.model_validate, data["entries"]):
        entry = entry.model_copy(update={"at": entry.at - timedelta(days=30), "previous": previous})
        entries.append(entry.model_copy(update={"digest": (previous := entry.computed_digest())}))
    return Record(key=record.key if name == original.id else name, entries=tuple(entries))


def store_ended(actions, count):
    """Take one issue to a candidate, cancel it, and store it `count` times. Returns the issue, which stays open."""
    actions.hub.run_behind(2 * 3600)
    actions.configure(actions.mesh.agent(FIX))
    issue = actions.labelled()
    actions.job()
    issue.comment("/idkmesh cancel")
    actions.job()
    actions.hub.run_behind(0)
    (d,) = actions.imported()
    record = Record.of(actions.copy.ledger, d.id)
    copies = [_aged(record, f"copy-{number}", FIRST_COPIED_ISSUE + number) for number in range(count - 1)]

    async def push():
        (folder := actions.mesh.folder / "ended").mkdir()
        ref = Ref(
            folder,
            LedgerKey(actions.secret, ""),
            str(actions.repo.bare),
            lambda git, *words: git.text(*words),
        )
        await ref.read()
        await ref.open()
        await ref_files.put(ref, [_aged(record, d.id, issue.number), *copies], actions.copy.artifacts)
        assert await ref.write(0, 0)

    asyncio.run(push())
    return issue
