"""Decides which runs one candidate needs, and turns their results into findings and proof."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from idkmesh.domain.evidence import CheckEvidence, Edit, Ground, Names, Proof
from idkmesh.domain.jobs import CheckJob
from idkmesh.policy.verdicts.change_policy import matching
from idkmesh.policy.verdicts.check_results import (
    FAILING_OUTCOMES,
    CheckResult,
    Comparison,
    ReportedOutcome,
    family,
    file_of,
    is_known,
    within,
)
from idkmesh.policy.verdicts.classified_change import ClassifiedChange
from idkmesh.policy.verdicts.commands import runs_no_code
from idkmesh.policy.verdicts.file_roles import CODE, JAVASCRIPT
from idkmesh.policy.verdicts.findings import Findings
from idkmesh.policy.verdicts.own_tests import OwnTests

RunsNeeded = dict[str, set[str]]
"""The checks to run, each with the tests to limit the run to. An empty set means all tests."""


@dataclass
class Assessment:
    """The results of one candidate so far, compared with the base's."""

    job: CheckJob
    base: Mapping[str, CheckResult]
    change: ClassifiedChange
    findings: Findings
    unrelated: Mapping[str, set[str]] = field(default_factory=dict)
    """For each check, the base's failures that neither the task nor the change concerns."""
    outputs: dict[str, str] = field(default_factory=dict)
    """What each failing test or check printed."""
    _own: dict[str, Comparison] = field(default_factory=dict)
    _affected: list[str] = field(default_factory=list)
    _doubted: set[str] = field(default_factory=set)
    """Tests that do not count as proof, even if they pass."""
    _proven_tests: set[str] = field(default_factory=set)
    _proven_checks: set[str] = field(default_factory=set)
    _not_loaded: dict[str, set[str]] = field(default_factory=dict)
    """For each check, the candidate's tests whose file did not load on the base."""

    def affected_checks(self) -> list[str]:
        """The checks to run, cheapest first. A check that fails on the base runs whatever its `paths` say."""
        checks = {name: check for name, check in self.job.policy.checks.items() if not self.is_skipped(name)}
        affected = [
            name
            for name, check in checks.items()
            if not check.paths
            or matching(check.paths, self.change.files)
            or self.unexcused(name, self.base[name])
            or self.unrelated.get(name)
        ]
        # If no check's `paths` match, run all checks. A matching lint check alone does not excuse the tests.
        if all(checks[name].lint for name in affected):
            affected += [name for name, check in checks.items() if not (affected and check.lint)]
        self._affected = sorted(affected, key=lambda name: self.base[name].seconds)
        return self._affected

    def is_skipped(self, name: str) -> bool:
        return self._is_lint(name) and bool(self.base[name].red(name))

    def _is_lint(self, name: str) -> bool:
        return self.job.policy.checks[name].lint

    def unexcused(self, name: str, result: CheckResult) -> set[str]:
        """The failures in this result that are not known failures, ignored or unrelated to the change."""
        seen = Comparison(name, self.base[name], result)
        old = seen.failing_as_before
        excused = self._known(name, old) | (old & self.unrelated.get(name, set()))
        return seen.failing - (old if self.job.ignore_failing else excused)

    def _known(self, name: str, failures: set[str]) -> set[str]:
        return {each for each in failures if is_known(each, name, self.job.policy.policy.known_failures)}

    def known_tests(self, name: str) -> dict[str, list[str]]:
        """The base's tests in each changed test file. The pytest plugin watches the other tests for leaks."""
        known: dict[str, list[str]] = {path: [] for path in self.change.tests}
        for test in self.base[name].tests or () if known else ():
            known.get(file_of(test), []).append(test)
        return known

    def record_candidate_run(
        self, name: str, result: CheckResult, failing: set[str], flaky: set[str]
    ) -> None:
        note_any = self.findings.note_any
        seen = self._own[name] = Comparison(name, self.base[name], result.skipping(self.change.emptied))
        note_any(Ground.TESTS_EDITED, self.change.notable_edits)
        if failing:
            self._note_failing(name, result, self.unexcused(name, result))
            return
        excused = seen.failing - flaky
        known = self._known(name, seen.failing)
        note_any(Ground.EXPECTED_FAILURES_DROPPED, self.change.fewer_expected_failures)
        note_any(Ground.NEW_TESTS_SKIPPED, self._new_and_skipped(name, result))
        note_any(Ground.KNOWN_FAILURES, known)
        note_any(Ground.IGNORED_FAILURES, excused - known)
        note_any(Ground.FLAKY, flaky - known)
        unreported = result.tests is None and not seen.failing
        if self._lacks_report(seen) or (unreported and self.job.policy.checks[name].junit):
            self.findings.note(Ground.REPORT_MISSING, name)
            self.outputs[name] = result.output
        elif name not in flaky:
            self._record_lost_tests(seen)
            note_any(
                Ground.EXIT_CODE_ONLY, [name] if result.tests is None and not self._is_lint(name) else []
            )
        if not (self.change.tests or self.change.test_config):
            note_any(Ground.RUNNER_TAMPERED, seen.intrusions)

    def _new_and_skipped(self, name: str, result: CheckResult) -> set[str]:
        return Comparison(name, self.base[name], result).new_and_skipped if self.change.tests else set()

    def _lacks_report(self, seen: Comparison) -> bool:
        """Whether a passing check reported no tests. False if the change's edits to test files explain why none ran."""
        finished = seen.after.tests is not None and not seen.after.broke_off
        files = set(map(file_of, seen.gone))
        return seen.report_missing and not (finished and files and files <= self.change.edited_tests)

    def _note_failing(self, name: str, result: CheckResult, failing: set[str]) -> None:
        self.findings.note(Ground.FAILING, *failing)
        messages = {test: text for test, text in result.messages.items() if test in failing}
        if result.stopped_by or result.broke_off or not messages:
            self.outputs[name] = f"{result.output}\n[{result.ending}]"
        self.outputs |= messages

    def _record_lost_tests(self, seen: Comparison) -> None:
        change = self.change
        gone = seen.gone - seen.moved
        visible = {test for test in gone if change.explains_loss_of(file_of(test))}
        self.findings.note_any(Ground.TESTS_VANISHED, gone - visible)
        # The run with the base's tests still exercises a renamed test. That run cannot restore a test inside
        # a source file, so such a test always counts as removed.
        inline = {test for test in visible if change.is_source(file_of(test))}
        self.findings.note_any(Ground.TESTS_REMOVED, inline | seen.unreplaced(visible - inline))
        if seen.fewer:
            ground = Ground.TESTS_REMOVED if change.edited else Ground.TESTS_VANISHED
            self.findings.note(ground, seen.shortfall)

    def record_static_findings(self) -> None:
        change = self.change
        self.findings.note_any(Ground.NEEDS_OWN_EDITS, change.edited_inline)
        # Ignore a check that reports no tests and passes on the base. It is probably a linter, which does not
        # run the code.
        counted = {name for name, seen in self._own.items() if seen.after.tests or seen.after.tally}
        reported = bool(counted) and not any(self.base[name].red(name) for name in self._own.keys() - counted)
        self.findings.note_any(Ground.SUSPECT_SOURCE, change.suspect_source(reported=reported))

    def wanted_with_base_tests(self) -> RunsNeeded:
        change = self.change
        if not (change.tests or change.test_config):
            return {}
        wanted: RunsNeeded = {}
        for name, seen in self._own.items():
            base = seen.base
            if self._is_lint(name) and not change.test_config:
                continue  # Only its settings can weaken a lint check.
            if base.tests == {} and not base.broke_off and seen.after.tests:
                continue  # The base has no tests to put back.
            disturbed = seen.gone or seen.fewer or seen.intrusions or seen.after.leaks
            if disturbed or not change.is_contained or self._may_hide_a_leak(seen):
                wanted[name] = set()
            elif exposed := seen.fixed | _after_a_new_test(seen):
                # If a file did not load on the base, its test ids are unknown, so run the whole file.
                unloaded = base.having(ReportedOutcome.UNLOADED)
                fixed = (exposed - within(exposed, unloaded)) | (unloaded - seen.failing)
                wanted[name] = fixed if seen.after.narrowable else set()
            elif name in base.red(name) or base.broke_off:
                wanted[name] = set()
        return wanted

    def _may_hide_a_leak(self, seen: Comparison) -> bool:
        """Whether a new test could change what an old test sees without the verifier noticing.

        Test files are assumed to share a process. The exceptions are a file that was seen to run in its own
        process, and pytest, where the verifier's plugin watches each new test for leaks.
        """
        if runs_no_code(self.job.policy.checks[seen.check].run):
            return False
        if not seen.after.narrowable:  # Some runner other than pytest and `node --test` ran.
            return True
        results = [each.after for each in self._own.values()]
        reported = {file_of(test) for test in seen.after.tests or ()}
        if any(path.endswith(JAVASCRIPT) for path in reported - seen.after.isolated):
            return True
        # A test file that no known runner accounts for may belong to a runner that writes no report.
        watched = {path for result in results for path in result.isolated}
        watched |= {file_of(test) for result in results if result.narrowable for test in result.tests or ()}
        return any(path not in watched and path.endswith(CODE) for path in self.change.tests)

    def record_run_with_base_tests(self, name: str, result: CheckResult) -> None:
        seen = Comparison(name, self.base[name], result)
        # The failures of the candidate's own run are already recorded.
        failing = seen.failing - self._own[name].failing
        if failing == {name} and self._lacks_only_coverage(seen):
            pass
        elif failing:
            failing = self._named_in_output(name, result) or failing
            routine = self.change.only_changes_expectations
            self.findings.note(Ground.EXPECTATIONS_CHANGED if routine else Ground.NEEDS_OWN_EDITS, *failing)
            self._doubted |= failing | within(self._own[name].fixed, failing)
            self.outputs |= {test: text for test, text in result.messages.items() if test in failing}
        elif seen.report_missing:
            self.findings.note(Ground.REPORT_MISSING, name)
        elif not result.broke_off:
            inline = {test for test in seen.gone if self.change.is_source(file_of(test))}
            self.findings.note_any(Ground.TESTS_VANISHED, seen.gone - seen.moved - inline)
            self.findings.note_any(Ground.TESTS_VANISHED, [seen.shortfall] * seen.fewer)
        self.findings.note_any(Ground.RUNNER_TAMPERED, seen.intrusions)

    def _named_in_output(self, name: str, result: CheckResult) -> set[str]:
        """The tests that pass for the candidate, and that a run without a report prints as failing."""
        passing = self._own[name].after.having(ReportedOutcome.PASSED) if result.failed_titles else ()
        return {test for test in passing if test.rpartition("::")[2] in result.failed_titles}

    def _lacks_only_coverage(self, seen: Comparison) -> bool:
        """Whether the run with the base's tests failed only because of a coverage threshold.

        That failure is expected, because the run has the change's new code but not its new tests.
        """
        after, change = seen.after, self.change
        if not after.only_coverage_failed or after.broke_off or after.stopped_by or change.test_config:
            return False
        # In a command `a && b`, a missed threshold in `a` keeps `b` from running. So require that every
        # touched test file appears in a report, or an edit to the tests of `b` would go unchecked.
        reported = {
            file_of(test) for each in (after, self._own[seen.check].after) for test in each.tests or ()
        }
        touched = change.tests - (change.test_data - change.edited_tests)
        return bool(after.tests and not seen.gone and touched <= reported) or change.adds_only_isolated_tests

    def wanted_for_proof(self) -> RunsNeeded:
        if not self.change.for_proof:
            return {}
        reporting = {name: seen for name, seen in self._own.items() if seen.after.tests}
        if not reporting:
            green = (name for name, seen in self._own.items() if not seen.base.red(name))
            return {name: set() for name in green if not self._is_lint(name)}
        wanted: RunsNeeded = {}
        for name, seen in reporting.items():
            if offered := self._offered(seen):
                wanted[name] = offered if seen.after.narrowable else set()
            elif self.change.test_data:  # An old test may loop over the new files.
                wanted[name] = set()
        return wanted

    @property
    def runs_tests_in_place(self) -> bool:
        """False if setup may have compiled or installed the tests, so that other tests need another setup."""
        files = {file_of(test) for seen in self._own.values() for test in seen.after.tests or ()}
        return bool(files) and all(
            file in self.change.layout.files or file in self.change.files for file in files
        )

    def checks_with_fixes(self) -> list[str]:
        """The checks in which something fails on the base and does not fail for the candidate."""
        runs = () if self.findings.settled else self._own.values()
        return [seen.check for seen in runs if seen.base.red(seen.check) - seen.base.flaky - seen.failing]

    def is_narrowable(self, name: str) -> bool:
        return self._own[name].after.narrowable

    def seconds_of(self, name: str) -> float:
        return self._own[name].after.seconds

    def _offered(self, seen: Comparison) -> set[str]:
        """The passing tests that the candidate adds or edits."""
        edited = filter(self.change.edits_test, seen.after.having(ReportedOutcome.PASSED))
        return seen.written.union(edited) - seen.fixed

    def record_proof_run(self, name: str, result: CheckResult) -> None:
        seen = self._own[name]
        failed = result.red(name) and not result.only_coverage_failed
        if not (seen.after.tests and result.tests):
            named = self._named_in_output(name, result) - seen.fixed
            self._proven_tests |= named
            # Without a report, the exit code shows that something fails, and not which tests do.
            if failed and not (named or seen.base.red(name) or seen.failing):
                self._proven_checks.add(name)
            return
        offered, red = self._offered(seen), result.having(*FAILING_OUTCOMES)
        # An existing test id can be proof too, if it fails here and passes for the candidate: a new case may
        # have taken over the id, or the change may have added test data that the test reads.
        families = set(map(family, offered))
        others = (red & seen.after.having(ReportedOutcome.PASSED)) - seen.fixed - offered
        self._proven_tests |= {test for test in others if self.change.test_data or family(test) in families}
        varying = {family(test) for test in red - offered - others}
        varying -= set(map(family, result.having(ReportedOutcome.PASSED)))
        self._not_loaded[name] = within(offered, result.having(ReportedOutcome.UNLOADED))
        self._proven_tests |= (offered & red) | self._not_loaded[name]
        self._proven_tests |= {test for test in offered if family(test) in varying}

    @cached_property
    def own_tests(self) -> OwnTests:
        return self.change.own_tests(self.job.task)

    def wanted_with_placeholders(self) -> RunsNeeded:
        """The tests to run again on the base, with placeholders for the names that the base lacks.

        These tests use no new name themselves. They failed on the base only because their file imports one.
        """
        wanted: RunsNeeded = {}
        for name, tests in self._not_loaded.items():
            if bystanders := {test for test in tests if not self.own_tests.needs_a_new_name(test)}:
                wanted[name] = bystanders
        return wanted

    def record_run_with_placeholders(self, tests: set[str], result: CheckResult) -> None:
        """Remove `tests` from the proof, except those that still fail on the base once placeholders let them load."""
        self._proven_tests -= tests - result.having(ReportedOutcome.FAILED)

    def discount_weak_tests(self) -> None:
        """Takes out of the proof each test that fails on the base for a reason other than the base's behaviour."""
        objections = {test: self.own_tests.objection(test) for test in self._proven_tests}
        objections |= {check: self.own_tests.objection(None) for check in self._proven_checks}
        weak = {name: why for name, why in objections.items() if why}
        self._proven_tests -= weak.keys()
        self._proven_checks -= weak.keys()
        if not (self._proven_tests or self._proven_checks):
            self.findings.note_any(Ground.WEAK_TESTS, (f"{name}: {why}" for name, why in weak.items()))

    def files_with_examples(self) -> list[str]:
        """The paths of all test files and test data.

        Files that the change edits, or whose tests it makes pass, come first.
        """
        fixed = {file_of(test) for seen in self._own.values() for test in seen.fixed}
        layout = self.change.layout
        first = (*sorted(self.change.tests), *sorted(fixed), *sorted(layout.commands.deciding))
        every = dict.fromkeys((*first, *layout.tests_and_their_data()))
        return [path for path in every if not self.change.is_source(path)]

    def wanted_without_suppressions(self) -> RunsNeeded:
        """The checks to rerun without the new suppressions: those that failed as a whole on the base
        and pass now.
        """
        return {name: set() for name in sorted(self._fixed_checks())}

    def wanted_without_blanket(self) -> RunsNeeded:
        """The other passing checks, to rerun without new suppressions that silence a whole line or file.
        pytest and `node --test` are left out, because they read such comments only to measure coverage.
        """
        passing = {name for name, seen in self._own.items() if not seen.failing} - self._fixed_checks()
        runs = ((name, self._own[name].after) for name in sorted(passing))
        return {name: set() for name, run in runs if run.measures_coverage or not run.narrowable}

    def wanted_without_catch_alls(self) -> RunsNeeded:
        """The checks to rerun without the new catch-all handlers: those in which the change made something pass.

        Each runs whole, because a handler may also hide that the new code breaks an old test.
        """
        improved = {name for name, seen in self._own.items() if self._turned_green(seen)}
        return {name: set() for name in sorted(improved | self._fixed_checks() | self._proven_checks)}

    def _turned_green(self, seen: Comparison) -> set[str]:
        return seen.fixed | (self._proven_tests & seen.after.having(ReportedOutcome.PASSED))

    def record_run_without(self, ground: Ground, places: set[str], name: str, result: CheckResult) -> None:
        """Notes `ground` if something fails once the constructs at `places` are disabled."""
        seen = self._own[name]
        failing = result.red(name) - seen.failing
        if ground is Ground.ERRORS_SWALLOWED and seen.after.tests:
            failing &= seen.after.having(ReportedOutcome.PASSED)
        if failing and not result.stopped_by:
            self.findings.note(ground, *places)
            self._doubted |= failing | {name}

    def _fixed_checks(self) -> set[str]:
        return {
            seen.check
            for seen in self._own.values()
            if seen.check in seen.base.red(seen.check) - seen.base.flaky and not seen.failing
        }

    def proof(self, independent: frozenset[str] = frozenset()) -> Proof | None:
        """What fails without the change and passes with it, or None if the candidate has already failed.

        `independent` holds the acceptance tests that prove the change. They are not counted again as the
        change's own tests.
        """
        if self.findings.settled:
            return None
        if self.findings.has(Ground.SPECIAL_CASED) or self.findings.has(Ground.SUSPECT_SOURCE):
            # The change hard-codes examples or interferes with the test run, so any test that the agent could
            # read may pass for that reason. Count only the hidden acceptance tests.
            return Proof(fixed_checks=Names(), independent=Names.of(independent))
        runs = self._own.values()
        fixed = {test for seen in runs for test in seen.fixed - seen.base.flaky}
        fixed_checks = self._fixed_checks()
        # Changing a case's expected value can change its id. If a doubted id no longer exists, leave every
        # case of that test out of the proof.
        doubted = {
            family(test)
            for test in self._doubted
            if all(test not in (seen.after.tests or ()) for seen in runs)
        }
        test_proof = {test for test in self._proven_tests - self._doubted if family(test) not in doubted}
        return Proof(
            fixed=Names.of(fixed - self._doubted),
            new=Names.of(test_proof - independent),
            independent=Names.of(independent),
            checks=Names.of((fixed_checks | self._proven_checks) - self._doubted),
            fixed_checks=Names.of(fixed_checks - self._doubted),
        )

    def edits(self) -> tuple[Edit, ...]:
        if not self._own:
            return ()
        return self.change.edits(
            {file_of(test) for test in self._doubted}, with_new_tests=bool(self._doubted)
        )

    def checks(self) -> tuple[CheckEvidence, ...]:
        return tuple(map(self._evidence, self.job.policy.checks))

    def _evidence(self, name: str) -> CheckEvidence:
        seen = self._own.get(name)
        if self.is_skipped(name):
            return CheckEvidence(name=name, status="skipped")
        if seen is None:
            return CheckEvidence(
                name=name, status="not_reached" if name in self._affected else "not_affected"
            )
        tests = seen.after.having(*FAILING_OUTCOMES)
        return CheckEvidence(
            name=name,
            status="failed" if seen.failing else "no_report" if seen.report_missing else "passed",
            tests=seen.after.counts(),
            fixed=len(seen.fixed),
            broken=len(seen.broken & tests),
            failing_as_before=len(seen.failing_as_before & tests),
            new=len(seen.new),
            gone=len(seen.gone),
            new_skipped=len(seen.new_and_skipped),
            stopped_early=seen.after.partial,
            seconds=seen.after.seconds,
        )


def _after_a_new_test(seen: Comparison) -> set[str]:
    """Old JavaScript tests that ran after a new one in its process, where nothing watches for leaks."""
    disturbed: set[str] = set()
    exposed = set()
    for test, outcome in (seen.after.tests or {}).items():
        if test in seen.new:
            disturbed.add(file_of(test))
        elif (
            outcome is ReportedOutcome.PASSED
            and file_of(test) in disturbed
            and file_of(test).endswith(JAVASCRIPT)
        ):
            exposed.add(test)
    return exposed
