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
from idkmesh.policy.lifecycle import decisions, intake, lease, results
from idkmesh.service.delegations import groups, tasks
from idkmesh.store.home import Home
from tests.support.lifecycle import Process, profile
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
    process = Process()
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
    process = Process(profile("flat", billing="per_run", cost_usd_per_run=2))
    process.admit()
    host, dispatch = host_and_dispatch(mesh)
    intake.dispatch(process.journal, dispatch.instruction, ())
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
def unclaimed(warm):
    """A paid remote run that no worker has claimed. Returns its id, its connection's TOML table, and a client."""
    connection = f"farm-{token_hex(4)}"
    warm.configure(table := toml_table(f"connections.{connection}", driver="remote", cost_usd_per_run=2))
    token = warm.json("tokens", "add", connection, "one")["token"]
    name = warm.until(warm.start(), lambda d: d.state == "waiting_for_agent").id
    return name, table, Client(warm.json("up")["web"], token)


def test_a_remote_run_that_no_worker_took_costs_nothing(warm, unclaimed):
    name, *_ = unclaimed
    warm.cli("cancel", name)
    assert warm.until(name, lambda d: not d.is_open).cost_usd == 0


def test_no_worker_is_given_a_run_that_a_person_has_settled(warm, unclaimed):
    name, table, worker = unclaimed
    warm.configure()
    warm.cli("cancel", name)
    warm.until(name, lambda d: d.cancelling and d.runs[0].state == "UNKNOWN")
    warm.cli("reconcile", name, "--stopped")
    warm.configure(table)
    assert worker.claim().status_code == 204


def test_a_candidate_from_before_a_refresh_can_be_submitted(warm):
    warm.configure(warm.agent(FIX))
    warm.policy('[checks.value]\nrun = "grep -qx right value.txt && ! test -e breaks.txt"')
    first = warm.run()
    commit_files(warm.repo, {"breaks.txt": "it fails here\n"})
    assert warm.json("refresh", first["id"], code=3)["reason"] == "verification_failed"
    warm.cli("checkout", first["id"], tree := warm.folder / "earlier", "--run", "1")
    d = warm.json("submit", first["id"], tree)
    assert (d["base"], d["state"]) == (first["base"], "awaiting_human_decision")


async def test_after_builds_on_head_once_head_contains_the_predecessors_result(warm):
    warm.configure(warm.agent(FIX))
    name = warm.run()["id"]
    git(warm.repo, "merge", warm.json("approve", name)["branch"])
    pinned = await tasks.pin_source(warm.installation, tasks.SourceSpec(folder=warm.repo, after=name))
    assert pinned.after is None


async def test_a_higher_budget_reaches_a_task_that_ran_out_while_it_was_being_raised(warm, monkeypatch):
    warm.configure(
        warm.agent(f'case "$TASK" in *earlier*) {FIX};; *) await_cue go; exit 1;; esac', cost_usd_per_run=1)
    )
    (file := warm.folder / "tasks.jsonl").write_text(json.dumps({"title": "Add a note"}))
    name = warm.json("run", "--batch", file, "--budget", "1", "--detach")["id"]
    request, existing_batch = warm.working(name).request, groups._existing_batch

    def run_out_meanwhile(*arguments):
        warm.cue()
        warm.until(name, lambda d: d.reason == "project_spend_exceeded")
        return existing_batch(*arguments)

    monkeypatch.setattr(groups, "_existing_batch", run_out_meanwhile)
    pinned = await tasks.pin_source(warm.installation, tasks.SourceSpec(folder=warm.repo))
    await groups.submit_batch(warm.installation, [request], pinned, groups.BatchLimits(budget_usd=2))
    assert warm.at_rest(name).state == "awaiting_human_decision"
