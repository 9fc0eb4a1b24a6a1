"""A plan of six steps against its longest chain, and twenty changes combined against twenty runs of the suite."""

import json
import shutil
import subprocess
import sys
import time

from bench.speed.timing import installation, row, timed
from tests.support.mesh import toml_table
from tests.support.plans import AFTER, PYTHON_AGENT, RUNS, SIX_STEPS
from tests.support.repos import commit_files, git

AGENT_SECONDS, SUITE_SECONDS, CHANGES = 10, 20, 20
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider -o 'pythonpath=. src' tests"
# The suite waits instead of computing, so that a small machine has enough slots for every step at once.
SLOW_TESTS = f"""import time

import pytest


@pytest.mark.parametrize("number", range(200))
def test_slow(number):
    time.sleep({SUITE_SECONDS / 200})
"""
# Change 4 adds a use of `unit`, and change 15 renames it. Each passes alone.
CHANGE_AGENT = """n=$(echo "$TASK" | sed -n 's/^Add the helper //p'); body="    return $n"
[ $n = 4 ] && body="    from units import unit\\n\\n    return unit() * $n"
[ $n = 15 ] && printf 'def one():\\n    return 1\\n' > units.py
printf "def value():\\n$body\\n" > helper_$n.py
printf "def test_value():\\n    from helper_$n import value\\n\\n    assert value() == $n\\n" > tests/test_helper_$n.py
"""


def _prepare(mesh, options, agent, slots):
    """Give the repository a suite of at least 20 s. With `--clone`, the repository is a copy of that clone."""
    if options.clone:
        shutil.rmtree(mesh.repo)
        shutil.copytree(options.clone, mesh.repo, symlinks=True)
    files = {"tests/test_slow.py": SLOW_TESTS, "units.py": "def unit():\n    return 1\n"}
    commit_files(mesh.repo, files | {"idkmesh.toml": toml_table("checks.tests", run=PYTEST)})
    mesh.configure(
        toml_table("grants", read=[sys.prefix, sys.base_prefix]),
        toml_table("service", verifier_slots=slots),
        mesh.agent(agent, max_concurrency=slots, cost_usd_per_run=0.25),
    )
    mesh.cli("up")
    mesh.cli("check")


def _followed(mesh, *arguments):
    """The seconds that a command takes, and its JSON. `Mesh.cli` would give up too early."""
    began = time.perf_counter()
    printed = mesh.spawn(*arguments, "--json").communicate()[0]
    return time.perf_counter() - began, json.loads(printed)


def six_steps(folder, options):
    with installation(folder) as mesh:
        _prepare(mesh, options, f"sleep {AGENT_SECONDS}; {PYTHON_AGENT}", slots=3)
        (file := folder / "plan.json").write_text(SIX_STEPS)
        total, found = _followed(mesh, "run", "Add six helpers", "--plan-file", file)
        assert {step["key"]: step["runs"] for step in found["plan"]["steps"]} == RUNS, found["plan"]
        branch = mesh.json("approve", found["id"])["branch"]
        assert (found["cost_usd"], git(mesh.repo, "rev-list", "--count", f"HEAD..{branch}")) == (2, "6")
        chain = {}
        for step in found["plan"]["steps"]:
            d = mesh.get(step["delegation"])
            # A step's own time starts with its first run, so queueing and merging count against the plan.
            own = (d.since - d.runs[0].dispatch.dispatched_at).total_seconds()
            chain[step["key"]] = own + max((chain[key] for key in AFTER[step["key"]]), default=0)
        yield row(
            "six steps, with a repair and a conflict",
            total,
            "the longest chain of steps",
            max(chain.values()),
        )


def twenty_changes(folder, options):
    with installation(folder) as mesh:
        _prepare(mesh, options, CHANGE_AGENT, slots=10)
        tasks = "".join(json.dumps({"title": f"Add the helper {number}"}) + "\n" for number in range(CHANGES))
        (file := folder / "tasks.jsonl").write_text(tasks)
        batch = mesh.spawn("run", "--batch", file, "--budget", "100", "--json").communicate()[0]
        names = [json.loads(line)["id"] for line in batch.splitlines()]
        suite = timed(subprocess.run, PYTEST, shell=True, cwd=mesh.repo, check=True, capture_output=True)
        search, found = _followed(mesh, "combine", *names)
        assert found["clashes"] == [[names[4], names[15]]], found
        rest, found = _followed(mesh, *found["next"][0].split()[1:])
        assert (found["state"], len(found["combines"])) == ("awaiting_human_decision", CHANGES - 2), found
        yield row(
            "twenty changes, until the clashing pair is named", search, "twenty suites", CHANGES * suite
        )
        yield row(
            "the same, until the other 18 are verified", search + rest, "twenty suites", CHANGES * suite
        )
