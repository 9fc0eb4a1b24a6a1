"""Who writes acceptance tests, with what share of the slots and the budget."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.codes import Action
from idkmesh.domain.connection import Budget, Load
from idkmesh.domain.evidence import Baseline
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import work_from
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.instruction import as_text, instruction_for
from idkmesh.policy.lifecycle import before_run, decisions, writers
from idkmesh.policy.routing.behaviour import kind_without_behaviour
from idkmesh.policy.verdicts.written_tests import acceptance_paths
from tests.support.lifecycle import DIGEST, PERSON, DelegationDriver, profile

CHECKS = {"checks": {"unit": {"run": "pytest -q"}}}
BOTH = ["change", "tests"]


def writer(name, price=0, **fields):
    billing = {"billing": "per_run", "cost_usd_per_run": price} if price else {}
    return profile(name, **{"duties": ["tests"], **billing, **fields})


def admitted(*connections, observed=None, policy=None, **request):
    process, observed = (
        DelegationDriver(*connections, policy=CHECKS | (policy or {}), **request),
        observed or {},
    )
    before_run.route(process.journal, Ceilings(), PERSON)
    writers.plan(process.journal, (), connections, process.admission_context(**observed))
    process.admit(**observed)
    return process


def child_of(process, **observed):
    """The writer's delegation after its own admission."""
    before_run.record_baseline(process.journal, Baseline())
    before_run.dispatch(process.journal, DIGEST, ())
    child = writers.create(process.journal)
    context = before_run.admission_context_of(child.delegation, Ceilings(), AdmissionContext(**observed))
    allowed = [c for c in process.connections if c.name in process.d.writer.connections]
    before_run.admit(child, allowed, context)
    return child.delegation


def test_the_cheapest_fit_connection_of_another_family_writes():
    others = (writer("weak", tiers=["T0"]), writer("dear", 1, tiers=["T1"]), writer("cheap", 0.5))
    d = admitted(profile("small", "a"), writer("kin", family="a"), *others, connection="small").d
    assert (d.writer.connections, d.writer.allowance_usd) == (("cheap",), 0.5)
    assert admitted(profile("small", "a"), writer("kin", family="a")).d.writer.connections == ("kin",)


def test_a_connection_that_only_writes_tests_never_implements():
    assert admitted(writer("tester")).d.reason == "duty_unsupported"


@pytest.mark.parametrize(
    ("connections", "options", "words"),
    [
        ([profile("small"), writer("dear", 1.3)], {}, "leaves $1.25"),
        ([profile("small", billing="per_run", cost_usd_per_run=4.5), writer("w", 1)], {}, "leaves $0.50"),
        ([profile("small", duties=BOTH, max_concurrency=1)], {}, "only slot"),
        ([profile("small", duties=BOTH, max_runs_per_day=1)], {}, "no run to spare"),
        ([profile("own", billing="subscription"), writer("key", 1, duties=BOTH)], {}, "paid_fallback"),
        (
            [profile("small"), writer("far", external=True)],
            {"policy": {"policy": {"external_processing": False}}},
            "another party",
        ),
    ],
)
def test_the_change_goes_ahead_without_a_writer_that_may_not_run(connections, options, words):
    d = admitted(*connections, **options).d
    assert (d.state, d.writer, d.writer_outcome.why_none) == ("admitted", None, "no_connection")
    assert words in d.writer_outcome.detail


@pytest.mark.parametrize(
    "options",
    [
        {"title": "Fix a typo in the README"},
        {"title": "Fix the authentication bypass vulnerability"},
        {"policy": {"policy": {"acceptance": "off"}}},
        {"policy": {"checks": {}}},
    ],
)
def test_no_writer_is_planned_for_documentation_behind_a_gate_or_against_the_policy(options):
    d = admitted(
        profile("small", max_risk="high", tiers=["T4"]), writer("w", max_risk="high", tiers=["T4"]), **options
    ).d
    assert (d.writer, d.writer_outcome) == (None, None)


