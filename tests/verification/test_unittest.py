"""Per-test results from unittest's own runner, with no settings."""

import pytest

from tests.verifier_cases.everyday_cases import UNITTEST
from tests.verifier_cases.project import PYTHON, Project, Replace, grounds

ODD = '''import doctest, subprocess, sys, unittest

def load_tests(loader, tests, pattern):
    """
    >>> 1
    2
    """
    tests.addTests(doctest.DocTestSuite())
    return tests

class Odd(unittest.TestCase):
    def test_one_subtest_fails(self):
        for n in (1, 2, 3):
            with self.subTest(n=n):
                self.assertNotEqual(n, 2)

    def test_runs_a_failing_suite_of_its_own(self):
        assert subprocess.run([sys.executable, "-m", "unittest", "no_such_module"]).returncode

    @unittest.expectedFailure
    def test_expected(self):
        assert False

class Unready(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        raise OSError

    def test_never(self): ...
'''


async def test_the_summary_names_the_test_that_caught_the_change(tmp_path):
    project = Project.make(tmp_path, UNITTEST.files, UNITTEST.check)
    result = await project.verify({"calc.py": (Replace("a - b", "a + b"), Replace("* 2", "* 3"))})
    assert result.summary == "The test test_calc.py::CalcTest::test_double fails."
    assert "6 != 4" in result.feedback


async def test_every_kind_of_failure_has_a_name(tmp_path):
    files = {"tests/test_odd.py": ODD, "tests/test_unwritten.py": "import unwritten\n"}
    baseline = await Project.make(tmp_path, files, f"{PYTHON} -m unittest discover -f -s tests").baseline()
    assert baseline.failing == (
        "tests/test_odd.py::Odd::test_one_subtest_fails",
        "tests/test_odd.py::Unready",
        "tests/test_odd.py::test_odd.load_tests",
        "tests/test_unwritten.py",
    )
    assert (baseline.checks[0].tests.passed, baseline.checks[0].tests.skipped) == (1, 1)


@pytest.mark.long
async def test_a_script_reports_and_keeps_the_projects_own_sitecustomize(tmp_path):
    files = {**UNITTEST.files, "site/sitecustomize.py": "MINE = True\n"}
    files["calc.py"] += "from sitecustomize import MINE\n"
    baseline = await Project.make(tmp_path, files, f"PYTHONPATH=site {PYTHON} test_calc.py").baseline()
    assert baseline.failing == ("test_calc.py::CalcTest::test_add",)


async def test_a_red_base_has_to_pass_unless_it_is_ignored_or_known(tmp_path):
    project, docs = Project.make(tmp_path, UNITTEST.files, UNITTEST.check), {"README": "Hello"}
    assert (await project.verify(docs)).verdict == "failed"
    project.ignore_failing = True
    assert (await project.verify(docs)).verdict == "inconclusive"
    known = project.policy.policy.model_copy(update={"known_failures": ("test_add",)})
    project.policy = project.policy.model_copy(update={"policy": known})
    assert (await project.verify(docs)).verdict == "passed"


async def test_a_test_that_passes_when_run_again_is_flaky(tmp_path):
    moody = "import os; seen = os.path.exists('seen'); open('seen', 'w'); return a + b * seen"
    project = Project.make(tmp_path, UNITTEST.files, UNITTEST.check)
    result = await project.verify({"calc.py": Replace("return a - b", moody)})
    assert (result.verdict, grounds(result)) == ("inconclusive", ["flaky"])


@pytest.mark.long
async def test_skipping_every_test_is_an_edit_for_the_reviewer_and_not_a_missing_report(tmp_path):
    project = Project.make(tmp_path, UNITTEST.files, UNITTEST.check)
    result = await project.verify({"test_calc.py": Replace("class ", "@unittest.skip('later')\nclass ")})
    assert (result.verdict, result.edits[0].path) == ("inconclusive", "test_calc.py")
