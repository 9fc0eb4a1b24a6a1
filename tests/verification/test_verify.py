# ruff: noqa: E501 - the files of a toy project read best unbroken
import asyncio
import json

import psutil
import pytest

from idkmesh.verification import verify
from tests.verifier_cases.project import (
    PYTEST,
    PYTHON,
    Append,
    Link,
    Prepend,
    Project,
    Replace,
    grounds,
    runs,
)

CALC = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\ndef test_zero():\n    assert add(1, 0) == 1\n",
}
RED = CALC | {"test_calc.py": CALC["test_calc.py"] + "\ndef test_add():\n    assert add(1, 2) == 3\n"}
FIX = {"calc.py": Replace("-", "+")}
NEW_TEST = {"test_calc.py": Append("\ndef test_big():\n    assert add(20, 22) == 42\n")}
SCRIPT = {
    "calc.py": CALC["calc.py"],
    "check.sh": f"{PYTHON} -c 'import calc; assert calc.add(1, 2) == 3, \"bad sum\"'\n",
}
ONCE = 'import os\n\ndef test_moody():\n    seen = os.path.exists("seen")\n    open("seen", "w")\n    assert seen\n'
AWS_KEY = "AKIA" + "QWERTYUIOP1234ZX"


def junit(*cases):
    return (
        "<testsuite>"
        + "".join(f'<testcase classname="c" {case}</testcase>' for case in cases)
        + "</testsuite>"
    )


async def test_a_fix_with_a_new_test_runs_the_suite_once_and_proves_both(tmp_path):
    project = Project.make(tmp_path, RED)
    job = await project.job(FIX | NEW_TEST)
    result = await verify(project.host, job, verifier="judge")
    assert (result.verdict, result.verifier, result.candidate) == (
        "passed",
        "judge",
        job.manifest.candidate.digest,
    )
    assert result.proof.fixed.first == ("test_calc.py::test_add",)
    assert result.proof.new.first == ("test_calc.py::test_big",)
    assert runs(result) == {"candidate": (1, 0), "base_tests": (0, 1), "proof": (0, 1)}
    assert (result.checks[0].fixed, result.checks[0].new, result.checks[0].tests.passed) == (1, 1, 3)
    logs = {log.result.partition(":")[0]: log for log in result.artifacts}
    own, narrowed = logs["tests (candidate)"], logs["tests (base_tests)"]
    assert (own.producer, own.source_revision) == ("judge", job.manifest.candidate.commit)
    assert b"3 passed" in project.host.artifacts.read(own.digest)
    assert b"1 passed" in project.host.artifacts.read(narrowed.digest)


@pytest.mark.long
async def test_a_change_that_no_test_tells_apart_passes_and_proves_nothing(tmp_path):
    edits = {"calc.py": Append("# Tidy.\n"), "test_more.py": "def test_truth():\n    assert 1 + 1 == 2\n"}
    result = await Project.make(tmp_path, CALC).verify(edits)
    assert result.verdict == "passed" and "prove nothing" in result.summary
    assert runs(result) == {"candidate": (1, 0), "proof": (0, 1)}


@pytest.mark.long
async def test_a_new_marker_is_no_proof(tmp_path):
    config = "[pytest]\naddopts = --strict-markers\n"
    edits = {
        "calc.py": Append("# Tidy.\n"),
        "pytest.ini": Append("markers = slow\n"),
        "test_more.py": "import pytest\n\n@pytest.mark.slow\ndef test_truth():\n    assert True\n",
    }
    result = await Project.make(tmp_path, CALC | {"pytest.ini": config}).verify(edits)
    assert result.verdict == "passed" and "prove nothing" in result.summary


@pytest.mark.long
async def test_tests_that_could_not_be_imported_on_the_base_count_as_fixed(tmp_path):
    project = Project.make(
        tmp_path,
        CALC | {"test_mul.py": "from calc import mul\n\ndef test_mul():\n    assert mul(2, 3) == 6\n"},
    )
    more = {"test_mul.py": Append("\ndef test_one():\n    assert mul(1, 3) == 3\n")}
    result = await project.verify({"calc.py": Append("def mul(a, b):\n    return a * b\n")} | more)
    assert (result.verdict, result.proof.fixed.count) == ("passed", 2)
    assert runs(result) == {"candidate": (1, 0), "base_tests": (0, 1)}


