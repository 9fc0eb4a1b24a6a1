"""A review is sent once and charged once, and a lost review does not count as a pass."""

import asyncio
import threading
import time

import pytest

from idkmesh.connectors.gateway.meter import SpendMeter
from idkmesh.connectors.gateway.record import Record, Recorder
from idkmesh.connectors.models.usage import Charge
from idkmesh.domain import observation as o
from idkmesh.domain.cluster import Cluster
from idkmesh.domain.review import Review
from idkmesh.execution.paid_calls import PaidCall
from idkmesh.policy.lifecycle import decisions, results
from idkmesh.presentation.evidence import evidence_of
from idkmesh.presentation.forge_report import evidence_report
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home
from idkmesh.workers.roles import registered_worker
from tests.connectors.gateway.test_end_to_end import SENSITIVE
from tests.policy.test_escalation import STATISTICS
from tests.support.freezing import frozen, parts_of
from tests.support.lifecycle import DelegationDriver, profile
from tests.support.mesh import FIX, eventually
from tests.support.model_server import ModelServer, review
from tests.support.models import model_table
from tests.workflows.test_privacy import keyless_client, pending_activity


@pytest.fixture
def reviewer():
    """A model that objects, once the test sets `may_answer`."""

    def script(request):
        server.asked.append(request)
        server.may_answer.wait(120)
        return review(request, ("blocking", "The value is hard-coded"))

    with ModelServer(script) as server:
        server.asked, server.may_answer = [], threading.Event()
        yield server
        server.may_answer.set()


def under_review(mesh, reviewer):
    mesh.configure(mesh.agent(FIX, tiers=["T4"], max_risk="high"), model_table(mesh, reviewer, "anthropic"))
    name = mesh.run(task=SENSITIVE, code=3)["id"]
    mesh.cli("approve", name, "--gate")
    eventually(lambda: reviewer.asked)
    return name


def assert_one_paid_objection(mesh, reviewer, name):
    reviewer.may_answer.set()
    d = mesh.wait_until_idle(name)
    assert (d.reason, d.candidate_run.review.objects, len(d.runs)) == ("inconclusive", True, 1)
    assert (len(reviewer.asked), d.cost_usd) == (1, 0.01)


async def test_an_answer_survives_termination_and_an_undone_cancellation(shared_mesh, reviewer):
    name = under_review(shared_mesh, reviewer)
    handle = (await keyless_client(shared_mesh)).get_workflow_handle(name)
    reserved = shared_mesh.get(name).reserved_usd
    await handle.terminate()
    await (await shared_mesh.installation.temporal()).start(shared_mesh.get(name))
    await pending_activity(handle, "review")
    await handle.cancel()
    assert shared_mesh.until(name, lambda d: d.state == "cancelled").cost_usd == pytest.approx(reserved)
    assert 0.01 < reserved < 2
    shared_mesh.cli("retry", name)
    assert_one_paid_objection(shared_mesh, reviewer, name)


@pytest.mark.long
@pytest.mark.parametrize("disturbance", ["second worker", "restart signal", "failure"])
async def test_an_answer_survives_what_interrupts_its_activity(mesh, reviewer, disturbance):
    name = under_review(mesh, reviewer)
    client = await keyless_client(mesh)
    handle = client.get_workflow_handle(name)
    first = await pending_activity(handle, "review")
    if disturbance == "second worker":
        second = mesh.spawn("worker")
        try:
            await asyncio.sleep(15)
            assert second.poll() is None
            assert (await pending_activity(handle, "review")).activity_id == first.activity_id
        finally:
            second.terminate()
            second.communicate()
    elif disturbance == "restart signal":
        await handle.signal("worker_restarted")
    else:
        await client.get_async_activity_handle(
            workflow_id=name, run_id=None, activity_id=first.activity_id
        ).fail(OSError())
    assert_one_paid_objection(mesh, reviewer, name)


@pytest.mark.long
def test_a_review_that_a_crash_cuts_off_is_charged_and_blocks_until_asked_for_again(mesh, reviewer):
    name = under_review(mesh, reviewer)
    reserved = mesh.get(name).reserved_usd
    mesh.kill("worker")
    d = mesh.wait_until_idle(name)
    assert (d.reason, d.cost_usd, len(reviewer.asked)) == ("inconclusive", pytest.approx(reserved), 1)
    reviewer.may_answer.set()
    mesh.cli("retry", name)
    d = mesh.wait_until_idle(name)
    assert (d.candidate_run.review.objects, len(d.runs), d.cost_usd) == (
        True,
        1,
        pytest.approx(reserved + 0.01),
    )
    assert mesh.json("ledger", "verify")["ok"]


