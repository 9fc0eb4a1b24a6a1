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

# Below this many judged runs, a failure rate is noise.
ENOUGH_RUNS = 10


@dataclass(frozen=True, kw_only=True)
class AdmissionContext:
    """What admission weighs beside the route and the connections."""

    duty: Duty = Duty.CHANGE
    tier: Tier | None = None
    closed_gates: tuple[str, ...] = ()
    repository: str | None = None
    named: str | None = None
    avoid: tuple[str, ...] = ()
    troubled: str | None = None
    down: frozenset[str] = frozenset()
    """Connections with an outage whose back-off has not run. Any equivalent goes first, even a busy one."""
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
        """For ranking. A paid connection whose price is unknown comes last."""
        if price := self.price(connection):
            return price.usd_per_run
        return inf if connection.billing.is_paid else 0

    def load(self, connection: ConnectionProfile) -> Load:
        return self.loads.get(connection.name) or Load()

    @property
    def affordable_usd(self) -> float:
        """The most that a run may spend, once other runs have given back what they reserved."""
        return round(min([self.budget_usd, *(budget.cap - budget.spent for budget in self.budgets)]), 6)

    @property
    def unreserved_usd(self) -> float:
        """The most that can be spent at once, beside the work that is under way."""
        return round(min([self.budget_usd, *(p.cap - p.spent - p.reserved for p in self.budgets)]), 6)

    def allowance(self, connection: ConnectionProfile) -> float:
        if connection.billing is not Billing.METERED:
            return connection.cost_usd_per_run
        # A batch's money is shared among the slots, until a share would be too small for its kind of task.
        shares = (
            max((p.cap - p.spent) / (connection.max_concurrency + 1), 2 * p.dearest)
            for p in self.budgets
            if p.limit == BATCH_BUDGET
        )
        return min([self.affordable_usd, *shares])

    def short_budgets(self, connection: ConnectionProfile, runs: int = 1) -> list[Budget]:
        """Those that cannot pay for so many runs beside the work that is under way."""
        needed = runs * self.allowance(connection) - 1e-6
        return [
            p for p in self.budgets if connection.billing.is_paid and p.cap - p.spent - p.reserved < needed
        ]

    def reserved_away(self, connection: ConnectionProfile) -> list[Budget]:
        """The budgets in which running work holds the money that this run needs."""
        return [p for p in self.short_budgets(connection) if p.reserved and self.allowance(connection) > 1e-6]


Gate = Callable[[ConnectionProfile, RoutingDecision, AdmissionContext], str | None]


def top_tier(connection: ConnectionProfile) -> int:
    return max(tier.rank for tier in connection.tiers)