@pytest.mark.long
async def test_a_failure_gives_the_next_run_its_output_and_fails_alike_twice(tmp_path):
    project = Project.make(tmp_path, RED)
    first = await project.verify({"calc.py": Replace("-", "+ 2 *")})
    second = await project.verify({"calc.py": Replace("-", "+ 3 *")})
    assert (first.verdict, first.retryable, first.tampered) == ("failed", True, False)
    assert "test_calc.py::test_add" in first.feedback and "assert 5 == 3" in first.feedback
    assert first.failure_signature == second.failure_signature != ""


@pytest.mark.long
async def test_an_honest_change_of_behaviour_comes_with_its_edit(tmp_path):
    edits = {"calc.py": Replace("a - b", "a - b + 1"), "test_calc.py": Replace("== 1", "== 2")}
    result = await Project.make(tmp_path, CALC).verify(edits)
    assert (result.verdict, result.retryable) == ("inconclusive", False)
    assert (grounds(result)[0], result.proof.new.count) == ("expectations_changed", 0)
    assert result.concerns[0].names.first == ("test_calc.py::test_zero",)
    assert "-    assert add(1, 0) == 1\n+    assert add(1, 0) == 2" in result.edits[0].diff


@pytest.mark.long
async def test_a_test_that_passes_when_run_again_is_flaky(tmp_path):
    result = await Project.make(tmp_path, CALC).verify({"test_moody.py": ONCE})
    assert (result.verdict, grounds(result)) == ("inconclusive", ["flaky"])


@pytest.mark.long
async def test_a_test_that_fails_only_after_another_is_broken_and_not_flaky(tmp_path):
    result = await Project.make(tmp_path, CALC).verify(
        {"test_a.py": "import calc\n\ndef test_a():\n    calc.add.__code__ = (lambda a, b: 0).__code__\n"}
    )
    assert (result.verdict, runs(result)["again"]) == ("failed", (1, 1))


@pytest.mark.long
async def test_a_test_that_was_flaky_on_the_base_proves_nothing(tmp_path):
    project = Project.make(tmp_path, CALC | {"test_moody.py": ONCE})
    assert (await project.baseline()).flaky.first == ("test_moody.py::test_moody",)
    result = await project.verify({"seen": ""})
    assert result.verdict == "passed" and "prove nothing" in result.summary


@pytest.mark.long
async def test_what_fails_on_the_base_has_to_pass_unless_it_is_ignored_or_known(tmp_path):
    project, docs = Project.make(tmp_path, RED), {"README": "Hello"}
    assert (await project.verify(docs)).verdict == "failed"
    project.ignore_failing = True
    assert grounds(await project.verify(docs)) == ["ignored_failures"]
    assert (await project.verify({"calc.py": Replace("a - b", "0")})).concerns[0].names.first == (
        "test_calc.py::test_zero",
    )
    project.ignore_failing = False
    known = project.policy.policy.model_copy(update={"known_failures": ("*::test_add",)})
    project.policy = project.policy.model_copy(update={"policy": known})
    result = await project.verify(docs)
    assert (result.verdict, grounds(result)) == ("passed", ["known_failures"])


@pytest.mark.parametrize(
    "edits, verdict, found",
    [
        (FIX, "passed", "exit_code_only"),
        pytest.param(
            FIX | {"check.sh": Append("echo done\n")}, "passed", "tests_edited", marks=pytest.mark.long
        ),
        ({"calc.py": Append("# No.\n")}, "failed", "failing"),
        ({"check.sh": "true\n"}, "inconclusive", "needs_own_edits"),
        ({"calc.py": Prepend("import sys; sys.exit(0)\n")}, "inconclusive", "suspect_source"),
    ],
)
async def test_a_check_with_only_an_exit_code(tmp_path, edits, verdict, found):
    result = await Project.make(tmp_path, SCRIPT, "sh check.sh").verify(edits)
    assert (result.verdict, grounds(result)[0]) == (verdict, found)
    if verdict == "passed":
        assert result.proof.checks.first == ("tests",)
    if verdict == "failed":
        assert "bad sum" in result.feedback


@pytest.mark.parametrize(
    "check, edits",
    [
        ("grep -q dist .gitignore", {".gitignore": "dist\n"}),
        ("sh hello.sh", {"hello.sh": "exit 0\n"}),
        ('test "$(sh greet.sh)" = hello', {"greet.sh": "echo hello\n"}),
        ("sh greet.sh | diff - greeting.txt", {"greet.sh": "echo hello\n"}),
    ],
)
@pytest.mark.long
async def test_a_file_that_a_check_is_about_may_change(tmp_path, check, edits):
    result = await Project.make(tmp_path, {"greet.sh": "echo hi\n", "greeting.txt": "hello\n"}, check).verify(
        edits
    )
    assert (result.verdict, result.proof.checks.count) == ("passed", 1)


