"""Reads the code that is needed to tell which of the base's failures a change has nothing to do with."""

import asyncio
from collections.abc import Mapping

from idkmesh.policy.verdicts.check_results import CheckResult, file_of
from idkmesh.policy.verdicts.classified_change import ClassifiedChange
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON
from idkmesh.policy.verdicts.unrelated_failures import changes_only_prose, not_in_change, not_in_task
from idkmesh.verification.baseline import unlisted_failures
from idkmesh.verification.check_runner import CheckRunner

_FILES_READ = 5000
_BYTES_READ = 200_000


async def unrelated_failures(
    runner: CheckRunner, base: Mapping[str, CheckResult], change: ClassifiedChange
) -> dict[str, set[str]]:
    """For each check, the failures on the base that neither the task nor the change concerns."""
    job, checks = runner.job, runner.job.policy.checks

    def by_task() -> dict[str, set[str]]:
        failing = ((name, unlisted_failures(job, name, result)) for name, result in base.items())
        return {
            name: not_in_task(job.task, name, checks[name].run, red, base[name].messages)
            for name, red in failing
            if red
        }

    left = {} if job.ignore_failing else await asyncio.to_thread(by_task)
    if not any(left.values()):
        return {}
    paths = [file_of(test) for tests in left.values() for test in tests]
    if not changes_only_prose(change):
        nearby = {path.partition("/")[0] for path in change.files}
        code = (path for path in change.layout.files if path.endswith((*PYTHON, *JAVASCRIPT)))
        paths += sorted(code, key=lambda path: (path.partition("/")[0] not in nearby, path))[:_FILES_READ]
    contents = await runner.mirror.read_files(job.source.base, dict.fromkeys(paths))

    def by_change() -> dict[str, set[str]]:
        texts = {path: content[:_BYTES_READ].decode(errors="replace") for path, content in contents.items()}
        return {
            name: not_in_change(change, checks[name].run, base[name], red, texts)
            for name, red in left.items()
        }

    return await asyncio.to_thread(by_change)
