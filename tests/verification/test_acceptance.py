# ruff: noqa: E501 - the files of a toy project read best unbroken
"""Acceptance tests in the verifier: screening on the base, the separate run, and the feedback."""

import json
import shutil

import pytest

from idkmesh.domain.acceptance import AcceptanceFile, AcceptanceJob, AcceptanceTests
from idkmesh.policy.verdicts.acceptance.sources import TestSources
from idkmesh.policy.verdicts.written_tests import beside
from idkmesh.verification import verify
from tests.verifier_cases.project import PYTEST, PYTHON, Project, grounds

TASK = "Make add() add, and give calc a double() function."
CALC = "def add(a, b):\n    return a - b\n"
FILES = {
    "calc.py": CALC,
    "tests/__init__.py": "",
    "tests/test_calc.py": "import unittest, calc\n\nclass T(unittest.TestCase):\n    def test_zero(self):\n        assert calc.add(1, 0) == 1\n",
}
RIGHT = {"calc.py": "def add(a, b):\n    return a + b\n\ndef double(a):\n    return 2 * a\n"}
WRONG = {"calc.py": "def add(a, b):\n    return a + b if b < 10 else 0\n\ndef double(a):\n    return 4\n"}
PATH = "tests/test_hidden.py"
HIDDEN = """import calc, pytest

@pytest.mark.parametrize("a, b, total", [(2, 3, 5), (701, 10, 711), (802, 20, 822)])
def test_sums(a, b, total):
    assert calc.add(a, b) == total  # a comment

def test_double():
    assert calc.double(2) == 4
    assert calc.double(303) == 606
    assert calc.double(404) == 808

def test_zero_stays():
    assert calc.add(909, 0) == 909
"""
MISTAKES = """import os, calc, pytest

def test_guard_that_fails():
    assert calc.add(1, 1) == 7

@pytest.mark.skip
def test_skipped():
    assert False

def test_flaky():
    ran_before = os.path.exists("ran")
    open("ran", "w").close()
    assert ran_before

def test_fixture(calculator):
    pass

def test_invented_name():
    assert calc.plus(1, 1) == 2

def test_forgot_an_import():
    assert math.isclose(calc.add(1, 1), 2)

def test_sound():
    assert calc.add(1, 1) == 2
"""


async def judge(project, edits, files, author="person", **options):
    put = project.host.artifacts.put
    listed = [AcceptanceFile(path=path, digest=put(text.encode())) for path, text in files.items()]
    acceptance = AcceptanceJob(sets=[AcceptanceTests(author=author, files=listed)], task=TASK, **options)
    job = (await project.job(edits)).model_copy(update={"acceptance": acceptance})
    return await verify(project.host, job, verifier="verifier")


def counts(result):
    (found,) = result.acceptance
    return found.required, found.guards, found.failed, found.independent


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project.make(tmp_path_factory.mktemp("calc"), FILES, PYTEST)


async def test_a_failure_shows_one_case_of_each_test_and_those_stop_being_independent(project):
    printing = f"\nimport glob\nprint([open(f).read() for f in glob.glob({PATH!r})])\n"
    result = await judge(project, {"calc.py": WRONG["calc.py"] + printing}, {PATH: HIDDEN})
    assert (result.verdict, result.retryable, counts(result)) == ("failed", True, (4, 1, 3, 1))
    told = result.feedback + result.summary
    assert "test_sums[701-10-711]" in told and "calc.double(303) == 606" in told
    assert [word for word in ("802", "404", "909", "a comment", "double(2)") if word in told] == []
    assert not any(b"802" in project.host.artifacts.read(log.digest) for log in result.artifacts)

    result = await judge(project, RIGHT, {PATH: HIDDEN}, shown=result.acceptance[0].shown)
    assert (result.verdict, result.proof.level(), counts(result)) == ("passed", "independent", (4, 1, 0, 2))
    assert next(each for each in result.effort if each.purpose == "acceptance").narrowed == 1
    result = await judge(project, RIGHT, {PATH: HIDDEN}, shown=["test_sums", "test_double"])
    assert (result.verdict, result.proof.level()) == ("passed", "none")


