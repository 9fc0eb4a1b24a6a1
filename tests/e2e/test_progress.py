"""The diff and the results so far can be read while the checks run."""

import sys

import pytest

from idkmesh.domain.progress import CheckProgress
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.presentation.progress import progress_line
from idkmesh.verification.progress import seconds_left
from tests.support import web
from tests.support.mesh import FIX, eventually, toml_table
from tests.support.repos import commit_files
from tests.verifier_cases.project import PYTEST

SUITE = """import os, time

def test_value():
    assert open("value.txt").read() == "right\\n"

def test_slow():
    while os.path.exists("held") and not os.path.exists("{cue}"):
        time.sleep(0.05)
"""


def test_the_estimate_follows_the_pace_once_enough_tests_have_run():
    earlier = CheckResult(exit_code=0, seconds=100, durations={"a": 10, "b": 40, "c": 50})
    assert seconds_left(earlier, {"a": "passed"}, 30) == 70
    assert seconds_left(earlier, {"a": "passed", "b": "failed"}, 120) == 120
    assert seconds_left(earlier, {}, 101) is None


def test_a_tests_name_stays_on_its_line():
    failing = {"count": 3, "first": ["a.py::b\n\x1b[2Jc"]}
    tests = {"passed": 1200, "failed": 3}
    each = CheckProgress(
        check="t",
        purpose="candidate",
        tests=tests,
        expected_tests=4000,
        failing=failing,
        seconds=40,
        seconds_left=130,
    )
    line = progress_line(each)
    assert line.startswith(
        "t on the change: running for 40 s, about 2 min left, 1,203 of about 4,000 tests run, failing"
    )
    assert line.isprintable() and line.endswith("and 2 more")


@pytest.mark.long
def test_every_face_shows_the_results_so_far(shared_mesh):
    mesh, line = shared_mesh, "tests on the change: running for"
    grants = toml_table("grants", read=[str(mesh.cues), sys.prefix, sys.base_prefix])
    mesh.configure(mesh.agent(f"{FIX}; touch held"), grants)
    policy = toml_table("checks.tests", run=PYTEST)
    commit_files(mesh.repo, {"idkmesh.toml": policy, "test_it.py": SUITE.format(cue=mesh.cues / "go")})
    name = mesh.start()

    def own():
        found = web.program(mesh).get(f"/v1/delegations/{name}").json()["progress"]
        return [each for each in found if each["purpose"] == "candidate" and each["tests"]]

    (progress,) = eventually(own)
    assert (progress["is_running"], progress["tests"]["passed"]) == (True, 1)
    assert line in mesh.cli("show", name).stdout
    diff = mesh.cli("diff", name)
    assert "+right" in diff.stdout and line in diff.stderr and line not in diff.stdout
    followed = mesh.cli("wait", name, "--timeout", "3s", code=4).stderr
    assert line in followed and f"idkmesh diff {name}" in followed
    person = web.visitor(mesh)
    page = person.get(f"/delegations/{name}").text
    assert line in page and "value.txt" in page and line in person.get(f"/delegations/{name}/pulse").text
    mesh.cue()
    mesh.wait_until_idle(name)
    assert mesh.json("show", name)["progress"] == []
