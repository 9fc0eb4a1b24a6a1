"""One line of text for each check that is running or has just ended."""

from collections.abc import Mapping

from idkmesh.domain.evidence import Purpose
from idkmesh.domain.progress import CheckProgress
from idkmesh.domain.text import one_line

_WHERE: Mapping[Purpose, str] = {
    "base": "on the base",
    "candidate": "on the change",
    "again": "on the change, a second time",
    "base_tests": "with the base's tests",
    "proof": "with the change's tests on the base",
    "acceptance": "with the acceptance tests",
}


def _time(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def progress_line(each: CheckProgress) -> str:
    if each.is_running:
        parts = [f"running for {_time(each.seconds)}"]
        parts += [f"about {_time(each.seconds_left)} left"] if each.seconds_left is not None else []
    else:
        parts = [f"{'passed' if each.passed else 'failed'} in {_time(each.seconds)}"]
    if tests := each.tests:
        done = tests.passed + tests.failed + tests.skipped
        of = f" of about {each.expected_tests:,}" if each.is_running and each.expected_tests else ""
        parts.append(f"{done:,}{of} {'test' if done == 1 and not of else 'tests'} run")
    if failing := each.failing:
        more = f" and {failing.count - 1:,} more" if failing.count > 1 else ""
        parts += [f"failing: {one_line(name, 200)}{more}" for name in failing.first[:1]]
    return f"{one_line(each.check, 60)} {_WHERE[each.purpose]}: {', '.join(parts)}"
