"""The main job as on Ubuntu 24.04: for a user who is not root, with a bubblewrap that has no overlays."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import idkmesh
from idkmesh.execution.programs import pinned
from idkmesh.execution.sandbox import remove_tree
from tests.support.mesh import CHECK, FIX, toml_table
from tests.support.repos import make_repo

NOBODY = 65534


def without_overlays(folder):
    """A bubblewrap without overlay support: the system's, or else the distribution's package, only unpacked."""

    def fits(program):
        return b"--overlay" not in subprocess.check_output([program, "--help"])

    if (system := shutil.which("bwrap")) and fits(system):
        return system
    if shutil.which("apt-cache"):
        versions = subprocess.check_output(["apt-cache", "madison", "bubblewrap"], text=True).split("|")[1::2]
        for version in versions[-1:]:
            subprocess.run(["apt-get", "download", f"bubblewrap={version.strip()}"], cwd=folder, check=True)
            subprocess.run(["dpkg", "-x", *folder.glob("*.deb"), folder / "deb"], check=True)
            if fits(folder / "deb/usr/bin/bwrap"):
                return folder / "deb/usr/bin/bwrap"
    return pytest.skip("needs a bubblewrap older than 0.11")


def python_for_anyone(folder):
    """A Python that any user can run. Root's interpreter may be in a home folder that others cannot enter."""
    system = Path(f"/usr/bin/python3.{sys.version_info.minor}")
    if not system.exists():
        pytest.skip(f"needs {system}")
    subprocess.run([system, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    packages = next(folder.glob("venv/lib/*/site-packages"))
    shutil.copytree(
        sysconfig.get_path("purelib"), packages, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pth")
    )
    shutil.copytree(Path(idkmesh.__file__).parent, packages / "idkmesh", dirs_exist_ok=True)
    return folder / "venv/bin/python"


@pytest.fixture
def folder():
    made = Path(tempfile.mkdtemp())
    yield made
    remove_tree(made)


@pytest.mark.long
def test_the_main_job_without_root_or_overlays(folder):
    (folder / "bin").mkdir()
    shutil.copy(without_overlays(folder), folder / "bin")
    temporal = shutil.copy(asyncio.run(pinned("temporal")), folder / "bin")
    policy = 'setup = "mkdir deps && id -u > deps/user"\nsetup_inputs = ["lock"]\n' + CHECK
    if any(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        run = "initdb -D pgdata --no-sync && postgres -D pgdata"
        policy += toml_table("services.db", run=run, ready="pg_isready")
        policy += toml_table("checks.db", run="psql postgres -c 'create table t ()'")
    repo = make_repo(folder / "repo", {"value.txt": "wrong\n", "idkmesh.toml": policy})
    (folder / "home").mkdir()
    uid = os.getuid() or NOBODY
    command = ["sh", "-ec", f"test $(cat deps/user) = {uid}; {FIX}"]
    (folder / "home/config.toml").write_text(
        toml_table("service", temporal=temporal)
        + toml_table("connections.a", driver="command", command=command)
    )
    python, user = sys.executable, {}
    if not os.getuid():
        python, user = python_for_anyone(folder), {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", folder], check=True)
    env = {"PATH": f"{folder}/bin:/usr/bin:/bin", "HOME": str(folder), "IDKMESH_HOME": f"{folder}/home"}

    def output(*command):
        done = subprocess.run(command, cwd=repo, env=env, capture_output=True, text=True, timeout=300, **user)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    try:
        done = json.loads(output(python, "-m", "idkmesh", "run", "Fix the value", "--json"))
        output(python, "-m", "idkmesh", "approve", done["id"])
    finally:
        output(python, "-m", "idkmesh", "down")
    assert output("git", "show", f"idkmesh/{done['id']}:value.txt") == "right\n"
    assert not (folder / ".cache/idkmesh").exists(), "no other bubblewrap was fetched"
