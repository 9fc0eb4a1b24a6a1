"""Commands that arrive just before or just after another step."""

import asyncio
import json
from secrets import token_hex

import pytest

from idkmesh.connectors.command import CommandDriver
from idkmesh.connectors.conformance import new_dispatch
from idkmesh.domain import observation as o
from idkmesh.domain.jobs import Discovery
from idkmesh.domain.operator import OperatorConfig
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution.host import Host
from idkmesh.policy.lifecycle import before_run, decisions, lease, results
from idkmesh.service.delegations import groups, tasks
from idkmesh.store.home import Home
from tests.support.lifecycle import DelegationDriver, profile
from tests.support.mesh import FIX, toml_table
from tests.support.remote import Client
from tests.support.repos import commit_files, git


def store(mesh, process):
    created, *later = process.journal.events
    mesh.installation.ledger.create("key", created)
    with mesh.installation.ledger.transaction(process.d.id) as change:
        for event in later:
            change.add(event)


def test_gc_keeps_finished_work_that_could_not_be_collected_yet(mesh):
    process = DelegationDriver()
    process.start()
    process.report(o.Completed(evidence="It is done"))
    run = process.d.runs[0]
    blocked = Discovery(delegation=process.d.id, run=run.id, obstacle="Restore its connection.")
    results.record_discovery(process.journal, blocked, process.connections)
    store(mesh, process)
    (folder := mesh.installation.home.run_folder(run.dispatch.id)).mkdir()
    (folder / "result").touch()
    assert mesh.json("gc")["runs"] == 0

    with mesh.installation.ledger.transaction(process.d.id) as change:
        decisions.cancel(change, by="owner")
    assert mesh.json("gc")["runs"] == 1


def host_and_dispatch(mesh, **limits):
    host = Host(Home(mesh.home), OperatorConfig())
    return host, new_dispatch(host, mesh.repo, "command", ProjectPolicy.model_validate({"limits": limits}))


def test_a_run_that_is_cancelled_before_its_start_is_recorded_costs_its_flat_price(mesh):
    process = DelegationDriver(profile("flat", billing="per_run", cost_usd_per_run=2))
    process.admit()
    host, dispatch = host_and_dispatch(mesh)
    before_run.dispatch(process.journal, dispatch.instruction, ())
    agent = CommandDriver(driver="command", command=("sleep", "600")).agent(host, {})

    async def start_and_stop():
        await agent.start(dispatch)
        assert await agent.cancel(dispatch)
        return await agent.collect(dispatch)

    process.decide("cancel")
    lease.record_stopped(
        process.journal, process.d.runs[0], asyncio.run(start_and_stop()), process.connections
    )
    assert (process.d.state, process.d.cost_usd) == ("cancelled", 2)


def test_a_checkpoint_that_is_seen_again_still_carries_the_spend(mesh, monkeypatch):
    spent = o.Usage(cost_usd=3)
    monkeypatch.setattr(CommandDriver, "usage", lambda *_: spent)
    host, dispatch = host_and_dispatch(mesh, checkpoint=1)
    driver = CommandDriver(driver="command", command=("sh", "-c", "touch half.txt; sleep 600"))

    async def first_checkpoint():
        agent = driver.agent(host, {})
        await agent.start(dispatch)
        async with asyncio.timeout(90):
            while not (seen := await agent.observe(dispatch)).checkpoint:
                pass
        return seen

    assert [asyncio.run(first_checkpoint()).usage for _ in "ab"] == [spent, spent]


@pytest.fixture
def unclaimed(shared_mesh):
    """A paid remote run that no worker has claimed. Returns its id, its connection's TOML table, and a client."""
    connection = f"farm-{token_hex(4)}"
    shared_mesh.configure(
        table := toml_table(f"connections.{connection}", driver="remote", cost_usd_per_run=2)
    )
    token = shared_mesh.json("tokens", "add", connection, "one")["token"]
    name = shared_mesh.until(shared_mesh.start(), lambda d: d.state == "waiting_for_agent").id
    return name, table, Client(shared_mesh.json("up")["web"], token)


def test_a_remote_run_that_no_worker_took_costs_nothing(shared_mesh, unclaimed):
    name, *_ = unclaimed
    shared_mesh.cli("cancel", name)
    assert shared_mesh.until(name, lambda d: not d.is_open).cost_usd == 0


def test_no_worker_is_given_a_run_that_a_person_has_settled(shared_mesh, unclaimed):
    name, table, worker = unclaimed
    shared_mesh.configure()
    shared_mesh.cli("cancel", name)
    shared_mesh.until(name, lambda d: d.cancelling and d.runs[0].state == "UNKNOWN")
    shared_mesh.cli("reconcile", name, "--stopped")
    shared_mesh.configure(table)
    assert worker.claim().status_code == 204


def test_a_candidate_from_before_a_refresh_can_be_submitted(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    shared_mesh.policy('[checks.value]\nrun = "grep -qx right value.txt && ! test -e breaks.txt"')
    first = shared_mesh.run()
    commit_files(shared_mesh.repo, {"breaks.txt": "it fails here\n"})
    assert shared_mesh.json("refresh", first["id"], code=3)["reason"] == "verification_failed"
    shared_mesh.cli("checkout", first["id"], tree := shared_mesh.folder / "earlier", "--run", "1")
    d = shared_mesh.json("submit", first["id"], tree)
    assert (d["base"], d["state"]) == (first["base"], "awaiting_human_decision")


async def test_after_builds_on_head_once_head_contains_the_predecessors_result(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]
    git(shared_mesh.repo, "merge", shared_mesh.json("approve", name)["branch"])
    pinned = await tasks.pin_source(
        shared_mesh.installation, tasks.SourceSpec(folder=shared_mesh.repo, after=name)
    )
    assert pinned.after is None


async def test_a_higher_budget_reaches_a_task_that_ran_out_while_it_was_being_raised(
    shared_mesh, monkeypatch
):
    shared_mesh.configure(
        shared_mesh.agent(
            f'case "$TASK" in *earlier*) {FIX};; *) await_cue go; exit 1;; esac', cost_usd_per_run=1
        )
    )
    (file := shared_mesh.folder / "tasks.jsonl").write_text(json.dumps({"title": "Add a note"}))
    name = shared_mesh.json("run", "--batch", file, "--budget", "1", "--detach")["id"]
    request, existing_batch = shared_mesh.working(name).request, groups._existing_batch

    def run_out_meanwhile(*arguments):
        shared_mesh.cue()
        shared_mesh.until(name, lambda d: d.reason == "project_spend_exceeded")
        return existing_batch(*arguments)

    monkeypatch.setattr(groups, "_existing_batch", run_out_meanwhile)
    pinned = await tasks.pin_source(shared_mesh.installation, tasks.SourceSpec(folder=shared_mesh.repo))
    await groups.submit_batch(shared_mesh.installation, [request], pinned, groups.BatchLimits(budget_usd=2))
    assert shared_mesh.wait_until_idle(name).state == "awaiting_human_decision"
