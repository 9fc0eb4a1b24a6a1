"""Reads the reports and the log of one run of a check. The content is untrusted, and the I/O is blocking."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from idkmesh.domain.checks import Check
from idkmesh.execution.output import tail, without_secrets
from idkmesh.execution.sandbox import Exit, read_untrusted_file
from idkmesh.execution.workspaces.slot import Slot
from idkmesh.execution.workspaces.stamps import differing, list_known_folders, scan
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.feedback import failure_excerpt
from idkmesh.policy.verdicts.sharding import COVERAGE_TABLE
from idkmesh.verification import runner_output
from idkmesh.verification.report_folder import EVENTS, PYTEST_FALLBACK, REPORTS
from idkmesh.verification.reports import ParsedReport

_MAX_REPORT_BYTES = 256 * 1024**2
_MAX_REPORT_FILES = 50_000
_MAX_LOG_BYTES = 64 * 1024**2
_OUTPUT_BYTES = 12_000
CACHES = re.compile(
    r"(^|/)(\.git|__pycache__|\.\w*cache|\.npm|\.vite(-temp)?|\.hypothesis|[^/]*\.tsbuildinfo)(/|$)"
)
# A later check may read coverage data or its report, but a test does not.
CACHES_AND_COVERAGE = re.compile(rf"{CACHES.pattern}|(^|/)(\.?coverage|\.nyc_output|htmlcov)(/|$)")

Stamps = Mapping[str, tuple[int, int] | None]


def _stamps(checkout: Path, paths: Iterable[str]) -> Stamps:
    """File metadata that changes on a write and that, unlike the mtime, a program cannot set."""
    stamps: dict[str, tuple[int, int] | None] = {}
    for path in paths:
        try:
            status = os.lstat(f"{checkout}/{path}")
            stamps[path] = status.st_ino, status.st_ctime_ns
        except OSError:
            stamps[path] = None
    return stamps


def _named(folder: Path, pattern: str) -> list[str]:
    found = islice(folder.glob(pattern), _MAX_REPORT_FILES)
    return sorted(str(path.relative_to(folder)) for path in found)


@dataclass(frozen=True)
class CheckoutBeforeRun:
    """The checkout as it was before the run."""

    check: Check
    checkout: Path
    tests: Stamps
    old_reports: Stamps

    @classmethod
    def before(cls, check: Check, checkout: Path, test_files: Collection[str]) -> "CheckoutBeforeRun":
        reports = _named(checkout, check.junit) if check.junit else ()
        return cls(check, checkout, _stamps(checkout, test_files), _stamps(checkout, reports))

    def result(self, exchange: Path, log: Path, ending: Exit, secrets: Collection[str] = ()) -> CheckResult:
        output = tail(log, _MAX_LOG_BYTES).replace("\r\n", "\n")
        report = ParsedReport()
        for _, events in events_in(exchange):
            report.read_events(without_secrets(events, secrets))
        for test, outcome in runner_output.tests_in(output) if report.tests is None else ():
            report.add(test, outcome)
        written = [*_named(exchange, f"{REPORTS}/**/*.xml"), PYTEST_FALLBACK]
        reports = [*_contents(exchange, written), *_contents(self.checkout, self._fresh_reports())]
        report.read_junit([without_secrets(each, secrets) for _, each in reports])
        now = _stamps(self.checkout, self.tests)
        rewritten = {f"{path} is rewritten during the run" for path in now if now[path] != self.tests[path]}
        return CheckResult(
            exit_code=ending.code,
            stopped_by=ending.stopped_by,
            seconds=round(ending.seconds, 3),
            tests=report.tests,
            messages=report.messages,
            output=failure_excerpt(output, _OUTPUT_BYTES),
            broke_off=report.broke_off,
            narrowable=report.narrowable,
            tally=runner_output.tally(output) if report.tests is None else None,
            says_failed=report.tests is None and runner_output.says_failed(output),
            leaks=report.leaks,
            isolated=frozenset(report.isolated),
            runs_in_turn=report.runs_in_turn,
            failed_titles=frozenset(runner_output.failed_titles(output) if report.tests is None else ()),
            only_coverage_failed=ending.code != 0 and runner_output.only_coverage_failed(output),
            intrusions=frozenset(report.intrusions | rewritten),
            steering=frozenset(report.test_config),
            libraries=frozenset(report.libraries),
            selects=min(report.selects) if len(report.selects) == 1 and report.durations else None,
            runners=report.runners,
            census=report.census(),
            durations=report.durations,
            places=report.places,
            stateless=frozenset(report.stateless),
            measures_coverage=bool(COVERAGE_TABLE.search(output)),
        )

    def _fresh_reports(self) -> list[str]:
        now = _stamps(self.checkout, _named(self.checkout, self.check.junit) if self.check.junit else ())
        return [path for path, stamp in now.items() if stamp != self.old_reports.get(path)]


def events_in(exchange: Path) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each process's file of events."""
    return _contents(exchange, _named(exchange, f"{EVENTS}/*.jsonl"))


def files_in(slot: Slot) -> Mapping[str, int]:
    """A number for each path in the checkout and the home that changes when the path does. Skips caches' content."""
    listings = list_known_folders(slot.root, slot.load().stamps, lambda path: not CACHES.search(path))
    return scan(slot.root, lambda path, _: not CACHES.search(path), listings)


def wrote_files(slot: Slot, before: Mapping[str, int], ignored: re.Pattern[str]) -> bool:
    """Whether a file is new, changed or gone since `files_in` returned `before`."""
    after = files_in(slot)
    return any(
        max(before.get(path, 0), after.get(path, 0)) > 0 and not ignored.search(path)
        for path in differing(before, after)
    )


def _contents(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    room = _MAX_REPORT_BYTES
    for name in names:
        if (content := read_untrusted_file(folder, name, room)) is not None:
            room -= len(content)
            yield name, content
