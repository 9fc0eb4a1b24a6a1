"""Decides when the runs of one verification start. `RunPlan` decides which runs count, and what they mean."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from idkmesh.domain.evidence import Ground
from idkmesh.policy.verdicts.assessment import Assessment
from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome
from idkmesh.policy.verdicts.early_failures import OUT_OF_TIME
from idkmesh.policy.verdicts.file_roles import is_test_file
from idkmesh.policy.verdicts.findings import Findings
from idkmesh.util.aio import background_tasks, cancel_and_wait
from idkmesh.util.disk import in_thread
from idkmesh.verification.acceptance_runs import AcceptanceFindings, run_acceptance_tests
from idkmesh.verification.base_run import BaseRun
from idkmesh.verification.early_runs import EarlyRuns, Refutation
from idkmesh.verification.monitor import HostFault
from idkmesh.verification.run_plan import RunPlan
from idkmesh.verification.run_slots import Priority
from idkmesh.verification.runs_ahead import IsLast, Request, RunsAhead

# A second checkout takes about a second to prepare for this many files.
_FILES_PER_SECOND = 10_000

Assess = Callable[[Mapping[str, CheckResult]], Awaitable[Assessment]]


@dataclass
class Schedule:
    """Starts the runs that a candidate will probably need, where the recorded durations say that this saves time."""

    ahead: RunsAhead
    commit: str
    base: BaseRun
    assess: Assess
    _slow_seconds: float = 0
    _guess: RunPlan | None = None
    """The plan as it will be if the candidate passes."""
    _acceptance: asyncio.Task[AcceptanceFindings] | None = None
    _early: list[EarlyRuns] = field(default_factory=list)
    _runs_are_queued: asyncio.Event = field(default_factory=asyncio.Event)

    async def run_candidate(self) -> RunPlan:
        runner, is_known = self.ahead.runner, self.base.is_known
        draft = await self.assess((await self.base.results()).by_check if is_known else self.base.expected)
        affected = await asyncio.to_thread(draft.affected_checks)
        self._slow_seconds = runner.history.slow_seconds * (
            1 + len(draft.change.layout.files) / _FILES_PER_SECOND / 3
        )
        slow = [name for name in affected if self._is_slow(name)]
        if is_known and runner.job.repeats_a_step:
            adopted = await self.base.adopted(self.commit)
            self.ahead.made_before = adopted if adopted.keys() >= set(affected) else {}
        if is_known and (not slow or self.ahead.made_before):
            plan = RunPlan(self.ahead, self.commit, draft)
            await plan.run_candidate()
            return plan

        async def planned() -> RunPlan:
            assessment = draft if is_known else await self.assess((await self.base.results()).by_check)
            return RunPlan(self.ahead, self.commit, assessment, slow)

        planning: asyncio.Task[RunPlan] = self.ahead.start(planned())
        requests = [Request(name, "candidate", known=draft.known_tests(name)) for name in affected]
        # The likely tests get a slot before the suite, unless there is one for each, or the base has one.
        needed = sum(runner.job.policy.checks[name].shards for name in slow)
        if suite_goes_first := not is_known or runner.slots.free() > needed:
            self._begin(self.commit, None, requests, Priority.CANDIDATE, draft.unexcused)
        await self._choose_likely_tests(draft, affected, slow, planning)
        async with background_tasks() as start:
            searches = [start(self._refute(early, planning, likely=True)) for early in self._early]
            await asyncio.sleep(0)
            if not suite_goes_first:
                self._begin(self.commit, None, requests, Priority.CANDIDATE, draft.unexcused)
            if runner.slots.limit > 1:
                searches += [start(self._refute(early, planning, likely=False)) for early in self._early]
            found = await _first_refutation(start(self._run_whole(planning)), searches)
        if not found:
            return planning.result()
        failing = await asyncio.to_thread(found.assessment.unexcused, found.check, found.result)
        await in_thread(found.assessment.record_candidate_run, found.check, found.result, failing, set())
        await runner.history.note_failures(found.check, failing)
        return RunPlan(self.ahead, self.commit, found.assessment)

    async def _run_whole(self, planning: asyncio.Task[RunPlan]) -> None:
        plan = await asyncio.shield(planning)
        if plan.slow and plan.runner.slots.limit > 1:
            await self._begin_later_runs(plan)
        await asyncio.sleep(0)  # The runs that have just begun ask for their slots.
        self._runs_are_queued.set()
        await plan.run_candidate()

    def _is_slow(self, name: str) -> bool:
        runner = self.ahead.runner
        if not (record := runner.history.of(name)):
            return False
        building = 2 * record.checkout_seconds if runner.recipe.build and self._slow_seconds else 0
        return record.result.seconds >= self._slow_seconds + building

    def _wrote_files(self, name: str) -> bool | None:
        record = self.ahead.runner.history.of(name)
        return record.result.wrote_files if record else None

    async def _choose_likely_tests(
        self, draft: Assessment, affected: list[str], slow: list[str], planning: asyncio.Task[RunPlan]
    ) -> None:
        runner = self.ahead.runner
        for name in reversed(slow):
            record = runner.history.of(name)
            if (
                record
                and record.result.selects
                and not any(map(self._wrote_files, affected[: affected.index(name)]))
            ):
                self._early.append(EarlyRuns(runner, self.commit, name, record.result, draft, planning))
                await self._early[-1].choose_tests()

    async def _refute(
        self, early: EarlyRuns, planning: asyncio.Task[RunPlan], *, likely: bool
    ) -> Refutation | None:
        found = await (early.try_likely_tests(self._runs_are_queued) if likely else early.watch_the_suite())
        if not found:
            return None
        affected = await asyncio.to_thread(found.assessment.affected_checks)
        # An earlier check comes first if it can give another verdict, or write files that these tests need.
        for name in affected[: affected.index(early.name)] if early.name in affected else ():
            if self._wrote_files(name) is not False or found.assessment.base[name].tests is not None:
                plan = await asyncio.shield(planning)
                await plan.recorded[name].wait()
                if plan.results[name].wrote_files is not False or plan.assessment.findings.settled:
                    return None
        return found if early.name in affected else None

    def _begin(
        self,
        commit: str,
        setup_of: str | None,
        requests: Sequence[Request],
        priority: Priority,
        is_last: IsLast = lambda name, result: False,
    ) -> None:
        """Give each slow check its own checkout. The quick checks run before the first slow one, in its checkout."""
        groups: list[list[Request]] = [[]]
        is_apart = self.ahead.runner.slots.limit > 1 and not any(
            self._wrote_files(each.name) for each in requests
        )
        for request in requests:
            if is_apart and any(self._is_slow(each.name) for each in groups[-1]):
                groups.append([])
            groups[-1].append(request)
        for group in filter(None, reversed(groups)):
            self.ahead.begin(commit, setup_of, group, priority, is_last)

    async def _begin_later_runs(self, plan: RunPlan) -> None:
        guess = self._guess = await asyncio.to_thread(_if_it_passes, plan)
        await self._begin_mixed_runs(guess, is_guess=True)
        if plan.runner.job.acceptance:
            base = await self.base.results()

            async def run() -> AcceptanceFindings:
                async with plan.runner.slots.wait_for_one(Priority.ACCEPTANCE):
                    await run_acceptance_tests(guess, base, found := AcceptanceFindings())
                    return found

            self._acceptance = self.ahead.start(run())

    async def _begin_mixed_runs(self, plan: RunPlan, *, is_guess: bool) -> None:
        for priority, mixed in (
            (Priority.BASE_TESTS, await plan.with_the_tests_of_the_base()),
            (Priority.PROOF, await plan.its_tests_on_the_base()),
        ):
            if not mixed:
                continue
            place = mixed.commit, mixed.setup_of
            # The ids of new tests are not known before the candidate has run.
            requests = [each for each in mixed.requests if not (is_guess and each.only)]
            await self.ahead.drop_all_but(priority, *place, requests)
            if missing := [each for each in requests if not self.ahead.has(*place, each)]:
                self._begin(*place, missing, priority)

    async def run_the_rest(self, plan: RunPlan, found: AcceptanceFindings) -> None:
        """The runs with mixed trees, and the acceptance tests."""
        findings, guess = plan.assessment.findings, self._guess
        if guess and not findings.settled and plan.runner.slots.limit > 1:
            await self._begin_mixed_runs(plan, is_guess=False)
        await plan.run_mixed_trees()
        if guess and self._acceptance and not findings.settled and _setting(guess) == _setting(plan):
            # The runs beside the acceptance tests may have caused a fault of the host or a timeout.
            with suppress(HostFault):
                beside = await self._acceptance
                if not any(map(OUT_OF_TIME.search, beside.hints.values())):
                    vars(found).update(vars(beside))
                    findings.add(guess.assessment.findings)
                    return
        await cancel_and_wait(*filter(None, [self._acceptance]))
        await run_acceptance_tests(plan, await self.base.results(), found)

    async def start_again(self, base: Mapping[str, CheckResult]) -> RunPlan:
        """Run the candidate in turn, after the base's stored results turned out to be wrong."""
        await self.ahead.drop()
        self._guess = None
        plan = RunPlan(self.ahead, self.commit, await self.assess(base))
        await plan.run_candidate()
        return plan


