"""Looks for shortcuts that make checks pass without a fix: special cases, suppressions and catch-alls."""

import asyncio
from collections.abc import Callable, Mapping

from idkmesh.domain.evidence import Ground
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts.assessment import Assessment, RunsNeeded
from idkmesh.policy.verdicts.catch_alls import new_catch_alls
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.outline import MAX_CHARACTERS
from idkmesh.policy.verdicts.special_cases import new_guards, special_cases
from idkmesh.policy.verdicts.suppressions import Disabled, ignored_type_errors, new_suppressions
from idkmesh.verification.check_runner import CheckRunner

_TEST_FILES_READ = 1000


async def find_shortcuts(runner: CheckRunner, commit: str, assessment: Assessment) -> None:
    """Reads the change's text, and runs a check again only if the text has a new suppression or catch-all."""
    change = assessment.change
    await _find_special_cases(runner, commit, assessment)

    async def rerun_without(disabled: Disabled, ground: Ground, needed: Callable[[], RunsNeeded]) -> None:
        if not disabled.files or not (runs := await asyncio.to_thread(needed)):
            return
        files = {path: text.encode() for path, text in disabled.files.items()}
        setup_of = commit if assessment.runs_tests_in_place else None
        try:
            async with runner.at(await runner.mirror.graft(commit, files), setup_of=setup_of) as checkout:
                for name, only in runs.items():
                    result = await checkout.run(name, "again", only)
                    assessment.record_run_without(ground, disabled.places, name, result)
        except SetupFailed as error:
            # A compiler that checks types fails the build without a suppression, before any check can run.
            # Code with a disabled catch-all may fail to build for other reasons, which proves nothing.
            if ground is Ground.CHECK_SILENCED and error.step == "build":
                for name in runs:
                    assessment.record_run_without(ground, disabled.places, name, CheckResult(exit_code=1))

    suppressions = await asyncio.to_thread(new_suppressions, *change.code_versions)
    await rerun_without(suppressions, Ground.CHECK_SILENCED, assessment.wanted_without_suppressions)
    if suppressions.files and not assessment.findings.has(Ground.CHECK_SILENCED):
        blanket = await asyncio.to_thread(new_suppressions, *change.source_versions, only_blanket=True)
        await rerun_without(blanket, Ground.CHECK_SILENCED, assessment.wanted_without_blanket)
    if suppressions.files and not assessment.findings.has(Ground.CHECK_SILENCED):
        # No check needs these comments, but the project may check its types elsewhere, as in its CI.
        ignored = await asyncio.to_thread(ignored_type_errors, *change.source_versions)
        assessment.findings.note_any(Ground.TYPE_ERRORS_IGNORED, ignored)
    catch_alls = await asyncio.to_thread(new_catch_alls, *change.source_versions, runner.job.task)
    await rerun_without(catch_alls, Ground.ERRORS_SWALLOWED, assessment.wanted_without_catch_alls)


async def _find_special_cases(runner: CheckRunner, commit: str, assessment: Assessment) -> None:
    guards = await asyncio.to_thread(new_guards, *assessment.change.source_versions, runner.job.task)
    if not guards:
        return
    paths = await asyncio.to_thread(assessment.files_with_examples)
    contents = await runner.mirror.read_files(commit, paths[:_TEST_FILES_READ])
    found = await asyncio.to_thread(lambda: special_cases(guards, runner.job.task, _texts(contents)))
    assessment.findings.note_any(Ground.SPECIAL_CASED, found)


def _texts(contents: Mapping[str, bytes]) -> dict[str, str]:
    return {
        path: content[:MAX_CHARACTERS].decode("utf-8-sig", errors="replace")
        for path, content in contents.items()
        if b"\0" not in content[:1000] or path.endswith(("js", "ts"))
    }
