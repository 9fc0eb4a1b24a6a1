"""Turns a candidate's runs of one author's acceptance tests into a result and feedback."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from idkmesh.domain.acceptance import (
    AcceptanceFailure,
    AcceptanceJob,
    AcceptanceResult,
    Author,
    UncountedTest,
    covers,
)
from idkmesh.domain.evidence import NAME_BYTES, NAMES_LISTED, clipped, shortened
from idkmesh.policy.verdicts.acceptance.mistakes import words_of
from idkmesh.policy.verdicts.acceptance.screening import (
    FLAKY,
    NOT_COLLECTED,
    SKIPPED,
    CheckScreening,
    Screening,
    calls_itself_a_guard,
    reported_cases,
)
from idkmesh.policy.verdicts.acceptance.sources import (
    TestFunction,
    TestSources,
    has_syntax_error,
    lines_named,
)
from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome, without_parameters
from idkmesh.policy.verdicts.feedback import failure_excerpt

STRUCK = "a person struck it"
_SOURCE_BYTES = 1500
_OUTPUT_BYTES = 1200
_UNTRUSTED_ID_BYTES = 300
_DID_NOT_RUN = "The test did not run to its end with this change."
_TABLE_INSIDE = re.compile(r"\b(t\.Run|t\.test)\(")


def _parents(tests: Collection[str]) -> set[str]:
    """Every prefix of these ids that could be the id of a parent test."""
    return {test[: found.start()] for test in tests for found in re.finditer("::|/", test)}


@dataclass
class Scorecard:
    """Collects what each check shows about one author's tests on one candidate."""

    author: Author
    sources: TestSources
    screening: Screening
    job: AcceptanceJob
    required: set[str] = field(default_factory=set)
    guards: set[str] = field(default_factory=set)
    failing: dict[str, str] = field(default_factory=dict)
    """Each failing case, with its output."""
    flaky: set[str] = field(default_factory=set)
    """Cases of a person's tests that failed, and then passed when run again."""
    uncounted: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.uncounted |= self.screening.broken
        for screened in self.screening.checks.values():
            self.uncounted |= screened.dropped

    def failures_in(self, check: str, result: CheckResult, others: Collection[str]) -> dict[str, str]:
        """Notes which cases count, and returns those that did not pass, each with its output."""
        screened = self.screening.checks[check]
        if screened.by_exit_code:
            ran_fewer = (result.tally or len(result.having(ReportedOutcome.PASSED))) < (screened.tally or 0)
            # This run lacks the change's own tests, so it may miss a coverage threshold.
            failed = result.red(check) and not result.only_coverage_failed
            outcome = ReportedOutcome.FAILED if failed or ran_fewer else ReportedOutcome.PASSED
            outcomes = dict.fromkeys(screened.required | screened.guards, outcome)
        else:
            outcomes = reported_cases(self.sources, result, others)
        required, guards = set(screened.required), set(screened.guards)
        for test, is_required in self._unscreened(screened, outcomes, result):
            (required if is_required else guards).add(test)
        for test in required | guards:
            if self._is_listed(test, self.job.struck):
                self.uncounted[test] = STRUCK
        self.required |= required - self.uncounted.keys()
        self.guards |= guards - self.uncounted.keys()
        intrusions = "\n".join(sorted(result.intrusions - screened.intrusions))
        return {
            test: intrusions or self._output_of(test, outcomes, result)
            for test in (required | guards) - self.uncounted.keys()
            if intrusions or outcomes.get(test) is not ReportedOutcome.PASSED
        }

    def _unscreened(
        self, screened: CheckScreening, outcomes: dict[str, ReportedOutcome], result: CheckResult
    ) -> Iterator[tuple[str, bool]]:
        """The cases that did not run on the base, each with whether it is required."""
        sources, words = self.sources, words_of(self.job.task)
        known = screened.required | screened.guards | screened.dropped.keys()
        ran = {test for test, outcome in outcomes.items() if outcome is not ReportedOutcome.UNLOADED}
        # The ids of a flaky function may differ on every run.
        flaky = {sources.function_of(test) for test, why in screened.dropped.items() if why == FLAKY}
        for test in sorted(ran - known):
            if outcomes[test] is ReportedOutcome.SKIPPED and sources.may_skip_itself(test):
                self.uncounted[test] = SKIPPED
            elif sources.function_of(test) not in flaky:
                is_guard = calls_itself_a_guard(test, sources, words)
                yield test, sources.path_of(test) in screened.unloaded and not is_guard
        seen, files_seen = set(map(sources.function_of, ran)), set(map(sources.path_of, ran))
        finished = bool(result.tests) and not result.broke_off and ran == outcomes.keys()
        for path in screened.unloaded:
            functions = [function for function in sources.functions if function.path == path]
            if path not in files_seen:
                if finished and not functions:  # A script of bare assertions passes by loading.
                    outcomes[path] = ReportedOutcome.PASSED
                yield path, True
            elif not finished or path.endswith(".go"):  # Go reports success after an early exit.
                yield from ((function.name, True) for function in functions if function not in seen)

    def _output_of(self, test: str, outcomes: dict[str, ReportedOutcome], result: CheckResult) -> str:
        if outcomes.get(test) is ReportedOutcome.FAILED:
            return result.messages.get(test) or f"{result.output}\n[{result.ending}]"
        message = result.messages.get(self.sources.path_of(test)) or f"{result.output}\n[{result.ending}]"
        return f"{_DID_NOT_RUN}\n{message}"

    def record(self, first: dict[str, str], second: Collection[str]) -> None:
        """Record the cases that failed in both runs as failing.

        Drop those that failed only in the first run as flaky.
        """
        self.failing |= {test: output for test, output in first.items() if test in second}
        for test in first.keys() - set(second):
            self.drop(test, FLAKY)
            if self.author == "person":
                self.flaky.add(test)

    def drop(self, test: str, why: str) -> None:
        self.uncounted[test] = why
        self.required.discard(test)
        self.guards.discard(test)

    def note_uncollected(self) -> None:
        accounted = set(map(self.sources.path_of, self.required | self.guards | self.uncounted.keys()))
        as_one_case = any(each.by_exit_code for each in self.screening.checks.values())
        for path in () if as_one_case and accounted else set(self.sources.test_files) - accounted:
            self.uncounted[path] = NOT_COLLECTED

    def files_not_run(self) -> list[str]:
        """The test files in which no case counts, unless a person struck them."""
        struck = {test for test, why in self.uncounted.items() if why == STRUCK}
        counted = set(map(self.sources.path_of, self.required | self.guards | struck | self.flaky))
        whys = {self._path_of(test): why for test, why in self.uncounted.items()}
        return [f"{path}: {why}" for path, why in whys.items() if path not in counted and why != STRUCK]

    def _path_of(self, test: str) -> str:
        is_left_out = test in self.screening.broken or test in self.job.struck
        return test if is_left_out and "::" not in test else self.sources.path_of(test)

    def _is_listed(self, test: str, names: Collection[str]) -> bool:
        if not names:
            return False
        function = self.sources.function_of(test)
        spellings = (
            test,
            clipped(test, NAME_BYTES),
            function.name if function else self.sources.path_of(test),
        )
        return any(covers(name, spelling) for name in names for spelling in spellings)

    def independent(self) -> set[str]:
        """The required cases that pass and that the implementer was never shown.

        A parent test is left out, because its subtests are already counted.
        """
        passing = self.required - self.failing.keys()
        return {
            test for test in passing - _parents(self.required) if not self._is_listed(test, self.job.shown)
        }

    def _missed(self) -> list[tuple[TestFunction | None, list[str]]]:
        """The failing cases, grouped by test function, or by file if the function is unknown.

        The first case of each group is the one to show to the implementer.
        """
        groups: dict[TestFunction | str, list[str]] = {}
        for test in sorted(self.failing):
            groups.setdefault(self.sources.function_of(test) or self.sources.path_of(test), []).append(test)
        for cases in groups.values():
            # Prefer a subtest, which says more than its parent. Then prefer a case that was already shown, so
            # that the other cases stay hidden and still count as independent proof.
            parents = _parents(cases)
            ranks = {case: (case in parents, not self._is_listed(case, self.job.shown)) for case in cases}
            cases.sort(key=ranks.__getitem__)
        found = [(key if isinstance(key, TestFunction) else None, cases) for key, cases in groups.items()]
        return found[:NAMES_LISTED]

    def _safe_name(self, case: str) -> str:
        """A name for the case that is safe to show, given that a candidate can put any text into a case's id.

        The id is used only if the base reported it too, or if its words occur in the test's source.
        """
        if any(case in each.required or case in each.guards for each in self.screening.checks.values()):
            return clipped(case, NAME_BYTES)
        path, function = self.sources.path_of(case), self.sources.function_of(case)
        if not function:
            return path
        own = re.search(function.pattern, case, re.S)
        text = f"{self.sources.texts[path]} None True False undefined null"
        words = re.findall(r"[^\W\d]+", own[0] if own else case)
        is_spelled = len(case) <= _UNTRUSTED_ID_BYTES and all(word in text for word in words)
        # The part of the id before the function's own name is not checked, so it is replaced.
        name = f"{path}::{own[0].lstrip(': ')}" if own and is_spelled else function.name
        return clipped(name, NAME_BYTES)

    def hints(self) -> dict[str, str]:
        """For the implementer: one case of each failing function, cut from the test's own source."""
        hints = {}
        for function, (case, *_) in self._missed():
            path, output = self.sources.path_of(case), self.failing[case]
            lines, name = lines_named(path, output), self._safe_name(case)
            needed = {n for each in self.screening.checks.values() for n in each.unloaded.get(path, ())}
            if output.startswith(_DID_NOT_RUN):
                uses = f" It uses: {', '.join(sorted(needed))}." if needed else ""
                hints[name] = f"It did not load, was skipped, or did not finish with your change.{uses}"
            elif function:
                hints[name] = shortened(function.one_case(name, output), _SOURCE_BYTES)
            else:
                source = self.sources.texts[path].split("\n")
                hints[name] = next((clipped(source[n - 1], 400) for n in lines if 0 < n <= len(source)), "")
        return hints

    def flaky_names(self) -> set[str]:
        return set(map(self._safe_name, self.flaky))

    def _shown(self) -> Iterator[str]:
        hints = self.hints()
        for function, (case, *_) in self._missed():
            name = self._safe_name(case)
            if not hints[name] or (self.failing[case].startswith(_DID_NOT_RUN) and "::" not in name):
                # Showing only a file's name reveals no case.
                continue
            shows_all = function and (_TABLE_INSIDE.search(function.source) or name == function.name)
            yield function.name if function and shows_all else clipped(case, NAME_BYTES)

    def passing_texts(self) -> dict[str, str]:
        """The files as they can join the project: without the functions that fail or do not count."""
        sources = self.sources
        bad = {*self.failing, *(test for test, why in self.uncounted.items() if why != SKIPPED)}
        functions = {function for test in bad if (function := sources.function_of(test))}
        whole = {self._path_of(test) for test in bad if not sources.function_of(test)}
        good = [test for test in self.required | self.guards if sources.function_of(test) not in functions]
        kept = set(map(sources.path_of, good)) - whole
        if kept and any(each.by_exit_code for each in self.screening.checks.values()):
            return dict(sources.texts)
        helpers = sources.texts.keys() - set(sources.test_files) if kept else set()
        texts = {path: sources.without(path, functions) for path in sorted(kept | helpers)}
        # A Python class that loses its only test no longer parses.
        return {
            path: text
            for path, text in texts.items()
            if text == sources.texts[path] or not has_syntax_error(path, text)
        }

    def result(self) -> AcceptanceResult:
        hints = self.hints()
        failures = [
            AcceptanceFailure(
                test=clipped(function.name if function else self.sources.path_of(cases[0]), NAME_BYTES),
                case=clipped(cases[0], NAME_BYTES),
                cases_failing=len(cases),
                source=shortened(
                    function.source if function else self.sources.texts[self.sources.path_of(cases[0])],
                    _SOURCE_BYTES,
                ),
                shown_source=shortened(hints[self._safe_name(cases[0])], _SOURCE_BYTES // 3),
                output=failure_excerpt(self.failing[cases[0]], _OUTPUT_BYTES),
            )
            for function, cases in self._missed()
        ]
        by_function = {without_parameters(test): test for test in sorted(self.uncounted, reverse=True)}
        return AcceptanceResult(
            author=self.author,
            required=len(self.required),
            guards=len(self.guards),
            failed=len(self.failing),
            independent=len(self.independent()),
            failures=tuple(failures),
            uncounted=tuple(
                UncountedTest(test=clipped(test, NAME_BYTES), why=clipped(self.uncounted[test], NAME_BYTES))
                for test in sorted(by_function.values())[:NAMES_LISTED]
            ),
            uncounted_total=len(self.uncounted),
            shown=tuple(self._shown()),
        )
