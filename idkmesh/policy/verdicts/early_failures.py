"""Decides whether a failure in a part of the suite shows that the whole suite would fail too."""

import re
from collections.abc import Collection
from dataclasses import replace

from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome, file_of, within
from idkmesh.policy.verdicts.selection import Selection, files_of

OUT_OF_TIME = re.compile(r"timed out|TimeoutE|Exceeded timeout|Timeout of \d|Timeout >|DeadlineExceeded")
_LONGEST_SLOWDOWN = 3


def ran_out_of_time(result: CheckResult) -> set[str]:
    """The tests that failed at a time limit of their own, which another run on the same cores can cause."""
    return {test for test, message in result.messages.items() if OUT_OF_TIME.search(message)}


def may_have_been_slowed(result: CheckResult, base: CheckResult) -> bool:
    """Whether the runs beside this one may have caused one of its failures."""
    if result.stopped_by:
        return result.stopped_by == "timeout" and result.seconds < _LONGEST_SLOWDOWN * base.seconds
    return bool(ran_out_of_time(result) - base.red(""))


def on_the_base(tests: Collection[str], base: CheckResult) -> set[str]:
    """The tests, files and classes that the base ran too."""
    ran = (base.tests or {}).keys() - base.having(ReportedOutcome.SKIPPED)
    return {test for test in tests if test in ran or ("::" not in test and within(ran, {test}))}


def independent_of_order(tests: Collection[str], whole: CheckResult, alone: CheckResult) -> set[str]:
    """The tests that end the same way on the base, whether they run `alone` or in the `whole` suite."""

    def ending(result: CheckResult, test: str) -> object:
        outcomes = result.tests or {}
        if test not in outcomes:  # A file or a class, which does not load for the candidate.
            inside = within(outcomes, {test})
            return bool(inside) and inside.isdisjoint(result.red(""))
        if outcomes[test] is ReportedOutcome.PASSED:
            return True
        return outcomes[test] is not ReportedOutcome.SKIPPED and result.failure_text(test)

    return {test for test in tests if (usual := ending(whole, test)) and usual == ending(alone, test)}


def with_one_test_per_file(select: Selection, earlier: CheckResult) -> Selection:
    """`select`, with each selected file still loaded in full, but reduced to its quickest test.

    That is enough to show whether the file loads.
    """
    tests: dict[str, list[str]] = {}
    for test in earlier.durations if earlier.selects == "tests" else ():
        if select.owners.get(file_of(test)):
            tests.setdefault(file_of(test), []).append(test)
    passing = earlier.having(ReportedOutcome.PASSED) if tests else set()
    owners: dict[str, bool] = {}
    for inside in tests.values():
        quickest = min(inside, key=lambda test: (test not in passing, earlier.durations[test]))
        owners |= {test: test == quickest for test in inside}
    return replace(select, owners=owners | dict(select.owners))


def with_all_they_may_need(tests: Collection[str], changed: Collection[str], base: CheckResult) -> Selection:
    """The new `tests` after every earlier test that may leave state behind, with every file loaded.

    The base cannot show whether a new test depends on an earlier one. But a file that was seen to leave nothing
    behind can be left out, and so can the files that run later.
    """
    files, wanted = list(files_of(base)), set(map(file_of, tests))
    # The joined result of shards does not list the files in the suite's order.
    end = max(map(files.index, wanted)) if wanted <= set(files) and base.shards == 1 else len(files)
    unneeded = (base.stateless | set(files[end + 1 :])) - {*changed, *wanted}
    return Selection(dict.fromkeys(unneeded, False), rest=True)
