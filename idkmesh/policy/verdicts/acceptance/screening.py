"""Sorts acceptance tests by their result on the base.

A test that fails there is "required", one that passes is a "guard", and one that cannot be used is "dropped".
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from idkmesh.domain.acceptance import Author
from idkmesh.domain.model import Model
from idkmesh.policy.verdicts.acceptance.mistakes import load_mistake, missing_names, name_mistake
from idkmesh.policy.verdicts.acceptance.sources import TestSources
from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome, file_of
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON, is_read_only

SKIPPED = "it is skipped"
FLAKY = "it is flaky"
NOT_COLLECTED = "no check runs it"
_CRASHED = re.compile(r"\w*Error(: | \[)|Exception during run|error TS\d+")


class CheckScreening(Model):
    """How one author's tests are sorted, from running one check on the base."""

    required: frozenset[str] = frozenset()
    guards: frozenset[str] = frozenset()
    unloaded: dict[str, tuple[str, ...]] = {}
    """Files that do not load on the base, each with the names that it needs and the base lacks.

    Their cases become known only when they run on a candidate.
    """
    dropped: dict[str, str] = {}
    """Cases and files that do not count, each with the reason."""
    by_exit_code: bool = False
    """The check reports no cases, so the files together are one case, named for the first test file."""
    tally: int | None = None
    intrusions: frozenset[str] = frozenset()

    @property
    def has_cases(self) -> bool:
        return bool(self.required or self.guards or self.unloaded)


class Screening(Model):
    """The result of screening one author's files with every check."""

    checks: dict[str, CheckScreening] = {}
    broken: dict[str, str] = {}
    """Files that are left out of every run because they cannot load, each with the reason."""


def is_named_guard(test: str) -> bool:
    return re.search(r"(?<![A-Za-z])guard|Guard|GUARD", test) is not None


def narrowed_to(sources: TestSources, base: CheckResult) -> list[str]:
    """The test files to limit the check's run to. An empty list means that the whole check runs."""
    if not base.narrowable:
        return []
    hosts = set(map(file_of, base.tests or ()))
    languages = [each for each in (PYTHON, JAVASCRIPT) if any(host.endswith(each) for host in hosts)]
    return [path for path in sources.test_files if any(path.endswith(each) for each in languages)]


def tests_beside(sources: TestSources, files: Collection[str]) -> list[str]:
    """The base's tests that share a folder and a language with these files."""
    kinds = {(PurePosixPath(path).parent, PurePosixPath(path).suffix) for path in sources.test_files}
    tests = (PurePosixPath(path) for path in files if is_read_only(path))
    return [str(path) for path in tests if (path.parent, path.suffix) in kinds]


def reported_cases(
    sources: TestSources, result: CheckResult, others: Collection[str]
) -> dict[str, ReportedOutcome]:
    """The outcomes that belong to these files. `others` are the ids of the project's own tests."""
    return {
        test: outcome
        for test, outcome in (result.tests or {}).items()
        if sources.path_named_by(test)
        or (
            test not in others
            and sources.may_hold(test)
            and (outcome is ReportedOutcome.UNLOADED or not sources.functions or sources.function_of(test))
        )
    }


