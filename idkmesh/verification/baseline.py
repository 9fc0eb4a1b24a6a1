"""The checks on the base, stored for each tree, setup and check.

A pass is reused as it is. A failure may have come from the host, so it is run again before each use until it
is confirmed: that is, until the base has failed again right after a candidate passed.
"""

import asyncio
import math
import os
import time
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from idkmesh.domain.checks import HOW_TO_ADD_A_CHECK
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import NAME_BYTES, BaseCheck, Baseline, Names, clipped, counted
from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.model import canonical, digest_of
from idkmesh.execution.host import Host
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts.check_results import (
    FAILING_OUTCOMES,
    CheckResult,
    Comparison,
    ReportedOutcome,
    containers,
    failed_again,
    is_known,
)
from idkmesh.policy.verdicts.feedback import failure_excerpt
from idkmesh.policy.verdicts.findings import sentence
from idkmesh.policy.verdicts.host_faults import hints_at_host
from idkmesh.policy.verdicts.unrunnable_checks import why_check_cannot_run
from idkmesh.util.disk import in_thread, locked, write_atomically
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.monitor import HostFault

# Increase this number when a change to the probes or to `CheckResult` alters what a stored result means.
_FORMAT = 4
_CONFIRMATIONS_NEEDED = 2
_FAILING_LISTED = 50
_OUTPUT_BYTES = 3000
_CHECKS_LISTED = 40


class CannotRun(Exception):
    """A check cannot run on the base. The message gives the cause, the output and the remedy."""


@dataclass(frozen=True)
class BaseResults:
    """The result of each check on the base, and the file that stores it."""

    by_check: Mapping[str, CheckResult]
    cached: frozenset[str]
    places: Mapping[str, Path]


async def check_base(host: Host, job: CheckJob, *, log: Path | None = None) -> Baseline:
    try:
        async with CheckRunner.open(host, job, log) as runner:
            results = await base_results(runner, recheck_failures=True)
    except (CannotRun, HostFault, IdkmeshError, OSError) as error:
        return Baseline(cannot_run=clipped(str(error), 2 * _OUTPUT_BYTES), summary="The checks cannot run.")
    return await asyncio.to_thread(_describe, job, results)


async def base_results(runner: CheckRunner, *, recheck_failures: bool = False) -> BaseResults:
    job, asked_at = runner.job, time.time()
    tree = await runner.mirror.tree_of(job.source.base)
    policy, sandbox = job.policy, await runner.host.sandbox()
    shared = [_FORMAT, job.source.project, tree, *runner.recipe.check_key(sandbox)]
    folder = runner.host.home.folder("baselines") / _key(shared)
    places = {
        name: folder
        / f"{_key([check.run, check.junit, check.timeout, sandbox.fingerprint([check.run])])}.json"
        for name, check in policy.checks.items()
    }

    def load() -> tuple[dict[str, CheckResult], frozenset[str]]:
        """The stored results, and the names of those that need no run."""
        results = _stored(places)
        doubted = {
            name
            for name, result in results.items()
            if recheck_failures
            and result.confirmations < _CONFIRMATIONS_NEEDED
            and result.finished_at < asked_at  # Callers that waited for the lock share one run.
            and any(not is_known(each, name, policy.policy.known_failures) for each in result.red(name))
        }
        return results, frozenset(results.keys() - doubted)

    results, cached = await asyncio.to_thread(load)
    if cached == places.keys() and (places or not (policy.setup or policy.build)):
        return BaseResults(results, cached, places)
    async with locked(folder), AsyncExitStack() as stack:
        results, cached = await asyncio.to_thread(load)
        if places and cached == places.keys():
            return BaseResults(results, cached, places)
        checkout = await _base_checkout(runner, stack)
        for name in (name for name in places if name not in cached):
            old = results.get(name)
            quick = old and old.narrowable and not (old.flaky or old.broke_off)
            if old and quick and not await _passing_now(checkout, name, old):
                results[name] = old
            else:
                new = await _run(checkout, name)
                same = old and old.red(name) == new.red(name)
                results[name] = new.model_copy(
                    update={"confirmations": old.confirmations if old and same else 0}
                )
            await _store(places[name], results[name])
    return BaseResults(results, cached, places)


async def confirm_failures(
    runner: CheckRunner, base: BaseResults, time_limits: Mapping[str, float]
) -> dict[str, CheckResult]:
    """Run the base's failures again, for the checks in which a candidate has just fixed some.

    Returns the new result of each check whose stored result turns out to be wrong.
    """
    names = [name for name in time_limits if base.by_check[name].confirmations < _CONFIRMATIONS_NEEDED]
    corrected: dict[str, CheckResult] = {}
    if not names:
        return corrected
    async with AsyncExitStack() as stack:
        checkout = await _base_checkout(runner, stack)
        for name in names:
            old = base.by_check[name]
            limit = time_limits[name] if old.stopped_by else math.inf
            if not (passing := await _passing_now(checkout, name, old, limit)):
                # A failure that looks like a host fault is never confirmed, so every candidate reruns it.
                new = old.model_copy(update={"confirmations": old.confirmations + (not hints_at_host(old))})
            else:
                new = await _run(checkout, name)
                flaky = new.flaky | (passing & new.red(name))
                new = corrected[name] = new.model_copy(update={"flaky": flaky})
            await _store(base.places[name], new)
    return corrected


