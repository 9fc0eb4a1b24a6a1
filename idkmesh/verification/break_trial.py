"""For `idkmesh check`: breaks a source file in a private checkout, to show that the checks can fail."""

import asyncio
import time
from collections.abc import Iterable, Mapping

from idkmesh.domain.checks import BreakTrial
from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.host import Host
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts.central_source import most_central, source_files
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.commands import CommandFiles
from idkmesh.policy.verdicts.file_roles import ProjectLayout, is_test_file
from idkmesh.verification.baseline import CannotRun, base_results
from idkmesh.verification.check_runner import CheckRunner
from idkmesh.verification.monitor import HostFault

# A syntax error in every language. PHP prints whatever comes before its opening tag.
_BROKEN = b"<?php ) ] } idkmesh broke this file on purpose\n"
_FILES_READ = 200
_MAX_FILES_BROKEN = 2000
_GRACE_SECONDS = 30


class _NoAnswer(Exception):
    pass


async def try_breaking(host: Host, job: CheckJob) -> BreakTrial | None:
    """None if no source file is recognised. Lint checks are left out, since they do not run the code."""
    began = time.monotonic()
    async with CheckRunner.open(host, job) as runner:
        results = (await base_results(runner)).by_check
        base = {name: result for name, result in results.items() if not job.policy.checks[name].lint}
        files = await runner.mirror.list_files(job.source.base)
        layout = await asyncio.to_thread(ProjectLayout, set(files), (), CommandFiles(), base.values(), ())
        if not (base and (sources := await asyncio.to_thread(source_files, layout))):
            return None
        tests = [path for path in files if is_test_file(path) or path in layout.files_with_tests]
        read = runner.mirror.read_files
        sizes = {
            path: len(each) for path, each in (await read(job.source.base, sources[:_FILES_READ])).items()
        }
        texts = (await read(job.source.base, tests[:_FILES_READ])).values()
        file = most_central(sizes, (text.decode(errors="replace") for text in texts))
        try:
            if failed := await _what_fails(runner, base, [file]):
                trial = BreakTrial(file=file, outcome="failed", detail=failed)
            elif len(sources) > 1 and (
                failed := await _what_fails(runner, base, sources[:_MAX_FILES_BROKEN])
            ):
                trial = BreakTrial(file=file, outcome="failed_for_others", detail=failed)
            else:
                trial = BreakTrial(file=file, outcome="passed")
        except (_NoAnswer, CannotRun, HostFault) as error:
            trial = BreakTrial(file=file, outcome="unknown", detail=str(error).partition("\n")[0].rstrip("."))
    return trial.model_copy(update={"seconds": round(time.monotonic() - began, 1)})


async def _what_fails(
    runner: CheckRunner, base: Mapping[str, CheckResult], paths: Iterable[str]
) -> str | None:
    """Run the checks with these files broken, quickest first, and name the first that gets a new failure."""
    commit = await runner.mirror.graft(runner.job.source.base, dict.fromkeys(paths, _BROKEN))
    try:
        async with runner.at(commit) as checkout:
            for name in sorted(base, key=lambda name: base[name].seconds):
                result = await checkout.run(name, "again", time_limit=_GRACE_SECONDS + 2 * base[name].seconds)
                if result.stopped_by:
                    raise _NoAnswer(f"`{name}` was {result.ending}")
                if result.red(name) - base[name].red(name):
                    return name
    except SetupFailed as error:
        return error.step
    return None
