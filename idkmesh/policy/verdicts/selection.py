"""Names a part of a test suite, and estimates from an earlier run how long the part takes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome, file_of, without_parameters
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT

# An exit code that test runners do not use.
_STOP_CODE = 86


def groups_of(test: str) -> Iterator[str]:
    """The test, and then its function, classes and file: the names under which a selection can list the test."""
    yield test
    name = without_parameters(test)
    while name:
        yield name
        name = name.rpartition("::")[0]


@dataclass(frozen=True)
class Selection:
    """The tests to run. The runner still finds the tests itself, and runs them in its usual order."""

    owners: Mapping[str, bool]
    """Whether to run a file, class, function or test. The most specific entry for a test decides.

    The Node runners read only the entries for files.
    """
    rest: bool = False
    """Whether to run the tests that no entry covers."""
    is_shard: bool = False
    """Whether to load the other test files too, and keep the exit code, as a whole run does."""
    stop_code: int = 0
    """The exit code for a runner that has run selected tests and would exit with 0. It ends a chain of `&&`."""
    skips_coverage: bool = False
    """Whether to turn off the runner's own measuring of coverage. Only pytest-cov has such a switch."""

    @classmethod
    def of(cls, tests: Iterable[str], earlier: CheckResult) -> "Selection":
        """These tests or files. A runner that selects only files runs the file of each test."""
        names = (earlier.selectable_name(test) for test in tests)
        return cls(dict.fromkeys(files_of(earlier), False) | dict.fromkeys(names, True))

    def ending_with_the_runner(self, earlier: CheckResult) -> "Selection":
        """Skips what follows the command's only test runner, such as the type check in `jest && tsc`."""
        return replace(self, stop_code=_STOP_CODE) if earlier.runners == 1 and not self.rest else self

    def keeps(self, test: str) -> bool:
        if not self.rest and file_of(test) not in self._files_with_kept_tests:
            return False
        for name in groups_of(test):
            if name in self.owners:
                return self.owners[name]
        return self.rest

    @cached_property
    def _files_with_kept_tests(self) -> set[str]:
        return {file_of(name) for name, is_kept in self.owners.items() if is_kept}

    def seconds(self, earlier: CheckResult) -> float:
        seconds, kept = costs(earlier), [name for name, is_kept in self.owners.items() if is_kept]
        if self.rest or not all(name in seconds for name in kept):
            kept = list(filter(self.keeps, seconds))
        return sum(seconds[unit] for unit in kept)


def files_of(result: CheckResult) -> Collection[str]:
    return dict.fromkeys(map(file_of, result.durations)).keys()


def missed_declared_tests(wanted: Collection[str], result: CheckResult) -> bool:
    """Whether a run that was narrowed to the `wanted` tests loaded the JavaScript file of one, and found no test.

    Node names a test by the file that declares it. If that file is a helper, the test runs only with its caller.
    """
    files = {file_of(test) for test in wanted if test != file_of(test)}
    reported = {file_of(test) for test in result.tests or () if test != file_of(test)}
    silent = files - reported - result.having(ReportedOutcome.UNLOADED)
    return not result.stopped_by and any(file.endswith(JAVASCRIPT) for file in silent)


def costs(result: CheckResult) -> Mapping[str, float]:
    """The seconds of each test or file, in the order of the run.

    The Node runners load each file separately, so the time outside the tests is shared among the files.
    """
    total = sum(result.durations.values())
    if total > result.seconds:  # The runner used several processes.
        return {unit: seconds * result.seconds / total for unit, seconds in result.durations.items()}
    if result.selects == "tests":
        return result.durations
    loading = (result.seconds - total) / max(len(result.durations), 1)
    return {unit: seconds + loading for unit, seconds in result.durations.items()}


def new_and_edited(
    changed: Collection[str], is_edited: Callable[[str], bool], base: CheckResult
) -> dict[str, bool]:
    """The entries that select the new and the edited tests of the `changed` files."""
    old = (test for test in base.durations if changed and file_of(test) in changed and not is_edited(test))
    return dict.fromkeys(changed, True) | dict.fromkeys(old if base.selects == "tests" else (), False)