async def _first_refutation(
    whole: asyncio.Task[None], searches: Iterable[asyncio.Task[Refutation | None]]
) -> Refutation | None:
    """The first refutation that comes before the candidate's checks have ended."""
    pending: set[asyncio.Task[Refutation | None]] = {whole, *searches}
    while whole in pending:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        if whole not in done and (found := next(filter(None, (task.result() for task in done)), None)):
            return found
    return whole.result()


def _if_it_passes(plan: RunPlan) -> RunPlan:
    """The plan for a candidate that passes the base's tests, and one new test in each test file that it changes."""
    real = plan.assessment
    assessment = Assessment(real.job, real.base, real.change, Findings(), real.unrelated)
    guess = RunPlan(plan.ahead, plan.commit, assessment, plan.slow)
    files = sorted(
        path for path in filter(is_test_file, real.change.tests) if real.change.files[path].candidate
    )
    for name in assessment.affected_checks():
        base = real.base[name]
        passing = [*(assessment.unexcused(name, base) - {name}), *(f"{path}::new" for path in files)]
        tests = base.tests and base.tests | dict.fromkeys(passing, ReportedOutcome.PASSED)
        isolated = base.isolated and base.isolated.union(files)
        guess.results[name] = base.model_copy(update={"exit_code": 0, "tests": tests, "isolated": isolated})
        assessment.record_candidate_run(name, guess.results[name], set(), set())
    assessment.findings.clear()
    return guess


def _setting(plan: RunPlan) -> object:
    """What the acceptance runs take from the candidate's other runs."""
    findings, red = (
        plan.assessment.findings,
        {name for name, result in plan.results.items() if result.red(name)},
    )
    needs_own_tests = findings.has(Ground.NEEDS_OWN_EDITS) or findings.has(Ground.EXPECTATIONS_CHANGED)
    return needs_own_tests, plan.assessment.runs_tests_in_place, red
