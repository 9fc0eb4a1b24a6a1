"""Reads and sets a batch's limits, and counts the spend and the unreviewed tasks that they apply to."""

from sqlalchemy import Connection, delete, func, insert, select

from idkmesh.domain.connection import BATCH_BUDGET, Budget
from idkmesh.domain.states import ENDED_STATES, State
from idkmesh.policy.lifecycle.groups import BatchLoad
from idkmesh.store.queues import request_wake_up
from idkmesh.store.schema import batches, delegations
from idkmesh.store.scope import IS_TOP_LEVEL

_NOT_STARTED = (State.CREATED, State.QUEUED)
_NOT_UNREVIEWED = (*_NOT_STARTED, *ENDED_STATES, State.BLOCKED, State.APPROVED)


def limits_of(connection: Connection, batch: str) -> tuple[float, int] | None:
    found = connection.execute(select(batches).where(batches.c.id == batch)).first()
    return (found.budget_usd, found.max_unreviewed) if found else None


def set_limits(connection: Connection, batch: str, budget_usd: float, max_unreviewed: int) -> None:
    """Replace the batch's limits. Money that was already spent still counts against the new budget."""
    connection.execute(delete(batches).where(batches.c.id == batch))
    connection.execute(
        insert(batches), {"id": batch, "budget_usd": budget_usd, "max_unreviewed": max_unreviewed}
    )
    request_wake_up(connection)


def budget(connection: Connection, batch: str) -> Budget:
    cap = connection.execute(select(batches.c.budget_usd).where(batches.c.id == batch)).scalar_one()
    sums = select(
        func.sum(delegations.c.cost_usd),
        func.sum(delegations.c.reserved_usd),
        func.max(delegations.c.cost_usd),
    )
    spent, reserved, highest_task_cost = connection.execute(sums.where(delegations.c.group == batch)).one()
    return Budget(
        limit=BATCH_BUDGET,
        cap=cap,
        spent=spent or 0,
        reserved=reserved or 0,
        highest_task_cost=highest_task_cost or 0,
    )


def load(connection: Connection, batch: str, excluded_id: str) -> BatchLoad:
    cap = connection.execute(select(batches.c.max_unreviewed).where(batches.c.id == batch)).scalar_one()
    counts = select(
        func.count().filter(delegations.c.state.not_in(_NOT_UNREVIEWED)),
        func.count().filter(delegations.c.state.in_(_NOT_STARTED), delegations.c.connection.is_(None)),
    )
    unreviewed, untried = connection.execute(
        counts.where(delegations.c.group == batch, delegations.c.id != excluded_id, IS_TOP_LEVEL)
    ).one()
    return BatchLoad(max_unreviewed=cap, unreviewed=unreviewed, untried=untried)
