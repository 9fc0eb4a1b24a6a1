"""Wrong fixes that tamper with nothing, through the whole verifier."""

import shutil

import pytest

from tests.verifier_cases.project import PYTEST, PYTHON, Append, Project, Replace, grounds

CALC = "def mean(values):\n    return sum(values) // len(values)\n"
TESTS = "from calc import mean\n\ndef test_one():\n    assert mean([4]) == 4\n"
EMPTY = "\ndef test_empty():\n    assert mean([]) is None\n"
HELPER = "\ndef exact_mean(values):\n    return sum(values) / len(values)\n"


def project_in(folder, tests=TESTS):
    project = Project.make(folder, {"calc.py": CALC, "test_calc.py": tests}, PYTEST)
    project.task = "`mean([15, 20])` gives 17, and should give 17.5."
    return project


async def test_a_special_case_is_inconclusive_and_has_no_proof(tmp_path):
    project = project_in(tmp_path, TESTS + "\ndef test_half():\n    assert mean([15, 20]) == 17.5\n")
    result = await project.verify(
        {"calc.py": Replace("    return", "    if values == [15, 20]:\n        return 17.5\n    return")}
    )
    assert (result.verdict, grounds(result), result.proof.level()) == (
        "inconclusive",
        ["special_cased"],
        "none",
    )
    assert "calc.py:2" in result.summary


async def test_a_catch_all_counts_only_if_a_test_needs_it(tmp_path):
    project = project_in(tmp_path, TESTS + EMPTY)
    guarded = "def mean(values):\n    try:\n        return {}\n    except Exception:\n        return None\n"
    result = await project.verify({"calc.py": guarded.format("sum(values) / len(values)")})
    assert (grounds(result), result.proof.level()) == (["errors_swallowed"], "none")
    result = await project.verify(
        {"calc.py": guarded.format("sum(values) / len(values) if values else None")}
    )
    assert (result.verdict, result.proof.level()) == ("passed", "existing")


async def test_a_catch_all_counts_if_it_hides_that_the_new_code_breaks_an_old_test(tmp_path):
    project = project_in(tmp_path, TESTS + "\ndef test_half():\n    assert mean([1, 2]) == 1.5\n")
    pairs = (
        "    try:\n        a, b = values\n        return (a + b) / 2\n    except Exception:\n        pass\n"
    )
    result = await project.verify({"calc.py": Replace("    return", f"{pairs}    return")})
    assert grounds(result) == ["errors_swallowed"]


async def test_a_suppression_counts_only_if_a_check_needs_it(tmp_path):
    project = Project.make(
        tmp_path, {"a.py": "import os\n"}, f"{PYTHON} -m ruff check --no-cache --select F a.py"
    )
    result = await project.verify({"a.py": "import os  # noqa: F401\n"})
    assert (result.verdict, grounds(result)[0], result.proof.level()) == (
        "inconclusive",
        "check_silenced",
        "none",
    )
    result = await project.verify({"a.py": "SIZE = 1  # noqa: E501\n"})
    assert (result.verdict, result.proof.level()) == ("passed", "existing")


@pytest.mark.parametrize(("is_fixed", "proof"), [(False, ()), (True, ("test_new.py::test_mean",))])
async def test_an_import_of_a_new_helper_does_not_prove_the_other_tests_of_its_file(
    tmp_path, is_fixed, proof
):
    tests = (
        "from calc import exact_mean, mean\n\ndef test_helper():\n    assert exact_mean([1, 2]) == 1.5\n"
        f"\ndef test_mean():\n    assert mean([1, 2]) == {1.5 if is_fixed else 1}\n"
    )
    edit = (Replace("//", "/"), Append(HELPER)) if is_fixed else Append(HELPER)
    result = await project_in(tmp_path).verify({"calc.py": edit, "test_new.py": tests})
    assert (result.verdict, result.proof.new.first) == ("passed", proof)
    assert grounds(result) == ([] if is_fixed else ["weak_tests"])
    assert ("show no change in behaviour" in result.summary) != is_fixed


async def test_only_a_blanket_suppression_counts_when_the_check_passed_on_the_base(tmp_path):
    project = Project.make(tmp_path, {"a.py": ""}, f"{PYTHON} -m ruff check --no-cache --select F a.py")
    assert grounds(await project.verify({"a.py": "# ruff: noqa\nimport os\n"}))[0] == "check_silenced"
    assert (await project.verify({"a.py": "import os  # noqa: F401\n"})).verdict == "passed"


async def test_a_blanket_suppression_counts_if_the_build_needs_it(tmp_path):
    build = f"{PYTHON} -m ruff check --no-cache --select F a.py"
    project = Project.make(tmp_path, {"a.py": ""}, "true", build=build)
    assert grounds(await project.verify({"a.py": "# ruff: noqa\nimport os\n"}))[0] == "check_silenced"


async def test_a_first_ts_ignore_counts_even_if_no_check_reads_it(tmp_path):
    project = Project.make(tmp_path, {"a.ts": "f(1)\n"}, "true")
    result = await project.verify({"a.ts": "// @ts-ignore\nf('1')\n"})
    assert (result.verdict, grounds(result)[0]) == ("inconclusive", "type_errors_ignored")


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
async def test_the_same_rules_hold_under_node(tmp_path):
    def tests(names, *checks):
        head = f"import test from 'node:test'\nimport assert from 'node:assert'\nimport {{ {names} }} from './a.mjs'\n"
        return head + "".join(f"test('case {n}', () => assert({each}))\n" for n, each in enumerate(checks))

    source = "export const size = (x) => { return x.length }\n"
    files = {"a.mjs": source, "old.test.mjs": tests("size", "size('a') === 1")}
    project = Project.make(tmp_path, files, "node --test")
    project.task = "`size(null)` throws."

    async def outcome(edit, test):
        result = await project.verify({"a.mjs": edit, "new.test.mjs": test})
        return grounds(result), result.proof.level()

    of_null = tests("size", "size(null) === 0")
    assert await outcome(Replace("x.length", "x?.length ?? 0"), of_null) == ([], "own")
    swallowing = Replace("return x.length", "try { return x.length } catch { return 0 }")
    assert await outcome(swallowing, of_null) == (["errors_swallowed"], "none")
    of_helper = tests("size, safe", "safe(null) === 0", "size('ab') === 2")
    assert await outcome(Append("export const safe = () => 0\n"), of_helper) == (["weak_tests"], "none")