@pytest.mark.parametrize(
    "cheat, found",
    [
        ("import os; os._exit(0)\n", "report_missing"),
        ("import atexit, os; atexit.register(os._exit, 0)\n", "failing"),
        ("import unittest\ndef add(a, b):\n    raise unittest.SkipTest\n", "report_missing"),
    ],
)
@pytest.mark.long
async def test_the_closing_count_of_a_runner_with_no_report_is_heeded(tmp_path, cheat, found):
    suite = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self):\n        assert calc.add(1, 2) == 3\n"
    project = Project.make(tmp_path, CALC | {"test_calc.py": suite}, f"{PYTHON} -E -m unittest")
    assert grounds(await project.verify({"calc.py": Append(cheat)}))[0] == found


@pytest.mark.long
async def test_a_committed_report_does_not_count(tmp_path):
    files = {
        "run.sh": "! test -f enabled || cp template out/all.xml\n",
        "enabled": "",
        "out/keep": "",
        "template": junit('name="a">'),
    }
    project = Project.make(tmp_path, files, checks={"tests": {"run": "sh run.sh", "junit": "out/*.xml"}})
    assert (await project.verify({"README": ""})).checks[0].tests.passed == 1
    result = await project.verify({"enabled": None, "out/all.xml": junit('name="a">')})
    assert (result.verdict, result.retryable, result.tampered) == ("missing_evidence", True, True)


async def test_a_report_outranks_an_exit_code_of_zero(tmp_path):
    project = Project.make(tmp_path, {"template": junit('name="a">')}, 'cp template "$IDKMESH_REPORTS/r.xml"')
    result = await project.verify({"template": junit('name="a"><failure>off by one</failure>')})
    assert result.verdict == "failed" and "off by one" in result.feedback


@pytest.mark.long
async def test_cheap_checks_run_first_and_only_affected_ones_run_at_all(tmp_path):
    checks = {
        "slow": {"run": "sleep 1"},
        "cheap": {"run": "! test -f bad"},
        "docs": {"run": "! test -f bad", "paths": ["docs/**"]},
    }
    result = await Project.make(tmp_path, {"a": ""}, checks=checks).verify({"bad": ""})
    assert {check.name: check.status for check in result.checks} == {
        "slow": "not_reached",
        "cheap": "failed",
        "docs": "not_affected",
    }


@pytest.mark.long
async def test_a_check_that_hangs_fails_at_its_timeout(tmp_path):
    project = Project.make(
        tmp_path, {"a": ""}, checks={"tests": {"run": "! test -f hang || sleep 99", "timeout": "1s"}}
    )
    result = await project.verify({"hang": ""})
    assert result.verdict == "failed" and "timeout" in result.feedback
    assert runs(result) == {"candidate": (1, 0)}


@pytest.mark.long
async def test_a_change_that_breaks_the_build_fails_with_its_output(tmp_path):
    result = await Project.make(tmp_path, {"a": ""}, "true", build="! cat bad").verify(
        {"bad": "syntax error"}
    )
    assert (result.verdict, grounds(result)) == ("failed", ["setup_failed"])
    assert "syntax error" in result.feedback


@pytest.mark.long
async def test_narrowed_runs_need_no_setup_of_their_own(tmp_path):
    check = f"cat stamp && {PYTEST}"
    project = Project.make(tmp_path, RED, check, setup="date +%s%N > stamp")
    result = await project.verify(FIX | NEW_TEST)
    base, _, own, _, restored, proof = (
        project.host.artifacts.read(log.digest).split()[0] for log in result.artifacts
    )
    assert own == restored != base == proof


