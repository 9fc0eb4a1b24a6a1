"""On a new base, the agent starts at once and the checks run on the base beside it."""

import pytest
from temporalio.worker import Replayer

from idkmesh.workers.codec import data_converter
from idkmesh.workflows.delegation import DelegationWorkflow
from tests.support.mesh import FIX, toml_table
from tests.support.repos import commit_files
from tests.workflows.test_history import WORKFLOW_RUNNER
from tests.workflows.test_privacy import cipher_of

pytestmark = pytest.mark.filterwarnings("ignore:Module .* was imported after initial workflow load")


def on_a_new_base(mesh, agent, files, limits=""):
    """Check a green base with a check that takes a second, then commit `files`.

    While the file `held` exists in a checkout, the check waits there for the cue `base`.
    """
    wait = f"while test -e held && ! test -e {mesh.cues}/base; do sleep 0.05; done"
    check = f"test -e first && sleep 1; {wait}; grep -qx right value.txt"
    policy = toml_table("checks.value", run=check) + limits
    mesh.configure(mesh.agent(agent), toml_table("grants", read=[str(mesh.cues)]))
    commit_files(mesh.repo, {"idkmesh.toml": policy, "value.txt": "right\n", "first": ""})
    mesh.cli("check")
    (mesh.repo / "first").unlink()
    commit_files(mesh.repo, files)


async def test_the_agent_starts_at_once_and_loses_no_attempt_to_a_red_base(shared_mesh):
    mesh = shared_mesh
    agent = f'case "$TASK" in *"are red before"*) {FIX};; *) rm held;; esac'
    on_a_new_base(
        mesh, agent, {"value.txt": "wrong\n", "held": ""}, "[limits]\nmax_attempts = 1\nmax_runs = 1"
    )
    name = mesh.start()
    assert mesh.until(name, lambda d: d.state == "verification_pending").baseline.provisional
    mesh.cue("base")
    d = mesh.wait_until_idle(name)
    assert (d.state, [run.was_not_told for run in d.runs]) == ("awaiting_human_decision", [True, False])
    assert (d.baseline.failing, d.ignored) == (("value",), 0)
    replayer = Replayer(
        workflows=[DelegationWorkflow],
        workflow_runner=WORKFLOW_RUNNER,
        data_converter=data_converter(cipher_of(mesh.home)),
    )
    await replayer.replay_workflow(await (await mesh.workflow(name)).fetch_history())


@pytest.mark.long
def test_the_bases_results_arrive_without_disturbing_the_agent(shared_mesh):
    mesh = shared_mesh
    on_a_new_base(mesh, "await_cue go; echo wrong > value.txt", {"held": ""}, "[limits]\nmax_attempts = 1")
    name = mesh.start()
    before = mesh.working(name)
    mesh.cue("base")
    after = mesh.until(name, lambda d: not d.awaits_baseline)
    assert after.baseline.checks[0].passed and after.evidence == before.evidence
    mesh.cue()
    # The agent broke the check itself, so the attempt counts.
    d = mesh.wait_until_idle(name)
    assert (d.reason, len(d.runs), d.runs[0].token) == ("attempts_exhausted", 1, before.runs[0].token)


@pytest.mark.long
def test_the_check_beside_the_agent_survives_a_kill(mesh):
    on_a_new_base(mesh, f"await_cue go; {FIX}", {"value.txt": "wrong\n", "held": ""})
    name = mesh.start()
    mesh.working(name)
    mesh.kill("worker", "temporal")
    mesh.cue("base")
    assert mesh.until(name, lambda d: not d.awaits_baseline).baseline.failing == ("value",)
    mesh.cue()
    d = mesh.wait_until_idle(name)
    assert (len(d.runs), d.runs[0].verification.proof.checks.count) == (1, 1)
