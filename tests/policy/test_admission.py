"""Admission's gates, and the order in which it selects connections."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.codes import Rejection, Risk, Tier
from idkmesh.domain.connection import Billing, Budget, Fault, Kind, Load, Price
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.admission import GATES, AdmissionContext, admit, faults_of, reviewer_for
from idkmesh.policy.routing import route
from tests.support.lifecycle import DelegationDriver, profile

PLAIN = route(WorkUnit(title="Fix the value"), ProjectPolicy(), Ceilings())
NO_SECRET = [Fault(code=Rejection.SECRET_UNAVAILABLE, detail="KEY is not set")]

# Each case is a rejection code, and the fields of the connection, the route and the context that cause it.
CASES = [
    ("connector_disabled", {"enabled": False}, {}, {}),
    ("connector_kind_not_allowed", {"kind": "model"}, {}, {}),
    ("insufficient_capability_tier", {"tiers": ["T1"]}, {}, {"tier": Tier.T4}),
    ("duty_unsupported", {"duties": ["tests"]}, {}, {}),
    ("task_class_unsupported", {"task_classes": ["docs"]}, {"task_classes": ("code",)}, {}),
    ("risk_not_allowed", {}, {"risk_class": Risk.HIGH}, {}),
    ("required_tool_missing", {}, {"tools": ("browser",)}, {}),
    ("required_tool_missing", {}, {"network": "public"}, {}),
    ("candidate_type_unsupported", {}, {"candidate_types": ("pull_request",)}, {}),
    ("secret_unavailable", {}, {}, {"faults": {"only": NO_SECRET}}),
    ("external_processing_forbidden", {"external": True}, {"external_processing": False}, {}),
    ("project_spend_exceeded", {"billing": "metered"}, {}, {"budget_usd": 0}),
    ("project_spend_exceeded", {"billing": "unpriced"}, {}, {}),
    (
        "project_spend_exceeded",
        {"billing": "per_run", "cost_usd_per_run": 1},
        {},
        {"budgets": (Budget(cap=3, spent=2.5),)},
    ),
    ("capacity_unavailable", {"billing": "metered"}, {}, {"budgets": (Budget(cap=8, reserved=5),)}),
    ("capacity_unavailable", {}, {}, {"loads": {"only": Load(held=1, ahead=1)}}),
    ("capacity_unavailable", {"max_runs_per_day": 3}, {}, {"loads": {"only": Load(runs_today=3)}}),
    ("capacity_unavailable", {}, {}, {"draining": True}),
    ("source_not_connected", {"repositories": ["/other"]}, {}, {"repository": "/project"}),
    ("human_gate_pending", {}, {}, {"closed_gates": ("security",)}),
    ("human_required", {}, {"authority_mode": "human_required"}, {}),
]


def context(**fields):
    return AdmissionContext(**{"tier": Tier.T1, "budget_usd": 5} | fields)


@pytest.mark.parametrize(("code", "connection", "needs", "observed"), CASES)
def test_each_gate_rejects_with_its_own_code(code, connection, needs, observed):
    whole = PLAIN.model_dump()
    (whole if needs.keys() <= whole.keys() else whole["requirements"]).update(needs)
    decided = admit(PLAIN.model_validate(whole), [profile("only", **connection)], context(**observed))
    assert (decided.selected, decided.rejected[0].reasons) == (None, (code,))
    assert decided.waiting_for == (("only",) if code == "capacity_unavailable" else ())


def test_every_gate_has_a_case():
    assert set(GATES) <= {code for code, *_ in CASES}


def test_every_failed_gate_is_reported():
    bad = profile("only", enabled=False, tiers=["T1"], billing="metered")
    [rejected] = admit(PLAIN, [bad], context(tier=Tier.T3, budget_usd=0, faults={"only": NO_SECRET})).rejected
    assert rejected.reasons == (
        "connector_disabled",
        "insufficient_capability_tier",
        "secret_unavailable",
        "project_spend_exceeded",
    )


def test_selection_is_lexicographic():
    small = {"tiers": ["T1"]}
    ranked = [
        profile("y-reliable", **small),
        profile("z-reliable", **small),
        profile("e-unreliable", **small),
        profile("d-degraded", **small),
        profile("c-external", **small, external=True),
        profile("b-paid", **small, billing="metered"),
        profile("a-overshoot"),
    ]
    loads = {
        "d-degraded": Load(degraded=True),
        "e-unreliable": Load(judged=10, blamed=5),
        "y-reliable": Load(judged=3, blamed=3),
    }
    assert admit(PLAIN, ranked[::-1], context(loads=loads)).eligible == tuple(c.name for c in ranked)
    assert admit(PLAIN, ranked, context(named="b-paid")).selected == "b-paid"


def flat(name, usd, **fields):
    return profile(name, billing="per_run", cost_usd_per_run=usd, **fields)


def test_paid_connections_rank_by_price_whether_flat_or_metered():
    ranked = [
        profile("f-free"),
        profile("e-cheap-tokens", billing="metered", external=True),
        flat("d-nickel", 0.05, tiers=["T1", "T2", "T3", "T4"]),
        flat("c-dear", 0.75),
        profile("b-dear-tokens", billing="metered"),
        profile("a-unknown", billing="metered"),
    ]
    rates = {"e-cheap-tokens": Price.metered(0.1, 0.4), "b-dear-tokens": Price.metered(5, 25)}
    decided = admit(PLAIN, ranked[::-1], context(metered_prices=rates))
    assert decided.eligible == tuple(c.name for c in ranked)
    assert decided.priced("c-dear") == "c-dear, $0.75 a run" and decided.priced("f-free") == "f-free"
    assert (
        str(decided.prices["b-dear-tokens"]) == "about $1.25 a run ($5.00 in, $25.00 out per million tokens)"
    )


def test_escalation_takes_the_cheapest_of_the_next_tier_and_of_the_equivalents():
    small = flat("small", 0.01, tiers=["T1"])
    connections = [small, flat("a-dear", 0.75), flat("b-middle", 0.3), flat("c-cheap", 0.05)]
    assert admit(PLAIN, connections, context(tier=Tier.T2, avoid=("small",))).selected == "c-cheap"
    after_outage = context(tier=Tier.T2, troubled="c-cheap", down=frozenset({"c-cheap"}))
    assert admit(PLAIN, connections, after_outage).selected == "b-middle"


def test_a_promised_connection_takes_the_first_run_even_if_it_has_filled_up():
    process = DelegationDriver(
        flat("promised", 0.05, max_concurrency=1), flat("other", 0.75), first_connection="promised"
    )
    assert process.d.request.identity() == DelegationDriver().d.request.identity()
    process.admit(loads={"promised": Load(held=1)})
    assert (process.d.admission.selected, process.d.admission.waiting_for) == (None, ("promised",))
    process.fail("provider_unavailable")
    process.start()
    assert [run.connection for run in process.d.runs] == ["promised", "other"]


def test_a_promised_connection_that_is_rejected_blocks_once():
    process = DelegationDriver(
        profile("promised", enabled=False), profile("other"), first_connection="promised"
    )
    process.admit()
    assert (process.d.state, process.d.reason) == ("blocked", "connector_disabled")
    process.decide("retry")
    process.admit()
    assert process.d.admission.selected == "other"


DOWN = [Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail="it does not answer", outage=True)]


def test_the_cheaper_of_two_equally_strong_reviewers_is_chosen_unless_it_is_down():
    models = [profile(name, kind="model", billing="metered") for name in ("a-dear", "b-cheap")]
    rates = {"a-dear": Price.metered(5, 25), "b-cheap": Price.metered(1, 5)}
    for down, chosen in (([], "b-cheap"), (["b-cheap"], "a-dear"), (list(rates), "b-cheap")):
        s = context(metered_prices=rates, faults=dict.fromkeys(down, DOWN))
        assert reviewer_for(profile("author"), PLAIN, models, s) == chosen


def test_a_connection_whose_server_is_down_is_passed_over_or_waited_for():
    down, s = profile("down"), context(faults={"down": DOWN})
    assert admit(PLAIN, [down, flat("works", 1)], s).selected == "works"
    alone = admit(PLAIN, [down], s)
    assert (alone.selected, alone.eligible, alone.waiting_for) == (None, (), ("down",))
    assert admit(PLAIN, [profile("down", enabled=False)], s).waiting_for == ()


def test_a_full_subscription_queues_rather_than_spending():
    connections = [
        profile("plan", billing="subscription", max_concurrency=1),
        profile("key", billing="metered"),
    ]
    assert admit(PLAIN, connections, context(loads={"plan": Load(held=1)})).waiting_for == ("plan",)


NAMES = st.sampled_from("abcd")
PROFILES = st.builds(
    profile,
    NAMES,
    enabled=st.booleans(),
    kind=st.sampled_from([Kind.AGENT, Kind.AGENT, Kind.MODEL]),
    tiers=st.lists(st.sampled_from(Tier), min_size=1, max_size=3),
    billing=st.sampled_from(Billing),
    external=st.booleans(),
)
CONTEXTS = st.builds(
    context,
    tier=st.sampled_from(Tier),
    named=st.none() | NAMES,
    troubled=st.none() | NAMES,
    avoid=st.lists(NAMES).map(tuple),
    budget_usd=st.sampled_from([0, 5]),
    external_processing=st.booleans(),
    faults=st.dictionaries(NAMES, st.just(NO_SECRET), max_size=1),
    loads=st.dictionaries(NAMES, st.builds(Load, held=st.integers(0, 2))),
)


@given(st.lists(PROFILES, unique_by=lambda c: c.name), CONTEXTS)
def test_no_selection_failed_a_gate_and_order_does_not_matter(connections, s):
    decided = admit(PLAIN, connections, s)
    assert decided == admit(PLAIN, connections[::-1], s)
    for c in (c for c in connections if c.name == decided.selected):
        assert not faults_of(c, PLAIN, s)
        assert c.enabled and c.kind is Kind.AGENT and max(c.tiers) >= s.tier and c.name not in s.faults
        assert s.load(c).held < c.max_concurrency and s.named in (None, c.name)
        assert not c.billing.is_paid or s.budget_usd > 0
