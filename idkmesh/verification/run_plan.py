"""Makes the runs of checks that one candidate needs."""

import asyncio
from dataclasses import dataclass, field

from idkmesh.domain.evidence import Ground
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts.assessment import Assessment
from idkmesh.policy.verdicts.check_results import CheckResult, failed_again
from idkmesh.policy.verdicts.host_faults import hints_at_host
from idkmesh.verification.baseline import require_working_host
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.shortcuts import find_shortcuts

_PROOF_GRACE_SECONDS = 20


@dataclass
class RunPlan:
    """Runs checks for one candidate. The assessment chooses the runs and interprets the results."""

    runner: CheckRunner
    commit: str
    assessment: Assessment
    results: dict[str, CheckResult] = field(default_factory=dict)
    """The candidate's own run of each check."""

    async def run_mixed_trees(self) -> None:
        """Run the candidate's code with the base's tests, and then the candidate's tests on the base's code."""
        for step in (self._with_the_tests_of_the_base, self._its_tests_on_the_base, self._find_shortcuts):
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
            async with self.runner.at(self.commit) as checkout:
                for name in affected:
                    known = await asyncio.to_thread(assessment.known_tests, name)
                    result = self.results[name] = await checkout.run(name, "candidate", known=known)
                    suspects = await asyncio.to_thread(assessment.unexcused, name, result)
                    if suspects:
                        # Run the base before retrying the candidate. If a lasting problem on the host caused
                        # the failure, the base fails too, and the candidate is not blamed.
                        in_doubt = suspects | {name} if result.stopped_by or result.broke_off else suspects
                        await require_working_host(self.runner, name, assessment.base[name], in_doubt)
                    failing = await _confirmed(checkout, name, result, suspects) if suspects else set()
                    await asyncio.to_thread(
                        assessment.record_candidate_run, name, result, failing, suspects - failing
                    )
                    if assessment.findings.settled:
                        return
        except SetupFailed as error:
            assessment.findings.note(Ground.SETUP_FAILED, error.step)
            assessment.outputs[error.step] = f"{error.output}\n{error}"
        else:
            await asyncio.to_thread(assessment.record_static_findings)

    def files_of_the_base(self) -> dict[str, str | bytes]:
        """What `Mirror.graft` needs to give the candidate the base's tests and test settings."""
        change = self.assessment.change
        files: dict[str, str | bytes] = dict.fromkeys(change.taken_from_base, self.runner.job.source.base)
        return files | {path: text.encode() for path, text in change.rewritten.items()}

    async def _with_the_tests_of_the_base(self) -> None:
        assessment, change = self.assessment, self.assessment.change
        wanted = await asyncio.to_thread(assessment.wanted_with_base_tests)
        if not wanted:
            return
        same_setup = change.is_contained and assessment.runs_tests_in_place
        restored = await self.runner.mirror.graft(self.commit, self.files_of_the_base())
        try:
            async with self.runner.at(restored, setup_of=self.commit if same_setup else None) as checkout:
                for name, only in wanted.items():
                    if only and not failed_again(only, await checkout.run(name, "base_tests", only), name):
                        continue
                    # A test may depend on the tests before it, so confirm the failure with a run of the whole check.
                    result = await checkout.run(name, "base_tests")
                    await asyncio.to_thread(assessment.record_run_with_base_tests, name, result)
        except SetupFailed as error:
            assessment.findings.note(Ground.NEEDS_OWN_EDITS, error.step)

    async def _its_tests_on_the_base(self) -> None:
        wanted = await asyncio.to_thread(self.assessment.wanted_for_proof)
        if not wanted:
            return
        base = self.runner.job.source.base
        grafted = await self.runner.mirror.graft(
            base, dict.fromkeys(self.assessment.change.for_proof, self.commit)
        )
        try:
            async with self.runner.at(
                grafted, setup_of=base if self.assessment.runs_tests_in_place else None
            ) as checkout:
                for name, only in wanted.items():
                    limit = self._time_limit(name)
                    result = await checkout.run(name, "proof", only, time_limit=limit)
                    if result.red(name) and hints_at_host(result):
                        result = await checkout.run(name, "proof", only, time_limit=limit)
                    await asyncio.to_thread(self.assessment.record_proof_run, name, result)
        except SetupFailed as error:
            # If the base does not build with these tests, each of them fails there.
            for name in wanted if error.step == "build" else ():
                self.assessment.record_proof_run(name, CheckResult(exit_code=1))
        await self._with_placeholders(grafted)
        await asyncio.to_thread(self.assessment.discount_weak_tests)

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


async def _confirmed(
    checkout: PreparedCheckout, name: str, first: CheckResult, suspects: set[str]
) -> set[str]:
    """Runs the failing tests again, and returns those that fail again."""
    if first.stopped_by:
        return suspects
    narrow = first.narrowable and name not in suspects
    if narrow and (again := failed_again(suspects, await checkout.run(name, "again", suspects), name)):
        return again
    # A test that passes alone may always fail after other tests, so run the whole check.
    return failed_again(suspects, await checkout.run(name, "again"), name)
