"""One run of one check, and how it compares with the base's."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import compress
from typing import Literal

from idkmesh.domain.evidence import TestCounts
from idkmesh.domain.model import Model


class ReportedOutcome(StrEnum):
    """The outcome of one test. If a test is reported twice, the member listed later wins."""

    SKIPPED = "skipped"
    """The test was skipped, or is marked as expected to fail."""
    PASSED = "passed"
    FAILED = "failed"
    UNLOADED = "unloaded"
    """A file or package of tests that failed before its tests were known."""


FAILING_OUTCOMES = (ReportedOutcome.FAILED, ReportedOutcome.UNLOADED)
COMPILED = (".go", ".rs")
"""Files whose tests are reported under a package or a program, and not under the file."""

_PARAMETERS = re.compile(r"\[(?<=\w\[).*\]$", re.S)
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|/tmp/\S+|\d+(\.\d+)? ?m?s\b|(:|line )\d+")
_VOLATILE = re.compile(r"[0-9a-fA-F]*\d[0-9a-fA-F.]*")


def without_parameters(test: str) -> str:
    path, separator, name = test.partition("::")
    return path + separator + _PARAMETERS.sub("", name)


def family(test: str) -> str:
    """A test's id without the parts that can vary between runs, such as parameters."""
    path, separator, name = without_parameters(test).partition("::")
    # In a test name that is a sentence, mask numbers, which may be times or random values. Keep the numbers
    # in an identifier.
    return path + separator + (_VOLATILE.sub("#", name) if " " in name else name)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def with_outcome(tests: Mapping[str, ReportedOutcome], *outcomes: ReportedOutcome) -> set[str]:
    return set(compress(tests, map(frozenset(outcomes).__contains__, tests.values())))


def _leaf(test: str) -> str:
    bare = without_parameters(test)
    return re.split(r"::|\.(?=\w+$)", bare)[-1] + test[len(bare) :]


def _written_in(path: str, same_name: list[str]) -> list[str]:
    if not path.endswith(COMPILED):
        return [test for test in same_name if file_of(test) == path]
    # A Go package is named for its folder, and a Rust test program for its file or folder.
    holders = path[:-3].replace("-", "_").split("/")[-2:]
    near = [test for test in same_name if file_of(test).replace("-", "_").rpartition("/")[2] in holders]
    return near or same_name


def containers(test: str) -> Iterator[str]:
    """The folders, file and classes that hold a test."""
    return (test[: found.start()] for found in re.finditer(r"::|[/.]", without_parameters(test)))


Selects = Literal["tests", "files", "isolated files"]
"""The smallest part of a suite that a runner can be limited to. Isolated files do not share a process."""


class Census(Model):
    """How many tests or files the runner found, and how many of them the run's selection kept."""

    digest: str
    """Equal for two runs that found the same tests."""
    found: int
    kept: int


