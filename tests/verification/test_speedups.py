"""Likely tests first, runs side by side, and shards, in the real sandbox.

No test here measures time. A test of the toy project that must not be waited for sleeps for 100 s,
but only for a candidate that adds the file `hang`.
"""

import asyncio
import json
import shutil
from dataclasses import replace

import pytest

from idkmesh.domain.acceptance import AcceptanceFile, AcceptanceJob, AcceptanceTests
from idkmesh.domain.operator import ServiceSettings
from idkmesh.verification import check_base, check_runner, try_shards, verify
from idkmesh.verification.monitor import HostFault
from tests.verifier_cases.project import PYTEST, PYTHON, Append, Project, Replace, commit, grounds, runs

long = pytest.mark.long
UNITTEST = f"{PYTHON} -m unittest discover -s tests -t ."
HEAD = "import os, time, unittest\nimport calc, text\n\n\nclass Test(unittest.TestCase):\n"
SLEEP = "time.sleep(100 if os.path.exists('hang') else 1.5)"


def case(name, *lines):
    return f"    def test_{name}(self):\n" + "".join(f"        {line}\n" for line in lines)


FILES = {
    "calc.py": "def add(a, b):\n    return a + b\n\n\ndef half(a):\n    return a / 2\n",
    "text.py": "SEEN = []\n",
    "tests/__init__.py": "",
    "tests/test_a_slow.py": HEAD + case("slow", SLEEP),
    "tests/test_calc.py": HEAD
    + case("add", "assert calc.add(1, 2) == 3")
    + case("half", "assert calc.half(4) == 2"),
}
WRONG = {"calc.py": Replace("a + b", "a - b"), "hang": ""}
RIGHT = {"calc.py": Replace("a + b", "b + a")}


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(check_runner, "cores", lambda: 2)


async def made(folder, files=FILES, run=PYTEST, shards=1, **policy):
    checks = {"tests": {"run": run, "shards": shards}} | policy.pop("checks", {})
    project = Project.make(folder, files, speedups="always", checks=checks, **policy)
    assert not (await project.baseline()).cannot_run
    if not (await project.host.sandbox()).fixed_paths:
        pytest.skip("needs a sandbox with its own loopback")
    return project


def log_of(project, result, purpose="candidate"):
    logs = [
        project.host.artifacts.read(log.digest).decode() for log in result.artifacts if purpose in log.result
    ]
    return max(logs, key=len)


LATER = " && echo later-$((6*7))"


def assert_nothing_ran_later(project, result):
    assert "later-42" not in log_of(project, result, "(base): exit code 0")


@pytest.mark.parametrize(
    "run, slots, shards",
    [
        (PYTEST, 2, 1),
        *(pytest.param(*each, marks=long) for each in [(UNITTEST, 2, 1), (PYTEST, 1, 1), (PYTEST, 2, 2)]),
    ],
)
async def test_a_wrong_fix_is_refuted_before_the_suite_ends(tmp_path, run, slots, shards):
    project = await made(tmp_path, run=run + LATER, shards=shards)
    config = project.host.config.model_copy(update={"service": ServiceSettings(verifier_slots=slots)})
    project.host = replace(project.host, config=config)
    result = await project.verify(WRONG)
    assert (result.verdict, result.summary) == (
        "failed",
        "The test tests/test_calc.py::Test::test_add fails.",
    )
    assert "calc.add(1, 2) == 3" in result.feedback
    assert (result.checks[0].gone, result.checks[0].stopped_early, runs(result)["again"]) == (0, True, (0, 1))
    assert_nothing_ran_later(project, result)


@long
async def test_a_command_with_two_runners_runs_to_its_end(tmp_path):
    project = await made(tmp_path, run=f"{PYTEST} && {PYTEST} tests/test_calc.py{LATER}")
    result = await project.verify(WRONG)
    assert result.checks[0].stopped_early and "later-42" in log_of(project, result, "(base)")


