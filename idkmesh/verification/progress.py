"""Publishes the progress of a job's runs while they go on."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path

from idkmesh.domain.evidence import Names, Purpose
from idkmesh.domain.progress import CheckProgress, Progress
from idkmesh.policy.verdicts.check_results import FAILING_OUTCOMES, CheckResult, ReportedOutcome
from idkmesh.util.disk import in_thread, write_atomically
from idkmesh.verification.live_run import LiveRun
from idkmesh.verification.run_history import RunHistory

_PAUSE_SECONDS = 1
# Reading a large suite's results takes time, which may be at most this share of a core.
_CPU_SHARE = 0.02
_LONGEST_PAUSE_SECONDS = 5
# The pace of a run says little until this share of its tests' usual time has passed.
_ENOUGH_TO_JUDGE = 0.2


async def publish(file: Path, live: Sequence[LiveRun], history: RunHistory) -> None:
    """Keep `file` up to date until cancelled. A job that ends within the first pause writes nothing."""

    def write() -> float:
        began = time.thread_time()
        with suppress(OSError):
            write_atomically(file, _progress(list(live), history).model_dump_json().encode())
        return time.thread_time() - began

    pause: float = _PAUSE_SECONDS
    try:
        while True:
            await asyncio.sleep(pause)
            pause = min(max(_PAUSE_SECONDS, await in_thread(write) / _CPU_SHARE), _LONGEST_PAUSE_SECONDS)
    finally:
        file.unlink(missing_ok=True)


def _progress(live: Sequence[LiveRun], history: RunHistory) -> Progress:
    groups: dict[tuple[str, Purpose], list[LiveRun]] = {}
    for run in live:
        is_shown = run.purpose in ("base", "candidate") and not run.narrowed and run.result is not None
        if is_shown or not run.has_ended:
            groups.setdefault((run.check, run.purpose), []).append(run)
    earlier = {name: record.result for name, record in list(history.records.items())}
    return Progress(checks=tuple(_of_check(runs, earlier.get(runs[0].check)) for runs in groups.values()))


def _of_check(runs: Sequence[LiveRun], earlier: CheckResult | None) -> CheckProgress:
    check, purpose = runs[0].check, runs[0].purpose
    whole = [run for run in runs if not run.narrowed]
    # Only the latest whole run counts, or all of its shards.
    latest = [run for run in whole if run.is_shard] if whole and whole[-1].is_shard else whole[-1:]
    results = [run.result for run in latest if run.result]
    is_running = len(results) < len(latest) or not latest
    seconds = (
        time.monotonic() - (latest or runs)[0].started
        if is_running
        else max(each.seconds for each in results)
    )
    outcomes: dict[str, ReportedOutcome] = {}
    for run in latest:
        outcomes |= run.outcomes()
    left = seconds_left(earlier, outcomes, seconds) if earlier and latest and is_running else None
    progress = CheckProgress(check=check, purpose=purpose, seconds=round(seconds, 1), seconds_left=left)
    # Tests are meant to fail in some of the other runs, and the names of acceptance tests are secret.
    if purpose not in ("base", "candidate") or not latest:
        return progress
    so_far = CheckResult(exit_code=None).model_copy(update={"tests": outcomes or None})
    return progress.model_copy(
        update={
            "is_running": is_running,
            "passed": None if is_running else not any(each.red(check) for each in results),
            "tests": so_far.counts(),
            "expected_tests": max(len(earlier.tests), len(outcomes)) if earlier and earlier.tests else None,
            "failing": Names.of(so_far.having(*FAILING_OUTCOMES)),
        }
    )


def seconds_left(earlier: CheckResult, done: Mapping[str, ReportedOutcome], seconds: float) -> float | None:
    """Estimate from the pace of the tests that have ended or, early on, from the length of the earlier run."""
    total = sum(earlier.durations.values())
    share = sum(map(earlier.durations.get, done, repeat(0))) / total if total else 0
    left = seconds * (1 - share) / share if share >= _ENOUGH_TO_JUDGE else earlier.seconds - seconds
    return round(left, 1) if left >= 0 else None
