"""The daily budget of the delegations that were started through `idkmesh mcp`."""

from datetime import datetime

from sqlalchemy import Connection, select

from idkmesh.domain.connection import Budget
from idkmesh.domain.operator import Ceilings
from idkmesh.store.schema import delegations, runs

# The start of those delegations' idempotency keys.
MCP_KEY_PREFIX = "mcp:"


def mcp_budget(connection: Connection, ceilings: Ceilings, now: datetime) -> Budget:
    """The cost of their runs that ended today (UTC), and the money that their running work has reserved."""
    # A range can use the index on `key`, which SQLite's LIKE cannot.
    keyed = delegations.c.key.between("mcp", "mcq") & delegations.c.key.startswith(MCP_KEY_PREFIX)
    started = select(delegations.c.id).where(keyed).correlate(None)
    with_children = select(delegations.c.id, delegations.c.reserved_usd).where(
        keyed | delegations.c.parent.in_(started)
    )
    reserved = dict(connection.execute(with_children).all())
    today = select(runs.c.id, runs.c.cost_usd).where(runs.c.ended_at >= now.date().isoformat())
    return Budget(
        limit="mcp_usd_per_day",
        cap=ceilings.spend_usd_max if ceilings.mcp_usd_per_day is None else ceilings.mcp_usd_per_day,
        spent=sum(cost for run, cost in connection.execute(today) if run.rpartition("-r")[0] in reserved),
        reserved=sum(reserved.values()),
    )