@dataclass(frozen=True)
class BaseTrial:
    """A run of one check on the base with one author's files added."""

    author: Author
    sources: TestSources
    task_words: Collection[str]
    check: str
    base: CheckResult
    result: CheckResult

    @cached_property
    def cases(self) -> dict[str, ReportedOutcome]:
        return reported_cases(self.sources, self.result, self.base.tests or ())

    @cached_property
    def _load_failures(self) -> dict[str, str]:
        """The test files that did not load, each with what the runner said."""
        result, files = self.result, self.sources.test_files
        failures: dict[str, str] = {}
        for test, outcome in self.cases.items():
            if outcome is ReportedOutcome.UNLOADED:
                message, named = result.messages.get(test, result.output), self.sources.path_named_by(test)
                failures |= {named: message} if named else self._blame(files, message)
        # Mocha ends without a report when one file does not load, and so does a hang or a crash.
        crashed = self.base.tests and not result.tests and result.exit_code and _CRASHED.search(result.output)
        if crashed or result.stopped_by or (result.broke_off and not self.base.broke_off):
            failures = self._blame(files, result.output) | failures
        return failures

    @staticmethod
    def _blame(files: list[str], output: str) -> dict[str, str]:
        """Assign a load error to files that failed together: to those that `output` mentions, or else to all."""
        messages = {}
        for path in files:
            name = path.rpartition("/")[2]
            own_lines = "\n".join(line for line in output.split("\n") if name in line)
            messages[path] = own_lines if path.endswith(".go") or not own_lines else output
        return messages if any(messages.values()) else dict.fromkeys(files, output)

    def _failures(self) -> Iterator[tuple[str, str]]:
        """Each failure's file and message."""
        yield from self._load_failures.items()
        yield from ((self.sources.path_of(test), self.result.messages.get(test, "")) for test in self.cases)
        if self.fails_by_exit_code:
            yield from self._blame(self.sources.test_files, self.result.output).items()

    def names_to_look_up(self) -> set[str]:
        """The names that the failing tests use and the base may lack.

        The caller searches the base for these names, and passes those that it finds as `in_base`.
        """
        texts = self.sources.texts
        return {name for path, text in self._failures() for name in missing_names(path, texts[path], text)}

    @property
    def fails_by_exit_code(self) -> bool:
        failed = self.result.red(self.check) == {self.check} and not self.base.red(self.check)
        return failed and not self.cases and not self._load_failures

    @property
    def is_worth_repeating(self) -> bool:
        """Whether a second run could show that something is flaky."""
        ran = any(outcome is not ReportedOutcome.UNLOADED for outcome in self.cases.values())
        return (ran or self.fails_by_exit_code) and not self.result.stopped_by

    def _mistake(self, path: str, message: str, in_base: Collection[str]) -> str | None:
        if self.author == "person":
            return None
        return name_mistake(path, self.sources.texts[path], message, self.task_words, in_base)

    def broken_files(self, in_base: Collection[str]) -> dict[str, str]:
        failures = self._load_failures
        if self.fails_by_exit_code and self.base.tests is None:
            failures = self._blame(self.sources.test_files, self.result.output)
        return {
            path: why
            for path, message in failures.items()
            if (
                why := load_mistake(path, self.sources.texts[path], message)
                or self._mistake(path, message, in_base)
            )
        }

    def by_cases(self, again: CheckResult, in_base: Collection[str]) -> CheckScreening:
        """Sort each case as required, guard or dropped.

        `again` is a second run on the base, which reveals flaky cases.
        """
        second = reported_cases(self.sources, again, self.base.tests or ())
        required, guards, dropped = set(), set(), {}
        for test, outcome in self.cases.items():
            if outcome is ReportedOutcome.UNLOADED:
                continue
            is_flaky = second.get(test) is not outcome
            if outcome is ReportedOutcome.SKIPPED:
                dropped[test] = SKIPPED
            elif is_flaky and (self.author == "model" or test not in second):
                dropped[test] = FLAKY
            elif is_flaky or outcome is ReportedOutcome.PASSED:
                guards.add(test)
            elif why := self._why_not_required(test, in_base):
                dropped[test] = why
            else:
                required.add(test)
        texts = self.sources.texts
        return CheckScreening(
            required=frozenset(required),
            guards=frozenset(guards),
            unloaded={
                path: tuple(sorted(missing_names(path, texts[path], message) - set(in_base)))
                for path, message in self._load_failures.items()
            },
            dropped=dropped,
            intrusions=self.result.intrusions,
        )

    def _why_not_required(self, test: str, in_base: Collection[str]) -> str | None:
        if self.author == "model" and calls_itself_a_guard(test, self.sources, self.task_words):
            return "it is named as a guard, but fails on the base"
        # Only a run's first few failure messages are kept. If this case has none, use that of another case of
        # the same function, which would have the same bug.
        function, messages = self.sources.function_of(test), self.result.messages
        siblings = (text for case, text in messages.items() if self.sources.function_of(case) is function)
        message = messages.get(test) or (next(siblings, "") if function else "")
        return self._mistake(self.sources.path_of(test), message, in_base)

    def by_exit_code(self, again: CheckResult) -> CheckScreening:
        unit = frozenset(self.sources.test_files[:1])
        if not self.fails_by_exit_code:
            return CheckScreening(by_exit_code=True, guards=unit, tally=self.result.tally)
        if again.red(self.check):
            return CheckScreening(by_exit_code=True, required=unit, tally=self.result.tally)
        if self.author == "person":
            return CheckScreening(by_exit_code=True, guards=unit)
        return CheckScreening(by_exit_code=True, dropped=dict.fromkeys(unit, FLAKY))


def calls_itself_a_guard(test: str, sources: TestSources, task_words: Collection[str]) -> bool:
    """Whether the name of the test or its file marks it as a guard, a test that should already pass on the base.

    Always false if the task itself mentions guards, because the word may then refer to the task.
    """
    if any(word.startswith("guard") for word in task_words):
        return False
    name = test.partition("::")[2] if sources.path_named_by(test) else test
    return is_named_guard(name.partition("[")[0]) or is_named_guard(sources.path_of(test).rpartition("/")[2])
