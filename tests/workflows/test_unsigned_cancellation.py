"""Anyone who reaches Temporal can cancel a workflow, so `retry` undoes that cancellation."""

from contextlib import closing

import pytest

from idkmesh.domain import observation as o
from idkmesh.domain.reducer import Journal
from idkmesh.policy.lifecycle import decisions, groups
from idkmesh.policy.lifecycle.steps import next_step
from idkmesh.presentation.next_commands import next_commands
from idkmesh.service.admin.housekeeping import collect_garbage
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from tests.support.lifecycle import NOW, DelegationDriver, bundle
from tests.support.mesh import FIX
from tests.support.web import Html, program, visitor

STEPS = (
    lambda p: p.start(),
    lambda p: p.report(o.Completed(evidence="exit code 0")),
    lambda p: p.discover(),
    lambda p: p.judge("passed"),
    lambda p: p.present(),
)


def cancel_unsigned(p):
    decisions.cancel(p.journal, "Temporal", is_unsigned=True)


@pytest.mark.parametrize("steps", [0, 2, 3, 4, 5])
def test_retry_returns_to_the_step_that_was_cancelled(steps):
    p = DelegationDriver()
    for step in STEPS[:steps]:
        step(p)
    before = p.d.state, next_step(p.d)
    for _ in range(2):
        cancel_unsigned(p)
        cancel_unsigned(p)
        assert (p.d.state, p.d.reason, next_step(p.d)) == ("cancelled", "unsigned_cancellation", "done")
        assert [(line.split()[1], does) for line, does in next_commands(p.d)] == [
            ("retry", "undo the cancellation"),
            ("cancel", "make the cancellation final"),
        ]
        p.decide("retry")
        assert (p.d.state, next_step(p.d), p.d.reason) == (*before, None)
    for step in STEPS[steps:]:
        step(p)
    assert (p.d.state, len(p.d.runs)) == ("awaiting_human_decision", 1)


def test_a_question_is_still_waiting_afterwards():
    p = DelegationDriver()
    p.start()
    p.report(o.Asked(question="Which colour?"))
    before = p.d.state, p.d.reason, p.d.detail, p.d.runs[0].state
    cancel_unsigned(p)
    p.decide("retry")
    assert (p.d.state, p.d.reason, p.d.detail, p.d.runs[0].state) == before


def test_a_queued_delegation_is_admitted_again_and_its_dependants_wait():
    p, dependant = DelegationDriver(), DelegationDriver(name="next", after="task")
    p.admit()
    cancel_unsigned(p)
    assert p.d.reservation is None
    dependant.admit(draining=True)
    assert groups.held_by_predecessor(Journal(dependant.d, NOW), p.d) and dependant.d.state == "queued"
    p.decide("retry")
    p.attempt("passed")
    assert p.d.state == "awaiting_human_decision"


@pytest.mark.parametrize("order", ["signed", "signed unsigned", "unsigned signed", "unsigned stop signed"])
def test_a_signed_cancellation_is_final(order):
    p = DelegationDriver()
    p.start()
    acts = {
        "signed": lambda: p.decide("cancel"),
        "unsigned": lambda: cancel_unsigned(p),
        "stop": lambda: p.d.live_run and p.report(o.Absent(), work=bundle("half")),
    }
    for act in (*order.split(), "stop", "unsigned"):
        acts[act]()
    p.decide("retry")
    assert (p.d.state, p.d.reason, p.d.has_ended, p.d.ignored) == ("cancelled", None, True, 1)


def test_undoing_a_cancellation_cannot_also_refresh_the_policy_and_skip_verification():
    p = DelegationDriver()
    p.attempt("passed")
    cancel_unsigned(p)
    p.decide("retry", policy=p.d.subject)
    assert (p.d.state, p.d.ignored) == ("cancelled", 1)


async def test_a_running_and_then_a_verified_delegation_come_back_after_gc(shared_mesh):
    shared_mesh.configure(
        shared_mesh.agent(f"if [ -e half.txt ]; then {FIX}; else touch half.txt; await_cue never; fi")
    )
    name = shared_mesh.start()
    shared_mesh.working(name)
    for _ in ("running", "verified"):
        await (await shared_mesh.workflow(name)).cancel()
        shared_mesh.until(name, lambda d: d.state == "cancelled")
        assert shared_mesh.agents() == []
        shared_mesh.cli("gc")
        shared_mesh.cli("retry", name)
        d = shared_mesh.wait_until_idle(name)
        assert (d.state, [run.state for run in d.runs]) == (
            "awaiting_human_decision",
            ["CANCELLED", "SUCCEEDED"],
        )
    assert shared_mesh.json("approve", name)["branch"]
    assert shared_mesh.json("ledger", "verify")["ok"]


async def test_the_api_and_the_page_undo_it(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]
    path = f"/delegations/{name}"

    def through_the_api():
        with program(shared_mesh, "dispatcher") as api:
            seen = api.get(f"/v1{path}").json()
            body = {"action": "retry", "subject": seen["subject"], "evidence_digest": seen["evidence_digest"]}
            assert api.post(f"/v1{path}/decisions", json=body).is_success

    def through_the_page():
        with closing(visitor(shared_mesh)) as browser:
            page = Html(browser.get(path))
            assert list(page.choices) == ["retry", "cancel"] and "Its work is kept" in page.text
            browser.post(path, data=page.choices["retry"])

    for undo in (through_the_api, through_the_page):
        await (await shared_mesh.workflow(name)).cancel()
        shared_mesh.until(name, lambda d: d.state == "cancelled")
        undo()
        assert (shared_mesh.get(name).state, len(shared_mesh.get(name).runs)) == (
            "awaiting_human_decision",
            1,
        )


async def test_gc_keeps_work_that_was_not_collected_yet(tmp_path):
    installation, p = Installation(Home(tmp_path)), DelegationDriver()
    for step in STEPS[:2]:
        step(p)
    cancel_unsigned(p)
    first, *rest = p.journal.events
    installation.ledger.create("key", first)
    with installation.ledger.transaction(p.d.id) as tx:
        for event in rest:
            tx.add(event)
    work = installation.home.run_folder(p.d.runs[0].dispatch.id) / "work"
    work.mkdir(parents=True)
    await collect_garbage(installation)
    assert work.exists()
    with installation.ledger.transaction(p.d.id) as tx:
        decisions.cancel(tx, "owner")
    await collect_garbage(installation)
    assert not work.exists()
