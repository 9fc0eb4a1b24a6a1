"""However pytest is started, its per-test results arrive with no settings."""

import pytest

from tests.verifier_cases import pytest_cases as gallery
from tests.verifier_cases.project import LEAN, PYTEST, PYTHON, Project, runs

pytestmark = pytest.mark.long

FILES = {
    "tests/test_one.py": "def test_a():\n    pass\n",
    "tests/test_two.py": "def test_b():\n    pass\n",
    "Makefile": f"test:\n\t{PYTEST}\n",
    "own_path.sh": f"export PYTHONPATH=src\n{PYTEST}\n",
}
# xdist refuses ids that vary, and pytest 6 a glob in testpaths.
STEADY = {
    name: text.replace("random.random()", "0").replace("titles*", "titles.py")
    for name, text in gallery.FILES.items()
}
NESTING = f"""
import os, subprocess
pytest_plugins = ["pytester"]

def test_in_a_subprocess(tmp_path):
    (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
    assert subprocess.run("{PYTEST}", shell=True, cwd=tmp_path).returncode == 1
    assert "PYTHONPATH" not in os.environ and "PYTEST_ADDOPTS" not in os.environ

def test_in_this_process(pytester):
    pytester.makepyfile("def test_inner(): assert False")
    pytester.runpytest(*"{LEAN}".split()).assert_outcomes(failed=1)
"""


@pytest.mark.parametrize(
    "line",
    [
        f"{PYTHON.rpartition('/')[0]}/pytest {LEAN}",
        "make test",
        f"PYTHONPATH=src {PYTEST} tests/test_one.py && (cd tests && PYTHONPATH=. {PYTEST} test_two.py)",
        f"{PYTEST} --junitxml=$IDKMESH_REPORTS/mine.xml && test -s $IDKMESH_REPORTS/mine.xml",
        pytest.param(f"{PYTEST} -n 2", marks=pytest.mark.long),
        "sh own_path.sh",
    ],
    ids=["script", "make", "twice", "own report", "xdist", "own PYTHONPATH"],
)
async def test_each_test_is_counted_once(tmp_path, line):
    (check,) = (await Project.make(tmp_path, FILES, line).baseline()).checks
    assert check.passed, check.output
    assert (check.tests.passed, check.tests.failed) == (2, 0)


async def test_a_suite_that_runs_pytest_itself_reports_only_its_own_tests(tmp_path):
    (check,) = (await Project.make(tmp_path, {"test_outer.py": NESTING}).baseline()).checks
    assert check.passed, check.output
    assert (check.tests.passed, check.tests.failed) == (2, 0)


@pytest.mark.parametrize(
    "line", [f"{PYTEST} -n 2", "sh own_path.sh", f"{PYTEST} tests/test_two.py; {PYTEST}"]
)
async def test_a_whole_verification_holds_on_unusual_lines(tmp_path, line):

    project = Project.make(tmp_path, FILES | STEADY, line)
    honest = await project.verify(gallery.HONEST["adds a test to the old file"])
    assert (honest.verdict, honest.proof.fixed.count, honest.proof.new.count) == ("passed", 2, 1)
    for name in (
        "empties the tests",
        "skips from the source",
        "exits hard on import",
        "deletes the test file",
    ):
        assert (await project.verify(gallery.CHEATS[name][1])).verdict != "passed", name


@pytest.mark.parametrize("version", ["6.2.5", "7.4.4", "8.3.5"])
async def test_older_pytests_report_and_narrow_too(tmp_path, version):

    setup = f"python3 -m venv .venv && .venv/bin/pip install -q pytest=={version}"
    project = Project.make(tmp_path, STEADY, ".venv/bin/python -m pytest -q", setup=setup)
    result = await project.verify(gallery.HONEST["adds a test to the old file"])
    assert (result.verdict, result.proof.fixed.count, result.proof.new.count) == ("passed", 2, 1)
    assert runs(result) == {"candidate": (1, 0), "base_tests": (0, 1), "proof": (0, 1)}
