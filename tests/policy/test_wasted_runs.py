"""Sequences of events in which runs could be wasted, or their cost could be lost."""

import pytest

from idkmesh.domain import observation as o
from idkmesh.domain.connection import Budget, Load
from idkmesh.domain.signed import Submission
from idkmesh.policy.lifecycle import before_run
from tests.support.lifecycle import DIGEST, NOW, DelegationDriver, bundle, profile

B_IS_FULL = {"b": Load(held=1)}


def equivalents(names):
    return DelegationDriver(*(profile(name, max_concurrency=1) for name in names))


def meet_outage(process, code, **observed):
    process.start(**observed)
    process.report(o.Failed(code=code, detail="It is down"))


def test_an_outage_is_waited_out_when_the_equivalent_was_full():
    process = equivalents("ab")
    meet_outage(process, "rate_limited", loads=B_IS_FULL)
    assert process.d.plan.not_before and process.d.plan.not_before > NOW
    process.admit(loads=B_IS_FULL)
    assert process.d.admission.selected == "a"


@pytest.mark.parametrize(("code", "loads"), [("rate_limited", {}), ("quota_exhausted", B_IS_FULL)])
def test_a_task_waits_for_a_busy_equivalent_rather_than_retry_the_connection_that_is_down(code, loads):
    process = equivalents("ab")
    meet_outage(process, code, loads=loads)
    process.admit(loads=B_IS_FULL)
    assert (process.d.state, process.d.admission.waiting_for) == ("queued", ("b",))


def test_each_equivalent_is_tried_before_any_is_tried_again():
    process = equivalents("abc")
    for _ in range(3):
        process.fail("provider_unavailable")
    assert [name for name, _ in process.path] == ["a", "b", "c"]
    assert process.d.plan.not_before > NOW


def test_an_avoided_family_does_not_count_as_an_equivalent():
    process = equivalents("ab")
    for _ in range(2):
        process.attempt("failed", failure_signature="the same")
    process.fail("rate_limited")
    assert process.path[-1][0] == "b"
    assert process.d.plan.not_before and process.d.plan.not_before > NOW


@pytest.mark.parametrize("cancelled", [False, True])
def test_confirming_that_a_run_stopped_keeps_its_recorded_cost(cancelled):
    process = DelegationDriver(profile("key", billing="metered"))
    process.start()
    spent = o.Usage(requests=9, cost_usd=4)
    process.report(o.Running(started_at=NOW, progress_at=NOW, checkpoint=bundle("half"), usage=spent))
    if cancelled:
        process.decide("cancel")
    process.report(o.Unknown(detail="Its host does not answer"))
    process.decide("reconcile", stopped=True)
    assert process.d.runs[0].usage == spent


def test_retry_judges_submitted_work_again_and_calls_no_agent():
    process = DelegationDriver()
    process.attempt("passed")
    before_run.take_submission(process.journal, Submission(base="1" * 40, work=bundle("moved")), DIGEST)
    process.discover()
    process.judge("failed")
    process.decide("retry")
    assert process.d.state == "candidate_ready"


@pytest.mark.parametrize("code", ["timeout", "budget_exhausted"])
@pytest.mark.parametrize("has_a_candidate", [False, True])
def test_a_revision_goes_on_from_work_that_was_cut_short(code, has_a_candidate):
    process, half = DelegationDriver(), bundle("half")
    if has_a_candidate:
        process.attempt("passed")
        process.decide("revise", text="More")
    while process.d.state != "blocked":
        process.fail(code, work=half)
    process.decide("revise", text="Leave the rest out")
    assert process.d.plan.start_from == half
    assert "resumes" in process.d.plan.context[-1]
    process.attempt("passed")
    process.decide("revise", text="Once more")
    assert (process.d.plan.start_from, process.d.plan.context) == (process.d.candidate_run.candidate, ())


@pytest.mark.parametrize(("ahead", "is_admitted"), [(0, True), (1, True), (2, False)])
def test_a_free_slot_does_not_take_the_budget_that_earlier_tasks_need(ahead, is_admitted):
    process = DelegationDriver(profile("flat", billing="per_run", cost_usd_per_run=1, max_concurrency=5))
    process.admit(loads={"flat": Load(ahead=ahead)}, budgets=(Budget(cap=2.5),))
    assert process.d.state == ("admitted" if is_admitted else "queued")
