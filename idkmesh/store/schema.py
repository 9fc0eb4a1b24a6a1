"""The ledger's tables. The events are the source of truth, and rows derived from them share their transaction."""

from sqlalchemy import Boolean, Column, Float, Index, Integer, MetaData, String, Table, Text

REVISION = "0004"

metadata = MetaData()

# Times are stored as ISO 8601 text in UTC, which sorts correctly and hashes the same on every database.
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
    # The `snapshot` column makes each row large. These indexes hold every column that the inbox and the outcomes
    # report need, so those queries do not read the rows.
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

# What `store/search.py` looks through. It is a table of its own, so that a search reads no large rows.
search_texts = Table(
    "search_texts",
    metadata,
    Column("delegation", String, primary_key=True),
    Column("words", Text, nullable=False),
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

# The next two tables have one row each. `census` counts the delegations ever created, so that `ledger verify` can
# notice one that was deleted entirely.
census = Table("census", metadata, Column("delegations", Integer, nullable=False))
deployment = Table(
    "deployment",
    metadata,
    Column("id", String, primary_key=True),
    Column("is_shared", Boolean, nullable=False),
)

# Global on/off settings, such as draining. `set_at` lets a reader notice a setting that was changed and changed back
# between two reads.
switches = Table(
    "switches",
    metadata,
    Column("name", String, primary_key=True),
    Column("is_on", Boolean, nullable=False),
    Column("set_at", String, nullable=False),
)