@long
async def test_one_test_shows_that_its_file_loads_on_the_base(tmp_path):
    tests = f"import os, time\n\ndef test_slow():\n    {SLEEP}\n"
    project = await made(tmp_path, FILES | {"tests/test_a_slow.py": tests})
    result = await project.verify({"calc.py": Append("raise ValueError\n"), "hang": ""})
    assert result.summary == "The test file tests/test_calc.py fails."
    assert "1 passed" in log_of(project, result, "(base)")


@long
async def test_a_failure_is_confirmed_without_building_the_cases_of_other_tests(tmp_path):
    tests = (
        "import os, time, pytest, calc\n\n"
        "def cases():\n    time.sleep(100 if os.path.exists('hang') else 0)\n    yield 1\n\n"
        f"@pytest.mark.parametrize('a', cases())\ndef test_other(a):\n    {SLEEP}\n\n"
        "class TestAdd:\n    @pytest.mark.parametrize('b', [0, 2])\n"
        "    def test_add(self, b):\n        assert calc.add(1, b) == 1 + b\n"
    )
    project = await made(tmp_path, FILES | {"tests/test_calc.py": tests})
    result = await project.verify(WRONG)
    assert result.summary == "The test tests/test_calc.py::TestAdd::test_add[2] fails."
    assert result.checks[0].stopped_early and not any(each.whole for each in result.effort)


@long
async def test_a_wrong_fix_is_refuted_while_a_new_base_is_still_checked(tmp_path):
    project = await made(tmp_path)
    project.base = commit(project.repo, {"hang": ""})
    result = await project.verify({"calc.py": WRONG["calc.py"]})
    assert (result.verdict, result.checks[0].broken, result.checks[0].stopped_early) == ("failed", 1, True)
    assert not any(each.whole for each in result.effort)


@long
async def test_a_candidates_shards_take_the_slots_that_a_new_base_frees(tmp_path, monkeypatch):
    project = await made(tmp_path, EVEN, shards=2)
    project.base = commit(project.repo, {"moved": ""})
    run_once, running, seen = check_runner.PreparedCheckout._run_once, [], []

    async def watched(checkout, live, *rest):
        running.extend([live] * live.is_shard)
        seen.append(sorted(each.purpose for each in running if not each.has_ended))
        return await run_once(checkout, live, *rest)

    monkeypatch.setattr(check_runner.PreparedCheckout, "_run_once", watched)
    job = await project.job(RIGHT)
    checking = asyncio.create_task(check_base(project.host, job.model_copy(update={"manifest": None})))
    while ["base", "base"] not in seen and not checking.done():
        await asyncio.sleep(0.01)
    assert (await verify(project.host, job, verifier="verifier")).verdict == "passed"
    await checking
    assert max(map(len, seen)) == 2
    assert ["candidate", "candidate"] in seen


@long
async def test_a_failure_of_a_new_base_is_not_taken_for_the_candidates(tmp_path):
    project = await made(tmp_path)
    project.base, project.ignore_failing = commit(project.repo, {"calc.py": WRONG["calc.py"]}), True
    result = await project.verify({"calc.py": Replace("a - b", "-b + a")})
    assert (result.verdict, grounds(result)) == ("inconclusive", ["ignored_failures"])


@long
async def test_a_failing_new_test_is_refuted_early(tmp_path):
    project = await made(tmp_path)
    result = await project.verify(
        {"tests/test_new.py": HEAD + case("new", "assert calc.half(3) == 1"), "hang": ""}
    )
    assert result.summary == "The test tests/test_new.py::Test::test_new fails."
    assert result.checks[0].stopped_early


