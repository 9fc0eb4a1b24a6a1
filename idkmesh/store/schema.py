"""The ledger's tables. Events are the record; every other row is derived from them in the same transaction."""

from sqlalchemy import Boolean, Column, Float, Index, Integer, MetaData, String, Table, Text

REVISION = "0003"

metadata = MetaData()

# Times are ISO 8601 text in UTC: they sort, and hash the same on every database.
delegations = Table(
    "delegations",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("key", String, nullable=False, unique=True),
    Column("project", String, nullable=False),
    Column("repository", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("state", String, nullable=False, index=True),
    Column("reason", String),
    Column("is_open", Boolean, nullable=False, index=True),
    Column("tier", String),
    Column("connection", String),
    Column("cost_usd", Float, nullable=False),
    Column("group", String, index=True),
    Column("issue", Integer, index=True),
    Column("slot", String, index=True),
    Column("reserved_usd", Float, nullable=False),
    Column("created_at", String, nullable=False),
    Column("since", String, nullable=False),
    Column("why", Text),
    Column("proof", String),
    Column("roles", Text, nullable=False),
    Column("waited_seconds", Float, nullable=False),
    # How often the same request was repeated. It is the only column that is not derived from events.
    Column("duplicates", Integer, nullable=False, default=0),
    Column("parent", String, index=True),
    Column("head", String, nullable=False),
    Column("snapshot", Text, nullable=False),
    # Snapshots make the rows large. These covering indexes answer the inbox and the outcomes without reading
    # them.
    Index("ix_delegations_waiting", "state", "reason", "roles", "since", "tier", "repository"),
    Index(
        "ix_delegations_outcomes",
        "repository",
        "created_at",
        "state",
        "cost_usd",
        "waited_seconds",
        "duplicates",
    ),
)

events = Table(
    "events",
    metadata,
    Column("delegation", String, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("at", String, nullable=False),
    Column("type", String, nullable=False),
    Column("authoritative", Boolean, nullable=False),
    Column("data", Text, nullable=False),
    Column("previous", String, nullable=False),
    Column("digest", String, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("project", String, nullable=False),
    Column("connection", String, nullable=False),
    Column("started_at", String, nullable=False),
    Column("ended_at", String, index=True),
    Column("failure", String),
    Column("cost_usd", Float, nullable=False),
    *(Column(name, String, nullable=False) for name in ("repository", "created_at", "tier", "family")),
    *(Column(name, String) for name in ("verdict", "review", "fate", "proof")),
    Column("flaky", Boolean, nullable=False),
    Index("ix_runs_connection_started_at", "connection", "started_at"),
)

waiters = Table(
    "waiters",
    metadata,
    Column("delegation", String, primary_key=True),
    Column("connection", String, primary_key=True),
    Column("place", String, nullable=False),
    Index("ix_waiters_connection_place", "connection", "place"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", String, primary_key=True),
    Column("budget_usd", Float, nullable=False),
    Column("max_unreviewed", Integer, nullable=False),
)

notices = Table(
    "notices",
    metadata,
    Column("delegation", String, primary_key=True),
    Column("since", String, nullable=False),
)

# These two tables have one row each. The count lets an audit notice a delegation that was deleted entirely.
census = Table("census", metadata, Column("delegations", Integer, nullable=False))
deployment = Table(
    "deployment",
    metadata,
    Column("id", String, primary_key=True),
    Column("is_shared", Boolean, nullable=False),
)

# `set_at` reveals a switch that was flipped and flipped back between two reads.
switches = Table(
    "switches",
    metadata,
    Column("name", String, primary_key=True),
    Column("is_on", Boolean, nullable=False),
    Column("set_at", String, nullable=False),
)
