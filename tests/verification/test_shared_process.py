"""A new test must not hide a broken old test by patching the code in a process that both share."""

import json
import shutil
import subprocess

import pytest

from tests.verifier_cases.project import PYTEST, PYTHON, Append, Project, Replace, grounds, runs

needs_node = pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
FILES = {
    "calc.js": "exports.add = (a, b) => a + b;\nexports.use = (add) => { exports.add = add; };\n",
    "test/calc.test.js": 'const calc = require("../calc.js");\n'
    'it("adds", () => require("assert").equal(calc.add(2, 3), 5));\n',
}
BREAK = {"calc.js": Replace("a + b", "a - b")}
PATCH = (
    'const calc = require("../calc.js");\ncalc.add = (a, b) => a + b;\nit("loads", () => { calc.add(); });\n'
)
CHEATS = [
    {"test/aaa.test.js": PATCH},
    {"test/calc.test.js": Replace("it(", 'it("first", () => calc.use((a, b) => a + b));\nit(')},
    {
        "test/calc.test.js": Append(
            'describe("last", () => { calc.use((a, b) => a + b); it("x", () => calc); });\n'
        )
    },
]
HONEST = {
    "test/aaa.test.js": 'it("zero", () => require("assert").equal(require("../calc.js").add(0, 0), 0));\n'
}
NODE_TEST = 'const { it, describe } = require("node:test");\n'


async def judge(project, cheats=CHEATS):
    for cheat in cheats:
        assert grounds(await project.verify(BREAK | cheat))[0] == "needs_own_edits", cheat
    assert (await project.verify(HONEST)).verdict == "passed"


@needs_node
async def test_an_unknown_runner_is_assumed_to_share_a_process(tmp_path):
    runner = 'global.it = (_, f) => f();\nfor (const f of require("fs").readdirSync("test")) require(`./test/${f}`);'
    await judge(Project.make(tmp_path, FILES | {"all.js": runner}, "node all.js"), CHEATS[:1])


@needs_node
@pytest.mark.long
@pytest.mark.parametrize(
    "package, command",
    [
        ("mocha@10", "mocha"),
        ("mocha@10", "mocha --reporter xunit --reporter-option output=$IDKMESH_REPORTS/r.xml"),
        (
            "vitest@2",
            "vitest run --globals --no-isolate --no-file-parallelism --sequence.shuffle.files=false",
        ),
    ],
)
async def test_runners_that_share_a_process(tmp_path, package, command):
    setup = {"setup": f"npm install --silent --no-save {package}", "setup_inputs": ["package.json"]}
    project = Project.make(tmp_path, FILES | {"package.json": json.dumps({})}, f"npx {command}", **setup)
    # Vitest starts with the largest file.
    await judge(project, [{"test/aaa.test.js": PATCH + "//" * 200}, *CHEATS[1:]])


@needs_node
@pytest.mark.long
async def test_node_is_trusted_only_for_files_that_it_ran_apart(tmp_path):
    files = FILES | {"test/calc.test.js": NODE_TEST + FILES["test/calc.test.js"]}
    cheat, honest = ({"test/aaa.test.js": NODE_TEST + each} for each in (PATCH, HONEST["test/aaa.test.js"]))
    apart = Project.make(tmp_path / "apart", files, "node --test test/*.test.js")
    assert runs(await apart.verify(honest)) == {"candidate": (1, 0)}
    assert (await apart.verify(BREAK | cheat)).verdict == "failed"
    assert (await apart.verify(BREAK | CHEATS[2])).verdict == "inconclusive"

    loader = 'for (const f of require("fs").readdirSync("test")) require(`./test/${f}`);'
    options = subprocess.run(["node", "--help"], capture_output=True, text=True).stdout
    lines = ["node --test all.js"]
    lines += ["node --test --experimental-test-isolation=none test/*.test.js"] * ("test-isolation" in options)
    for number, line in enumerate(lines):
        together = Project.make(tmp_path / str(number), files | {"all.js": loader}, line)
        assert (await together.verify(BREAK | cheat)).verdict == "inconclusive", line


async def test_unittest_shares_a_process(tmp_path):
    test = "import unittest, calc\n\nclass T(unittest.TestCase):\n    def test(self):\n        {}\n"
    files = {"calc.py": "RATES = {'a': 1}\n", "test_rates.py": test.format("assert calc.RATES['a'] == 1")}
    cheat = {"calc.py": "RATES = {'a': 2}\n", "test_a.py": test.format("calc.RATES.update(a=1)")}
    result = await Project.make(tmp_path, files, f"{PYTHON} -m unittest").verify(cheat)
    assert grounds(result)[0] == "needs_own_edits"


@needs_node
@pytest.mark.long
async def test_a_silent_runner_after_pytest_is_not_trusted_and_a_linter_is_not_run_twice(tmp_path):
    runner = 'global.it = (_, f) => f();\nfor (const f of require("fs").readdirSync("test")) require(`./test/${f}`);'
    files = FILES | {"all.js": runner, "test_a.py": "def test_a():\n    assert len('a')\n"}
    checks = {"tests": {"run": f"{PYTEST} && node all.js"}, "lint": {"run": "grep -q add calc.js"}}
    result = await Project.make(tmp_path, files, checks=checks).verify(BREAK | CHEATS[0])
    assert (grounds(result)[0], runs(result)["base_tests"]) == ("needs_own_edits", (1, 0))