def _disabled(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    return None if c.enabled else f"it is disabled; see `idkmesh connections enable {c.name}`"


def _kind(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    if route.authority_mode is Authority.DETERMINISTIC:
        return "a script maintains this state, so no agent takes it"
    return None if c.kind is Kind.AGENT else f"it is a {c.kind} connection, not an agent"


def _duty(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    return None if s.duty in c.duties else f'its `duties` lack "{s.duty}"'


def _tier(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    if s.tier is None or top_tier(c) >= s.tier.rank:
        return None
    return f'the task needs {s.tier}; if the agent is up to that, add "{s.tier}" to its `tiers`'


def _task_class(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    needed = route.requirements.task_classes
    lacking = [] if c.task_classes is None else [name for name in needed if name not in c.task_classes]
    return f"its `task_classes` lack {', '.join(lacking)}" if lacking else None


def _risk(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    if c.max_risk.rank >= route.risk_class.rank:
        return None
    return f'the risk is {route.risk_class}; to allow that, set `max_risk = "{route.risk_class}"`'


def _tools(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    needed = route.requirements.tools + (("network",) if route.requirements.network == "public" else ())
    lacking = [tool for tool in needed if tool not in c.tools]
    return f"its `tools` lack {', '.join(lacking)}" if lacking else None


def _candidate_type(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    wanted = route.requirements.candidate_types
    return None if set(wanted) & set(c.candidate_types) else f"it cannot return a {' or '.join(wanted)}"


def _external(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    if not c.external or (route.requirements.external_processing and s.external_processing):
        return None
    return "it sends code to another party, and `external_processing` is false"


def _spend(c: ConnectionProfile, route: RoutingDecision | None, s: AdmissionContext) -> str | None:
    if c.billing is Billing.UNPRICED:
        return "its model has no known price, so no cap can be held; give the model connection a `price`"
    if not c.billing.is_paid or (s.affordable_usd > 0 and s.affordable_usd >= c.cost_usd_per_run):
        return None
    tightest = min(s.budgets, key=lambda budget: budget.cap - budget.spent, default=None)
    limit = tightest.limit if tightest and s.budget_usd > s.affordable_usd else "spend_usd_max"
    return f"it is paid, and `{limit}` leaves ${max(0, s.affordable_usd):.2f}"


def _run_cap(c: ConnectionProfile, runs: int) -> str | None:
    if c.max_runs_per_day is None or runs < c.max_runs_per_day:
        return None
    return f"its {c.max_runs_per_day} runs for today (UTC) are used"


def _capacity(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    load = s.load(c)
    if s.draining:
        return "the service is draining; `idkmesh drain --off` resumes it"
    if load.held + load.ahead >= c.max_concurrency:
        return f"{load.held} of {c.max_concurrency} slots are in use, and {load.ahead} wait ahead"
    if used_up := _run_cap(c, load.runs_today + load.ahead):
        return used_up
    if s.reserved_away(c):
        return "running work has reserved what is left of the budget"
    if load.ahead and s.short_budgets(c, runs=load.ahead + 1):
        return f"{load.ahead} wait ahead, and may need what is left of the budget"
    return None


def _source(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    if c.repositories is None or s.repository is None or s.repository in c.repositories:
        return None
    return f"its `repositories` do not include {s.repository}"


def _gate(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
    return f"a person must first open the gate: {', '.join(s.closed_gates)}" if s.closed_gates else None


def _human(c: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> str | None:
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


def faults_of(connection: ConnectionProfile, route: RoutingDecision, s: AdmissionContext) -> list[Fault]:
    """Every gate that the connection fails."""
    gates = GATES if connection.kind is Kind.AGENT else {Rejection.CONNECTOR_KIND_NOT_ALLOWED: _kind}
    found = [
        Fault(code=code, detail=why) for code, gate in gates.items() if (why := gate(connection, route, s))
    ]
    found += s.faults.get(connection.name, ())
    # A blocked task takes its reason from the first fault, and an outage alone never blocks.
    return sorted(found, key=lambda fault: (fault.outage, _ORDER.index(fault.code)))


def spent_limits(connection: ConnectionProfile, s: AdmissionContext) -> list[Fault]:
    """The budget and run cap that stop the connection from taking any task today."""
    is_unpriced_model = connection.kind is not Kind.AGENT and connection.billing is Billing.UNPRICED
    reasons = {
        Rejection.PROJECT_SPEND_EXCEEDED: None if is_unpriced_model else _spend(connection, None, s),
        Rejection.CAPACITY_UNAVAILABLE: _run_cap(connection, s.load(connection).runs_today),
    }
    return [Fault(code=code, detail=why) for code, why in reasons.items() if why]


def _overshoot(connection: ConnectionProfile, tier: Tier) -> tuple[int, int]:
    nearest = min((own.rank for own in connection.tiers if own.rank >= tier.rank), default=tier.rank)
    return top_tier(connection), nearest


def equivalence_key(connection: ConnectionProfile, tier: Tier) -> tuple[int, int, bool, bool]:
    """Connections with the same value are equivalent: one may take over when another has an outage."""
    is_paid = connection.billing.is_paid
    return *_overshoot(connection, tier), is_paid, connection.external and not is_paid


def _ranked(connections: Sequence[ConnectionProfile], s: AdmissionContext) -> list[ConnectionProfile]:
    """In the order of selection that docs/admission.md gives."""
    tier, cost = s.tier or Tier.T1, {c.name: s.usd_per_run(c) for c in connections}

    def preference(c: ConnectionProfile) -> tuple[object, ...]:
        # Being stronger never puts a paid connection behind one that costs more.
        dearer = (other for other in connections if c.billing.is_paid and cost[other.name] > cost[c.name])
        overshoot = min(_overshoot(each, tier) for each in (c, *dearer))
        load = s.load(c)
        is_degraded = load.degraded or c.name == s.troubled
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
    """With a subscription among them, paid connections are left out unless it sets `paid_fallback`."""
    if any(c.billing is Billing.SUBSCRIPTION and not c.paid_fallback for c in connections):
        return [c for c in connections if not c.billing.is_paid]
    return list(connections)


def admit(route: RoutingDecision, connections: Sequence[ConnectionProfile], s: AdmissionContext) -> Admission:
    faults = {c.name: faults_of(c, route, s) for c in connections}
    suited = _ranked([c for c in connections if all(f.is_temporary for f in faults[c.name])], s)
    pool = [c for c in suited if c.name == s.named] if s.named else without_unasked_paid(suited)
    pool = [c for c in pool if c.families.model not in s.avoid] or pool
    if s.troubled and pool:
        # After an outage the task waits or moves to an equivalent, never to a stronger connection.
        pool = [c for c in pool if top_tier(c) == top_tier(pool[0])]
        up = (c for c in pool if c.name not in s.down and not s.faults.get(c.name))
        stand_ins = {equivalence_key(c, s.tier or Tier.T1) for c in up}
        pool = [
            c for c in pool if c.name not in s.down or equivalence_key(c, s.tier or Tier.T1) not in stand_ins
        ]
    selected = next((c for c in pool if not faults[c.name]), None)
    route_set = None
    if selected and route.requirements.independent_review:
        route_set = RouteSet(primary=selected.name, reviewer=reviewer_for(selected, route, connections, s))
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
        prices={c.name: price for c in (*suited, *reviewers) if (price := s.price(c))},
    )


def reviewer_for(
    primary: ConnectionProfile,
    route: RoutingDecision,
    connections: Sequence[ConnectionProfile],
    s: AdmissionContext,
) -> str | None:
    """The strongest usable model, then the cheapest, of another provider and family than the author's.

    One whose server is down comes last but is still chosen, since the review tries again after an outage.
    """
    allowed = possible_reviewers(route, without_unasked_paid([primary, *connections]), s)
    able = [
        c
        for c in connections
        if c.name in allowed
        and c.families.provider != primary.families.provider
        and c.families.model != primary.families.model
        and all(fault.outage for fault in s.faults.get(c.name, ()))
    ]
    able.sort(key=lambda c: (bool(s.faults.get(c.name)), -top_tier(c), s.usd_per_run(c), c.name))
    return able[0].name if able else None


def connections_to_probe(
    route: RoutingDecision, connections: Sequence[ConnectionProfile], s: AdmissionContext
) -> list[str]:
    """A probe resolves secrets, so none is made for work that no agent may start, or where policy forbids."""
    forbidding = (_disabled, _kind, _external, _source, _gate, _human)
    return [c.name for c in connections if not any(gate(c, route, s) for gate in forbidding)]


def possible_reviewers(
    route: RoutingDecision, connections: Sequence[ConnectionProfile], s: AdmissionContext
) -> list[str]:
    return [
        c.name
        for c in connections
        if c.kind is Kind.MODEL and not any(g(c, route, s) for g in _REVIEWER_GATES)
    ]