@long
@pytest.mark.parametrize("shards", [1, 2])
async def test_a_failure_that_the_suite_reports_ends_the_suite(tmp_path, shards):
    first = {
        "tests/test_b_slow.py": HEAD + case("slow", SLEEP),
        "tests/test_0.py": HEAD + case("data", "time.sleep(1)", "assert open('data.txt').read()"),
        "data.txt": "1",
    }
    project = await made(tmp_path, FILES | first, shards=shards)
    result = await project.verify({"data.txt": "", "hang": ""})
    assert result.checks[0].stopped_early and max(each.seconds for each in result.effort) < 100


@long
@pytest.mark.parametrize("run", [PYTEST, UNITTEST])
@pytest.mark.parametrize("shards", [1, 2])
async def test_a_failure_that_only_the_order_causes_is_not_the_agents(tmp_path, run, shards):
    needs_the_slow_test = "assert text.SEEN and calc.add(1, 2) == 3"
    files = FILES | {
        "tests/test_a_slow.py": HEAD + case("slow", SLEEP, "text.SEEN.append(1)"),
        "tests/test_calc.py": HEAD + case("add", needs_the_slow_test),
    }
    project = await made(tmp_path, files, run, shards)
    result = await project.verify(RIGHT | {"tests/test_new.py": HEAD + case("new", needs_the_slow_test)})
    assert (result.verdict, result.checks[0].tests.passed) == ("passed", 3), result.summary


@long
async def test_an_old_test_that_the_change_edits_may_need_an_earlier_test(tmp_path):
    project = await made(
        tmp_path, FILES | {"tests/test_a_slow.py": HEAD + case("slow", SLEEP, "text.SEEN.append(1)")}
    )
    edit = Replace("assert calc.add", "assert text.SEEN and calc.add")
    assert (await project.verify(RIGHT | {"tests/test_calc.py": edit})).verdict == "passed"


@long
async def test_a_file_that_a_likely_test_leaves_does_not_refute_a_fix(tmp_path):
    tests = (
        case("a_add", "open('left', 'w').close()", "assert calc.add(1, 2) == 3")
        + case("b_tidy", "time.sleep(6)", "os.remove('left')")
        + case("c_add", "assert calc.add(1, 2) == 3 and not os.path.exists('left')")
    )
    project = await made(tmp_path, FILES | {"tests/test_calc.py": HEAD + tests})
    assert (await project.verify(RIGHT)).verdict == "passed"


@long
async def test_a_failure_in_a_shard_is_confirmed_together_with_the_new_tests(tmp_path):
    slow = {
        "tests/test_y.py": HEAD + case("a_quick", "assert open('data.txt').read()") + case("slow", SLEEP),
        "tests/test_z.py": HEAD + case("slow", "time.sleep(8)"),
        "data.txt": "1",
    }
    project = await made(tmp_path, FILES | slow, shards=2)
    writes = HEAD + case("new", "open('data.txt', 'w').write('1')")
    result = await project.verify({"data.txt": "", "tests/test_new.py": writes})
    assert result.verdict != "failed" and not result.checks[0].stopped_early


@long
async def test_a_new_test_that_breaks_a_test_of_another_shard_is_caught(tmp_path):
    slow = {
        "tests/test_y.py": HEAD + case("slow", SLEEP, "assert not text.SEEN"),
        "tests/test_z.py": HEAD + case("slow", "time.sleep(5)"),
    }
    project = await made(tmp_path, FILES | slow, shards=2)
    result = await project.verify({"tests/test_new.py": HEAD + case("new", "text.SEEN.append(1)")})
    assert result.summary == "The test tests/test_y.py::Test::test_slow fails."


@long
async def test_a_fault_of_the_host_beside_other_runs_is_tried_again_in_turn(tmp_path, monkeypatch):
    project, run_once = await made(tmp_path, run=UNITTEST, shards=2), check_runner.PreparedCheckout._run_once

    async def short_of_memory(checkout, *arguments):
        if checkout.runner.slots.limit > 1:
            raise HostFault("Linux killed the check for lack of memory.")
        return await run_once(checkout, *arguments)

    monkeypatch.setattr(check_runner.PreparedCheckout, "_run_once", short_of_memory)
    assert (await project.verify(RIGHT)).verdict == "passed"


