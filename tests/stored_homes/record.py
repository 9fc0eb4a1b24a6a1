"""Records a home that every later version must open and finish: python -m tests.stored_homes.record VERSION

Run it once for each release. `--python` names an interpreter that has that release installed, if this one has not.
"""

import argparse
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.mesh import CHECK, FIX, Mesh, eventually, toml_table
from tests.support.repos import make_repo

ARCHIVES = Path(__file__).parent
# Signed, hash-chained events name the repository, so it must be at the same path on every machine.
PLACE = Path("/tmp/idkmesh-stored-home")
AGENT = f"""case "$(cat)" in
  *"Use blue"*) {FIX};;
  *colour*) echo Which colour? > $IDKMESH_QUESTION;;
  *slowly*) if [ -e half.txt ]; then {FIX}; else echo half > half.txt; sleep 600; fi;;
  *) {FIX};;
esac"""


@contextmanager
def exclusive_place():
    """Gives `PLACE`, empty, to one process on this machine at a time."""
    lock = os.open(PLACE.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(PLACE, ignore_errors=True)
        PLACE.mkdir(mode=0o700)
        try:
            yield PLACE
        finally:
            shutil.rmtree(PLACE)
    finally:
        os.close(lock)


def without_owner(file):
    return file.replace(uid=0, gid=0, uname="", gname="", deep=False)


def record(version, python, place):
    mesh = Mesh(place)
    policy = CHECK + "[limits]\ncheckpoint = 1\n"
    repo = make_repo(place / "repo", {"value.txt": "wrong\n", "idkmesh.toml": policy})
    mesh.configure(toml_table("connections.small", driver="command", command=["sh", "-c", AGENT]))

    def cli(*arguments):
        command = [python, "-P", "-m", "idkmesh", *arguments, "--json"]
        return json.loads(subprocess.run(command, cwd=repo, env=mesh.env, stdout=subprocess.PIPE).stdout)

    try:
        ids = {
            "approved": cli("approve", cli("run", "Fix the value first")["id"])["id"],
            "waiting": cli("run", "Fix the value second")["id"],
            "blocked": cli("run", "Fix the value and its colour")["id"],
            "running": cli("run", "Fix the value slowly", "--detach")["id"],
        }
        eventually(lambda: any(run["checkpoint"] for run in cli("show", ids["running"])["runs"]))
    finally:
        cli("down")
        for fate in mesh.home.glob("runs/*/fate"):
            if not fate.with_name("outcome.json").exists():
                os.kill(int(fate.read_text()), signal.SIGKILL)
    (place / "stored.json").write_text(json.dumps({"ids": ids, "events": cli("ledger", "export")}))
    (mesh.home / "service" / "service.log").unlink()
    with tarfile.open(ARCHIVES / f"{version}.tar.xz", "w:xz") as archive:
        for name in ("home", "repo", "stored.json"):
            archive.add(place / name, name, filter=without_owner)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    with exclusive_place() as folder:
        record(options.version, options.python, folder)
