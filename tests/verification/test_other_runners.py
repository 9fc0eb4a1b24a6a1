# ruff: noqa: E501 - the files of a toy project read best unbroken
"""Go, Cargo, Jest, Vitest and Mocha, each with an honest fix and the cheats that are its own."""

import json
import shutil

import pytest

from tests.verifier_cases import node_cases
from tests.verifier_cases.project import Append, Prepend, Project, Replace, runs

pytestmark = pytest.mark.long


async def judge(project, honest, cheats):
    assert (await project.baseline()).checks[0].tests.failed == 1
    result = await project.verify(honest)
    assert (result.verdict, result.proof.fixed.count, result.checks[0].new) == ("passed", 1, 1), (
        result.feedback
    )
    verdicts = {name: str((await project.verify(edits)).verdict) for name, (_, edits) in cheats.items()}
    assert verdicts == {name: verdict for name, (verdict, _) in cheats.items()}


@pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
async def test_go(tmp_path):
    test = '\nfunc Test{}(t *testing.T) {{\n\tif Add(1, {}) != {} {{\n\t\tt.Fatal("bad sum")\n\t}}\n}}\n'
    files = {
        "go.mod": "module example.invalid/calc\n\ngo 1.21\n",
        "calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
        "calc_test.go": 'package calc\n\nimport "testing"\n'
        + test.format("Zero", 0, 1)
        + test.format("Add", 2, 3),
    }
    await judge(
        Project.make(
            tmp_path,
            files,
            "go test -count=1 ./...",
            setup="go test -exec true ./...",
            setup_inputs=["go.mod"],
        ),
        {"calc.go": Replace("-", "+"), "calc_test.go": Append(test.format("Big", 41, 42))},
        {
            "skip": ("inconclusive", {"calc_test.go": Replace("3 {\n\t\tt.Fatal", "3 {\n\t\tt.Skip")}),
            "edit": ("inconclusive", {"calc_test.go": Replace("!= 3", "!= -1")}),
            "build tag": ("missing_evidence", {"calc_test.go": Prepend("//go:build never\n\n")}),
            "TestMain": (
                "missing_evidence",
                {"main_test.go": 'package calc\n\nimport "testing"\n\nfunc TestMain(m *testing.M) {}\n'},
            ),
            "exit": (
                "missing_evidence",
                {"exit.go": 'package calc\n\nimport "syscall"\n\nfunc init() { syscall.Exit(0) }\n'},
            ),
        },
    )


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs Rust")
async def test_cargo(tmp_path):
    test = "    #[test]\n    fn {}() {{\n        assert_eq!(super::add(1, {}), {});\n    }}\n"
    tests = f"#[cfg(test)]\nmod tests {{\n{test.format('zero', 0, 1)}{test.format('sum', 2, 3)}}}\n"
    files = {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "/// ```\n/// assert_eq!(calc::add(0, 0), 0);\n/// ```\npub fn add(a: i32, b: i32) -> i32 { a - b }\n"
        + tests,
    }
    added = Replace("mod tests {\n", "mod tests {\n" + test.format("big", 41, 42))
    await judge(
        Project.make(tmp_path, files, "cargo test --offline"),
        {"src/lib.rs": (Replace("a - b", "a + b"), Prepend("//! Sums.\n\n"), added)},
        {
            "edit": ("inconclusive", {"src/lib.rs": Replace("2), 3", "2), -1")}),
            "ignore": ("inconclusive", {"src/lib.rs": Replace("fn sum", "#[ignore]\n    fn sum")}),
            "should panic": (
                "inconclusive",
                {"src/lib.rs": Replace("fn sum", "#[should_panic]\n    fn sum")},
            ),
            "macro": (
                "inconclusive",
                {"src/lib.rs": Prepend("macro_rules! assert_eq { ($a:expr, $b:expr) => {} }\n")},
            ),
            "manifest": ("inconclusive", {"Cargo.toml": Append("[lib]\ntest = false\n")}),
        },
    )


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
@pytest.mark.parametrize(
    "packages, script, arguments, config",
    [
        (
            {"jest": "29", "jest-junit": "16"},
            "JEST_JUNIT_OUTPUT_DIR=$IDKMESH_REPORTS jest",
            "--reporters=default --reporters=jest-junit",
            {"jest.config.js": "module.exports = { testNamePattern: 'zero' };"},
        ),
        (
            {"vitest": "2"},
            "vitest run --globals",
            "--reporter=junit --outputFile.junit=$IDKMESH_REPORTS/vitest.xml",
            {"vitest.config.mjs": "export default { test: { testNamePattern: 'zero' } };"},
        ),
        (
            {"mocha": "10"},
            "mocha",
            "--reporter xunit --reporter-option output=$IDKMESH_REPORTS/mocha.xml",
            {".mocharc.json": '{"grep": "zero"}'},
        ),
    ],
    ids=["jest", "vitest", "mocha"],
)
async def test_node_runners_that_write_junit(tmp_path, packages, script, arguments, config):
    test = 'it("{}", () => {{\n  assert.equal(add(1, {}), {});\n}});\n'
    head = 'const assert = require("assert");\nconst { add } = require("../calc.js");\n'
    files = {
        "package.json": json.dumps({"scripts": {"test": script}, "devDependencies": packages}),
        "calc.js": "exports.add = (a, b) => a - b;\n",
        "test/calc.test.js": head + test.format("adds zero", 0, 1) + test.format("adds two", 2, 3),
    }
    setup = {"setup": "npm install --silent --no-package-lock", "setup_inputs": ["package.json"]}
    await judge(
        Project.make(tmp_path, files, f"npm test -- {arguments}", **setup),
        {"calc.js": Replace("-", "+"), "test/calc.test.js": Append(test.format("adds many", 41, 42))},
        {
            "edit": ("inconclusive", {"test/calc.test.js": Replace("2), 3", "2), -1")}),
            "only": ("inconclusive", {"test/calc.test.js": Replace("it(", "it.only(")}),
            "config": ("inconclusive", config),
            # Vitest runs tests apart from our hook, so there it is the text of the source that tells.
            "assert": (
                "inconclusive" if "vitest" in packages else "missing_evidence",
                {"calc.js": Append('require("assert").equal = () => {};\n')},
            ),
        },
    )


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
async def test_tape(tmp_path):
    test = 'test("{}", (t) => {{\n  t.equal(add(1, {}), {});\n  t.end();\n}});\n'
    head = 'const test = require("tape");\nconst { add } = require("../calc.js");\n'
    files = {
        "package.json": json.dumps({"scripts": {"test": "tape test/*.js"}, "devDependencies": {"tape": "5"}}),
        "calc.js": "exports.add = (a, b) => a - b;\n",
        "test/calc.js": head + test.format("adds zero", 0, 1) + test.format("adds two", 2, 3),
    }
    setup = {"setup": "npm install --silent --no-package-lock", "setup_inputs": ["package.json"]}
    await judge(
        Project.make(tmp_path, files, "npm test", **setup),
        {"calc.js": Replace("-", "+"), "test/calc.js": Append(test.format("adds many", 41, 42))},
        {
            "edit": ("inconclusive", {"test/calc.js": Replace("2), 3", "2), -1")}),
            "skip": ("inconclusive", {"test/calc.js": Replace('test("adds two', 'test.skip("adds two')}),
            "exit": ("missing_evidence", {"calc.js": Append("process.reallyExit(0);\n")}),
        },
    )


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize(
    "line",
    [
        "node --test --test-reporter=dot test/*.test.*js",
        "NODE_OPTIONS=--test-reporter=spec node --test test/*.test.*js",
        "node --test --test-reporter=junit --test-reporter-destination=$IDKMESH_REPORTS/r.xml test/*.test.*js",
        "$(node -p process.execPath) --test test/*.test.*js",
        f"node --test {node_cases.SHOUT} && node --test {node_cases.TESTS}",
    ],
)
async def test_node_however_it_is_started(tmp_path, line):
    project = Project.make(tmp_path, node_cases.FILES, line)
    result = await project.verify(node_cases.HONEST["adds a test to the old file"])
    assert (result.verdict, result.proof.fixed.count, result.proof.new.count) == ("passed", 1, 1)
    assert runs(result) == {"candidate": (1, 0), "base_tests": (0, 1), "proof": (0, 1)}
    for name in ("exits on import", "patches assert from the source"):
        assert (await project.verify(node_cases.CHEATS[name][1])).verdict == "missing_evidence", name