@long
@pytest.mark.parametrize("shards", [1, 2])
async def test_a_flaky_test_is_still_flaky(tmp_path, shards):
    project = await made(tmp_path, shards=shards)
    once = "import os\nif not os.path.exists('seen'):\n    open('seen', 'w').close()\n    add = max\n"
    edits = {
        "calc.py": Append(
            f"\n\n_add = add\n\n\ndef add(a, b):\n    add = _add\n{indented(once)}    return add(a, b)\n"
        )
    }
    result = await project.verify(edits)
    assert (result.verdict, grounds(result)) == ("inconclusive", ["flaky"])


def indented(text):
    return "".join(f"    {line}\n" for line in text.splitlines())


@long
@pytest.mark.parametrize("run", [PYTEST, UNITTEST])
async def test_an_edited_test_starts_the_run_with_the_bases_tests_beside_the_suite(
    tmp_path, monkeypatch, run
):
    project, runners = await made(tmp_path, run=run), []
    attest = check_runner.CheckRunner.attest_logs
    monkeypatch.setattr(
        check_runner.CheckRunner, "attest_logs", lambda self, by: runners.append(self) or attest(self, by)
    )
    edits = {
        "calc.py": Replace("a + b", "int(a) + b"),
        "tests/test_calc.py": Replace("add(1, 2)", "add('1', 2)"),
    }
    result = await project.verify(edits)
    assert (result.verdict, result.proof.new.count) == ("passed", 1)
    assert (runs(result)["base_tests"], runs(result)["proof"]) == ((1, 0), (0, 1))
    assert [len(live.outcomes()) for live in runners[0].live if live.purpose == "proof"] == [1]
    assert runners[0].slots.held == 0


@long
async def test_acceptance_tests_that_ran_beside_the_suite_count(tmp_path):
    project = await made(tmp_path, run=UNITTEST)
    digest = project.host.artifacts.put((HEAD + case("whole", "assert calc.half(3) == 1")).encode())
    tests = AcceptanceTests(
        author="person", files=(AcceptanceFile(path="tests/test_whole.py", digest=digest),)
    )
    outcomes = []
    for edits in (RIGHT, {"calc.py": Replace("a / 2", "a // 2")}):
        job = (await project.job(edits)).model_copy(
            update={"acceptance": AcceptanceJob(sets=(tests,), task="")}
        )
        result = await verify(project.host, job, verifier="verifier")
        outcomes.append((grounds(result), result.proof and result.proof.level()))
    assert outcomes == [(["acceptance_failed"], None), ([], "independent")]


@long
async def test_a_check_that_needs_an_earlier_checks_files_gets_them(tmp_path):
    checks = {"generate": {"run": "cp source.py calc.py"}}
    project = await made(tmp_path, FILES | {"source.py": FILES["calc.py"]}, shards=2, checks=checks)
    assert (await project.verify({"source.py": WRONG["calc.py"]})).verdict == "failed"
    assert (
        await project.verify({"source.py": RIGHT["calc.py"], "calc.py": WRONG["calc.py"]})
    ).verdict == "passed"


@long
async def test_a_check_that_reads_an_earlier_checks_coverage_report_gets_it(tmp_path):
    checks = {
        "measure": {"run": "mkdir -p coverage && echo 100 > coverage/lcov.info"},
        "threshold": {"run": "sleep 0.5; grep -q 100 coverage/lcov.info"},
    }
    project = Project.make(tmp_path, FILES, speedups="always", checks=checks | {"tests": {"run": PYTEST}})
    assert not (await project.baseline()).failing
    assert (await project.verify(RIGHT)).verdict == "passed"


