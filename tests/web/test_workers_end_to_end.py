"""Remote workers through the real command line and Temporal."""

import signal
from secrets import token_hex

import pytest

from tests.support.mesh import CHECK, FIX, toml_table
from tests.support.remote import Client, ExampleWorker
from tests.support.repos import git, write_files


class Farm:
    def __init__(self, mesh):
        self.mesh, self.workers, self.connection = mesh, [], f"farm-{token_hex(4)}"
        mesh.configure(toml_table(f"connections.{self.connection}", driver="remote"))
        self.token = mesh.json("tokens", "add", self.connection, "one")["token"]
        self.url = mesh.json("up")["web"]

    def limits(self, **limits):
        self.mesh.policy(CHECK + toml_table("limits", **limits))

    def example(self, first=""):
        """Its agent does `first`, waits for the cue, and then fixes the value."""
        cues = self.mesh.cues
        script = (
            f"echo began | tee -a {cues}/starts; {first}\nuntil [ -e {cues}/go ]; do sleep 0.05; done; {FIX}"
        )
        self.workers.append(ExampleWorker(self.url, self.token, script, self.mesh.folder))
        return self.workers[-1]

    def starts(self):
        return (self.mesh.cues / "starts").read_text().count("began")

    def close(self):
        for worker in self.workers:
            worker.kill()


@pytest.fixture
def farm(shared_mesh):
    farm = Farm(shared_mesh)
    yield farm
    farm.close()


@pytest.fixture
def own_farm(mesh):
    farm = Farm(mesh)
    yield farm
    farm.close()


def test_the_example_worker_goes_from_run_to_approve(shared_mesh, farm):
    farm.example()
    shared_mesh.cue()
    done = shared_mesh.run()
    assert done["runs"][0]["verification"]["verdict"] == "passed"
    assert "began" in shared_mesh.cli("logs", done["id"]).stdout
    branch = shared_mesh.json("approve", done["id"])["branch"]
    assert git(shared_mesh.repo, "show", f"{branch}:value.txt") == "right"


@pytest.mark.long
def test_a_workers_files_follow_the_users_attributes_and_a_nested_repository_is_named(shared_mesh, farm):
    write_files(shared_mesh.repo, {".git/info/attributes": "*.md text"})
    commit = "git -C nested -c user.name=a -c user.email=a@example.invalid commit -qm x --allow-empty"
    farm.example(f"printf 'a\\r\\n' > notes.md; git init -q nested; {commit}")
    shared_mesh.cue()
    done = shared_mesh.run()
    assert "nested/ (a nested repository" in str(done["evidence"]["attention"])
    assert (
        git(
            shared_mesh.repo,
            "cat-file",
            "-s",
            f"{shared_mesh.json('approve', done['id'])['branch']}:notes.md",
        )
        == "2"
    )


@pytest.mark.long
def test_a_worker_that_goes_silent_reattaches_and_finishes_the_same_run(shared_mesh, farm):
    farm.limits(lease=2)
    worker, name = farm.example(), shared_mesh.start()
    shared_mesh.until(name, lambda _: (shared_mesh.cues / "starts").exists())
    shared_mesh.working(name)
    worker.process.send_signal(signal.SIGSTOP)
    shared_mesh.until(name, lambda d: d.runs[0].state == "RECOVERING")
    worker.process.send_signal(signal.SIGCONT)
    shared_mesh.cue()
    assert [run["state"] for run in shared_mesh.json("wait", name)["runs"]] == ["SUCCEEDED"]
    assert farm.starts() == 1
    assert any(
        "lease_expired" in entry.data["why"] for entry in shared_mesh.entries(name) if not entry.authoritative
    )


@pytest.mark.long
def test_a_worker_that_is_told_to_stop_hands_its_checkpoint_to_the_next(shared_mesh, farm):
    farm.limits(lease=3, checkpoint=1)
    first, name = farm.example("echo half >half.txt"), shared_mesh.start()
    shared_mesh.until(name, lambda d: d.runs and d.runs[0].checkpoint)
    first.process.terminate()
    assert first.process.wait(60) == 0
    shared_mesh.cue()
    farm.example()
    assert [run["failure"] for run in shared_mesh.json("wait", name)["runs"]] == ["worker_lost", None]
    assert "+half" in shared_mesh.cli("diff", name).stdout


@pytest.mark.long
def test_an_acknowledged_cancellation_leaves_no_process(shared_mesh, farm):
    worker, name = farm.example(), shared_mesh.start()
    shared_mesh.until(name, lambda _: (shared_mesh.cues / "starts").exists())
    shared_mesh.cli("cancel", name)
    assert shared_mesh.until(name, lambda d: d.state == "cancelled").runs[0].state == "CANCELLED"
    assert not worker.agents()


@pytest.mark.long
def test_an_unacknowledged_cancellation_keeps_its_slot_until_a_person_settles_it(shared_mesh, farm):
    farm.limits(lease=2)
    worker, name = Client(farm.url, farm.token), shared_mesh.start()
    shared_mesh.until(name, lambda _: worker.claim(wait=5).status_code == 200)
    shared_mesh.cli("cancel", name)
    unknown = shared_mesh.until(name, lambda d: d.runs[0].state == "UNKNOWN")
    assert unknown.reason == "outcome_unknown" and unknown.reservation
    shared_mesh.cli("reconcile", name, "--stopped")
    assert not shared_mesh.until(name, lambda d: d.state == "cancelled").reservation
    shared_mesh.cli("gc")
    assert worker.send("complete", bundle=None).json()["reason"] == "over"
    assert shared_mesh.entries(name)[-1].data["kind"] == "worker.complete"
    shared_mesh.cli("ledger", "verify")


@pytest.mark.long
@pytest.mark.parametrize("how", ["down", "kill"])
def test_a_run_outlives_a_restart_of_the_service(mesh, own_farm, how):
    own_farm.example()
    name = mesh.start()
    mesh.until(name, lambda _: (mesh.cues / "starts").exists())
    mesh.working(name)
    mesh.cli("down") if how == "down" else mesh.kill("worker", "temporal")
    mesh.cue()
    assert [run["state"] for run in mesh.json("wait", name)["runs"]] == ["SUCCEEDED"]
    assert own_farm.starts() == 1
    assert not [entry for entry in mesh.entries(name) if entry.data.get("kind", "").startswith("worker.")]
