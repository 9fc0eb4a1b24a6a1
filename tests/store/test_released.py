"""A ledger that a released version stored opens completely in this version."""

import gzip
import sqlite3
from contextlib import closing

from idkmesh.service.delegations.views import as_json
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.audit import audit
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger
from idkmesh.store.summaries import summaries
from tests.workflows.record import HISTORIES


def test_every_recorded_ledger_opens_and_follows_from_its_events(tmp_path):
    dumps = list(HISTORIES.glob("*-ledger.sql.gz"))
    assert dumps
    for dump in dumps:
        home = Home(tmp_path / dump.name)
        with closing(sqlite3.connect(home.folder("ledger") / "ledger.db")) as database:
            database.executescript(gzip.decompress(dump.read_bytes()).decode())
        ledger = Ledger(home)
        states = {as_json(ledger.get(name))["state"] for name in ledger.ids()}
        assert states == {"approved", "awaiting_human_decision", "rejected", "cancelled"}
        proofs = {row["id"]: row["proof"] for row in summaries(ledger.database) if row["proof"]}
        assert proofs and proofs == {name: as_json(ledger.get(name))["evidence"]["proof"] for name in proofs}
        assert "existing" in proofs.values()
        newest = summaries(ledger.database)[0]
        assert newest in summaries(ledger.database, words=" ".join(reversed(newest["title"].upper().split())))
        # The dump has no artifacts, so faults about missing ones are expected.
        faults = audit(ledger, Artifacts(home.folder("artifacts"))).faults
        assert [fault for fault in faults if not fault.startswith("The artifact")] == []