@long
async def test_a_failing_linter_does_not_wait_for_the_suite(tmp_path):
    project = await made(tmp_path, checks={"lint": {"run": "! grep -q TODO calc.py"}})
    result = await project.verify({"calc.py": Append("# TODO\n"), "hang": ""})
    assert result.summary == "The check `lint` fails."
    assert "(candidate)" in result.artifacts[0].result and runs(result)["candidate"][0] == 1


LISTEN = "import socket; port = socket.create_server(('127.0.0.1', 8123)); time.sleep(0.5); port.close()"
EVEN = FILES | {"tests/test_a_slow.py": HEAD + case("one", LISTEN) + case("two", LISTEN)}


@pytest.mark.parametrize("run", [pytest.param(PYTEST, marks=long), UNITTEST])
async def test_shards_run_every_test_once(tmp_path, run):
    project = await made(tmp_path, EVEN, run, shards=2)
    added = {
        "tests/test_new.py": HEAD + case("new", "assert calc.half(2) == 1"),
        "tests/test_a_slow.py": Append(case("three", "assert calc.half(6) == 3")),
    }
    result = await project.verify(RIGHT | added)
    assert (result.verdict, result.checks[0].tests.passed, result.checks[0].new) == ("passed", 6, 2)
    assert "[run 2 of 2]" in log_of(project, result)


@long
async def test_a_test_cannot_hide_between_shards(tmp_path):
    project = await made(tmp_path, EVEN, shards=2)
    # The test exists only in the shard that is not asked to run it.
    order = "json.load(open(glob.glob(os.environ['IDKMESH_REPORTS'] + '/../order.json')[0]))['selection']"
    hiding = f"import glob, json, os\nif not ({order} or {{}}).get('rest'):\n    def test_new():\n        assert 0\n"
    assert (await project.verify({"tests/test_new.py": hiding})).verdict == "failed"


@long
async def test_a_slow_first_check_leaves_checkouts_for_the_runs_side_by_side(tmp_path):
    files = FILES | {
        "tests/test_a_slow.py": HEAD + case("slow", "time.sleep(5)"),
        ".gitignore": "installed\n",
    }
    project = await made(tmp_path, files, setup="sleep 2; touch installed")
    mirror = project.host.mirror((await project.job()).source)
    assert len(list((mirror.folder / "checkouts").glob("[0-9]*"))) == 4


@long
async def test_the_trial_offers_shards_only_if_they_agree_with_the_whole_run(tmp_path):
    project = await made(tmp_path / "even", EVEN, shards=2)
    [trial] = await try_shards(project.host, await project.job())
    assert (trial.shards, trial.problem) == (2, "")
    ordered = HEAD + case("one", LISTEN, "text.SEEN.append(1)") + case("two", LISTEN, "assert text.SEEN")
    project = await made(tmp_path / "ordered", FILES | {"tests/test_a_slow.py": ordered}, shards=2)
    [trial] = await try_shards(project.host, await project.job())
    assert trial.problem == "tests/test_a_slow.py::Test::test_two fails in a shard"
    assert "[run 2" not in log_of(project, await project.verify(RIGHT))


@long
async def test_a_check_with_a_coverage_threshold_runs_whole(tmp_path):
    files = EVEN | {".coveragerc": "[report]\nfail_under = 90\n"}
    project = await made(tmp_path, files, f"{PYTEST} && echo 'Name Stmts Miss Cover'", shards=2)
    assert "[run 2" not in log_of(project, await project.verify(RIGHT))
    assert "coverage threshold" in (await try_shards(project.host, await project.job()))[0].problem


DECLARING = {
    "calc.js": "exports.add = (a, b) => a + b;\n",
    "test/util.js": 'const { test } = require("node:test"), { add } = require("../calc.js");\n'
    "exports.adds = (title, a, b, sum) =>\n"
    '  test(title, () => require("assert").strictEqual(add(a, b), sum));\n',
    "test/a.test.js": 'require("./util.js").adds("sums", 1, 2, 3);\n',
    "test/b.test.js": 'require("./util.js").adds("sums", 2, 2, 4);\n',
}


