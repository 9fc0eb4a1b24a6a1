"""Makes the runs of checks that one candidate needs."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import starmap

from idkmesh.domain.evidence import Ground
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts.assessment import Assessment
from idkmesh.policy.verdicts.check_results import CheckResult, Comparison, failed_again
from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, is_test_file
from idkmesh.policy.verdicts.host_faults import hints_at_host
from idkmesh.policy.verdicts.selection import Selection, files_of, new_and_edited
from idkmesh.policy.verdicts.separate_files import as_a_whole_run, files_to_run_again, import_pattern
from idkmesh.util.disk import in_thread
from idkmesh.verification.baseline import require_working_host
from idkmesh.verification.check_runner import CheckRunner
from idkmesh.verification.runs_ahead import Request, RunsAhead, RunsInTurn
from idkmesh.verification.shortcuts import find_shortcuts

_PROOF_GRACE_SECONDS = 20


@dataclass(frozen=True)
class MixedRuns:
    """The runs on a tree that has the base's version of some files and the candidate's of the others."""

    commit: str
    setup_of: str | None
    requests: list[Request]


@dataclass
class RunPlan:
    """Runs checks for one candidate. The assessment chooses the runs and interprets the results."""

    ahead: RunsAhead
    commit: str
    assessment: Assessment
    slow: Collection[str] = ()
    """The checks that take much longer than a checkout takes to prepare."""
    results: dict[str, CheckResult] = field(default_factory=dict)
    """The candidate's own run of each check."""
    recorded: defaultdict[str, asyncio.Event] = field(default_factory=lambda: defaultdict(asyncio.Event))
    """For each check, set once the assessment has its result."""

    @property
    def runner(self) -> CheckRunner:
        return self.ahead.runner

    async def run_mixed_trees(self) -> None:
        """Run the candidate's code with the base's tests, and then the candidate's tests on the base's code."""
        for step in (
            self._run_with_the_tests_of_the_base,
            self._run_its_tests_on_the_base,
            self._find_shortcuts,
        ):
            if not self.assessment.findings.settled:
                await step()

    def time_limits_of_fixed_checks(self) -> dict[str, float]:
        """The checks in which the candidate fixes a failure of the base, each with its time limit on the base."""
        return {name: self._time_limit(name) for name in self.assessment.checks_with_fixes()}

    def _time_limit(self, name: str) -> float:
        # A test for a hang will hang on the base, so stop that run well before the check's timeout.
        return _PROOF_GRACE_SECONDS + 3 * self.assessment.seconds_of(name)

    async def run_candidate(self) -> None:
        assessment = self.assessment
        affected = await asyncio.to_thread(assessment.affected_checks)
        try:
            async with self.ahead.at(self.commit) as checkout:
                for name in affected:
                    known = await asyncio.to_thread(assessment.known_tests, name)
                    result = self.results[name] = await checkout.run(Request(name, "candidate", known=known))
                    suspects = await asyncio.to_thread(assessment.unexcused, name, result)
                    if suspects:
                        # Run the base before retrying the candidate. If a lasting problem on the host caused
                        # the failure, the base fails too, and the candidate is not blamed.
                        in_doubt = suspects | {name} if result.stopped_by or result.broke_off else suspects
                        await require_working_host(self.runner, name, assessment.base[name], in_doubt)
                    failing = await _confirmed(checkout, name, result, suspects) if suspects else set()
                    await in_thread(
                        assessment.record_candidate_run, name, result, failing, suspects - failing
                    )
                    self.recorded[name].set()
                    if failing:
                        await self.runner.history.note_failures(name, failing)
                    if assessment.findings.settled:
                        return
        except SetupFailed as error:
            assessment.findings.note(Ground.SETUP_FAILED, error.step)
            assessment.outputs[error.step] = f"{error.output}\n{error}"
        else:
            await in_thread(assessment.record_static_findings)

    def files_of_the_base(self) -> dict[str, str | bytes]:
        """What `Mirror.graft` needs to give the candidate the base's tests and test settings."""
        change = self.assessment.change
        files: dict[str, str | bytes] = dict.fromkeys(change.taken_from_base, self.runner.job.source.base)
        return files | {path: text.encode() for path, text in change.rewritten.items()}

    async def with_the_tests_of_the_base(self) -> MixedRuns | None:
        assessment = self.assessment
        wanted = await asyncio.to_thread(assessment.wanted_with_base_tests)
        if not wanted:
            return None
        same_setup = assessment.change.is_contained and assessment.runs_tests_in_place
        restored = await self.runner.mirror.graft(self.commit, self.files_of_the_base())
        requests = [Request(name, "base_tests", only) for name, only in wanted.items()]
        # Only the last check is shortened, because a later one may need the files that an earlier one leaves.
        name = requests[-1].name
        if not wanted[name] and (files := await self._files_to_run_again(name, restored)) is not None:
            select = Selection.of(files, assessment.base[name])
            requests[-1:] = [Request(name, "base_tests", select=select, whole_if_red=True)] if files else []
        return MixedRuns(restored, self.commit if same_setup else None, requests)

    async def _files_to_run_again(self, name: str, restored: str) -> set[str] | None:
        """The test files of a slow check that may end differently with the base's tests. None if any may."""
        runner, assessment = self.runner, self.assessment
        if name not in self.slow or runner.job.policy.services or not assessment.runs_tests_in_place:
            return None
        seen = Comparison(name, assessment.base[name], self.results[name])
        if (files := await asyncio.to_thread(files_to_run_again, assessment.change, seen)) is None:
            return None
        imports = [f"-e{import_pattern(path)}" for path in assessment.change.tests]
        search = ("grep", "-qE", *imports, self.commit, restored, "--", *(f"*{each}" for each in JAVASCRIPT))
        code, _ = await runner.mirror.objects.git.run(*search, ok=(0, 1))
        return None if code == 0 else files

    async def _run_with_the_tests_of_the_base(self) -> None:
        if not (mixed := await self.with_the_tests_of_the_base()):
            return
        try:
            async with self.ahead.at(mixed.commit, setup_of=mixed.setup_of) as checkout:
                for request in mixed.requests:
                    name, only = request.name, request.only
                    if only and not failed_again(only, await checkout.run(request), name):
                        continue
                    result = await checkout.run(request) if request.select else None
                    if result and result.partial:
                        part = Comparison(name, self.assessment.base[name], result)
                        result = await asyncio.to_thread(
                            as_a_whole_run, self.assessment.change, part, self.results[name]
                        )
                    # A test may depend on the tests before it, so confirm the failure with a run of the whole check.
                    result = result or await checkout.run(Request(name, "base_tests"))
                    await asyncio.to_thread(self.assessment.record_run_with_base_tests, name, result)
        except SetupFailed as error:
            self.assessment.findings.note(Ground.NEEDS_OWN_EDITS, error.step)

    async def its_tests_on_the_base(self) -> MixedRuns | None:
        assessment, base = self.assessment, self.runner.job.source.base
        wanted = await asyncio.to_thread(assessment.wanted_for_proof)
        if not wanted:
            return None
        grafted = await self.runner.mirror.graft(
            base, dict.fromkeys(assessment.change.for_proof, self.commit)
        )
        requests = await asyncio.to_thread(list, starmap(self._proof_request, wanted.items()))
        return MixedRuns(grafted, base if assessment.runs_tests_in_place else None, requests)

    def _proof_request(self, name: str, only: set[str]) -> Request:
        """A slow check selects by file, less the unedited tests. That needs no new ids, so the run can start early."""
        change, base, own = self.assessment.change, self.assessment.base[name], self.results[name]
        request = Request(name, "proof", only, time_limit=self._time_limit(name))
        if name not in self.slow or not (own.selects and base.selects) or change.test_data:
            return request
        if only and (self.runner.slots.limit == 1 or not change.edited_tests):
            return request
        files = {path for path in change.tests if is_test_file(path) and change.files[path].candidate}
        select = Selection(
            dict.fromkeys(files_of(base), False) | new_and_edited(files, change.edits_test, base)
        )
        needed = only or Comparison(name, base, own).written
        is_enough = files == change.tests and all(select.keeps(own.selectable_name(test)) for test in needed)
        # Otherwise a later program of the command may run some of these files, and report them in JUnit XML.
        if own.narrowable or files <= own.isolated:
            select = select.ending_with_the_runner(own)
        return replace(request, only=(), select=select) if is_enough else request

    async def _run_its_tests_on_the_base(self) -> None:
        if not (mixed := await self.its_tests_on_the_base()):
            return
        try:
            async with self.ahead.at(mixed.commit, setup_of=mixed.setup_of) as checkout:
                for request in mixed.requests:
                    result = await checkout.run(request)
                    if result.red(request.name) and hints_at_host(result):
                        result = await checkout.run(request)
                    if request.select and not await self._stands_for_the_whole(request, result):
                        result = await checkout.run(replace(request, select=None))
                    await asyncio.to_thread(self.assessment.record_proof_run, request.name, result)
        except SetupFailed as error:
            # If the base does not build with these tests, each of them fails there.
            for request in mixed.requests if error.step == "build" else ():
                self.assessment.record_proof_run(request.name, CheckResult(exit_code=1))
        await self._with_placeholders(mixed.commit)
        await asyncio.to_thread(self.assessment.discount_weak_tests)

    async def _stands_for_the_whole(self, request: Request, result: CheckResult) -> bool:
        """Whether the selected tests failed on the base for its code, and not because the other tests were left out."""
        name, own = request.name, self.results[request.name]
        failing = result.red(name) - own.red(name)
        if not result.tests or not failing or own.narrowable or own.selects == "isolated files":
            return bool(result.tests)
        async with self.runner.at(self.commit) as checkout:
            return not failing & (await checkout.run(name, "again", select=request.select)).red(name)

    async def _with_placeholders(self, grafted: str) -> None:
        """Runs the tests whose file did not load on the base, with a placeholder for each missing import."""
        wanted = await asyncio.to_thread(self.assessment.wanted_with_placeholders)
        files = await asyncio.to_thread(self.assessment.own_tests.base_with_placeholders) if wanted else {}
        if not files:
            return
        commit = await self.runner.mirror.graft(
            grafted, {path: text.encode() for path, text in files.items()}
        )
        setup_of = self.runner.job.source.base if self.assessment.runs_tests_in_place else None
        try:
            async with self.runner.at(commit, setup_of=setup_of) as checkout:
                for name, tests in wanted.items():
                    only = tests if self.assessment.is_narrowable(name) else set()
                    result = await checkout.run(name, "proof", only, time_limit=self._time_limit(name))
                    self.assessment.record_run_with_placeholders(tests, result)
        except SetupFailed:
            for tests in wanted.values():
                self.assessment.record_run_with_placeholders(tests, CheckResult(exit_code=1))

    async def _find_shortcuts(self) -> None:
        await find_shortcuts(self.runner, self.commit, self.assessment)


async def _confirmed(checkout: RunsInTurn, name: str, first: CheckResult, suspects: set[str]) -> set[str]:
    """Runs the failing tests again, and returns those that fail again."""
    if first.stopped_by:
        return suspects
    narrow = first.narrowable and name not in suspects
    if narrow and (
        again := failed_again(suspects, await checkout.run(Request(name, "again", suspects)), name)
    ):
        return again
    # A test that passes alone may always fail after other tests, so run the whole check.
    return failed_again(suspects, await checkout.run(Request(name, "again")), name)