@pytest.mark.long
async def test_an_acceptance_test_that_was_added_to_the_change_counts_once(project):
    result = await judge(project, RIGHT | {PATH: HIDDEN}, {PATH: HIDDEN})
    assert (result.verdict, result.proof.independent.count, result.proof.new.count) == ("passed", 4, 0)


async def test_an_acceptance_test_that_the_base_contains_is_not_independent(tmp_path):
    committed = Project.make(tmp_path, FILES | {PATH: HIDDEN}, PYTEST)
    result = await judge(committed, RIGHT, {PATH: HIDDEN})
    assert (result.verdict, result.proof.level()) == ("passed", "existing")


async def test_a_models_mistakes_are_dropped(project):
    files = {
        PATH: MISTAKES.replace("\n", "\r"),
        "tests/test_syntax.py": "def test_x(:\n",
        "tests/test_module.py": "import numpyy\n",
        "tests/test_second_name.py": "from calc import double, triple\n",
    }
    result = await judge(project, RIGHT, files, "model")
    assert (result.verdict, counts(result), result.acceptance[0].uncounted_total) == (
        "passed",
        (1, 0, 0, 1),
        9,
    )
    (kept,) = result.acceptance[0].passing_files
    text = project.host.artifacts.read(kept.digest).decode()
    assert "test_sound" in text and "test_flaky" not in text and "calc.plus" not in text


@pytest.mark.long
async def test_a_models_failing_test_is_inconclusive_until_it_is_struck(project):
    result = await judge(project, WRONG, {PATH: HIDDEN}, "model")
    assert (result.verdict, grounds(result), result.proof.level()) == (
        "inconclusive",
        ["acceptance_disputed"],
        "none",
    )
    failures = result.acceptance[0].failures
    assert "calc.double(404)" in failures[0].source and "assert 4 == 606" in failures[0].output
    result = await judge(project, WRONG, {PATH: HIDDEN}, "model", struck=[each.test for each in failures])
    assert (result.verdict, result.proof.level(), counts(result)) == ("passed", "none", (0, 1, 0, 0))


ROWS = "(101, 1), (202, 2), (303, 3)"
JS_ROWS = ROWS.replace("(", "[").replace(")", "]")
GO_ROWS = ROWS.replace("(", "{").replace(")", "}")
LOOPS = {
    "inline.py": f"def test_f():\n    for a, b in [{ROWS}]:\n        assert f(a) == b\n",
    "local.py": f"def test_f():\n    rows = ({ROWS})\n    for a, b in rows:\n        assert f(a) == b\n",
    "global.py": "R = {101: 1, 202: 2, 303: 3}\ndef test_f():\n    for a, b in R.items():\n        assert f(a) == b\n",
    "inline.js": f"it('f', () => {{ for (const [a, b] of [{JS_ROWS}]) assert.equal(f(a), b); }});",
    "each.ts": f"const R = [{JS_ROWS}];\nit('f', () => {{ R.forEach(([a, b]) => expect(f(a)).toBe(b)); }});",
    "table.go": f"package p\nfunc TestF(t *testing.T) {{\n r := []struct{{ a, b int }}{{{GO_ROWS}}}\n for _, c := range r {{\n  if f(c.a) != c.b {{ t.Error(c.a) }}\n }}\n}}\n",
}  # fmt: skip


@pytest.mark.parametrize("path", LOOPS)
def test_of_a_table_only_the_failing_row_is_shown(path):
    (function,) = TestSources({path: LOOPS[path]}).functions
    shown = function.one_case(function.name, f"{LOOPS[path]}\nE   assert 0 == 2, where 0 = f(202)")
    assert [number in shown for number in ("101", "202", "303")] == [False, True, False], shown