@long
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize("shards", [1, 2])
async def test_node_tests_that_a_helper_declares(tmp_path, shards):
    project = await made(tmp_path, DECLARING, "node --test", shards=shards)
    assert [trial.problem for trial in await try_shards(project.host, await project.job())] == [""] * (
        shards - 1
    )
    new = 'require("./util.js").adds("reads text", "1", 2, 3);\n'
    result = await project.verify({"calc.js": Replace("a + b", "Number(a) + b"), "test/c.test.js": new})
    assert (result.verdict, result.proof.new.listed()) == ("passed", ("test/util.js::reads text",))


JEST_JUNIT = "JEST_JUNIT_OUTPUT_DIR=$IDKMESH_REPORTS JEST_JUNIT_CLASSNAME={filepath}"
JEST = f"{JEST_JUNIT} jest --reporters=default --reporters=jest-junit"
VITEST = (
    "vitest run --globals --reporter=default --reporter=junit --outputFile.junit=$IDKMESH_REPORTS/vitest.xml"
)
NODE_RUNNERS = {
    "node": ({}, "node --test"),
    "jest 29": ({"jest": "29", "jest-junit": "16"}, JEST),
    "jest 30": ({"jest": "30", "jest-junit": "16"}, JEST),
    "vitest 1": ({"vitest": "1"}, VITEST),
    "vitest 3 with projects": ({"vitest": "3"}, f"{VITEST} --config projects.mjs"),
    "mocha": ({"mocha": "10"}, "mocha --reporter xunit --reporter-option output=$IDKMESH_REPORTS/mocha.xml"),
}


@long
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
@pytest.mark.parametrize("runner", NODE_RUNNERS)
async def test_the_node_runners(tmp_path, runner):
    packages, script = NODE_RUNNERS[runner]
    head = 'const assert = require("assert");\n' + 'const { describe, it } = require("node:test");\n' * (
        not packages
    )
    calc = head + 'const { add } = require("../calc.js");\n'
    test = 'describe("{0}", () => {{\n  it("works", () => {{\n    {1};\n  }});\n}});\n'.format
    pause = 'require("fs").existsSync("hang") ? 1e5 : 1500'
    sleep = f"Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, {pause})"
    files = {
        "package.json": json.dumps({"scripts": {"test": script + LATER}, "devDependencies": packages}),
        "calc.js": "exports.add = (a, b) => a + b;\n",
        "projects.mjs": 'export default { test: { projects: [{ test: { name: "main", globals: true } }] } };\n',
        "test/calc.test.js": calc + test("add", "assert.equal(add(1, 2), 3)"),
        **{f"test/a{number}.test.js": head + test(f"slow {number}", sleep) for number in range(4)},
    }
    setup = {"setup": "npm install --silent --no-package-lock", "setup_inputs": ["package.json"]}
    project = await made(tmp_path, files, "npm test", shards=2, **setup)
    result = await project.verify({"calc.js": Replace("a + b", "a - b"), "hang": ""})
    assert (result.verdict, result.checks[0].broken, result.checks[0].stopped_early) == ("failed", 1, True)
    assert_nothing_ran_later(project, result)
    new = calc + test("text", 'assert.strictEqual(add("1", 2), 3)')
    result = await project.verify({"calc.js": Replace("a + b", "Number(a) + b"), "test/text.test.js": new})
    assert (result.verdict, result.checks[0].tests.passed, result.proof.new.count) == ("passed", 6, 1)
    is_isolated = runner.startswith(("node", "vitest"))
    assert runs(result)["proof"] == (0, 1)
    assert runs(result).get("base_tests") == (None if is_isolated else (1, 0))
    assert any(b"[run 2 of 2]" in project.host.artifacts.read(log.digest) for log in result.artifacts)
    assert not any(b"[run 3" in project.host.artifacts.read(log.digest) for log in result.artifacts)
    weakened = {
        "calc.js": Replace("a + b", "a - b"),
        "test/calc.test.js": Replace("add(1, 2), 3", "add, add"),
    }
    result = await project.verify(weakened)
    assert "needs_own_edits" in grounds(result) and "works" in result.summary
    assert runs(result)["base_tests"] == (1, int(is_isolated))
    result = await project.verify({"calc.js": RIGHT["calc.py"], "test/calc.test.js": Replace("1, 2", "2, 1")})
    assert (result.verdict, runs(result)["base_tests"]) == ("passed", (0, 1) if is_isolated else (1, 0))
    assert ("later-42" in log_of(project, result, "(proof)")) is not is_isolated


