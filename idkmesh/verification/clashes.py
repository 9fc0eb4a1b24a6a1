"""After a combination has failed its checks, finds which of its changes fail together."""

from collections.abc import Collection
from contextlib import suppress

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import Ground, VerificationResult
from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.host import Host
from idkmesh.execution.parts import merger_of
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.plans.clashes import by_suspicion, find_clashes
from idkmesh.policy.verdicts.check_results import CheckResult, within
from idkmesh.policy.verdicts.selection import Selection
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.monitor import HostFault


async def with_clashes(host: Host, job: CheckJob, result: VerificationResult) -> VerificationResult:
    """Add the clashes to the result, if tests, checks or the setup failed. The verdict never changes."""
    concern = result.concerns[0] if result.concerns else None
    if job.parts and concern and concern.ground in (Ground.FAILING, Ground.SETUP_FAILED):
        with suppress(HostFault, IdkmeshError):
            async with CheckRunner.open(host, job) as runner:
                clashes = await _search(runner, result, set(concern.names.first))
            return result.model_copy(update={"clashes": tuple(clashes)})
    return result


async def _search(
    runner: CheckRunner, result: VerificationResult, failing: set[str]
) -> list[tuple[str, ...]]:
    job, mirror = runner.job, runner.mirror
    assert job.manifest
    merger, final = await merger_of(runner.host, job.source, job.parts), job.manifest.candidate.commit
    checks = [check.name for check in result.checks if check.status == "failed"]
    tests = failing - job.policy.checks.keys()

    async def fails(keys: Collection[str], only: Collection[str]) -> bool:
        commit = await merger.squashed(await merger.merge_without_markers(list(keys), final))
        try:
            async with runner.at(commit) as checkout:
                for name in checks:
                    if _shows_failure(await _run(checkout, name, only), name, failing):
                        return True
        except SetupFailed:
            return not checks
        return False

    paths = {
        part.key: [change.path for change in await mirror.changes(part.base, part.work.commit)]
        for part in job.parts
    }
    suspects = by_suspicion(paths, tests, result.failing_output)
    # A test may fail only after other tests. If the failing tests pass alone, each trial runs the whole check.
    only = tests if tests and await fails(suspects, tests) else ()
    return await find_clashes(job.parts, suspects, lambda keys: fails(keys, only))


async def _run(checkout: PreparedCheckout, name: str, only: Collection[str]) -> CheckResult:
    """Run only these tests or, with a runner that can select only files, their files."""
    earlier = checkout.runner.history.of(name)
    if only and earlier and earlier.result.selects and not earlier.result.narrowable:
        return await checkout.run(name, "again", select=Selection.of(only, earlier.result))
    return await checkout.run(name, "again", only)


def _shows_failure(trial: CheckResult, check: str, failing: set[str]) -> bool:
    """Whether one of the combination's failures is there again. A test that these parts lack has not failed."""
    red = trial.red(check)
    return bool(red & failing or within(red, failing))