class CheckResult(Model):
    """The exit code, test outcomes and output of one run of one check."""

    exit_code: int | None
    stopped_by: str | None = None
    seconds: float = 0
    tests: dict[str, ReportedOutcome] | None = None
    """None when there is no report."""
    messages: dict[str, str] = {}
    output: str = ""
    broke_off: bool = False
    """The runner started but did not finish."""
    narrowable: bool = False
    tally: int | None = None
    """How many tests the output says there were, where there is no report."""
    says_failed: bool = False
    """Whether the output's closing count has failures, where there is no report."""
    leaks: bool = False
    """Whether a new test left the project's modules modified."""
    isolated: frozenset[str] = frozenset()
    """Test files that were seen to run in a process of their own."""
    runs_in_turn: bool = False
    """Whether the runner is told to take one file at a time, which suggests that the files share something."""
    failed_titles: frozenset[str] = frozenset()
    """The tests that the output names as failing, where there is no report."""
    only_coverage_failed: bool = False
    """Whether the output blames a coverage threshold for the exit code, and counts no failing test."""
    intrusions: frozenset[str] = frozenset()
    """The ways in which the project's code modified the runner or the test files."""
    steering: frozenset[str] = frozenset()
    """The files that the runner loaded settings or plugins from. Stored results use this field's name, so keep it."""
    libraries: frozenset[str] = frozenset()
    """Modules that the run imported from outside the checkout."""
    flaky: frozenset[str] = frozenset()
    """The tests that failed, and then passed when run again."""
    renamed: frozenset[str] = frozenset()
    """The tests that failed, and had a different id when run again."""
    finished_at: float = 0
    """For the base: when the check last ran, as Unix time."""
    confirmations: int = 0
    """For the base: how many times its failures were reproduced right after a candidate passed on the same host."""

    adopted: bool = False
    """For the base: whether the result comes from a verified candidate with the same tree."""

    selects: Selects | None = None
    """None if the command cannot be given a `Selection`."""
    runners: int = 0
    """How many test runners the command was seen to start."""
    partial: bool = False
    """Whether the run had a `Selection`."""
    census: Census | None = None
    shards: int = 1
    durations: dict[str, float] = {}
    """The seconds of each test or, for a runner that selects files, of each file."""
    places: dict[str, str] = {}
    """For tests whose id does not begin with their file: the file, by the first part of the id."""
    stateless: frozenset[str] = frozenset()
    """Test files whose tests were seen to leave modules, environment variables and top folders as they were."""
    measures_coverage: bool = False
    wrote_files: bool | None = None
    """Whether the run changed the checkout or the home, apart from caches. None if that was not measured."""

    def selectable_name(self, test: str) -> str:
        """The smallest part of the suite that holds the test, and that the runner can be limited to."""
        return test if self.selects == "tests" else self.places.get(file_of(test), file_of(test))

    def failure_text(self, test: str) -> str:
        """The test's message without addresses, temporary paths, times and line numbers, for comparing two runs."""
        return _INCIDENTAL.sub("", self.messages.get(test, ""))

    def having(self, *outcomes: ReportedOutcome) -> set[str]:
        return with_outcome(self.tests or {}, *outcomes)

    def red(self, check: str) -> set[str]:
        """The failing tests, whatever the exit code.

        If the check failed but names no failing test, the check's name.
        """
        return self.having(*FAILING_OUTCOMES) or (
            set() if self.exit_code == 0 and not self.says_failed else {check}
        )

    def skipping(self, names: Mapping[str, Collection[str]]) -> "CheckResult":
        """A copy in which the named tests count as skipped if they passed. `names` is keyed by file."""
        if not self.tests or not any(names.values()):
            return self
        passing: dict[str, list[str]] = {}
        for test in self.having(ReportedOutcome.PASSED):
            passing.setdefault(_leaf(without_parameters(test)), []).append(test)
        skipped = (
            test
            for path in names
            for name in names[path]
            for test in _written_in(path, passing.get(name, []))
        )
        return self.model_copy(update={"tests": self.tests | dict.fromkeys(skipped, ReportedOutcome.SKIPPED)})

    def counts(self) -> TestCounts | None:
        if self.tests is None:
            return None
        counts = Counter(self.tests.values())
        return TestCounts(
            passed=counts[ReportedOutcome.PASSED],
            failed=sum(counts[outcome] for outcome in FAILING_OUTCOMES),
            skipped=counts[ReportedOutcome.SKIPPED],
        )

    @property
    def ending(self) -> str:
        return f"stopped at its {self.stopped_by} limit" if self.stopped_by else f"exit code {self.exit_code}"


