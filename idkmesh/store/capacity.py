"""Queries for each connection's running and waiting tasks, health and spend.

Admission runs these queries in the same transaction that reserves a connection.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, func, select

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.connection import Budget, Load
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.plans import STEP_PREFIX
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.states import State
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.escalation import BLAMED, OUTAGES
from idkmesh.policy.lifecycle.holds import hold_queue
from idkmesh.store import switches
from idkmesh.store.queues import WakeSet
from idkmesh.store.rows import stamp
from idkmesh.store.schema import delegations, runs, waiters

FRONT_OF_QUEUE, END_OF_QUEUE = "0", "9999"
RECENT_RUNS = 50
OUTAGES_TO_DEGRADE = 3
DEGRADED_FOR = timedelta(minutes=10)

_HELD = select(delegations.c.id, delegations.c.slot, delegations.c.state, delegations.c.parent).where(
    delegations.c.slot.is_not(None)
)
_RESERVING = delegations.c.slot.is_not(None) | (delegations.c.state == State.VERIFIED)
_AHEAD = (
    select(waiters.c.connection, func.count())
    .where(waiters.c.place < bindparam("place"))
    .group_by(waiters.c.connection)
)
_FOR_A_CONNECTION = ~waiters.c.connection.startswith(hold_queue(""))
_OWN = runs.c.connection == bindparam("name")
_RECENT = (
    select(runs.c.failure, runs.c.ended_at)
    .where(_OWN, runs.c.ended_at.is_not(None))
    .order_by(runs.c.started_at.desc())
    .limit(RECENT_RUNS)
)
_NOT_REFUSED_FOR_CAPACITY = runs.c.failure.is_distinct_from(FailureCode.CAPACITY_UNAVAILABLE)
_TODAY = select(func.count()).where(_OWN, _NOT_REFUSED_FOR_CAPACITY, runs.c.started_at >= bindparam("day"))


def observe(
    connection: Connection,
    config: OperatorConfig,
    policy: ProjectPolicy,
    project: str,
    now: datetime,
    position: str = END_OF_QUEUE,
) -> AdmissionContext:
    """Read each connection's load, the daily budgets, and whether the service is draining.

    Tasks that are queued before `position` count as ahead. By default, all queued tasks do.
    """
    caps = config.ceilings.spend_usd_max_per_day, policy.policy.spend_usd_max_per_day
    return AdmissionContext(
        loads=loads(connection, config.connections, now, position),
        budgets=_budgets(connection, now, *caps, project),
        draining=switches.is_on(connection, switches.DRAIN),
    )


def loads(
    connection: Connection, names: Iterable[str], now: datetime, position: str = END_OF_QUEUE
) -> dict[str, Load]:
    held = connection.execute(_HELD).all()
    ahead = dict(connection.execute(_AHEAD, {"place": position}).all())
    found = {}
    for name in names:
        recent = connection.execute(_RECENT, {"name": name}).all()
        lately = [run for run in recent[:OUTAGES_TO_DEGRADE] if run.ended_at > stamp(now - DEGRADED_FOR)]
        started_today = connection.scalar(_TODAY, {"name": name, "day": now.date().isoformat()}) or 0
        found[name] = Load(
            held=sum(row.slot == name for row in held),
            held_by_writers=sum(
                row.slot == name and row.parent is not None and not row.id.startswith(STEP_PREFIX)
                for row in held
            ),
            ahead=ahead.get(name, 0),
            runs_today=started_today + sum((row.slot, row.state) == (name, State.ADMITTED) for row in held),
            judged=sum(run.failure is None or run.failure in BLAMED for run in recent),
            blamed=sum(run.failure in BLAMED for run in recent),
            degraded=sum(run.failure in OUTAGES for run in lately) == OUTAGES_TO_DEGRADE,
        )
    return found


def _budgets(
    connection: Connection, now: datetime, overall_cap: float | None, project_cap: float | None, project: str
) -> tuple[Budget, ...]:
    """Today's (UTC) spend, for the operator's daily cap and for the repository's. An unset cap is left out."""
    found = []
    for cap, only in ((overall_cap, None), (project_cap, project)):
        if cap is None:
            continue
        spent = select(func.sum(runs.c.cost_usd)).where(runs.c.ended_at >= now.date().isoformat())
        reserved = select(func.sum(delegations.c.reserved_usd)).where(_RESERVING)
        if only:
            spent, reserved = (
                spent.where(runs.c.project == only),
                reserved.where(delegations.c.project == only),
            )
        found.append(
            Budget(cap=cap, spent=connection.scalar(spent) or 0, reserved=connection.scalar(reserved) or 0)
        )
    return tuple(found)


def first_of_each_queue(connection: Connection, freed: WakeSet | None = None) -> set[str]:
    """The id of the first delegation in each queue that `freed` names, or in every queue if `freed` is None.

    Only the first needs waking, because the next one is woken when the first leaves the queue.
    """
    firsts = select(waiters.c.connection, func.min(waiters.c.place)).group_by(waiters.c.connection)
    if freed:
        named = waiters.c.connection.in_(freed.queues)
        firsts = firsts.where(named | _FOR_A_CONNECTION if freed.connections else named)
    return {position.partition(" ")[2] for _, position in connection.execute(firsts)}


def awaited_writers(connection: Connection) -> list[str]:
    """The queued acceptance-test writers for which a task already has its agent's result, oldest first.

    Racers share a writer, so that task need not be the writer's parent.
    """
    children = select(delegations.c.id).where(delegations.c.state == State.QUEUED, delegations.c.parent > "")
    if not (queued := list(connection.scalars(children.order_by(delegations.c.number)))):
        return []
    has_result = delegations.c.state.in_((State.WORKER_COMPLETED, State.CANDIDATE_READY))
    snapshots = connection.scalars(select(delegations.c.snapshot).where(has_result))
    awaited = {d.writer.delegation for d in map(Delegation.model_validate_json, snapshots) if d.writer}
    return [name for name in queued if name in awaited]


def all_queued(connection: Connection) -> list[str]:
    """The ids of all delegations that wait for a connection, in queue order.

    The whole queue is returned, because a later delegation may be able to use a connection that earlier ones cannot.
    """
    query = select(waiters.c.delegation).where(_FOR_A_CONNECTION).order_by(waiters.c.place)
    return list(dict.fromkeys(connection.scalars(query)))


def last_run_met_outage(connection: Connection, name: str, now: datetime) -> bool:
    """Whether the connection's newest run ended lately because its provider was unavailable."""
    last = connection.execute(_RECENT, {"name": name}).first()
    return bool(
        last
        and last.failure == FailureCode.PROVIDER_UNAVAILABLE
        and last.ended_at > stamp(now - DEGRADED_FOR)
    )