@pytest.mark.long
def test_an_answer_survives_a_freeze_past_the_heartbeat_timeout(mesh, reviewer):
    name = under_review(mesh, reviewer)
    with frozen(*parts_of(mesh).values()):
        time.sleep(30)
    time.sleep(5)
    assert_one_paid_objection(mesh, reviewer, name)


def ordered_review():
    p = DelegationDriver(
        profile("peak", tiers=["T4"]), profile("other", kind="model", billing="metered"), title=STATISTICS
    )
    p.start()
    p.report(o.Completed(evidence="exit code 0"))
    p.discover()
    p.judge("passed")
    results.present(p.journal, p.connections, p.admission_context(), {"other": 0.5})
    return p


def test_a_lost_review_stays_inconclusive_until_a_reviewer_answers():
    p = ordered_review()
    results.record_lost_review(p.journal, "It crashed.")
    for missing, reason in ((None, "inconclusive"), ("No budget.", "inconclusive")):
        if missing:
            results.record_review(p.journal, Review(candidate=p.d.subject, missing=missing))
        p.present()
        assert (p.d.reason, p.d.cost_usd) == (reason, 0.5)
        p.decide("retry")
        p.judge("passed")
        p.present()
    results.record_review(p.journal, Review(candidate=p.d.subject, reviewer="other"))
    p.present()
    assert (p.d.state, len(p.d.runs)) == ("awaiting_human_decision", 1)


def test_a_cancelled_review_is_charged_its_reservation_once():
    p = ordered_review()
    decisions.cancel(p.journal, "Temporal", is_unsigned=True)
    p.decide("retry")
    assert (p.d.cost_usd, p.d.reserved_usd) == (0.5, 0)
    p.decide("cancel")
    assert (p.d.state, p.d.cost_usd) == ("cancelled", 0.5)


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("second_host", ["first", "second"])
async def test_a_call_is_sent_once_across_attempts_and_hosts(tmp_path, dies, second_host):
    (tmp_path / "store").mkdir()
    cluster, sent = Cluster(address="127.0.0.1:1", artifacts=f"file://{tmp_path}/store"), []

    async def send():
        sent.append(1)
        if dies:
            raise ConnectionError
        return b"answer"

    def attempt(host):
        home = Home(tmp_path / host)
        return PaidCall(home, Artifacts.of(home, cluster), "key").send_once(send, 0)

    await asyncio.gather(attempt("first"), return_exceptions=True)
    assert (await attempt(second_host), sent) == (None if dies else b"answer", [1])


def test_only_a_homes_sole_worker_may_announce_a_restart(tmp_path):
    home = Home(tmp_path)
    with registered_worker(home) as first, registered_worker(home) as second:
        assert (first, second) == (True, False)
    with registered_worker(home) as restarted:
        assert restarted


@pytest.mark.parametrize("end", ["crash", "abandoned"])
async def test_a_gateway_request_that_is_cut_off_is_charged_its_reservation(tmp_path, end):
    estimate, recorder = Charge(cost_usd=0.01, estimated=True), Recorder(tmp_path)
    meter = SpendMeter(recorder, allowance_usd=5, max_outage_seconds=60)
    meter.settle(await meter.open(estimate), Charge(cost_usd=0.3), None, answered=True)
    number = await meter.open(estimate)
    if end == "abandoned":
        meter.settle(number, estimate, None, answered=False)
    recorder.close()
    assert Record.read(tmp_path).charges[number].cost_usd == 0.3


def test_a_refused_review_does_not_read_as_a_reviewed_pass():
    journal = ordered_review().journal
    refused = Review(candidate=journal.delegation.subject, missing="HTTP 401.", usage=o.Usage(cost_usd=0.02))
    results.record_review(journal, refused)
    d = journal.delegation
    assert evidence_of(d).headline.endswith(", without the independent review")
    assert "passed, without the independent review.**" in evidence_report(d)
    assert d.cost_usd == pytest.approx(0.02)
    d.runs *= 25
    assert "the last 20 of 25" in evidence_report(d)
