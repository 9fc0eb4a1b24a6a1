"""Open workflows survive upgrades, and their history stays bounded."""

import asyncio
import gzip

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from idkmesh.store.home import Home
from idkmesh.workers.codec import data_converter
from idkmesh.workflows.delegation import DelegationWorkflow
from idkmesh.workflows.runtime import MAX_HISTORY_EVENTS
from tests.support.mesh import CHECK, FIX
from tests.workflows.record import HISTORIES
from tests.workflows.test_privacy import cipher_of

# The sandbox reloads the workflow's own modules, and passes these packages through.
PASSED_THROUGH = [f"idkmesh.{package}" for package in ("activities", "domain", "policy")]
WORKFLOW_RUNNER = SandboxedWorkflowRunner(
    SandboxRestrictions.default.with_passthrough_modules(*PASSED_THROUGH)
)
pytestmark = pytest.mark.filterwarnings("ignore:Module .* was imported after initial workflow load")
RECORDED = sorted(HISTORIES.glob("*.json.gz"))


def test_histories_are_recorded():
    assert len(RECORDED) >= 4


@pytest.mark.parametrize("file", RECORDED, ids=lambda file: file.name)
async def test_a_recorded_history_replays(file, tmp_path):
    version = file.name.partition("-")[0]
    if (key := HISTORIES / f"{version}-payloads.hex").exists():
        (Home(tmp_path).folder("keys") / "payloads.key").write_bytes(bytes.fromhex(key.read_text()))
    history = WorkflowHistory.from_json("recorded", gzip.decompress(file.read_bytes()).decode())
    replayer = Replayer(
        workflows=[DelegationWorkflow],
        workflow_runner=WORKFLOW_RUNNER,
        data_converter=data_converter(cipher_of(tmp_path)),
    )
    assert (await replayer.replay_workflow(history)).replay_failure is None


async def test_a_long_history_continues_as_new_and_the_agent_goes_on(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"await_cue go; {FIX}"))
    name = shared_mesh.start()
    shared_mesh.working(name)
    workflow, agents = await shared_mesh.workflow(name), shared_mesh.agents()
    first = (await workflow.describe()).run_id
    for _ in range(MAX_HISTORY_EVENTS):
        await workflow.signal("room_made")
    await workflow.signal("decide", "unsigned")
    shared_mesh.until(name, lambda d: d.ignored)
    assert shared_mesh.agents() == agents
    shared_mesh.cue()
    assert len(shared_mesh.wait_until_idle(name).runs) == 1
    described = await workflow.describe()
    assert described.run_id != first and described.history_length < 100


async def test_heartbeats_and_waiting_add_no_history(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"await_cue go; {FIX}"))
    shared_mesh.policy(CHECK + '[limits]\nlease = "8s"')
    name = shared_mesh.start()
    shared_mesh.working(name)
    workflow = await shared_mesh.workflow(name)
    # The ledger records the run's start before Temporal schedules the next `observe`.
    async with asyncio.timeout(90):
        while not (await workflow.describe()).raw_description.pending_activities:
            await asyncio.sleep(0.03)
    before = (await workflow.describe()).history_length
    shared_mesh.cli("wait", name, "--timeout", "3s", code=4)
    assert (await workflow.describe()).history_length == before
