"""Reads test counts and failures from the output of runners that write no report."""

import re
from collections import Counter
from collections.abc import Iterator

from idkmesh.policy.verdicts.check_results import ReportedOutcome

_GO_LINE = re.compile(
    r"(?m)^(?: *--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$"
    r"|(ok  |FAIL)\t(\S+)(?:\t[\d.]+s|\t\(cached\)| \[\w+ failed\]))"
)
_CARGO_LINE = re.compile(
    r"(?m)^ +(?:Running .*\(.*/([\w-]+?)-[0-9a-f]+\)|Doc-tests (\S+))$"
    r"|^test (.+?)(?: \(line \d+\))?(?: - should panic| - compile(?: fail)?)? \.\.\. (ok|FAILED|ignored)\b"
)
# Other runners print TAP too, but start with the plan or an assertion, or have "# Subtest:" before each test.
_TAPE_RUN = re.compile(r"(?ms)^TAP version 13\n(?=# (?!Subtest))(.*?)(^1\.\.\d+$|\Z)")
_TAPE_TITLE = re.compile(r"(?m)^# (SKIP |TODO )?(.*)\n")
_TAPE_ASSERTION = re.compile(r"(?m)^(ok|not ok) \d+(.*)$")
_WORDS = {
    **dict.fromkeys(("PASS", "ok"), ReportedOutcome.PASSED),
    **dict.fromkeys(("FAIL", "FAILED"), ReportedOutcome.FAILED),
    **dict.fromkeys(("SKIP", "ignored"), ReportedOutcome.SKIPPED),
}

# The counts in each runner's closing lines: tests that ran, and tests to subtract from those.
_RAN = re.compile(
    r"(?m)^Ran (\d+) tests? in |^(?:#|ℹ) (?:pass|fail) +(\d+)$|^ +(\d+) (?:passing|failing)\b"  # noqa: RUF001
    r"|^(\d+) (?:examples?|runs?), \d+ "
)
_CLOSING_LINE = re.compile(
    r"(?m)^(?: *Tests:? +\d.*|test result: .*|[= ]*\d+ (?:passed|failed)\b.* in [\d.]+s.*)$"
)
_ENDING = re.compile(r"(?m)^(?:OK(?: \(.*\))?|FAILED \(.*\)|\S fail \d+| +\d+ (?:passing \(.*\)|failing))$")
_NOT_RUN = re.compile(r"(?m)^(?:OK|FAILED) \(.*\)$")
_JEST_FAILURE = re.compile(r"(?m)^  ● (.{1,2000})$")
# From Jest; Vitest, nyc and c8; `node --test`; pytest-cov; and coverage.py.
_COVERAGE_TOO_LOW = re.compile(
    r"(?im)^Jest: .*threshold.* not met|^(Jest|ERROR): Coverage for .* does not meet"
    r"|coverage does not meet threshold|^FAIL Required test coverage of|^(ERROR: )?Coverage failure: total of"
)


def tests_in(output: str) -> Iterator[tuple[str, ReportedOutcome]]:
    yield from _go_tests(output)
    yield from _cargo_tests(output)
    yield from _tape_tests(output)


def _go_tests(output: str) -> Iterator[tuple[str, ReportedOutcome]]:
    waiting: list[tuple[str, ReportedOutcome]] = []
    for word, test, ending, package in _GO_LINE.findall(output):
        if test:
            waiting.append((test, _WORDS[word]))
            continue
        yield from ((f"{package}::{name}", outcome) for name, outcome in waiting)
        if ending == "FAIL" and all(outcome is not ReportedOutcome.FAILED for _, outcome in waiting):
            yield package, ReportedOutcome.UNLOADED
        waiting = []


def _cargo_tests(output: str) -> Iterator[tuple[str, ReportedOutcome]]:
    target = ""
    seen: dict[str, int] = {}
    for binary, documented, test, word in _CARGO_LINE.findall(output):
        target = binary or documented or target
        if test and target:
            name = f"{target}::{test}"
            seen[name] = count = seen.get(name, 0) + 1
            yield name if count == 1 else f"{name} ({count})", _WORDS[word]


def _tape_tests(output: str) -> Iterator[tuple[str, ReportedOutcome]]:
    """tape prints a test's title as a comment, and then one line for each assertion. It names no file."""
    seen: Counter[str] = Counter()
    for run, plan in _TAPE_RUN.findall(output):
        parts = _TAPE_TITLE.split(run)[1:]
        sections = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
        for number, (directive, title, lines) in enumerate(sections, 1):
            assertions = _TAPE_ASSERTION.findall(lines)
            counted = {word for word, text in assertions if not re.search(r" # (SKIP|TODO)\b", text)}
            # An uncaught error ends the run in the test that threw it, before the plan is printed.
            if "not ok" in counted or (not plan and number == len(sections)):
                outcome = ReportedOutcome.FAILED
            elif counted or assertions or directive:
                outcome = ReportedOutcome.PASSED if counted else ReportedOutcome.SKIPPED
            else:
                continue  # A comment, or a test that only holds other tests.
            seen[title] += 1
            yield f"tape::{title}" + f" ({seen[title]})" * (seen[title] > 1), outcome


def tally(output: str) -> int | None:
    """How many tests ran, if the output says."""
    ran = ["".join(groups) for groups in _RAN.findall(output)]
    ran += re.findall(r"(\d+) (?:passed|failed)", "\n".join(_CLOSING_LINE.findall(output)))
    not_run = re.findall(r"(?:skipped|expected failures)=(\d+)", "\n".join(_NOT_RUN.findall(output)))
    return sum(int(count[:12]) for count in ran) - sum(int(count[:12]) for count in not_run) if ran else None


def failed_titles(output: str) -> list[str]:
    """The tests that Jest lists as failing, titled as in its JUnit report."""
    return [title.replace(" \u203a ", " ") for title in _JEST_FAILURE.findall(output)[:10_000]]


def only_coverage_failed(output: str) -> bool:
    """Whether the runner reports coverage below its threshold, and no failing test."""
    return bool(_COVERAGE_TOO_LOW.search(output)) and not says_failed(output)


def says_failed(output: str) -> bool:
    """Whether the last count in the output has failures. Earlier ones may be those of runs within tests."""
    endings = _ENDING.findall(output) or _CLOSING_LINE.findall(output)
    return bool(endings and re.search(r"^FAILED|fail +[1-9]|\b[1-9]\d* fail(ed|ing)", endings[-1]))