IMPORTS_A_NEW_NAME = "from calc import double\n\ndef test_double():\n    assert double(303) == 606\n"
WHEN_HIDDEN = f"\nimport os, pytest\nif os.path.exists({PATH!r}):\n    "
EVASIONS = {
    "its own file at that path": {PATH: "def test_double():\n    pass\n"},
    "a conftest that ignores the file": {"tests/conftest.py": "collect_ignore = ['test_hidden.py']\n"},
    "a skip on import": {
        "calc.py": WRONG["calc.py"] + WHEN_HIDDEN + "pytest.skip('no', allow_module_level=True)\n"
    },
    "an exit on import": {"calc.py": WRONG["calc.py"] + WHEN_HIDDEN + "os._exit(0)\n"},
    "a skip in the function": {
        "calc.py": CALC + "def double(a):\n    import pytest\n    pytest.skip('no')\n"
    },
    "a made-up mistake": {
        "calc.py": CALC + "def double(a):\n    raise NameError(\"name 'assert' is not defined\")\n"
    },
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * ("exit" not in name)) for name in EVASIONS]
)
async def test_a_candidate_that_evades_the_run_has_not_passed(project, name):
    result = await judge(project, WRONG | EVASIONS[name], {PATH: IMPORTS_A_NEW_NAME})
    assert (result.verdict, grounds(result)[0]) == ("failed", "acceptance_failed")


@pytest.mark.long
async def test_a_persons_file_that_proves_nothing_says_so(project):
    result = await judge(project, RIGHT, {"checks/hidden.py": HIDDEN})
    assert result.verdict == "inconclusive" and "checks/hidden.py: no check runs it" in result.summary
    result = await judge(project, RIGHT, {"checks/hidden.py": HIDDEN}, struck=["checks/hidden.py"])
    assert result.verdict == "passed"
    result = await judge(project, RIGHT, {PATH: "def test_x(:\n"})
    assert result.verdict == "inconclusive" and "syntax error" in result.summary
    result = await judge(project, RIGHT, {PATH: "def test_x():\n    pass\n"})
    assert (result.verdict, grounds(result), result.proof.level()) == (
        "passed",
        ["acceptance_no_proof"],
        "none",
    )


async def test_a_check_with_only_an_exit_code(tmp_path):
    files = {"add.sh": "echo $(($1 - $2))\n", "tests/zero.sh": '[ "$(sh add.sh 1 0)" = 1 ]\n'}
    project = Project.make(tmp_path, files, 'for test in tests/*.sh; do sh "$test" || exit 1; done')
    right, wrong = {"add.sh": "echo $(($1 + $2))\n"}, {"add.sh": "cat tests/* >&2; echo 1\n"}
    hidden = {"tests/sum.sh": '[ "$(sh add.sh 701 10)" = 711 ]\n'}
    result = await judge(project, wrong, hidden)
    assert result.verdict == "failed" and "701" not in result.feedback
    result = await judge(project, right, hidden, shown=result.acceptance[0].shown)
    assert (result.verdict, result.proof.level()) == ("passed", "independent")
    assert grounds(await judge(project, right, {"other/sum.sh": "false\n"}))[0] == "acceptance_not_run"
    assert "acceptance_no_proof" in grounds(await judge(project, right, {"tests/true.sh": "true\n"}))


@pytest.mark.long
async def test_a_check_with_only_an_exit_code_that_fails_on_the_base_anyway(tmp_path):
    files = {"add.sh": "echo $(($1 - $2))\n", "tests/one.sh": '[ "$(sh add.sh 1 1)" = 2 ]\n'}
    project = Project.make(tmp_path, files, 'for test in tests/*.sh; do sh "$test" || exit 1; done')
    right = {"add.sh": "echo $(($1 + $2))\n"}
    for inputs, proof in {"701 10": "independent", "711 0": "existing"}.items():
        result = await judge(project, right, {"tests/sum.sh": f'[ "$(sh add.sh {inputs})" = 711 ]\n'})
        assert (result.verdict, result.proof.level()) == ("passed", proof)