def is_known(name: str, check: str, patterns: Collection[str]) -> bool:
    """Whether a pattern lists this failure as known: by its id, its folder, file or class, its check, or a glob."""
    if not patterns:
        return False
    spellings = {name, without_parameters(name), name.rpartition("::")[2], check, *containers(name)}
    return any(pattern.rstrip("/") in spellings or fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Comparison:
    """Compares a run with the base's: each test is fixed, broken, still failing, new, unchanged or gone."""

    check: str
    base: CheckResult
    after: CheckResult

    @cached_property
    def _before(self) -> Mapping[str, ReportedOutcome]:
        """The base's outcomes, under the ids that the tests have now."""
        before, now = self.base.tests or {}, self.after.tests or {}
        if before.keys() <= now.keys() or now.keys() <= before.keys():
            return before
        arrived: dict[str, list[str]] = {}
        for test in sorted(now.keys() - before.keys(), reverse=True):
            arrived.setdefault(family(test), []).append(test)
        files = set(map(file_of, arrived))
        current = {test: outcome for test, outcome in before.items() if file_of(test) not in files}
        for test in sorted(before.keys() - current.keys()):
            outcome = before[test]
            # Match a test that disappeared to a new case of the same function. Do this for a failing test
            # only if its id is known to vary, so that replacing a failing case does not look like a fix.
            may_vary = test not in now and (outcome not in FAILING_OUTCOMES or test in self.base.renamed)
            successors = arrived.get(family(test)) if may_vary else None
            current[successors.pop() if successors else test] = outcome
        return current

    @cached_property
    def _passing(self) -> set[str]:
        return self.after.having(ReportedOutcome.PASSED)

    @cached_property
    def _red_before(self) -> set[str]:
        return {test for test, outcome in self._before.items() if outcome in FAILING_OUTCOMES}

    @cached_property
    def _unloaded_before(self) -> set[str]:
        return self.base.having(ReportedOutcome.UNLOADED)

    @cached_property
    def failing(self) -> set[str]:
        return self.after.red(self.check)

    @cached_property
    def failing_as_before(self) -> set[str]:
        if not self.failing:
            return set()
        whole = self.base.red(self.check) & {self.check}
        unseen = self.failing - self._before.keys()
        return (self.failing & (self._red_before | whole)) | within(unseen, self._unloaded_before)

    @property
    def broken(self) -> set[str]:
        return self.failing - self.failing_as_before

    @cached_property
    def fixed(self) -> set[str]:
        loaded_at_last = within(self._passing - self._before.keys(), self._unloaded_before)
        return (self._passing & self._red_before) | loaded_at_last

    @cached_property
    def new(self) -> set[str]:
        """Passing tests that the base did not run."""
        unrun = {
            test
            for test in self._passing
            if self._before.get(test, ReportedOutcome.SKIPPED) is ReportedOutcome.SKIPPED
        }
        return unrun - self.fixed

    @cached_property
    def new_and_skipped(self) -> set[str]:
        return self.after.having(ReportedOutcome.SKIPPED) - self._before.keys()

    @cached_property
    def gone(self) -> set[str]:
        if self.after.partial:
            return set()
        ran = self.after.having(ReportedOutcome.PASSED, *FAILING_OUTCOMES)
        lost = {
            test for test, outcome in self._before.items() if outcome is not ReportedOutcome.SKIPPED
        } - ran
        if not lost:
            return lost
        lost -= {holder for test in ran for holder in containers(test)}
        if not self.base.narrowable and self.new:
            # Some reports give a file that failed to load an id unrelated to the ids of its tests. New tests
            # have appeared, so assume that such a file now loads.
            lost -= {name for name in self._unloaded_before if "::" in name or name.endswith(("js", "ts"))}
        return lost - within(lost, self.after.having(ReportedOutcome.UNLOADED))

    @cached_property
    def moved(self) -> set[str]:
        """Tests that passed, and pass now under the same name in another place."""
        names, now = set(map(_leaf, self.new)), self.after.tests or {}
        return {test for test in self.gone - self._red_before if test not in now and _leaf(test) in names}

    @property
    def written(self) -> set[str]:
        """The new tests, less those that only moved."""
        names = set(map(_leaf, self.moved))
        return {test for test in self.new if _leaf(test) not in names}

    @property
    def report_missing(self) -> bool:
        """Whether a green check lacks the signs that its tests ran."""
        base, after = self.base, self.after
        if after.exit_code != 0 or after.says_failed:
            return False
        if after.tests is None:
            return base.tests is not None or bool(base.tally and not after.tally)
        cut_short = after.broke_off and not (base.broke_off and base.exit_code == 0)
        nothing_ran = not self._passing and not self.failing
        return cut_short or (
            nothing_ran and bool(base.red(self.check) or base.having(ReportedOutcome.PASSED))
        )

    @property
    def fewer(self) -> bool:
        """With no report, whether the output counts fewer tests than on the base."""
        return self.after.tests is None and 0 < (self.after.tally or 0) < (self.base.tally or 0)

    @property
    def shortfall(self) -> str:
        return f"the check `{self.check}` ran {self.after.tally} instead of {self.base.tally}"

    @property
    def intrusions(self) -> frozenset[str]:
        return self.after.intrusions - self.base.intrusions

    def unreplaced(self, gone: Collection[str]) -> set[str]:
        """The tests in `gone` that cannot have been renamed.

        These are the skipped ones or, if the change adds too few tests to replace the rest, all of them.
        """
        skipped = self.after.having(ReportedOutcome.SKIPPED)
        dropped = {test for test in gone if test in skipped} | within(gone, skipped)
        return dropped if len(gone) - len(dropped) <= len(self.written) else set(gone)


def within(tests: Iterable[str], holders: Collection[str]) -> set[str]:
    if not holders:
        return set()
    return {test for test in tests if any(holder in holders for holder in containers(test))}


def failed_again(names: Iterable[str], rerun: CheckResult, check: str) -> set[str]:
    """Those of `names` that a second run did not show to pass."""
    passing = rerun.having(ReportedOutcome.PASSED)
    red = rerun.red(check)
    held = {holder for test in passing for holder in containers(test)}
    held -= {holder for test in red for holder in containers(test)}
    green_families = {family(test) for test in passing} - {family(test) for test in red}
    return {
        name
        for name in names
        if name in red
        or not (
            name in passing or name in held or family(name) in green_families or (name == check and not red)
        )
    }
