"""What another local user can read from Temporal, and do through it: a client with no keys."""

import asyncio
import json
from datetime import timedelta
from secrets import token_hex

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue, RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.next_step import Step
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.encryption import Cipher, DecryptionError
from idkmesh.store.home import Home
from idkmesh.store.printed_signals import decrypted, printable
from idkmesh.workers.codec import data_converter
from idkmesh.workers.embedded.service_info import read_service_info
from tests.support.lifecycle import DelegationDriver
from tests.support.mesh import CHECK, FIX


def cipher_of(folder, cluster=None):
    return Cipher(Home(folder), Artifacts.of(Home(folder), cluster))


async def keyless_client(mesh):
    return await Client.connect(read_service_info(mesh.installation.home).temporal.address)


async def pending_activity(handle, name):
    async with asyncio.timeout(90):
        while True:
            for pending in (await handle.describe()).raw_description.pending_activities:
                if pending.activity_type.name == name:
                    return pending
            await asyncio.sleep(0.05)


async def test_a_keyless_client_reads_only_ids_and_states_and_the_web_ui_still_decides(shared_mesh):
    title, body, question, answer, revision, file, check = words = [f"x{token_hex(6)}" for _ in range(7)]
    ask = f"echo {question} > $IDKMESH_QUESTION"
    shared_mesh.configure(
        shared_mesh.agent(f'case "$TASK" in *{answer}*) {FIX}; echo $IDKMESH_RUN > {file};; *) {ask};; esac')
    )
    shared_mesh.policy(CHECK.replace('run = "', f'run = "echo {check}; '))
    name = shared_mesh.run(
        task=f"Fix the value that the file holds, and keep all else as it is {title}\n\n{body}", code=3
    )["id"]
    assert title not in name
    shared_mesh.cli("answer", name, answer)
    shared_mesh.until(name, lambda d: d.state == "awaiting_human_decision")
    handle = (await keyless_client(shared_mesh)).get_workflow_handle(name)

    printed = shared_mesh.cli("revise", name, revision, "--print-signal").stdout
    await handle.signal("decide", json.loads(printed))
    d = shared_mesh.until(name, lambda d: len(d.shown) == 2)

    assert d.notes[-1].endswith(revision)
    metadata = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert "decide" in [signal.name for signal in metadata.definition.signal_definitions]
    assert f"idkmesh approve {name}" in metadata.current_details
    readable = [*(await handle.fetch_history()).events, (await handle.describe()).raw_description, metadata]
    seen = b"".join(part.SerializeToString() for part in readable) + printed.encode()
    assert b"Verify the candidate" in seen
    assert [word for word in (*words, str(shared_mesh.repo)) if word.encode() in seen] == []
    assert shared_mesh.json("ledger", "verify")["ok"]


@workflow.defn
class RunsACopiedJob:
    @workflow.run
    async def run(self, activity: str, queue: str, job: RawValue) -> None:
        await workflow.execute_activity(
            activity,
            job,
            task_queue=queue,
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )


async def test_a_keyless_client_cannot_stop_a_run_or_buy_another(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"await_cue go; {FIX}"))
    name = shared_mesh.start()
    shared_mesh.working(name)
    agents, client = shared_mesh.agents(), await keyless_client(shared_mesh)
    handle = client.get_workflow_handle(name)
    pending = await pending_activity(handle, "observe")
    history = await handle.fetch_history()
    scheduled = [
        each
        for event in history.events
        if (each := event.activity_task_scheduled_event_attributes).input.payloads
    ]
    copied = ["stop", scheduled[-1].task_queue.name, RawValue(scheduled[-1].input.payloads[0])]

    async with Worker(
        client, task_queue=name, workflows=[RunsACopiedJob], workflow_runner=UnsandboxedWorkflowRunner()
    ):
        with pytest.raises(WorkflowFailureError) as refused:
            await client.execute_workflow(RunsACopiedJob.run, args=copied, id=f"copy-{name}", task_queue=name)
    assert refused.value.cause.cause.type == "authorization_error"

    await handle.signal("room_made", "an argument")
    await handle.signal(
        "decide", RawValue(Payload(metadata={"encoding": b"binary/idkmesh-encrypted"}, data=b"?"))
    )
    await client.get_async_activity_handle(
        workflow_id=name, run_id=None, activity_id=pending.activity_id
    ).complete("forged")
    assert shared_mesh.agents() == agents
    shared_mesh.cue()
    assert [run.is_verified for run in shared_mesh.wait_until_idle(name).runs] == [True]


async def test_a_failure_hides_its_message_and_stack_trace(tmp_path):
    converter, failure = data_converter(cipher_of(tmp_path)), Failure()
    try:
        raise ValueError("outer words") from OSError("inner words")
    except ValueError as error:
        await converter.encode_failure(error, failure)
    assert b"words" not in failure.SerializeToString() and b"test_privacy" not in failure.SerializeToString()
    assert (await converter.decode_failure(failure)).cause.message == "inner words"


def test_hosts_that_share_an_artifact_store_read_each_other_and_no_other_home_does(tmp_path):
    (tmp_path / "store").mkdir()
    cluster = Cluster(address="127.0.0.1:1", artifacts=f"file://{tmp_path}/store")
    data = cipher_of(tmp_path / "control", cluster).encrypt(b"task")
    assert cipher_of(tmp_path / "verifier", cluster).decrypt(data) == b"task"
    for home, altered in (("other", data), ("control", data[:-1]), ("control", data[:9]), ("control", b"")):
        with pytest.raises(DecryptionError):
            cipher_of(tmp_path / home).decrypt(altered)


@pytest.mark.parametrize("text", ["", "yes", "encrypted:looks like it", "é\n\U0001f600"])
def test_a_printed_signal_decrypts_to_what_was_signed(tmp_path, text):
    signal, cipher = DelegationDriver().signal("revise", text=text), cipher_of(tmp_path)
    assert json.loads(decrypted(json.dumps(printable(signal, cipher)), cipher)) == signal.model_dump(
        mode="json"
    )


@pytest.mark.parametrize(
    "pasted",
    ["", "[]", "1", "[" * 100_000, '{"signature": "encrypted:é", "message": {"text": "encrypted:"}}'],
    ids=len,
)
def test_other_input_is_left_for_the_ledger_to_record(tmp_path, pasted):
    assert decrypted(pasted, cipher_of(tmp_path)) == pasted


def test_every_step_has_a_phase():
    assert len({step.phase for step in Step if step is not Step.DONE}) == 8
