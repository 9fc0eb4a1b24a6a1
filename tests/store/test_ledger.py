"""The ledger's format, its atomic reservations, and what an audit finds."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from idkmesh.domain import observation as o
from idkmesh.domain.cluster import Cluster
from idkmesh.domain.delegation import WriterPlan
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.operator import Ceilings, OperatorConfig
from idkmesh.domain.reducer import MAX_IGNORED
from idkmesh.policy.lifecycle import before_run, lease
from idkmesh.store import aggregates, capacity, deployment, listing
from idkmesh.store.audit import audit
from idkmesh.store.database import upgrade
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger
from idkmesh.store.queues import queue_position
from idkmesh.store.schema import delegations, metadata
from idkmesh.store.summaries import summaries
from tests.store.conftest import Stores
from tests.support.lifecycle import PERSON, created, profile

SMALL = profile("small", max_concurrency=3)
CONFIG = OperatorConfig(connections={"small": {}})


def admit(ledger, name):
    with ledger.transaction(name) as tx:
        d = tx.delegation
        before_run.route(tx, Ceilings(), PERSON)
        seen = capacity.observe(tx.connection, CONFIG, d.policy, d.source.project, tx.now, queue_position(d))
        before_run.admit(tx, [SMALL], before_run.admission_context_of(d, Ceilings(), seen))
    return d


def dispatched(home, name):
    ledger = home.ledger()
    ledger.create(name, created(name))
    admit(ledger, name)
    with ledger.transaction(name) as tx:
        before_run.dispatch(tx, home.artifacts().put(name.encode()), ())
    return ledger


def execute(home, script):
    with home.ledger().database.writing() as connection:
        for statement in script.split(";"):
            connection.exec_driver_sql(statement)


def test_the_migrations_make_the_same_ledger_as_a_new_one(home):
    def described(connection):
        context = MigrationContext.configure(connection)
        rows = {table.name: connection.execute(table.select()).all() for table in metadata.sorted_tables}
        return compare_metadata(context, metadata), context.get_current_revision(), rows

    with home.ledger().database.writing() as connection:
        new = described(connection)
        metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        upgrade(connection, "the ledger")
        assert described(connection) == new
        assert new[0] == []


def test_a_newer_or_damaged_ledger_is_refused_with_a_remedy(home):
    home.ledger()
    execute(home, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UsageError, match="Upgrade idkmesh"):
        home.ledger()
    other = Home(home.home.root / "other")
    (other.folder("ledger") / "ledger.db").write_bytes(b"not a database" * 100)
    with pytest.raises(IdkmeshError, match="restore it from a backup"):
        Ledger(other)


def test_workers_that_race_never_overbook_a_connection(home):
    names = [f"task-{number}" for number in range(12)]
    for name in names:
        home.ledger().create(name, created(name))
    with ThreadPoolExecutor(6) as pool:
        admitted = list(pool.map(lambda name: admit(home.ledger(), name), names))
    assert sum(d.state == "admitted" for d in admitted) == 3
    with home.ledger().database.reading() as connection:
        assert capacity.first_of_each_queue(connection) == {
            next(d.id for d in admitted if d.state == "queued")
        }


def test_repeated_provider_failures_mark_a_connection_degraded(home):
    degraded = []
    for name in ("one", "two", "three"):
        with dispatched(home, name).transaction(name) as tx:
            failure = o.Failed(code="provider_unavailable", detail="503")
            lease.accept(tx, o.Report(delegation=name, run=f"{name}-r1", token=0, news=failure), [SMALL])
        with home.ledger().database.reading() as connection:
            degraded.append(capacity.loads(connection, ["small"], tx.now)["small"].degraded)
    assert degraded == [False, False, True]


def test_a_full_disk_stores_nothing_and_loses_nothing(tmp_path):
    home = Stores(tmp_path)
    ledger = dispatched(home, "task")
    before = ledger.get("task")
    with pytest.raises(IdkmeshError, match="disk is full"), ledger.transaction("task") as tx:
        tx.connection.exec_driver_sql("PRAGMA max_page_count = 1")
        for _ in range(200):
            tx.ignore("decide", "unsigned", "x" * 500)
    assert ledger.get("task") == before
    assert audit(ledger, home.artifacts()).faults == []


def test_ignored_messages_cannot_fill_the_ledger(home):
    ledger = dispatched(home, "task")
    with ledger.transaction("task") as tx:
        for _ in range(MAX_IGNORED * 2):
            tx.ignore("decide", "unsigned", "x" * 100_000)
    assert sum(not entry.authoritative for entry in ledger.entries("task")) == MAX_IGNORED


ONE = "delegation = 'one'"


@pytest.mark.parametrize(
    ("tampering", "finding"),
    [
        (
            f"UPDATE events SET data = replace(data, 'T1', 'T2') WHERE {ONE} AND seq = 2",
            "event 2 was changed",
        ),
        (f"UPDATE events SET data = 'nonsense' WHERE {ONE} AND seq = 2", "can no longer be read"),
        (f"DELETE FROM events WHERE {ONE} AND seq = 2", "event 2 is missing"),
        (f"DELETE FROM events WHERE {ONE} AND seq = 4", "events after 3 are missing"),
        (
            f"UPDATE events SET seq = -seq WHERE {ONE} AND seq IN (2, 3); "
            "UPDATE events SET seq = 5 + seq WHERE seq < 0",
            "out of order",
        ),
        ("UPDATE delegations SET state = 'approved' WHERE id = 'one'", "does not follow from its events"),
        ("DELETE FROM delegations WHERE id = 'two'", "its record is missing"),
        (
            f"DELETE FROM delegations WHERE id = 'one'; DELETE FROM events WHERE {ONE}",
            "missing from the sequence",
        ),
        (
            "DELETE FROM delegations WHERE id = 'two'; DELETE FROM events WHERE delegation = 'two'",
            "missing from the sequence",
        ),
    ],
)
def test_an_audit_finds_tampering_with_events(home, tampering, finding):
    dispatched(home, "one")
    ledger, artifacts = dispatched(home, "two"), home.artifacts()
    assert audit(ledger, artifacts).faults == []
    execute(home, tampering)
    assert finding in audit(ledger, artifacts).faults[0]


def test_an_audit_finds_a_changed_or_missing_artifact(home):
    ledger, artifacts = dispatched(home, "one"), home.artifacts()
    [(digest, file)] = artifacts.stored()
    bucket, name = artifacts.bucket, digest.replace(":", "/")
    bucket.delete(name) if bucket else file.unlink()
    assert "is missing" in audit(ledger, artifacts).faults[0]
    bucket.upload(name, b"something else") if bucket else file.write_text("something else")
    assert "does not match" in audit(ledger, artifacts).faults[0]


def test_artifacts_round_trip_and_a_sweep_keeps_the_referenced_ones(home, tmp_path):
    (large := tmp_path / "large").write_bytes(bytes(range(256)) * 50_000)
    kept, spare = home.artifacts().put_file(large), home.artifacts().put(b"spare")
    home.artifacts().sweep({kept}, before=0)
    assert home.artifacts().read(spare) == b"spare"
    home.artifacts().sweep({kept}, before=float("inf"))
    assert home.artifacts().read(kept) == large.read_bytes()
    with pytest.raises(IdkmeshError, match="is missing"):
        home.artifacts().read(spare)


def test_ids_lists_and_reports_are_the_same_on_both_databases(home):
    for name in ("fix-a-1", "fix-a-12", "fixa-2"):
        ledger = dispatched(home, name)
    assert [ledger.resolve(prefix) for prefix in ("FIX-A-1", "fixa")] == ["fix-a-1", "fixa-2"]
    for prefix in ("fix-", "fi_a", "%", "\0"):
        with pytest.raises(UsageError):
            ledger.resolve(prefix)
    assert [row["id"] for row in summaries(ledger.database, limit=2)] == ["fixa-2", "fix-a-12"]
    assert [item.id for item in listing.page(ledger, 5, search="A-12").items] == ["fix-a-12"]
    assert [(day.state, day.number) for day in aggregates.read_aggregates(ledger, None, None).days] == [
        ("dispatched", 3)
    ]


def test_a_ledger_and_an_artifact_store_that_do_not_belong_together_are_refused(tmp_path):
    def stores(ledger, artifacts):
        (tmp_path / artifacts).mkdir(exist_ok=True)
        made = Stores(tmp_path / ledger, Cluster(artifacts=f"file://{tmp_path / artifacts}"))
        return made.ledger(), made.artifacts()

    name = deployment.ledger_id(*stores("ours", "our-store"))
    assert deployment.ledger_id(*stores("ours", "our-store")) == name
    assert deployment.artifact_store_id(stores("worker", "our-store")[1]) == name
    for pair in (("ours", "empty-store"), ("stranger", "our-store")):
        with pytest.raises(UsageError, match="do not belong together"):
            deployment.ledger_id(*stores(*pair))


def test_a_queued_writer_is_awaited_once_any_racer_that_shares_it_has_a_result(home):
    ledger = home.ledger()
    for name in ("creator", "rival", "writer", "other-writer"):
        ledger.create(name, created(name))
    execute(home, "UPDATE delegations SET state = 'queued', parent = 'creator' WHERE id LIKE '%%writer'")
    rival = ledger.get("rival").model_copy(
        update={"writer": WriterPlan(connections=(), allowance_usd=0, delegation="writer")}
    )
    with ledger.database.writing() as connection:
        assert capacity.awaited_writers(connection) == []
        finished = {"state": "candidate_ready", "snapshot": rival.model_dump_json()}
        connection.execute(delegations.update().where(delegations.c.id == "rival").values(finished))
        assert capacity.awaited_writers(connection) == ["writer"]
