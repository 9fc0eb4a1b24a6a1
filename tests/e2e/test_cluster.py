"""Running against the operator's own Temporal server, and across hosts with no shared disk."""

import pytest

from idkmesh.domain.cluster import Cluster
from idkmesh.domain.errors import UsageError
from idkmesh.workers.cluster import connect_to_cluster
from tests.support.cluster import cluster, stock_temporal
from tests.support.mesh import CHECK, FIX, toml_table
from tests.support.repos import git

ROLES = {"control": ["control"], "one": ["connector"], "two": ["connector", "verifier"]}


@pytest.fixture(
    params=[
        pytest.param("folder", marks=[pytest.mark.long, pytest.mark.ci]),
        pytest.param("postgresql and s3", marks=pytest.mark.long),
    ]
)
def hosts(request, tmp_path):
    if request.param != "folder":
        servers = request.getfixturevalue("servers")
        with cluster(tmp_path, servers.new_stores(), servers.aws, ROLES) as made:
            yield made
        return
    (tmp_path / "store").mkdir()
    with cluster(tmp_path, {"artifacts": f"file://{tmp_path}/store"}, {}, ROLES) as made:
        # Without PostgreSQL, the user's home reads the control host's SQLite ledger through a symlink.
        (made.person.home / "ledger").symlink_to(made.hosts["control"].installation.home.folder("ledger"))
        yield made


def test_another_host_resumes_a_lost_hosts_run_and_only_connector_hosts_have_the_secret(hosts):
    person = hosts.person
    script = f'test -n "$KEY" || exit 1; if [ -e half.txt ]; then {FIX}; else echo half > half.txt; await_cue never; fi'
    hosts.configure(person.agent(script, secret="env:AGENT_KEY", secret_env="KEY"))
    for name in ("one", "two"):
        hosts.hosts[name].env["AGENT_KEY"] = "a-dummy-secret"
    person.policy(CHECK + '[limits]\ncheckpoint = 0.1\nlease = "4s"')
    hosts.start("control", "one")
    name = person.start()
    assert person.json("status")["running"] is False

    # Start host two as a verifier only, so that it checks the base and host one takes the run.
    hosts.roles = ROLES | {"two": ["verifier"]}
    hosts.start("two")
    d = person.until(name, lambda d: d.runs and d.runs[0].checkpoint)
    hosts.kill("one")
    hosts.kill("two")
    hosts.roles = ROLES
    hosts.start("two")
    d = person.wait_until_idle(name)
    assert [(hosts.host_of(run), run.failure) for run in d.runs] == [("one", "worker_lost"), ("two", None)]
    branch = person.json("approve", name)["branch"]
    assert git(person.repo, "diff", "--name-only", "HEAD", branch).split() == ["half.txt", "value.txt"]
    assert person.json("ledger", "verify")["ok"]
    assert hosts.hosts["one"].json("gc")["artifacts"] == 0


def test_a_worker_with_another_store_is_refused(mesh):
    (mesh.folder / "empty").mkdir()
    mesh.configure(toml_table("cluster", address="127.0.0.1:1", artifacts=f"file://{mesh.folder}/empty"))
    assert "No control worker has used" in mesh.cli("worker", "--role", "verifier", code=2).stderr


@pytest.mark.long
def test_temporal_environment_variables_apply_only_with_a_cluster_table(mesh):
    with stock_temporal(mesh.folder) as address:
        mesh.env["TEMPORAL_ADDRESS"] = address
        mesh.configure(mesh.agent(FIX))
        name = mesh.run()["id"]
        assert mesh.json("status")["temporal"]["address"] != address
        mesh.cli("down")
        mesh.configure("[cluster]", mesh.agent(FIX))
        assert mesh.json("approve", name)["branch"]
        assert mesh.json("status")["temporal"] == {"address": address, "ui": None, "pid": None}
        mesh.cli("down")
    assert "Check [cluster]" in mesh.cli("up", code=1).stderr


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"TEMPORAL_ADDRESS": "http://127.0.0.1:1"}, "HOST:PORT"),
        ({"TEMPORAL_TLS_SERVER_CA_CERT_PATH": "ca.pem"}, "Give the whole path"),
        ({"TEMPORAL_CONFIG_FILE": "temporal.toml"}, "Give the whole path"),
    ],
)
async def test_a_setting_that_would_skip_tls_or_fail_only_in_the_service_is_refused(
    monkeypatch, tmp_path, variables, words
):
    for name, value in ({"HOME": str(tmp_path), "TEMPORAL_ADDRESS": "127.0.0.1:1"} | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=words):
        await connect_to_cluster(Cluster(tls=True))


def test_keys_are_enrolled_without_disturbing_the_rest_of_the_file(mesh):
    mesh.configure("# mine", mesh.agent(FIX))
    before, key = (mesh.home / "config.toml").read_text(), "ed25519:" + "ab" * 32
    mesh.cli("keys", "add", "teammate", key, "--role", "reviewer", "--role", "dispatcher")
    assert (mesh.home / "config.toml").read_text().startswith(before)
    assert mesh.json("keys", "list")[-1] == {
        "name": "teammate",
        "public": key,
        "roles": ["dispatcher", "reviewer"],
        "own": False,
    }
    for name, public, roles, code, words in (
        ("control", key[:-1] + "c", ["dispatcher"], 1, "such as control-1"),
        ("again", key, ["worker"], 1, "[keys.teammate] has that"),
        ("here", mesh.installation.keys.public["control"], ["dispatcher"], 1, "on the other machine"),
        ("both", key, ["worker", "reviewer"], 2, "never reviews"),
    ):
        options = (f"--role={role}" for role in roles)
        assert words in mesh.cli("keys", "add", name, public, *options, code=code).stderr


def test_doctor_finds_no_fault_on_a_host_with_no_ledger_and_no_agent(hosts):
    hosts.configure("")
    said = hosts.hosts["two"].cli("doctor", "--json", cwd=hosts.person.folder).stdout
    assert hosts.person.installation.deployment in said
