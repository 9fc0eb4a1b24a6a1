"""Benchmarks of the control plane alone, compared with a workflow of seven empty activities."""

import asyncio
import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import median
from uuid import uuid4

from sqlalchemy import bindparam, select
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.speed.timing import installation, row, seconds, timed
from idkmesh.domain.states import NEEDS_A_PERSON
from idkmesh.domain.work import work_from
from idkmesh.service.delegations import submit, tasks
from idkmesh.store.schema import delegations
from idkmesh.workers.embedded.dev_server import GO_SETTINGS, TUNING
from idkmesh.workers.embedded.service_info import running
from tests.support.cluster import stock_temporal
from tests.support.mesh import TASK, toml_table

# The idle period is two minutes, so that it includes one of the Temporal server's garbage collections.
AT_ONCE, WAITING, IDLE_SECONDS = 32, 2000, 120
WAITING_FOR_PERSON = select(delegations.c.id, delegations.c.state).where(
    delegations.c.id.in_(bindparam("ids")), delegations.c.state.in_(NEEDS_A_PERSON)
)
INJECTED = Path(__file__).with_name("inject")


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn
class SevenEmpty:
    """The baseline: a workflow of seven activities that do nothing."""

    @workflow.run
    async def run(self) -> None:
        for _ in range(7):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=1))


async def measure(one):
    """The median time of one job alone, and the jobs per second with AT_ONCE running at a time."""
    alone = []
    for _ in range(10):
        began = time.perf_counter()
        await one(0.003)
        alone.append(time.perf_counter() - began)
    return median(alone[1:]), await rate(one, 5 * AT_ONCE)


async def rate(one, total):
    left, began = iter(range(total)), time.perf_counter()

    async def lane():
        for _ in left:
            await one(0.03)

    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))
    return total / (time.perf_counter() - began)


async def seven_empty(address):
    client = await Client.connect(address)
    parts = {
        "workflows": [SevenEmpty],
        "activities": [nothing],
        "workflow_runner": UnsandboxedWorkflowRunner(),
    }
    async with Worker(client, task_queue="empty", **parts):
        return await measure(
            lambda _: client.execute_workflow(SevenEmpty.run, id=str(uuid4()), task_queue="empty")
        )


@contextmanager
def instant_installation(folder):
    sys.path.append(str(INJECTED))
    with installation(folder, PYTHONPATH=f"{INJECTED}:{INJECTED.parents[2]}") as mesh:
        mesh.configure(
            toml_table("service", verifier_slots=AT_ONCE),
            toml_table("connections.instant", driver="instant", max_concurrency=AT_ONCE),
        )
        mesh.cli("up")
        ours = mesh.installation
        pinned = asyncio.run(tasks.pin_source(ours, tasks.SourceSpec(folder=mesh.repo)))
        request = tasks.request_for(ours, work_from(TASK), pinned)

        under_way, watching = {}, None

        async def watch(poll_seconds):
            """Poll all open delegations with one query, since the benchmark shares its cores with what it measures."""
            while under_way:
                await asyncio.sleep(poll_seconds)
                with ours.ledger.database.reading() as connection:
                    for name, state in connection.execute(WAITING_FOR_PERSON, {"ids": list(under_way)}).all():
                        under_way.pop(name).set_result(state)

        async def delegate(poll_seconds):
            nonlocal watching
            d, _ = await submit.submit(ours, request, pinned, again=True)
            under_way[d.id] = became_idle = asyncio.Future()
            if not watching or watching.done():
                watching = asyncio.create_task(watch(poll_seconds))
            assert await became_idle == "awaiting_human_decision", ours.ledger.get(d.id).detail

        yield mesh, delegate


def parts_of(mesh):
    """The service's processes: Temporal first, then the worker, then the others."""
    service = running(mesh.installation.home)
    first = [service.temporal.process, *service.workers]
    others = (part for part in (service.keeper, *service.parts) if part not in first)
    return [part.find() for part in (*first, *others)]


def cpu_seconds(parts):
    return [sum(part.cpu_times()[:2]) for part in parts]


def latency_and_throughput(folder, options):
    with (
        stock_temporal(folder) as stock,
        stock_temporal(folder, *TUNING, **GO_SETTINGS) as tuned,
        instant_installation(folder) as (mesh, delegate),
    ):
        # Alternate the three measurements, so that a change in the machine's speed affects them equally.
        works = (lambda: measure(delegate), lambda: seven_empty(stock), lambda: seven_empty(tuned))
        rounds = [[asyncio.run(work()) for work in works] for _ in range(3)]
        (alone, per_second), *others = (
            [median(figures) for figures in zip(*each, strict=True)] for each in zip(*rounds, strict=True)
        )
        theirs = dict(zip(("a stock server", "our server's settings"), others, strict=True))
        before = cpu_seconds(parts := parts_of(mesh))
        asyncio.run(rate(delegate, 2 * AT_ONCE))
        temporal, worker, *_ = (
            (after - then) / (2 * AT_ONCE) for after, then in zip(cpu_seconds(parts), before, strict=True)
        )
    for name, (their_time, their_rate) in theirs.items():
        yield row("one delegation", alone, f"seven empty activities on {name}", their_time)
        yield (
            f"{AT_ONCE} at a time",
            f"{per_second:.1f} a second",
            f"the same: {their_rate:.1f} a second",
            f"{per_second / their_rate:.2f}",
        )
    yield "CPU time of one delegation", f"Temporal {seconds(temporal)}, worker {seconds(worker)}", "", ""


def many_waiting(folder, options):
    with instant_installation(folder) as (mesh, delegate):
        asyncio.run(rate(delegate, WAITING))
        time.sleep(30)
        before = sum(cpu_seconds(parts := parts_of(mesh)))
        time.sleep(IDLE_SECONDS)
        share = (sum(cpu_seconds(parts)) - before) / IDLE_SECONDS
        memory = sum(part.memory_info().rss for part in parts) / 2**20
        oldest = mesh.installation.ledger.ids()[:5]
        decision = median(timed(mesh.cli, "reject", name) for name in oldest)
        yield (
            f"{WAITING:,} waiting for a person",
            f"{share:.1%} of a core, {memory:.0f} MB; `reject` takes {seconds(decision)}",
            "",
            "",
        )
