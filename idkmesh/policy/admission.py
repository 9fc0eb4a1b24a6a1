"""Admission and selection: hard gates first, then a fixed order of preference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from idkmesh.domain.codes import Authority, Duty, Rejection, Tier
from idkmesh.domain.connection import (
    BATCH_BUDGET,
    Admission,
    Billing,
    Budget,
    ConnectionProfile,
    Fault,
    Kind,
    Load,
    Price,
    Rejected,
    RouteSet,
)
from idkmesh.domain.route import RoutingDecision

# With fewer judged runs than this, a connection's failure rate is too noisy to rank by.
ENOUGH_RUNS = 10


@dataclass(frozen=True, kw_only=True)
class AdmissionContext:
    """The inputs of admission other than the route and the connections: budgets, load, faults and retry
    history.
    """

    duty: Duty = Duty.CHANGE
    tier: Tier | None = None
    closed_gates: tuple[str, ...] = ()
    repository: str | None = None
    named: str | None = None
    avoid: tuple[str, ...] = ()
    troubled: str | None = None
    has_conversation: str | None = None
    """The connection whose earlier conversation the run could resume. It is preferred if it has room."""
    down: frozenset[str] = frozenset()
    """Connections that had an outage since a person last acted. Empty if the retry waited for the outage to end.

    Admission prefers any equivalent connection to these, even a busy one.
    """
    budget_usd: float = 0
    budgets: tuple[Budget, ...] = ()
    external_processing: bool = True
    draining: bool = False
    faults: Mapping[str, Sequence[Fault]] = field(default_factory=dict)
    loads: Mapping[str, Load] = field(default_factory=dict)
    metered_prices: Mapping[str, Price] = field(default_factory=dict)

    def price(self, connection: ConnectionProfile) -> Price | None:
        if connection.billing is Billing.PER_RUN:
            return Price(usd_per_run=connection.cost_usd_per_run)
        return self.metered_prices.get(connection.name) if connection.billing.is_paid else None

    def usd_per_run(self, connection: ConnectionProfile) -> float:
        """The price used for ranking. It is infinite for a paid connection whose price is unknown."""
        if price := self.price(connection):
            return price.usd_per_run
        return inf if connection.billing.is_paid else 0

    def load(self, connection: ConnectionProfile) -> Load:
        return self.loads.get(connection.name) or Load()

    @property
    def affordable_usd(self) -> float:
        """The most that a run could spend if no other run had money reserved."""
        return round(min([self.budget_usd, *(budget.cap - budget.spent for budget in self.budgets)]), 6)

    @property
    def unreserved_usd(self) -> float:
        """The most that can be spent now, without the money that running work has reserved."""
        return round(
            min([self.budget_usd, *(budget.cap - budget.spent - budget.reserved for budget in self.budgets)]),
            6,
        )

    def allowance(self, connection: ConnectionProfile) -> float:
        if connection.billing is not Billing.METERED:
            return connection.cost_usd_per_run
        # Divide a batch's remaining money among the slots, but allow at least twice the cost of its most
        # expensive task so far.
        shares = (
            max((budget.cap - budget.spent) / (connection.max_concurrency + 1), 2 * budget.highest_task_cost)
            for budget in self.budgets
            if budget.limit == BATCH_BUDGET
        )
        return min([self.affordable_usd, *shares])

    def short_budgets(self, connection: ConnectionProfile, runs: int = 1) -> list[Budget]:
        """The budgets whose unreserved money cannot pay for `runs` runs on this connection."""
        needed = runs * self.allowance(connection) - 1e-6
        return [
            budget
            for budget in self.budgets
            if connection.billing.is_paid and budget.cap - budget.spent - budget.reserved < needed
        ]

    def budgets_held_by_others(self, connection: ConnectionProfile) -> list[Budget]:
        """The budgets that cannot pay for a run only because running work has reserved their money."""
        return [
            budget
            for budget in self.short_budgets(connection)
            if budget.reserved and self.allowance(connection) > 1e-6
        ]


Gate = Callable[[ConnectionProfile, RoutingDecision, AdmissionContext], str | None]


def has_test_writer(connections: Sequence[ConnectionProfile]) -> bool:
    return any(Duty.TESTS in each.duties for each in connections)


def top_tier(connection: ConnectionProfile) -> int:
    return max(tier.rank for tier in connection.tiers)


def _disabled(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    return None if c.enabled else f"it is disabled; see `idkmesh connections enable {c.name}`"


def _kind(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    if route.authority_mode is Authority.DETERMINISTIC:
        return "a script maintains this state, so no agent takes it"
    return None if c.kind is Kind.AGENT else f"it is a {c.kind} connection, not an agent"


def _duty(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    if context.duty not in c.duties:
        return f'its `duties` lack "{context.duty}"'
    if context.duty is not Duty.TESTS:
        return None
    kept = Duty.CHANGE in c.duties
    if kept and c.max_concurrency == 1:
        return "its only slot is kept for making changes; raise `max_concurrency`"
    if c.max_runs_per_day is not None and context.load(c).runs_today + kept >= c.max_runs_per_day:
        return "`max_runs_per_day` leaves no run to spare"
    return None


def _tier(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    if context.tier is None or top_tier(c) >= context.tier.rank:
        return None
    return f'the task needs {context.tier}; if the agent is up to that, add "{context.tier}" to its `tiers`'


def _task_class(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    needed = route.requirements.task_classes
    lacking = [] if c.task_classes is None else [name for name in needed if name not in c.task_classes]
    return f"its `task_classes` lack {', '.join(lacking)}" if lacking else None


def _risk(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    if c.max_risk.rank >= route.risk_class.rank:
        return None
    return f'the risk is {route.risk_class}; to allow that, set `max_risk = "{route.risk_class}"`'


def _tools(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    if route.requirements.attachments and c.families.execution != "local":
        return "it runs elsewhere, and cannot be given attached files"
    needed = route.requirements.tools + (("network",) if route.requirements.network == "public" else ())
    lacking = [tool for tool in needed if tool not in c.tools]
    return f"its `tools` lack {', '.join(lacking)}" if lacking else None


def _candidate_type(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    wanted = route.requirements.candidate_types
    return None if set(wanted) & set(c.candidate_types) else f"it cannot return a {' or '.join(wanted)}"


def _external(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    if not c.external or (route.requirements.external_processing and context.external_processing):
        return None
    return "it sends code to another party, and `external_processing` is false"


def _spend(c: ConnectionProfile, route: RoutingDecision | None, context: AdmissionContext) -> str | None:
    if c.billing is Billing.UNPRICED:
        return "its model has no known price, so no cap can be held; give the model connection a `price`"
    if not c.billing.is_paid or (context.affordable_usd > 0 and context.affordable_usd >= c.cost_usd_per_run):
        return None
    tightest = min(context.budgets, key=lambda budget: budget.cap - budget.spent, default=None)
    limit = tightest.limit if tightest and context.budget_usd > context.affordable_usd else "spend_usd_max"
    return f"it is paid, and `{limit}` leaves ${max(0, context.affordable_usd):.2f}"


def _run_cap(c: ConnectionProfile, runs: int) -> str | None:
    if c.max_runs_per_day is None or runs < c.max_runs_per_day:
        return None
    return f"its {c.max_runs_per_day} runs for today (UTC) are used"


def _capacity(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    load = context.load(c)
    if context.draining:
        return "the service is draining; `idkmesh drain --off` resumes it"
    if load.held + load.ahead >= c.max_concurrency:
        return f"{load.held} of {c.max_concurrency} slots are in use, and {load.ahead} wait ahead"
    if (
        context.duty is Duty.TESTS
        and Duty.CHANGE in c.duties
        and load.held_by_writers + 1 >= c.max_concurrency
    ):
        return "its last slot is kept for making changes"
    if used_up := _run_cap(c, load.runs_today + load.ahead):
        return used_up
    if context.budgets_held_by_others(c):
        return "running work has reserved what is left of the budget"
    if load.ahead and context.short_budgets(c, runs=load.ahead + 1):
        return f"{load.ahead} wait ahead, and may need what is left of the budget"
    return None


def _source(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    if c.repositories is None or context.repository is None or context.repository in c.repositories:
        return None
    return f"its `repositories` do not include {context.repository}"


def _gate(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    return (
        f"a person must first open the gate: {', '.join(context.closed_gates)}"
        if context.closed_gates
        else None
    )


def _human(c: ConnectionProfile, route: RoutingDecision, context: AdmissionContext) -> str | None:
    return "only a person can finish this" if route.authority_mode is Authority.HUMAN_REQUIRED else None


# Probes find the other rejections: an unavailable connector, sandbox or secret.
GATES: Mapping[Rejection, Gate] = {
    Rejection.CONNECTOR_DISABLED: _disabled,
    Rejection.CONNECTOR_KIND_NOT_ALLOWED: _kind,
    Rejection.DUTY_UNSUPPORTED: _duty,
    Rejection.INSUFFICIENT_CAPABILITY_TIER: _tier,
    Rejection.TASK_CLASS_UNSUPPORTED: _task_class,
    Rejection.RISK_NOT_ALLOWED: _risk,
    Rejection.REQUIRED_TOOL_MISSING: _tools,
    Rejection.CANDIDATE_TYPE_UNSUPPORTED: _candidate_type,
    Rejection.EXTERNAL_PROCESSING_FORBIDDEN: _external,
    Rejection.PROJECT_SPEND_EXCEEDED: _spend,
    Rejection.CAPACITY_UNAVAILABLE: _capacity,
    Rejection.SOURCE_NOT_CONNECTED: _source,
    Rejection.HUMAN_GATE_PENDING: _gate,
    Rejection.HUMAN_REQUIRED: _human,
}
_REVIEWER_GATES = (_disabled, _external, _spend)
_ORDER = list(Rejection)


def faults_of(
    connection: ConnectionProfile, route: RoutingDecision, context: AdmissionContext
) -> list[Fault]:
    """Every reason why the connection cannot take the task."""
    gates = GATES if connection.kind is Kind.AGENT else {Rejection.CONNECTOR_KIND_NOT_ALLOWED: _kind}
    found = [
        Fault(code=code, detail=why)
        for code, gate in gates.items()
        if (why := gate(connection, route, context))
    ]
    found += context.faults.get(connection.name, ())
    # Sort outages last. A blocked task reports the first fault as its reason, and an outage alone never blocks a task.
    return sorted(found, key=lambda fault: (fault.outage, _ORDER.index(fault.code)))


def spent_limits(connection: ConnectionProfile, context: AdmissionContext) -> list[Fault]:
    """The budget and run cap that stop the connection from taking any task today."""
    is_unpriced_model = connection.kind is not Kind.AGENT and connection.billing is Billing.UNPRICED
    reasons = {
        Rejection.PROJECT_SPEND_EXCEEDED: None if is_unpriced_model else _spend(connection, None, context),
        Rejection.CAPACITY_UNAVAILABLE: _run_cap(connection, context.load(connection).runs_today),
    }
    return [Fault(code=code, detail=why) for code, why in reasons.items() if why]


def _overshoot(connection: ConnectionProfile, tier: Tier) -> tuple[int, int]:
    nearest = min((own.rank for own in connection.tiers if own.rank >= tier.rank), default=tier.rank)
    return top_tier(connection), nearest


def equivalence_key(connection: ConnectionProfile, tier: Tier) -> tuple[int, int, bool, bool]:
    """A key that is equal for equivalent connections, of which one may take over when another has an outage."""
    is_paid = connection.billing.is_paid
    return *_overshoot(connection, tier), is_paid, connection.external and not is_paid


def _ranked(connections: Sequence[ConnectionProfile], context: AdmissionContext) -> list[ConnectionProfile]:
    """Sort the connections in the order of preference that docs/admission.md describes."""
    tier, cost = context.tier or Tier.T1, {c.name: context.usd_per_run(c) for c in connections}

    def preference(c: ConnectionProfile) -> tuple[object, ...]:
        # Connections that are stronger than the task needs rank lower. Limit that penalty for a paid
        # connection, so that the penalty never puts it behind a more expensive one.
        costlier = (other for other in connections if c.billing.is_paid and cost[other.name] > cost[c.name])
        overshoot = min(_overshoot(each, tier) for each in (c, *costlier))
        load = context.load(c)
        is_degraded = load.degraded or c.name == context.troubled
        failure_rate = load.blamed / load.judged if load.judged >= ENOUGH_RUNS else 0
        return (
            overshoot,
            equivalence_key(c, tier)[2:],
            is_degraded,
            cost[c.name],
            c.external,
            failure_rate,
            c.name,
        )

    return sorted(connections, key=preference)


def without_unasked_paid(connections: Sequence[ConnectionProfile]) -> list[ConnectionProfile]:
    """Leave out paid connections if there is a subscription connection that does not set `paid_fallback`."""
    if any(c.billing is Billing.SUBSCRIPTION and not c.paid_fallback for c in connections):
        return [c for c in connections if not c.billing.is_paid]
    return list(connections)


def _suited(
    connections: Sequence[ConnectionProfile], faults: Mapping[str, Sequence[Fault]], context: AdmissionContext
) -> list[ConnectionProfile]:
    return _ranked([c for c in connections if all(f.is_temporary for f in faults[c.name])], context)


def preferred(
    connections: Sequence[ConnectionProfile], faults: Mapping[str, Sequence[Fault]], context: AdmissionContext
) -> list[ConnectionProfile]:
    """The connections that the task would use or wait for, best first."""
    suited = _suited(connections, faults, context)
    if context.duty is Duty.TESTS:
        # For a test writer, prefer the cheapest connection. Keep connections whose server is down only if
        # there is no other.
        suited = sorted(
            [c for c in suited if not context.faults.get(c.name)] or suited, key=context.usd_per_run
        )
    pool = [c for c in suited if c.name == context.named] if context.named else without_unasked_paid(suited)
    pool = [c for c in pool if c.families.model not in context.avoid] or pool
    if context.troubled and pool:
        # After an outage the task waits or moves to an equivalent, never to a stronger connection.
        pool = [c for c in pool if top_tier(c) == top_tier(pool[0])]
        up = (c for c in pool if c.name not in context.down and not context.faults.get(c.name))
        available_keys = {equivalence_key(c, context.tier or Tier.T1) for c in up}
        pool = [
            c
            for c in pool
            if c.name not in context.down or equivalence_key(c, context.tier or Tier.T1) not in available_keys
        ]
        return pool
    return sorted(pool, key=lambda c: c.name != context.has_conversation)


def admit(
    route: RoutingDecision, connections: Sequence[ConnectionProfile], context: AdmissionContext
) -> Admission:
    faults = {c.name: faults_of(c, route, context) for c in connections}
    suited = _suited(connections, faults, context)
    pool = preferred(connections, faults, context)
    selected = next((c for c in pool if not faults[c.name]), None)
    route_set = None
    if selected and route.requirements.independent_review:
        route_set = RouteSet(
            primary=selected.name, reviewer=reviewer_for(selected, route, connections, context)
        )
    reviewers = [c for c in connections if route_set and c.name == route_set.reviewer]
    return Admission(
        selected=selected.name if selected else None,
        eligible=tuple(c.name for c in suited if not faults[c.name]),
        rejected=tuple(
            Rejected(
                connection=name,
                reasons=tuple(dict.fromkeys(fault.code for fault in found)),
                details=tuple(fault.detail for fault in found),
                temporary=all(fault.is_temporary for fault in found),
            )
            for name, found in sorted(faults.items())
            if found
        ),
        waiting_for=() if selected else tuple(c.name for c in pool),
        route_set=route_set,
        prices={c.name: price for c in (*suited, *reviewers) if (price := context.price(c))},
    )


def reviewer_for(
    primary: ConnectionProfile,
    route: RoutingDecision,
    connections: Sequence[ConnectionProfile],
    context: AdmissionContext,
) -> str | None:
    """Choose the reviewer: the strongest usable model, then the cheapest.

    Its provider and model family must both differ from those of `primary`, the author. A model whose server
    is down ranks last but can still be chosen, because a review is retried after an outage.
    """
    allowed = possible_reviewers(route, without_unasked_paid([primary, *connections]), context)
    able = [
        c
        for c in connections
        if c.name in allowed
        and c.families.provider != primary.families.provider
        and c.families.model != primary.families.model
        and all(fault.outage for fault in context.faults.get(c.name, ()))
    ]
    able.sort(key=lambda c: (bool(context.faults.get(c.name)), -top_tier(c), context.usd_per_run(c), c.name))
    return able[0].name if able else None


def connections_to_probe(
    route: RoutingDecision, connections: Sequence[ConnectionProfile], context: AdmissionContext
) -> list[str]:
    """The connections that policy allows for this task. Probing resolves secrets, so no others are probed."""
    forbidding = (_disabled, _kind, _external, _source, _gate, _human)
    return [c.name for c in connections if not any(gate(c, route, context) for gate in forbidding)]


def possible_reviewers(
    route: RoutingDecision, connections: Sequence[ConnectionProfile], context: AdmissionContext
) -> list[str]:
    return [
        c.name
        for c in connections
        if c.kind is Kind.MODEL and not any(g(c, route, context) for g in _REVIEWER_GATES)
    ]
