"""Runs the checks on the base.

A stored pass is reused as it is. A failure may have come from the host, so it is run again before each use until it
is confirmed: that is, until the base has failed again during or after a candidate's passing run.
"""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.checks import HOW_TO_ADD_A_CHECK, Check
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import NAME_BYTES, BaseCheck, Baseline, Names, clipped, counted
from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.host import Host
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts.causes import probable_causes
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
from idkmesh.util.aio import background_tasks
from idkmesh.util.disk import in_thread, locked
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.monitor import HostFault
from idkmesh.verification.run_slots import Priority
from idkmesh.verification.stored_bases import StoredBases

CONFIRMATIONS_NEEDED = 2
_FAILING_LISTED = 50
_OUTPUT_BYTES = 3000
_CHECKS_LISTED = 40
# A checkout that takes this long has installed or copied the dependencies, and so would the next new one.
_COSTLY_CHECKOUT_SECONDS = 2
_SPARE_CHECKOUTS = 3


class CannotRun(Exception):
    """A check cannot run on the base. The message gives the cause, the output and the remedy."""


@dataclass(frozen=True)
class BaseResults:
    """The result of each check on the base, and where the results are stored."""

    by_check: Mapping[str, CheckResult]
    cached: frozenset[str]
    stored: StoredBases
    tree: str

    @property
    def places(self) -> Mapping[str, Path]:
        return self.stored.places(self.tree)


async def check_base(host: Host, job: CheckJob, *, log: Path | None = None) -> Baseline:
    try:
        async with CheckRunner.open(host, job, log) as runner:
            results = await base_results(runner, recheck_failures=True)
    except (CannotRun, HostFault, IdkmeshError, OSError) as error:
        causes = await _causes(host, job, [str(error)]) if isinstance(error, CannotRun) else ()
        text = "\n\n".join([clipped(str(error), 2 * _OUTPUT_BYTES), *causes])
        return Baseline(cannot_run=text, causes=causes, summary="The checks cannot run.")
    baseline = await asyncio.to_thread(describe, job, results.by_check, results.cached)
    if not baseline.failing:
        return baseline
    red = (result for name, result in results.by_check.items() if unlisted_failures(job, name, result))
    printed = [text for result in red for text in (result.output, *result.messages.values())]
    return baseline.model_copy(update={"causes": await _causes(host, job, printed)})


async def _causes(host: Host, job: CheckJob, printed: list[str]) -> tuple[str, ...]:
    empty = await host.mirror(job.source).empty_submodules(job.source.base)
    return tuple(await asyncio.to_thread(list, probable_causes("\n".join(printed), empty)))


def unlisted_failures(job: CheckJob, name: str, result: CheckResult) -> set[str]:
    """The failures of a check that are not in `known_failures`. A lint check has none, because it is skipped."""
    if job.policy.checks[name].lint:
        return set()
    return {each for each in result.red(name) if not is_known(each, name, job.policy.policy.known_failures)}


def is_doubted(job: CheckJob, name: str, result: CheckResult) -> bool:
    """Whether a stored result has failures that matter, and that may have come from the host."""
    if job.policy.checks[name].lint:
        return bool(result.red(name)) and hints_at_host(result)
    return result.confirmations < CONFIRMATIONS_NEEDED and bool(unlisted_failures(job, name, result))


