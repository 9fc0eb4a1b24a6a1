import asyncio

import pytest

from idkmesh.verification import check_base
from tests.verifier_cases.project import PYTEST, PYTHON, Project, commit

SUITE = {"test_it.py": "def test_good():\n    pass\n\ndef test_bad():\n    assert 1 == 2\n"}


async def test_the_base_is_run_once_for_a_tree_a_setup_and_a_check(tmp_path):
    project = Project.make(
        tmp_path, {"a": ""}, checks={"one": {"run": "echo ran one"}, "two": {"run": "echo ran two"}}
    )
    job, log = await project.job(), tmp_path / "log"
    racing = await asyncio.gather(*(check_base(project.host, job, log=log) for _ in range(3)))
    assert log.read_text().splitlines().count("ran one") == 1
    assert sorted(baseline.checks[0].cached for baseline in racing) == [False, True, True]

    async def cached():
        return [check.cached for check in (await project.baseline()).checks]

    project.base = commit(project.repo, {})
    assert await cached() == [True, True]
    checks = project.policy.checks | {"two": project.policy.checks["two"].model_copy(update={"run": "true"})}
    project.policy = project.policy.model_copy(update={"checks": checks})
    assert await cached() == [True, False]
    project.policy = project.policy.model_copy(update={"setup": "true"})
    assert await cached() == [False, False]
    project.base = commit(project.repo, {"a": "changed"})
    assert await cached() == [False, False]


@pytest.mark.long
async def test_a_red_base_names_its_failing_tests_but_not_the_known_ones(tmp_path):
    files = SUITE | {
        "test_old.py": "def test_rotten():\n    assert False\n",
        "test_unwritten.py": "import unwritten\n",
    }
    baseline = await Project.make(
        tmp_path, files, f"{PYTEST} -x", policy={"known_failures": ["test_old.py"]}
    ).baseline()
    assert baseline.cannot_run is None
    assert baseline.failing == ("test_it.py::test_bad", "test_unwritten.py")
    assert baseline.known_failures.first == ("test_old.py::test_rotten",)
    assert baseline.checks[0].tests.passed == 1
    assert baseline.summary == "The test test_it.py::test_bad and 1 other already fail on the base commit."


@pytest.mark.parametrize(
    "check, cause",
    [
        ("no-such-runner --all", "`no-such-runner` was not found"),
        (".venv/bin/pytest -q", "`.venv/bin/pytest` was not found"),
        (".venv/bin/pytest | cat", "`.venv/bin/pytest` was not found"),
        (f"{PYTHON} -S -m pytest", "`pytest` is not installed"),
        pytest.param(f"{PYTEST} --cov", "does not know `--cov`", marks=pytest.mark.long),
        ("make test", "no-such-runner"),
    ],
)
async def test_a_check_that_cannot_run_says_why_and_is_not_remembered(tmp_path, check, cause):
    project = Project.make(tmp_path, SUITE | {"Makefile": "test:\n\tno-such-runner\n"}, check)
    baseline = await project.baseline()
    assert cause in baseline.cannot_run and "idkmesh.toml" in baseline.cannot_run
    assert not list(project.host.home.folder("baselines").glob("*/*.json"))


@pytest.mark.parametrize(
    "check", ["./check.sh", "sh check.sh", f"{PYTHON} check.py", "test -f done", "exit 127"]
)
@pytest.mark.long
async def test_a_check_whose_script_the_task_is_to_write_is_just_red(tmp_path, check):
    baseline = await Project.make(tmp_path, {"a": ""}, check).baseline()
    assert (baseline.cannot_run, baseline.failing) == (None, ("tests",))


async def test_a_failing_setup_is_reported_with_its_output(tmp_path):
    baseline = await Project.make(
        tmp_path, {"a": ""}, "true", setup="echo no such package; exit 3"
    ).baseline()
    assert "`setup` exited with code 3" in baseline.cannot_run and "no such package" in baseline.cannot_run


async def test_a_report_that_a_green_check_never_writes_is_found_out_at_once(tmp_path):
    project = Project.make(tmp_path, {"a": ""}, checks={"tests": {"run": "true", "junit": "out.xml"}})
    assert "wrote no report at `out.xml`" in (await project.baseline()).cannot_run