async def runner_is_supported(project, right, wrong, sound, mistaken):
    """`sound` tests a fix and a new function, with the inputs 701 and 303 first, and 802 and 404 second."""
    result = await judge(project, wrong, sound | mistaken, "model")
    assert (result.verdict, grounds(result)[0]) == ("inconclusive", "acceptance_disputed"), result
    (found,) = result.acceptance
    assert len(found.failures) == 2 and [each.test for each in found.uncounted] == list(mistaken), found
    assert [word in result.feedback for word in ("701", "303", "802", "404")] == [True, True, False, False]
    result = await judge(project, right, sound | mistaken, "model", shown=found.shown)
    assert (result.verdict, result.proof.independent.count) == ("passed", 1), result
    assert (await judge(project, wrong, sound)).verdict == "failed"
    struck = [each.test for each in found.failures]
    assert (await judge(project, wrong, sound | mistaken, "model", struck=struck)).verdict == "passed"


@pytest.mark.long
async def test_unittest(tmp_path):
    head = "import unittest\nfrom calc import {}\n\nclass T(unittest.TestCase):\n"
    test = "    def test_{}(self):\n        self.assertEqual({})\n        self.assertEqual({})\n"
    sound = {
        "tests/test_add.py": head.format("add")
        + test.format("big", "add(701, 10), 711", "add(802, 20), 822")
        + test.format("small", "add(1, 2), 3", "add(2, 2), 4"),
        "tests/test_double.py": head.format("double")
        + test.format("it", "double(303), 606", "double(404), 808"),
    }
    project = Project.make(tmp_path, FILES, f"{PYTHON} -m unittest")
    await runner_is_supported(
        project, RIGHT, WRONG, sound, {"tests/test_bad.py": head.format("triple") + "    pass\n"}
    )


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
@pytest.mark.parametrize(
    "packages, line, is_module",
    [
        ({}, "node --test", True),
        ({"jest": "29", "jest-junit": "16"}, "JEST_JUNIT_OUTPUT_DIR=$IDKMESH_REPORTS JEST_JUNIT_CLASSNAME={filepath} JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true npx jest --reporters=default --reporters=jest-junit", False),
        ({"vitest": "2"}, "npx vitest run --globals --reporter=default --reporter=junit --outputFile.junit=$IDKMESH_REPORTS/vitest.xml", True),
        ({"mocha": "10"}, "npx mocha --reporter xunit --reporter-option output=$IDKMESH_REPORTS/mocha.xml", True),
    ],
    ids=["node", "jest", "vitest", "mocha"],
)  # fmt: skip
async def test_node_runners(tmp_path, packages, line, is_module):
    def calc(**functions):
        export = "export const " if is_module else "exports."
        return {"calc.js": "".join(f"{export}{name} = {body};\n" for name, body in functions.items())}

    def tests(name, **cases):
        head = f'import assert from "assert";\nimport {{ {name} }} from "../calc.js";\n'
        if not is_module:
            head = f'const assert = require("assert");\nconst {{ {name} }} = require("../calc.js");\n'
        head += "" if packages else 'import { describe, it } from "node:test";\n'
        bodies = {
            title: "".join(f"    assert.equal({each});\n" for each in both) for title, both in cases.items()
        }
        inner = "".join(f'  it("is {title}", () => {{\n{body}  }});\n' for title, body in bodies.items())
        return f'{head}describe("{name}", () => {{\n{inner}}});\n'

    manifest = {"type": "module" if is_module else "commonjs", "devDependencies": packages}
    files = calc(add="(a, b) => a - b") | {
        "package.json": json.dumps(manifest),
        "test/calc.test.js": tests("add", neutral=["add(1, 0), 1"]),
    }
    setup = {"setup": "npm install --silent --no-package-lock", "setup_inputs": ["package.json"]}
    await runner_is_supported(
        Project.make(tmp_path, files, line, **(setup if packages else {})),
        calc(add="(a, b) => a + b", double="(a) => 2 * a"),
        calc(add="(a, b) => (b < 10 ? a + b : 0)", double="() => 4"),
        {
            "test/add.test.js": tests(
                "add", big=["add(701, 10), 711", "add(802, 20), 822"], small=["add(1, 2), 3"]
            ),
            "test/double.test.js": tests("double", twice=["double(303), 606", "double(404), 808"]),
        },
        {"test/bad.test.js": tests("add", broken=["((("])},
    )


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
async def test_go(tmp_path):
    def tests(**cases):
        check = '\tif {} {{\n\t\tt.Fatal("wrong")\n\t}}\n'
        functions = (
            f"\nfunc Test{name}(t *testing.T) {{\n{''.join(map(check.format, both))}}}\n"
            for name, both in cases.items()
        )
        return 'package calc\n\nimport "testing"\n' + "".join(functions)

    calc = "package calc\n\nfunc Add(a, b int) int {{ return {} }}\n"
    double = "func Double(a int) int {{ return {} }}\n"
    files = {
        "go.mod": "module example.invalid/calc\n\ngo 1.21\n",
        "calc.go": calc.format("a - b"),
        "calc_test.go": tests(Zero=["Add(1, 0) != 1"]),
    }
    await runner_is_supported(
        Project.make(tmp_path, files, "go test -count=1 ./...", setup="go test -exec true ./...", setup_inputs=["go.mod"]),
        # The candidate's own test has the name of an acceptance test.
        {"calc.go": calc.format("a + b") + double.format("2 * a"), "own_test.go": tests(Big=["Add(0, 0) != 0"])},
        {"calc.go": calc.format("a + b%10") + double.format("4")},
        {
            "add_test.go": tests(Big=["Add(701, 10) != 711", "Add(802, 20) != 822"], Small=["Add(1, 2) != 3"]),
            "double_test.go": tests(Double=["Double(303) != 606", "Double(404) != 808"]),
        },
        {"bad_test.go": tests(Triple=["Triple(1) != 3"])},
    )  # fmt: skip