async def base_results(
    runner: CheckRunner, stored: StoredBases | None = None, *, recheck_failures: bool = False
) -> BaseResults:
    job, asked_at = runner.job, time.time()
    policy, tree = job.policy, await runner.mirror.tree_of(job.source.base)
    bases = stored or await StoredBases.of(runner.host, job)

    def load() -> tuple[dict[str, CheckResult], frozenset[str]]:
        """The stored results, and the names of those that need no run."""
        results = bases.load(tree)
        doubted = {
            name
            for name, result in results.items()
            # Callers that waited for the lock share one run.
            if recheck_failures and result.finished_at < asked_at and is_doubted(job, name, result)
        }
        return results, frozenset(results.keys() - doubted)

    results, cached = await asyncio.to_thread(load)
    if cached == policy.checks.keys() and (policy.checks or not (policy.setup or policy.build)):
        return BaseResults(results, cached, bases, tree)
    async with background_tasks() as start, locked(bases.folder(tree)), AsyncExitStack() as stack:
        results, cached = await asyncio.to_thread(load)
        if policy.checks and cached == policy.checks.keys():
            return BaseResults(results, cached, bases, tree)
        try:
            checkout = await base_checkout(runner, stack)
            is_costly = checkout.seconds_to_prepare > _COSTLY_CHECKOUT_SECONDS
            if is_costly and runner.slots.limit > 1 and not (policy.build or job.manifest):
                start(_prepare_spare_checkouts(runner))
            for name in (name for name in policy.checks if name not in cached):
                results[name] = await _run_again(checkout, name, results.get(name))
                await in_thread(bases.store, tree, name, results[name])
        except CannotRun:
            # The next task must show that the checks can run before its agent starts.
            bases.forget_last_known()
            raise
        bases.set_last_known(job.source.base, tree, results)
    return BaseResults(results, cached, bases, tree)


async def _prepare_spare_checkouts(runner: CheckRunner) -> None:
    """While a slow check runs, fill the pool with the checkouts that a candidate's runs side by side will need."""
    await asyncio.sleep(runner.history.slow_seconds)
    with suppress(CannotRun, HostFault, IdkmeshError, OSError):
        async with AsyncExitStack() as stack:
            for _ in range(_SPARE_CHECKOUTS):
                async with runner.slots.wait_for_one(Priority.SPARE_CHECKOUTS):
                    await base_checkout(runner, stack)


async def _run_again(checkout: PreparedCheckout, name: str, old: CheckResult | None) -> CheckResult:
    """The check's present result. If the stored failures can be run alone and still fail, that is the stored result."""
    quick = old and old.narrowable and not (old.flaky or old.broke_off)
    if old and quick and not await passing_now(checkout, name, old):
        return old
    new = await _run(checkout, name)
    same = old and old.red(name) == new.red(name)
    return new.model_copy(update={"confirmations": old.confirmations if old and same else 0})


async def confirm_failures(
    runner: CheckRunner,
    base: BaseResults,
    time_limits: Mapping[str, float],
    failed_beside: Collection[str] = (),
) -> dict[str, CheckResult]:
    """Run the base's failures again, for the checks in which a candidate has just fixed some.

    `failed_beside` names the checks whose failures all came back while the candidate ran. Those need no further run.
    Returns the new result of each check whose stored result turns out to be wrong.
    """
    corrected: dict[str, CheckResult] = {}
    async with AsyncExitStack() as stack:
        checkout = None
        for name, limit in time_limits.items():
            if (old := base.by_check[name]).confirmations >= CONFIRMATIONS_NEEDED:
                continue
            # Count no confirmation of a failure that looks like a host fault. The base then runs again for every
            # candidate that fixes this check.
            new = old.model_copy(update={"confirmations": old.confirmations + (not hints_at_host(old))})
            if name not in failed_beside:
                checkout = checkout or await base_checkout(runner, stack)
                if passing := await passing_now(checkout, name, old, limit if old.stopped_by else math.inf):
                    new = await _run(checkout, name)
                    flaky = new.flaky | (passing & new.red(name))
                    new = corrected[name] = new.model_copy(update={"flaky": flaky})
            await in_thread(base.stored.store, base.tree, name, new)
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
        checkout = await base_checkout(runner, stack)
        narrowed = regressed and base.narrowable
        if narrowed and not failed_again(regressed, await checkout.run(name, "base", regressed), name):
            return
        # A test may need the tests before it, so only a whole run can show that the base fails.
        now = await checkout.run(name, "base")
    if Comparison(name, base, now).broken & {name, *failing}:
        if base.adopted:
            # A test may read git's history, which differs between a candidate and the commit that merged its tree.
            stored = await StoredBases.of(runner.host, runner.job)
            stored.places(await runner.mirror.tree_of(runner.job.source.base))[name].unlink(missing_ok=True)
        raise HostFault(
            f"The check `{name}` now fails on the base commit too, where it passed before ({now.ending}). "
            f"Something on the host has changed.\n\n{failure_excerpt(now.output, _OUTPUT_BYTES - 500)}"
        )