async def require_working_host(
    runner: CheckRunner, name: str, base: CheckResult, failing: Collection[str]
) -> None:
    """Rerun the candidate's failures on the base. If they passed there before and fail now, raise `HostFault`."""
    passed_before = base.having(ReportedOutcome.PASSED)
    regressed = passed_before.intersection(failing)
    whole_files = any(holder in failing for test in passed_before for holder in containers(test))
    if not (regressed or whole_files or (name in failing and name not in base.red(name))):
        return
    async with AsyncExitStack() as stack:
        checkout = await _base_checkout(runner, stack)
        narrowed = regressed and base.narrowable
        if narrowed and not failed_again(regressed, await checkout.run(name, "base", regressed), name):
            return
        # A test may need the tests before it, so only a whole run can show that the base fails.
        now = await checkout.run(name, "base")
    if Comparison(name, base, now).broken & {name, *failing}:
        raise HostFault(
            f"The check `{name}` now fails on the base commit too, where it passed before ({now.ending}). "
            f"Something on the host has changed.\n\n{failure_excerpt(now.output, _OUTPUT_BYTES - 500)}"
        )


async def _base_checkout(runner: CheckRunner, stack: AsyncExitStack) -> PreparedCheckout:
    try:
        return await stack.enter_async_context(runner.at(runner.job.source.base))
    except SetupFailed as error:
        raise CannotRun(f"{error}\n\n{failure_excerpt(error.output, _OUTPUT_BYTES)}".strip()) from error


async def _passing_now(
    checkout: PreparedCheckout, name: str, old: CheckResult, time_limit: float = math.inf
) -> set[str]:
    """Rerun the base's stored failures, and return those that no longer fail."""
    failing = old.red(name) - old.flaky
    only = failing if old.narrowable and name not in failing and not old.stopped_by else ()
    return failing - failed_again(
        failing, await checkout.run(name, "base", only, time_limit=time_limit), name
    )


async def _store(place: Path, result: CheckResult) -> None:
    dated = result.model_copy(update={"finished_at": time.time()})
    await in_thread(write_atomically, place, dated.model_dump_json().encode())


def _key(parts: object) -> str:
    return digest_of(canonical(parts)).removeprefix("sha256:")[:40]


def _stored(places: Mapping[str, Path]) -> dict[str, CheckResult]:
    results = {}
    for name, place in places.items():
        try:
            results[name] = CheckResult.model_validate_json(place.read_bytes())
            os.utime(place)  # `gc` removes results by their modification time.
        except (FileNotFoundError, ValidationError):
            continue
    return results


async def _run(checkout: PreparedCheckout, name: str) -> CheckResult:
    check = checkout.runner.job.policy.checks[name]
    result = await checkout.run(name, "base")
    if result.red(name) and hints_at_host(result) and not result.stopped_by:
        result = await checkout.run(name, "base")
    if found := why_check_cannot_run(check, result):
        cause, remedy = found
        output = failure_excerpt(result.output, _OUTPUT_BYTES)
        raise CannotRun(f"The check `{name}` cannot run: {cause}.\n\n$ {check.run}\n{output}\n\n{remedy}")
    failed = result.having(ReportedOutcome.FAILED)
    if not (failed and result.narrowable) or result.stopped_by:
        return result
    # Rerun the failures to find flaky tests, which would otherwise count as proof for any change.
    again = await checkout.run(name, "base", only=failed)
    flaky = failed - failed_again(failed, again, name)
    renamed = failed - again.having(ReportedOutcome.PASSED, *FAILING_OUTCOMES) if again.tests else set()
    return result.model_copy(update={"flaky": frozenset(flaky), "renamed": frozenset(renamed)})


def _describe(job: CheckJob, results: BaseResults) -> Baseline:
    failing: set[str] = set()
    known: set[str] = set()
    checks = []
    for name, check in job.policy.checks.items():
        result = results.by_check[name]
        red = result.red(name)
        listed = {each for each in red if is_known(each, name, job.policy.policy.known_failures)}
        known |= listed
        failing |= red - listed
        room = max(4 * _OUTPUT_BYTES // len(job.policy.checks), 100)
        checks.append(
            BaseCheck(
                name=name,
                command=clipped(check.run, NAME_BYTES),
                passed=not red,
                ending=result.ending,
                seconds=result.seconds,
                tests=result.counts(),
                cached=name in results.cached,
                output=failure_excerpt(result.output, min(room, _OUTPUT_BYTES)) if red - listed else "",
            )
        )
    return Baseline(
        failing=tuple(clipped(name, NAME_BYTES) for name in sorted(failing)[:_FAILING_LISTED]),
        failing_count=len(failing),
        known_failures=Names.of(known),
        flaky=Names.of({test for result in results.by_check.values() for test in result.flaky}),
        checks=tuple(_listed(checks)),
        summary=_summary(checks, failing, known),
    )


def _listed(checks: list[BaseCheck]) -> list[BaseCheck]:
    """When there are too many to list, the failing checks come first. The summary counts them all."""
    fit = len(checks) <= _CHECKS_LISTED
    return checks if fit else sorted(checks, key=lambda check: check.passed)[:_CHECKS_LISTED]


def _summary(checks: list[BaseCheck], failing: set[str], known: set[str]) -> str:
    if not checks:
        return f"No checks are configured, so no change can be verified. {HOW_TO_ADD_A_CHECK}."
    if failing:
        names = [check.name for check in checks]
        return sentence(Names.of(failing), "already [fails|fail] on the base commit", names)
    tests = sum(check.tests.passed for check in checks if check.tests)
    scope = counted(len(checks), "check") + (f", {counted(tests, 'test')}" if tests else "")
    exception = f", apart from {counted(len(known), 'known failure')}" if known else ""
    return f"The checks pass on the base commit ({scope}){exception}."