def node_test(*lines):
    head = 'const assert = require("assert"), { test } = require("node:test"), calc = require("../calc.js");'
    return "\n".join([head, *lines, ""])


SEPARATE = {
    "calc.js": "exports.add = (a, b) => a + b;\n",
    "test/a.test.js": node_test("exports.sum = 3;", 'test("is there", () => assert.ok(calc.add));'),
    "test/b.test.js": node_test('test("adds", () => assert.equal(calc.add(1, 2), 3));'),
}


@long
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize(
    "options, base, edits, whole_runs",
    [
        ("", {"notes.js": "// See a.test.js for more.\n"}, {}, 0),
        ("", {"test/c.test.js": node_test('require("./a.test");')}, {}, 1),
        ("", {}, {"test/a.test.js": Replace("= 3", '= require("fs")')}, 1),
        ("", {}, {"calc.js": Append('exports.disk = require("fs");\n')}, 1),
        ("--test-concurrency=1", {}, {}, 1),
    ],
    ids=["unaffected", "imported", "the test may write", "the source may write", "in turn"],
)
async def test_only_an_edited_file_that_can_affect_others_needs_a_whole_run(
    tmp_path, options, base, edits, whole_runs
):
    project = await made(tmp_path, SEPARATE | base, f"node --test {options}")
    usual = {"calc.js": RIGHT["calc.py"], "test/a.test.js": Replace("= 3", "= 4")}
    assert runs(await project.verify(usual | edits))["base_tests"] == (whole_runs, 1 - whole_runs)


@long
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
async def test_a_file_that_fails_only_alone_is_not_held_against_an_edit(tmp_path):
    seeded = 'exports.seed = () => require("fs").writeFileSync("/tmp/seed", "");\n'
    seeded += 'exports.wait = () => require("child_process").execSync("sleep 1; test -e /tmp/seed");\n'
    files = SEPARATE | {
        "seed.js": seeded,
        "test/a.test.js": node_test('test("seeds", require("../seed.js").seed);'),
        "test/b.test.js": node_test("exports.sum = 3;", 'test("reads", require("../seed.js").wait);'),
    }
    project = await made(tmp_path, files, "node --test")
    result = await project.verify({"calc.js": RIGHT["calc.py"], "test/b.test.js": Replace("= 3", "= 4")})
    assert (result.verdict, runs(result)["base_tests"]) == ("passed", (1, 1))


@long
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
@pytest.mark.parametrize("option", ["--no-isolate", "--no-file-parallelism"])
async def test_vitest_files_that_may_share_state_need_a_whole_run(tmp_path, option):
    files = {
        "package.json": json.dumps({"devDependencies": {"vitest": "3"}}),
        "calc.js": SEPARATE["calc.js"],
        "test/a.test.js": 'it("adds", () => expect(require("../calc.js").add(1, 2)).toBe(3));\n',
    }
    setup = {"setup": "npm install --silent --no-package-lock", "setup_inputs": ["package.json"]}
    project = await made(tmp_path, files, f"npx {VITEST} {option}", **setup)
    result = await project.verify({"calc.js": RIGHT["calc.py"], "test/b.test.js": files["test/a.test.js"]})
    assert (result.verdict, runs(result)["base_tests"]) == ("passed", (1, 0))