async def base_checkout(runner: CheckRunner, stack: AsyncExitStack) -> PreparedCheckout:
    try:
        return await stack.enter_async_context(runner.at(runner.job.source.base))
    except SetupFailed as error:
        raise CannotRun(f"{error}\n\n{failure_excerpt(error.output, _OUTPUT_BYTES)}".strip()) from error


def reruns_only_failures(name: str, old: CheckResult) -> bool:
    return old.narrowable and name not in old.red(name) - old.flaky and not old.stopped_by


async def passing_now(
    checkout: PreparedCheckout, name: str, old: CheckResult, time_limit: float = math.inf
) -> set[str]:
    """Rerun the base's stored failures, and return those that no longer fail."""
    failing = old.red(name) - old.flaky
    only = failing if reruns_only_failures(name, old) else ()
    return failing - failed_again(
        failing, await checkout.run(name, "base", only, time_limit=time_limit), name
    )


async def _run(checkout: PreparedCheckout, name: str) -> CheckResult:
    check = checkout.runner.job.policy.checks[name]
    result = await checkout.run(name, "base")
    if result.red(name) and hints_at_host(result) and not result.stopped_by:
        result = await checkout.run(name, "base")
    if found := why_check_cannot_run(check, result):
        if check.lint:
            return result.model_copy(update={"says_failed": True})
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


def describe(job: CheckJob, results: Mapping[str, CheckResult], cached: Collection[str]) -> Baseline:
    failing: set[str] = set()
    known: set[str] = set()
    checks = []
    for name, check in job.policy.checks.items():
        result = results[name]
        red = result.red(name)
        unlisted = unlisted_failures(job, name, result)
        known |= set() if check.lint else red - unlisted
        failing |= unlisted
        room = max(4 * _OUTPUT_BYTES // len(job.policy.checks), 100)
        checks.append(
            BaseCheck(
                name=name,
                command=clipped(check.run, NAME_BYTES),
                passed=not red,
                ending=result.ending,
                seconds=result.seconds,
                tests=result.counts(),
                cached=name in cached,
                output=failure_excerpt(result.output, min(room, _OUTPUT_BYTES)) if unlisted else "",
                skipped=_why_skipped(check, result) if check.lint and red else "",
            )
        )
    return Baseline(
        failing=listed_failures(failing),
        failing_count=len(failing),
        known_failures=Names.of(known),
        flaky=Names.of({test for result in results.values() for test in result.flaky}),
        checks=tuple(_listed(checks)),
        summary=_summary(checks, failing, known),
    )


def _why_skipped(check: Check, result: CheckResult) -> str:
    if found := why_check_cannot_run(check, result):
        return clipped(f"it cannot run: {found[0]}", NAME_BYTES)
    last_line = result.output.strip().rpartition("\n")[2].strip()
    return clipped(f"it fails on the base commit: {last_line or result.ending}", NAME_BYTES)


def listed_failures(failing: Collection[str]) -> tuple[str, ...]:
    return tuple(clipped(name, NAME_BYTES) for name in sorted(failing)[:_FAILING_LISTED])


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
    if all(check.skipped for check in checks):
        return (
            "Every check fails or cannot run on the base commit and is skipped, so no change can be verified."
        )
    skipped = Names.of([check.name for check in checks if check.skipped])
    checks = [check for check in checks if not check.skipped]
    tests = sum(check.tests.passed for check in checks if check.tests)
    scope = counted(len(checks), "check") + (f", {counted(tests, 'test')}" if tests else "")
    exception = f", apart from {counted(len(known), 'known failure')}" if known else ""
    left_out = f" Skipped: {', '.join(skipped.listed())}." if skipped.count else ""
    return f"The checks pass on the base commit ({scope}){exception}.{left_out}"
