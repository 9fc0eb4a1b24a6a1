"""`init --github`, and the `ledger` commands as a person types them."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from idkmesh.connectors.registry import Registry
from idkmesh.domain.errors import UsageError
from idkmesh.service.github_actions.scaffold import CONFIG_FILE, FOLDER, Checkout, scaffold
from idkmesh.store.ledger_ref.key import LedgerKey
from tests.support.mesh import FIX
from tests.support.repos import git

URL = "https://127.0.0.1/octo/idkmesh@v1"


def test_init_writes_workflows_that_run_no_untrusted_text_or_code_and_never_prints_the_key(mesh):
    said = mesh.cli("init", "--github", "--from", URL).stdout
    key_file = Path(re.search(r"gh secret set IDKMESH_KEY < (\S+)", said)[1])
    secret, config = key_file.read_text().strip(), (mesh.repo / CONFIG_FILE).read_text()
    assert (key_file.stat().st_mode & 0o077, secret in said + config) == (0, False)
    assert not key_file.is_relative_to(mesh.repo)

    mesh.configure(re.sub(r'(?m)^# (\[conn.*|\w+ = "[^"]*")$', r"\1", config))
    registry = Registry.load(mesh.installation.home)
    assert registry.config.keys["ledger"].public == LedgerKey(secret, "").public
    assert set(registry.drivers) == {"github", "jules", "claude", "sonnet"}

    workflows = {file.stem: yaml.safe_load(file.read_text()) for file in (mesh.repo / FOLDER).glob("*.yml")}
    steps = [
        step for each in workflows.values() for job in each["jobs"].values() for step in job.get("steps", ())
    ]
    assert all("${{" not in step["run"] and "uses" not in step for step in steps)
    assert all(("env" in step) == ("idkmesh job" in step["run"]) for step in steps)
    assert sum(f'"git+{URL}"' in step["run"] for step in steps) == 2
    # YAML reads the key `on` as true.
    by_a_pull = {"pull_request", "pull_request_target", "pull_request_review", "push"}
    (doorbell,) = (each for each in workflows.values() if by_a_pull & set(each[True]))
    assert not re.search("secrets|permissions|uses", str(doorbell["jobs"]))
    assert workflows["idkmesh-observer"][True]["workflow_run"]["workflows"] == [doorbell["name"]]
    assert [name for name, each in workflows.items() if each.get("permissions") != {}] == ["idkmesh-job"]

    again = mesh.json("init", "--github", "--from", URL)
    assert (again["secret"]["file"], any(file["created"] for file in again["files"])) == (None, False)


@pytest.mark.parametrize(
    "url", ["idkmesh", "https://me:word@127.0.0.1/x", 'https://127.0.0.1/x"; id', "http://a/b"]
)
async def test_a_url_that_is_unsafe_in_a_workflow_is_refused_before_anything_is_written(mesh, url):
    with pytest.raises(UsageError, match="--from takes"):
        await scaffold(mesh.repo, mesh.installation.home, url)
    assert not (mesh.repo / ".github").exists()


def test_a_push_takes_only_the_checkouts_own_delegations():
    checkout = Checkout(Path("/src/app"), {"origin": "git@127.0.0.1:Octo/App.git"})
    named = ("/src/app", "https://127.0.0.1/octo/app", "/src/app2", "https://127.0.0.1/to/app")
    assert [checkout.has(each) for each in named] == [True, True, False, False]


@pytest.mark.long
def test_the_workflows_are_clean_under_actionlint(mesh):
    from tests.support.servers import program

    mesh.cli("init", "--github", "--from", URL)
    lint = [program("actionlint"), "-shellcheck", program("shellcheck")]
    done = subprocess.run(lint, cwd=mesh.repo, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr


@pytest.mark.long
def test_a_local_task_is_backed_up_and_approved_in_another_home(mesh):
    mesh.configure(mesh.agent(FIX))
    name = mesh.run()["id"]
    git(mesh.folder, "init", "-q", "--bare", "backup.git")
    git(mesh.repo, "remote", "add", "origin", "../backup.git")
    key_file = Path(re.search(r"A new key is in (\S+)\. ", mesh.cli("ledger", "push").stderr)[1])
    env = {"IDKMESH_HOME": str(mesh.folder / "second")}
    assert "has no key" in mesh.cli("ledger", "import", env=env, code=2).stderr
    env["IDKMESH_KEY"] = key_file.read_text()
    assert "did not get through" in mesh.cli("ledger", "import", "nowhere", env=env, code=1).stderr
    assert mesh.json("ledger", "import", env=env)["moved"] == [name]
    assert "stay where they were made" in mesh.cli("logs", name, env=env, code=1).stderr
    try:
        mesh.cli("approve", name, env=env)
    finally:
        mesh.cli("down", env=env)
    assert git(mesh.repo, "show", f"idkmesh/{name}:value.txt") == "right"