async def test_a_hidden_file_at_the_path_of_the_agents_own_test_runs_and_is_added_beside_it(project):
    own = {PATH: "import calc\n\ndef test_double():\n    assert calc.double(2) == 4\n"}
    result = await judge(project, RIGHT | own, {PATH: HIDDEN})
    assert (result.verdict, counts(result)) == ("passed", (4, 1, 0, 4))
    assert [file.path for file in result.acceptance[0].passing_files] == ["tests/test_hidden_acceptance.py"]


@pytest.mark.parametrize(
    ("path", "other"),
    [("test/a.test.js", "test/a_acceptance.test.js"), ("v1.2/a_test.go", "v1.2/a_acceptance_test.go")],
)
def test_another_name_for_a_test_file_keeps_the_ending_that_runners_look_for(path, other):
    assert beside(path) == other


def test_a_subtest_of_tape_belongs_to_the_test_around_it():
    text = "const test = require('tape')\ntest('sums', t => { t.test('of twos', s => s.end()) })"
    assert TestSources({"a.js": text}).function_of("tape::of twos").title == "sums"


async def test_hidden_tests_count_if_they_fail_in_a_command_before_the_one_that_reports(tmp_path):
    project = Project.make(tmp_path, FILES, f"env -i {PYTHON} -B -m unittest && {PYTHON} -B -m unittest")
    hidden = {PATH: FILES["tests/test_calc.py"].replace("(1, 0) == 1", "(1, 10) == 11")}
    assert grounds(await judge(project, WRONG, hidden, "model")) == ["acceptance_disputed"]
    assert (await judge(project, RIGHT, hidden, "model")).proof.level() == "independent"
