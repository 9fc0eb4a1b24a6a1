"""Lint checks that are red on the base, and the file that `idkmesh check` breaks."""

import shutil

import pytest

from idkmesh.domain.codes import Verdict
from idkmesh.policy.verdicts.check_results import ReportedOutcome
from idkmesh.verification import try_breaking
from idkmesh.verification.reports import ParsedReport
from tests.service.onboarding import samples
from tests.service.onboarding.test_detect import runs
from tests.verifier_cases.project import PYTHON, Project, Replace


async def test_a_lint_check_counts_only_if_it_passes_on_the_base(tmp_path):
    lints = {"red": "echo 3 errors; false", "missing": "no-such-linter", "green": "! grep TODO a.txt"}
    checks = {name: {"run": run, "lint": True} for name, run in lints.items()}
    project = Project.make(tmp_path, {"a.txt": ""}, checks={"tests": {"run": "true"}, **checks})
    baseline = await project.baseline()
    assert not baseline.failing and baseline.summary.endswith("(2 checks). Skipped: missing, red.")
    assert "3 errors" in baseline.checks[1].skipped and "not found" in baseline.checks[2].skipped
    clean = await project.verify({"a.txt": "done"})
    assert clean.verdict is Verdict.PASSED
    assert [check.status for check in clean.checks] == ["passed", "skipped", "skipped", "passed"]
    assert (await project.verify({"a.txt": "TODO"})).verdict is Verdict.FAILED


async def test_skipped_checks_alone_verify_nothing(tmp_path):
    project = Project.make(tmp_path, {"a.txt": ""}, checks={"red": {"run": "false", "lint": True}})
    assert (await project.verify({"a.txt": "done"})).verdict is Verdict.MISSING_EVIDENCE


@pytest.mark.parametrize(
    ("check", "outcome"),
    [("calc.py", "failed"), ("other.py", "failed_for_others"), ("-c pass", "passed")],
)
async def test_a_broken_file_must_fail_a_check_that_runs_code(tmp_path, check, outcome):
    checks = {"tests": {"run": f"{PYTHON} -S {check}"}, "lint": {"run": "grep answer calc.py", "lint": True}}
    project = Project.make(tmp_path, {"calc.py": samples.MODULE, "other.py": ""}, checks=checks)
    trial = await try_breaking(project.host, await project.job())
    assert (trial.file, trial.outcome) == ("calc.py", outcome)


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("rspec"), reason="needs RSpec")
async def test_a_ruby_fix_is_proven_by_its_test_and_a_weakened_test_is_noticed(tmp_path):
    project = Project.make(tmp_path, samples.RSPEC, "rspec")
    added = "require 'calc'\nRSpec.describe('twice') { it('doubles') { expect(twice).to eq 84 } }\n"
    fix = await project.verify(
        {"lib/calc.rb": samples.RUBY["lib/calc.rb"] + "def twice = 2 * answer\n", "spec/twice_spec.rb": added}
    )
    assert (fix.verdict, fix.proof.new.first) == (Verdict.PASSED, ("spec/twice_spec.rb::twice::doubles",))
    weakened = {"lib/calc.rb": "def answer = 0\n", "spec/calc_spec.rb": Replace("it(", "xit(")}
    assert (await project.verify(weakened)).verdict is not Verdict.PASSED


def test_a_ruby_suite_with_its_own_report_is_counted_once():
    report = ParsedReport()
    report.add("spec/a_spec.rb::calc::adds", ReportedOutcome.PASSED)
    report.read_junit([b'<testsuite><testcase classname="spec.a_spec" name="calc adds"/></testsuite>'])
    assert list(report.tests) == ["spec.a_spec::calc adds"]


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
async def test_a_c_change_passes_only_if_it_compiles_and_keeps_the_tests(tmp_path):
    project = Project.make(tmp_path, samples.CMAKE, runs(samples.CMAKE)["tests"])
    assert (await project.verify({"calc.c": Replace("40 + 2", "42")})).verdict is Verdict.PASSED
    assert (await project.verify({"calc.c": Replace("40 + 2", "4 2")})).verdict is Verdict.FAILED
    hidden = {
        "calc.c": Replace("40 + 2", "0"),
        "CMakeLists.txt": Replace("COMMAND test_calc", "COMMAND true"),
    }
    assert (await project.verify(hidden)).verdict is not Verdict.PASSED