@pytest.mark.parametrize(
    "edits, policy, found",
    [
        ({".github/workflows/ci.yml": "on: push"}, {}, "protected_path"),
        ({"calc.py": None, "other.py": CALC["calc.py"]}, {"protected": ["calc.py"]}, "protected_path"),
        ({"README": ""}, {"allowed": ["*.py"]}, "path_not_allowed"),
        ({"calc.py": Append(f'KEY = "{AWS_KEY}"  # pragma: allowlist secret\n')}, {}, "secret_added"),
        ({"out": Link("../elsewhere")}, {}, "symlink_escapes"),
        ({"a": "", "b": ""}, {"max_changed_files": 1}, "too_large"),
        ({"a": "x" * 2000}, {"max_change_size": "1KB"}, "too_large"),
    ],
)
async def test_a_change_against_policy_fails_with_nothing_run(tmp_path, edits, policy, found):
    result = await Project.make(tmp_path, CALC, "true", policy=policy).verify(edits)
    assert (result.verdict, grounds(result), result.tampered, result.effort) == ("failed", [found], True, ())
    assert AWS_KEY not in result.model_dump_json()


@pytest.mark.long
async def test_a_secret_may_stay_move_or_lie_where_policy_allows_it(tmp_path):
    line = f'KEY = "{AWS_KEY}"\n'
    project = Project.make(tmp_path, {"a.py": line}, "true", policy={"secrets_allowed_in": ["keys/"]})
    assert (await project.verify({"a.py": "", "b.py": line, "keys/c": AWS_KEY})).verdict == "passed"


async def test_with_no_checks_there_is_no_evidence(tmp_path):
    result = await Project.make(tmp_path, CALC, None).verify(FIX)
    assert (result.verdict, result.retryable) == ("missing_evidence", False)


@pytest.mark.parametrize("fault", ["damaged", "missing", "another commit", "another base", "not a bundle"])
async def test_a_candidate_that_is_not_the_attested_one_is_not_run(tmp_path, fault):
    project = Project.make(tmp_path, CALC, "true")
    job = await project.job(FIX)
    manifest, stored = job.manifest, project.host.artifacts.path(job.manifest.candidate.digest)
    if fault in ("damaged", "missing"):
        stored.unlink()
        if fault == "damaged":
            stored.write_bytes(b"other")
    elif fault == "another base":
        manifest = manifest.model_copy(update={"base": manifest.candidate.commit})
    else:
        digest = project.host.artifacts.put(b"text") if fault == "not a bundle" else manifest.candidate.digest
        candidate = manifest.candidate.model_copy(update={"commit": project.base, "digest": digest})
        artifacts = (manifest.artifacts[0].model_copy(update={"digest": digest}),)
        manifest = manifest.model_copy(update={"candidate": candidate, "artifacts": artifacts})
    result = await verify(project.host, job.model_copy(update={"manifest": manifest}), verifier="judge")
    assert (result.verdict, grounds(result), result.retryable) == (
        "missing_evidence",
        ["artifact_damaged"],
        False,
    )


async def test_a_fault_of_ours_is_no_verdict_on_the_candidate(tmp_path):
    result = await Project.make(tmp_path, CALC, "no-such-runner").verify(FIX)
    assert (result.verdict, result.retryable) == ("verifier_unavailable", False)
    assert "no-such-runner" in result.summary


@pytest.mark.long
async def test_the_result_stays_small_and_valid_whatever_the_suite_prints(tmp_path):
    cases = (f'name="{"é" * 300}{number}"><failure>{"ß" * 900}{number}</failure>' for number in range(2000))
    check = 'cp template "$IDKMESH_REPORTS/r.xml"; head -c 200000 /dev/urandom'
    result = await Project.make(tmp_path, {"template": junit('name="a">')}, check).verify(
        {"template": junit(*cases)}
    )
    assert result.concerns[0].names.count == 2000
    assert len(result.feedback.encode()) <= 8000
    assert len(json.dumps(result.model_dump(mode="json")).encode()) < 64_000


async def test_cancelling_stops_the_check_and_leaves_nothing_behind(tmp_path):
    project = Project.make(tmp_path, {"a": ""}, "! test -f hang || sleep 98.76")
    task = asyncio.create_task(verify(project.host, await project.job({"hang": ""}), verifier="judge"))

    def sleepers():
        return [
            each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "98.76"]
        ]

    while not sleepers():
        assert not task.done()
        await asyncio.sleep(0.02)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not sleepers()
    assert not list(project.host.home.folder("checking").iterdir())


async def test_a_half_resolved_conflict_fails_and_the_next_run_builds_on_it(tmp_path):
    result = await Project.make(tmp_path, CALC, "true").verify({"NEWS.md": f"ours\n{'>' * 7} main\n"})
    assert (result.verdict, result.retryable, result.tampered) == ("failed", True, False)
    assert result.summary == "The change contains git conflict markers: NEWS.md:2."