@given(cap=st.floats(0.01, 5), day=st.floats(0.01, 20))
def test_both_allowances_fit_every_budget_and_the_writer_gets_at_most_a_quarter(cap, day):
    observed = {"budgets": (Budget(cap=day),)}
    both = profile("both", duties=BOTH, billing="metered")
    process = admitted(both, observed=observed, policy={"policy": {"spend_usd_max": cap}})
    own = process.d.reservation.allowance_usd
    writing = child_of(process, budgets=(Budget(cap=day, reserved=own),)).reservation.allowance_usd
    assert 0 < writing <= cap / 4 + 1e-6
    assert own + writing <= min(cap, day) + 2e-6


@pytest.mark.parametrize(
    ("load", "state"),
    [
        (Load(held=1), "admitted"),
        (Load(held=1, held_by_writers=1), "queued"),
        (Load(held=1, ahead=1), "queued"),
    ],
)
def test_a_writer_leaves_a_slot_to_implementers_and_queues_behind_them(load, state):
    assert child_of(admitted(profile("both", duties=BOTH)), loads={"both": load}).state == state


@pytest.mark.parametrize("refreshed", [{}, CHECKS | {"policy": {"acceptance": "off"}}])
def test_a_refreshed_policy_that_rules_out_the_planned_writer_frees_its_budget(refreshed):
    process = admitted(profile("both", duties=BOTH, billing="metered"))
    for _ in range(2):
        before_run.record_baseline(process.journal, Baseline(cannot_run="pytest is missing"))
    attachments = decisions.DecisionAttachments(policy=ProjectPolicy.model_validate(refreshed))
    decisions.decide(process.journal, process.signal(Action.RETRY), PERSON, attachments, process.connections)
    process.start()
    assert process.d.writer and not writers.is_due(process.d)
    assert process.d.reservation.allowance_usd == process.d.route.requirements.spend_usd_max


def test_the_instruction_has_the_task_then_the_rules_and_the_checks():
    text = as_text(instruction_for(child_of(admitted(profile("small"), writer("w")))))
    places = [text.index(each) for each in ("Fix the value", "Do not do the task", "`guard`", "`pytest -q`")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("Document the --verbose flag", "documentation"),
        ("Update docs/usage.md", "documentation"),
        ("The install guide still mentions yarn", "documentation"),
        ("Docstring for mean() has the arguments swapped", "documentation"),
        ("Add a usage example to the README", "documentation"),
        ("Add a changelog entry for 1.2.0", "documentation"),
        ("Add JSDoc comments to index.js", "documentation"),
        ("Create docs/architecture.md", "documentation"),
        ("Make the README clearer", "documentation"),
        ("Update the copyright year in LICENSE", "documentation"),
        ("Create a changelog generator", None),
        ("Add comments to the parser", None),
        ("Coverage badge is grey", "documentation"),
        ("Wrong flag in the second example\nDocs only.", "documentation"),
        ("README says retries default to 3, but the client retries once", None),
        ("Changelog generator has the wrong date", None),
        ("Add --quiet\nUpdate the README.", None),
        ("Reformat the package with black", "formatting"),
        ("Refactor the parser", "a refactoring"),
        ("Split cli.py in two, without changing behaviour", "a refactoring"),
        ("Add tests for slugify", "tests"),
        ("Refactor the parser and fix the empty case", None),
        ("Refactor the parser\nIt should also accept tabs.", None),
        ("Fix the docstring parser", None),
        ("Format dates as ISO 8601", None),
        ("Comments in YAML files are dropped", None),
        ("Make the failing test pass", None),
    ],
)
def test_only_a_task_that_clearly_changes_no_behaviour_gets_no_writer(task, kind):
    assert kind_without_behaviour(work_from(task)) == kind


def test_product_code_that_the_writer_adds_is_not_among_the_tests():
    added = ["src/slug.py", "tests/data/a.json", "tests/test_slug.py"]
    assert acceptance_paths(added) == ["tests/test_slug.py", "tests/data/a.json"]
    assert acceptance_paths(["verify_slug.sh"]) == ["verify_slug.sh"]
