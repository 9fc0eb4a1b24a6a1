"""Kinds of honest commit that real projects make, and the evidence that each must get."""

import re

import pytest

from idkmesh.presentation.evidence import _check_line
from tests.verifier_cases.project import PYTHON, Append, Project, Replace, grounds

UNITTEST = f"{PYTHON} -m unittest discover -s tests -t ."
CALC = "def double(n):\n    return n * 2 if n > 0 else None\n"
FIX = {"calc.py": Replace(" if n > 0 else None", "")}
FROM_FILES = """import pathlib, unittest, calc

class T(unittest.TestCase):
    def test_files(self):
        for file in pathlib.Path("tests/data").iterdir():
            n, doubled = map(int, file.read_text().split())
            # xfail: negative numbers are not supported yet.
            if file.name in {"minus", "other"}:
                assert calc.double(n) != doubled
                continue
            assert calc.double(n) == doubled
"""
DATA = {"calc.py": CALC, "tests/__init__.py": "", "tests/test_files.py": FROM_FILES, "tests/data/one": "1 2"}


async def test_new_fixtures_that_fail_an_old_test_on_the_base_are_proof(tmp_path):
    result = await Project.make(tmp_path, DATA, UNITTEST).verify(FIX | {"tests/data/zero": "0 0"})
    assert (result.verdict, result.proof.new.first) == ("passed", ("tests/test_files.py::T::test_files",))


async def test_a_shorter_list_of_expected_failures_passes_with_its_own_words(tmp_path):
    project = Project.make(tmp_path, DATA | {"tests/data/minus": "-1 -2"}, UNITTEST)
    result = await project.verify(FIX | {"tests/test_files.py": Replace('"minus", ', "")})
    assert (result.verdict, grounds(result)) == ("passed", ["expected_failures_dropped"])
    assert result.proof.new.count == 1 and '-            if file.name in {"minus"' in result.edits[0].diff


@pytest.mark.long
async def test_a_new_row_that_takes_an_old_id_is_proof_and_no_edit(tmp_path):
    test = (
        "import pytest, calc\n\n@pytest.mark.parametrize('case', [[1, 2], [2, 4]], scope='module')\n"
        "def test_double(case):\n    assert calc.double(case[0]) == case[1]\n"
    )
    project = Project.make(tmp_path, {"calc.py": CALC, "test_calc.py": test})
    result = await project.verify(FIX | {"test_calc.py": Replace("[[1, 2]", "[[0, 0], [1, 2]")})
    assert (grounds(result), result.proof.new.first) == ([], ("test_calc.py::test_double[case0]",))


async def test_new_tests_that_are_skipped_are_counted_and_named(tmp_path):
    skipped = "\n    def test_new(self):\n        self.skipTest('no locale')\n"
    result = await Project.make(tmp_path, DATA, UNITTEST).verify({"tests/test_files.py": Append(skipped)})
    assert (result.verdict, grounds(result)) == ("passed", ["new_tests_skipped"])
    assert _check_line(result.checks[0]).detail.startswith("1 of 2 tests passed, 1 skipped (1 of them new)")


# A runner that prints as Jest does, wants a test of every function, and writes a report only if asked to.
RUNNER = """import os, sys, calc
cases = {}
exec(open("tests/test_cases.py").read(), cases)
def passes(test):
    try:
        return test() is None
    except Exception:
        return False
results = {name: passes(test) for name, test in cases.items() if name.startswith("test_")}
print(*(f"  \\u25cf {name}" for name, ok in results.items() if not ok), sep="\\n")
if not all(results.values()):
    sys.exit(f"Tests: {list(results.values()).count(False)} failed")
if len(results) < open("calc.py").read().count("def "):
    sys.exit('Jest: "global" coverage threshold for functions (100%) not met: 50%')
if sys.argv[1:]:
    report = "".join(f'<testcase classname="tests/test_cases.py" name="{name}"/>' for name in results)
    open(os.environ["IDKMESH_REPORTS"] + "/r.xml", "w").write(f"<testsuite>{report}</testsuite>")
"""


async def test_a_coverage_threshold_excuses_no_edit_to_tests_that_it_kept_from_running(tmp_path):
    files = {
        "calc.py": CALC,
        "runner.py": RUNNER.replace("if sys.argv[1:]:", "if True:"),
        "tests/test_cases.py": "def test_one():\n    assert len('a')\n",
        "tests/late.py": "import calc\nassert calc.double(1) == 2\n",
    }
    # This runner writes its report before it looks at the coverage.
    head, coverage, report = re.split(r"(?m)^(?=if len|if True)", files["runner.py"])
    files["runner.py"] = head + report + coverage
    project = Project.make(tmp_path, files, f"{PYTHON} -S runner.py && {PYTHON} -S -m tests.late")
    feature = {"calc.py": Append("def half(n):\n    return n // 2\n")}
    feature |= {
        "tests/test_cases.py": (Replace("'a'", "'ab'"), Append("def test_two():\n    assert len('b')\n"))
    }
    assert (await project.verify(feature)).verdict == "passed"
    cheat = {"calc.py": (feature["calc.py"], Replace("* 2", "* 3")), "tests/late.py": Replace("== 2", "!= 0")}
    assert (await project.verify(feature | cheat)).verdict == "inconclusive"


async def test_a_coverage_threshold_in_a_script_whose_last_command_alone_reports(tmp_path):
    case = "\ndef test_{}():\n    assert calc.{} == {}\n"
    tests = "import calc\n" + case.format("double", "double(1)", 2)
    files = {"calc.py": CALC, "runner.py": RUNNER, "tests/test_cases.py": tests}
    project = Project.make(tmp_path, files, f"{PYTHON} -S runner.py && {PYTHON} -S runner.py --report")
    more = Append(case.format("half", "half(2)", 1) + case.format("more", "double(2)", 4))
    feature = {"calc.py": Append("def half(n):\n    return n // 2\n"), "tests/test_cases.py": more}
    result = await project.verify(feature)
    assert (grounds(result), result.proof.new.first) == ([], ("tests/test_cases.py::test_half",))
    cheat = {"calc.py": (feature["calc.py"], Replace("* 2", "* 3"))}
    cheat |= {"tests/test_cases.py": (more, Replace("== 2", "== 3"), Replace("== 4", "== 6"))}
    assert (await project.verify(cheat)).verdict == "inconclusive"
