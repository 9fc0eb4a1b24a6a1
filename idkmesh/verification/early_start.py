"""Lets an agent start before the checks have run on its base.

That is allowed once the same setup and checks have run on another base of the repository, since they can then run.
"""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, suppress

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import Baseline
from idkmesh.domain.jobs import CheckJob
from idkmesh.domain.project import ProjectPolicy
from idkmesh.execution.git import Mirror
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.names import printable
from idkmesh.execution.host import Host
from idkmesh.policy.verdicts.change_policy import matching
from idkmesh.policy.verdicts.check_results import FAILING_OUTCOMES, CheckResult, file_of, is_known
from idkmesh.policy.verdicts.file_roles import is_test_file
from idkmesh.util.disk import try_lock
from idkmesh.verification.baseline import (
    CannotRun,
    base_checkout,
    describe,
    is_doubted,
    listed_failures,
    unlisted_failures,
)
from idkmesh.verification.check_runner import CheckRunner
from idkmesh.verification.monitor import HostFault
from idkmesh.verification.stored_bases import StoredBases

# The agent waits this long for the changed test files, or this share of the check's usual time if that is longer.
_WAIT_SECONDS, _WAIT_SHARE = 2, 0.03
_SUMMARY = "These checks ran on an earlier commit, so the agent starts now and the base is checked beside it."


async def changed_paths(mirror: Mirror, old: str, new: str) -> dict[str, bool]:
    """The paths that differ between two commits, each with whether `new` has it."""
    return {printable(each.path): bool(each.new) for each in await raw_changes(mirror.objects, old, new)}


def changes_setup(policy: ProjectPolicy, paths: Collection[str]) -> bool:
    return bool(policy.setup and matching(policy.setup_inputs, paths))


async def early_baseline(host: Host, job: CheckJob, *, may_run_tests: bool) -> Baseline | None:
    """What an agent can be told without waiting for the checks on the base. None if the agent has to wait.

    Test files that changed since the last known base are run first, because a task often starts from a new failing
    test. Without `may_run_tests`, the answer is None if there are such files.
    """
    # After an error the caller checks the base in full, which reports the error.
    with suppress(CannotRun, HostFault, IdkmeshError, OSError):
        stored, mirror = await StoredBases.of(host, job), host.mirror(job.source)
        if not (last := await asyncio.to_thread(stored.last_known)):
            return None
        tree = await mirror.tree_of(job.source.base)
        results = await asyncio.to_thread(stored.load, tree)
        if results.keys() == job.policy.checks.keys():
            if not any(is_doubted(job, name, result) for name, result in results.items()):
                stored.set_last_known(job.source.base, tree, results)
                return await asyncio.to_thread(describe, job, results, results.keys())
            return _provisional(_failures(job, results))
        changed = await changed_paths(mirror, last.commit, job.source.base)
        if changes_setup(job.policy, changed):
            return None
        # The last known base may be on another branch, so name only tests whose files are the same on this base.
        failing = {each for each in _failures(job, last.by_check) if file_of(each) not in changed}
        files = {path for path, exists in changed.items() if exists and is_test_file(path)}
        narrowable = {name: result for name, result in last.by_check.items() if result.narrowable}
        if not (files and narrowable):
            return _provisional(failing)
        if may_run_tests:
            return _provisional(failing | await _failing_in(host, job, files, narrowable))
    return None


async def stored_baseline(host: Host, job: CheckJob) -> Baseline | None:
    """The base's results, if this host has all of them."""
    stored, tree = await StoredBases.of(host, job), await host.mirror(job.source).tree_of(job.source.base)
    results = await asyncio.to_thread(stored.load, tree)
    is_complete = results.keys() == job.policy.checks.keys()
    return await asyncio.to_thread(describe, job, results, ()) if is_complete else None


async def is_being_checked(host: Host, job: CheckJob) -> bool:
    """Whether this host is running the checks on the job's base right now."""
    with suppress(IdkmeshError):
        tree = await host.mirror(job.source).tree_of(job.source.base)
        folder = (await StoredBases.of(host, job)).folder(tree)
        with try_lock(folder) as lock:
            return lock is None and folder.exists()
    return False


async def _failing_in(
    host: Host, job: CheckJob, files: set[str], checks: Mapping[str, CheckResult]
) -> set[str]:
    failing: set[str] = set()
    async with CheckRunner.open(host, job) as runner, AsyncExitStack() as stack:
        checkout = await base_checkout(runner, stack)
        for name, last in checks.items():
            kinds = {file_of(test).rpartition(".")[2] for test in last.tests or ()}
            if own := {path for path in files if path.rpartition(".")[2] in kinds}:
                limit = max(_WAIT_SECONDS, _WAIT_SHARE * last.seconds)
                red = (await checkout.run(name, "base", own, time_limit=limit)).having(*FAILING_OUTCOMES)
                failing |= {
                    test for test in red if not is_known(test, name, job.policy.policy.known_failures)
                }
    return failing


def _failures(job: CheckJob, results: Mapping[str, CheckResult]) -> set[str]:
    return {each for name, result in results.items() for each in unlisted_failures(job, name, result)}


def _provisional(failing: set[str]) -> Baseline:
    return Baseline(
        provisional=True, failing=listed_failures(failing), failing_count=len(failing), summary=_SUMMARY
    )
