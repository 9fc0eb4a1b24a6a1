"""What follows each kind of failed run."""

import pytest

from idkmesh.domain.codes import Role
from idkmesh.domain.review import Review, ReviewFinding
from idkmesh.policy.authority import Principal
from idkmesh.policy.instruction import as_text, instruction_for
from idkmesh.policy.lifecycle import results
from tests.support.lifecycle import NOW, DelegationDriver, bundle, profile

SMALL, STRONG = profile("small", tiers=["T1", "T2"]), profile("strong", tiers=["T3"])
STATISTICS = "Choose the statistical method for the significance test and correct for multiple comparisons"


@pytest.mark.parametrize(
    "code", ["provider_unavailable", "rate_limited", "capacity_unavailable", "worker_lost"]
)
def test_an_outage_never_raises_the_tier(code):
    process = DelegationDriver(SMALL, STRONG)
    while process.d.state != "blocked":
        process.fail(code)
    assert (process.path, process.d.reason) == ([("small", "T1")] * 8, "runs_exhausted")


def test_after_an_outage_an_equivalent_takes_over_or_the_task_waits():
    process = DelegationDriver(SMALL, profile("twin", tiers=["T1", "T2"]), STRONG)
    process.fail("provider_unavailable")
    assert process.d.plan.not_before is None
    process.fail("rate_limited", retry_after_seconds=90)
    assert process.path == [("small", "T1"), ("twin", "T1")]
    assert (process.d.plan.not_before - NOW).total_seconds() == 90


@pytest.mark.parametrize(
    ("code", "runs", "reason"),
    [
        ("authentication_error", 1, "authentication_error"),
        ("authorization_error", 1, "authorization_error"),
        ("quota_exhausted", 1, "quota_exhausted"),
        ("budget_exhausted", 1, "project_spend_exceeded"),
        ("sandbox_failure", 2, "sandbox_failure"),
        ("timeout", 2, "timeout"),
        ("window_exhausted", 2, "window_exhausted"),
    ],
)
def test_failures_that_another_agent_would_not_fix_block_and_keep_the_work(code, runs, reason):
    process = DelegationDriver(SMALL, STRONG)
    while process.d.state != "blocked":
        process.fail(code, work=bundle("half"))
    assert (process.path, process.d.reason) == ([("small", "T1")] * runs, reason)
    process.decide("retry")
    process.start()
    assert process.d.runs[-1].dispatch.start_from == bundle("half")


def test_a_subscription_waits_for_its_quota_and_never_falls_back_to_a_key():
    process = DelegationDriver(profile("plan", billing="subscription"), profile("key", billing="metered"))
    process.fail("quota_exhausted")
    assert process.d.plan.not_before > NOW
    while process.d.state != "blocked":
        process.fail("agent_failed")
    assert {name for name, _ in process.path} == {"plan"}


def test_an_agent_fixes_its_own_candidate_and_a_stronger_one_starts_clean():
    process = DelegationDriver(SMALL, STRONG)
    process.attempt("failed", feedback="test_plural failed")
    assert "test_plural failed" in as_text(instruction_for(process.d))
    process.attempt("failed")
    process.attempt("passed")
    assert process.path == [("small", "T1"), ("small", "T1"), ("strong", "T3")]
    assert [run.dispatch.start_from for run in process.d.runs] == [None, process.d.runs[0].candidate, None]


def test_no_run_builds_on_a_candidate_that_tampered():
    process = DelegationDriver()
    process.attempt("failed", tampered=True)
    assert process.d.plan.start_from is None


def test_repeated_failure_in_one_family_switches_family():
    process = DelegationDriver(
        profile("a1", "a"), profile("a2", "a"), profile("b"), policy={"limits": {"max_attempts_per_tier": 3}}
    )
    for verdict in ("failed", "failed", "passed"):
        process.attempt(verdict, failure_signature="the same")
    assert process.path == [("a1", "T1"), ("a1", "T1"), ("b", "T1")]


def test_attempts_are_bounded_in_all_and_a_named_connection_is_never_left():
    by_tier = [profile(f"rung{number}", tiers=[f"T{number}"]) for number in (1, 2, 3)]
    free, named = DelegationDriver(*by_tier), DelegationDriver(*by_tier, connection="rung2")
    for process in (free, named):
        while process.d.state != "blocked":
            process.attempt("failed")
        assert process.d.reason == "attempts_exhausted"
    assert [name for name, _ in free.path] == ["rung1", "rung1", "rung2", "rung2"]
    assert [name for name, _ in named.path] == ["rung2", "rung2"]


def test_an_unavailable_verifier_is_asked_again_and_the_agent_is_not():
    process = DelegationDriver()
    process.attempt("verifier_unavailable")
    assert process.d.state == "verification_pending"
    process.judge("verifier_unavailable")
    process.judge("verifier_unavailable")
    assert process.d.reason == "verifier_unavailable"
    process.decide("retry")
    process.judge("passed")
    assert (process.d.state, len(process.d.runs)) == ("verified", 1)


def test_disagreement_at_the_peak_tier_goes_to_a_person():
    kin, stranger = profile("kin", "peak", kind="model"), profile("stranger", kind="model")
    process = DelegationDriver(profile("peak", tiers=["T4"]), kin, stranger, title=STATISTICS)
    process.attempt("passed")
    assert (
        process.d.admission.route_set.reviewer == process.d.candidate_run.review_order.reviewer == "stranger"
    )
    objection = ReviewFinding(severity="blocking", summary="The correction is missing")
    results.record_review(
        process.journal, Review(candidate=process.d.subject, reviewer="stranger", findings=(objection,))
    )
    process.present()
    assert (process.d.state, process.d.reason) == ("blocked", "inconclusive")
    process.decide("retry")
    process.judge("passed")
    process.present()
    process.decide("approve")
    assert process.d.reason == "inconclusive"


@pytest.mark.parametrize(
    "roles", [{Role.PROPOSER}, {Role.REVIEWER, Role.WORKER}, {Role.REVIEWER, Role.VERIFIER}]
)
def test_only_a_reviewer_who_is_no_worker_or_verifier_approves(roles):
    process = DelegationDriver()
    process.attempt("passed")
    process.decide("approve", signer=Principal("other", frozenset(roles)))
    assert (process.d.state, process.d.ignored) == ("awaiting_human_decision", 1)


def test_a_revision_is_routed_again_and_can_meet_a_gate():
    process = DelegationDriver(profile("peak", tiers=["T1", "T4"], max_risk="high"))
    process.attempt("passed")
    process.decide("revise", text="Also rotate the production signing keys")
    process.admit()
    assert process.d.reason == "human_gate_pending"
    process.decide("open_gate")
    process.start()
    assert (process.d.runs[1].tier, process.d.runs[1].dispatch.start_from) == (
        "T4",
        process.d.runs[0].candidate,
    )
