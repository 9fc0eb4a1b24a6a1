"""Refutes a wrong fix before its suite has ended.

The likeliest tests run first or beside the suite, and the suite's own results are read as they arrive. A failure
counts only if it comes back, and only if the order of the tests cannot have caused it. Otherwise the whole run decides.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import Purpose
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts import early_failures
from idkmesh.policy.verdicts.assessment import Assessment
from idkmesh.policy.verdicts.check_results import FAILING_OUTCOMES, CheckResult, is_known, with_outcome
from idkmesh.policy.verdicts.file_roles import is_test_file
from idkmesh.policy.verdicts.likely_tests import Ranking, files_to_read, nearness
from idkmesh.policy.verdicts.selection import Selection, costs, files_of, new_and_edited
from idkmesh.util.aio import background_tasks
from idkmesh.verification.check_output import CACHES_AND_COVERAGE
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.live_run import LiveRun
from idkmesh.verification.monitor import HostFault
from idkmesh.verification.run_plan import RunPlan
from idkmesh.verification.run_slots import Priority

_CHARACTERS_READ = 400_000
_GRACE_SECONDS = 20
_POLL_SECONDS = 0.1
# A run that takes more than this share of the suite's time saves too little.
_LONGEST_SHARE = 0.5


def _poll_seconds(run_seconds: float) -> float:
    return max(_POLL_SECONDS, run_seconds / 50)


@dataclass(frozen=True)
class Refutation:
    """Tests that fail for the candidate, and the partial run that shows it."""

    check: str
    result: CheckResult
    assessment: Assessment
    """The assessment by which the failures count."""


@dataclass
class EarlyRuns:
    """Looks for an early failure of one check."""

    runner: CheckRunner
    commit: str
    name: str
    earlier: CheckResult
    """The check's last complete run, which has the durations."""
    draft: Assessment
    """Has the last known base's results, if the base is still being checked."""
    planning: asyncio.Task[RunPlan]
    """Ends once the base's results are known."""
    stages: list[Selection] = field(default_factory=list)
    _tried: set[tuple[str, bool]] = field(default_factory=set)

    async def choose_tests(self) -> None:
        draft = self.draft
        change, earlier, record = draft.change, self.earlier, self.runner.history.of(self.name)
        changed = [*change.source_versions[1], *change.tests]
        paths = await asyncio.to_thread(files_to_read, changed, change.layout.files, files_of(earlier))
        contents = await self.runner.mirror.read_files(self.commit, paths)

        def rank() -> list[Selection]:
            texts = {
                path: content[:_CHARACTERS_READ].decode(errors="replace")
                for path, content in contents.items()
            }
            near = partial(nearness, *change.source_versions, texts)
            failed = {
                *(record.failed_lately if record else ()),
                *draft.unexcused(self.name, draft.base[self.name]),
            }
            return Ranking(earlier, near, failed, self._new_and_edited()).stages()

        # A command that spends most of its time outside its tests is not much quicker with fewer tests.
        is_worth_it = self._starting_seconds() < earlier.seconds / 2 or self.runner.host.speedups == "always"
        self.stages = await asyncio.to_thread(rank) if is_worth_it else []
        if self.stages:
            seconds = self.stages[0].seconds(earlier) + self._starting_seconds() / 2
            self.runner.likely_tests_end_at = max(self.runner.likely_tests_end_at, time.monotonic() + seconds)

    def _new_and_edited(self) -> dict[str, bool]:
        change = self.draft.change
        return new_and_edited(set(filter(is_test_file, change.tests)), change.edits_test, self.earlier)

    def _starting_seconds(self) -> float:
        """The time outside the tests: starting the runner, finding the tests, and the command's other programs."""
        return max(self.earlier.seconds - sum(costs(self.earlier).values()), 0) / self.earlier.shards

    async def try_likely_tests(self, others_are_queued: asyncio.Event) -> Refutation | None:
        has_a_spare_core = self.runner.slots.limit > self.runner.job.policy.checks[self.name].shards
        priorities = (Priority.LIKELY_TESTS, Priority.MORE_LIKELY_TESTS)[: 1 + has_a_spare_core]
        too_late = time.monotonic() + _LONGEST_SHARE * self.earlier.seconds
        # The whole run meets the same fault, and reports it.
        with suppress(SetupFailed, HostFault, IdkmeshError, OSError):
            for stage, priority in zip(self.stages, priorities, strict=False):
                # While the base and the suite hold the slots, the first stage briefly takes one more.
                slots = self.runner.slots
                async with slots.wait_for_one(priority) if self.planning.done() else slots.take_now():
                    if priority is Priority.MORE_LIKELY_TESTS and time.monotonic() > too_late:
                        break
                    if found := await self._try(stage):
                        return found
                # The next stage must not take the slot from a run that the verdict needs.
                await others_are_queued.wait()
        return None

    async def _try(self, stage: Selection) -> Refutation | None:
        async with self.runner.at(self.commit) as checkout:
            before = await checkout.files()
            if not (failing := await self._unexcused(await self._failures_of(checkout, stage))):
                return None
            if not await checkout.wrote_files(before, CACHES_AND_COVERAGE):
                return await self._confirm(checkout, failing, in_usual_order=False)
        # The stage's other tests left files, which a test that was not selected may usually remove.
        return await self._confirm_in_a_clean_checkout(failing, in_usual_order=False)

    async def _confirm_in_a_clean_checkout(
        self, failing: set[str], *, in_usual_order: bool, from_a_shard: bool = False
    ) -> Refutation | None:
        """The tests have to fail twice there, as they have to in the checkout of the whole run."""
        select = self._selection(failing)
        if from_a_shard:  # A new or edited test of another shard may leave something that these tests need.
            kept = {name: True for name, is_kept in select.owners.items() if is_kept}
            touched = await asyncio.to_thread(self._new_and_edited)
            select = Selection({**select.owners, **touched, **kept})
        self._tried |= {(test, in_usual_order) for test in failing}
        async with self.runner.at(self.commit) as checkout:
            first = await self._run(checkout, select)
            failing = failing & first.having(*FAILING_OUTCOMES)
            return await self._confirm(checkout, failing, in_usual_order=in_usual_order)

    async def _failures_of(self, checkout: PreparedCheckout, stage: Selection) -> set[str]:
        """Run the stage, and stop soon after its first failure."""
        seconds = stage.seconds(self.earlier)
        # Coverage only slows the search. A failure is confirmed with the usual settings.
        stage = replace(stage, skips_coverage="pytest_cov" in self.draft.base[self.name].libraries)
        async with background_tasks() as start:
            running = start(self._run(checkout, stage))
            while not (await asyncio.wait([running], timeout=_poll_seconds(seconds)))[0]:
                mine = [live for live in self._live() if live.narrowed and not live.has_ended]
                if failing := await self._suspects(mine):
                    return failing
            return set(running.result().having(*FAILING_OUTCOMES))

    async def watch_the_suite(self) -> Refutation | None:
        """Confirm failures of the candidate's whole run, or of its shards, as they appear."""
        with suppress(SetupFailed, HostFault, IdkmeshError, OSError):
            while True:
                await asyncio.sleep(_poll_seconds(self.earlier.seconds))
                for live in [live for live in self._live() if not live.narrowed]:
                    is_usual = not live.is_shard
                    if is_usual and live.result and live.result.narrowable:
                        continue  # `RunPlan` confirms these failures just as quickly.
                    suspects = await self._suspects([live])
                    if not (failing := {each for each in suspects if (each, is_usual) not in self._tried}):
                        continue
                    # Shards may hold every slot until the suite ends, so do not wait for those.
                    slots = self.runner.slots
                    async with slots.wait_for_one(Priority.LIKELY_TESTS) if is_usual else slots.take_now():
                        if found := await self._confirm_in_a_clean_checkout(
                            failing, in_usual_order=is_usual, from_a_shard=live.is_shard
                        ):
                            return found
        return None

    def _live(self) -> list[LiveRun]:
        return [live for live in self.runner.live if (live.check, live.purpose) == (self.name, "candidate")]

    async def _suspects(self, runs: Collection[LiveRun]) -> set[str]:
        def failing() -> set[str]:
            return {test for live in runs for test in with_outcome(live.outcomes(), *FAILING_OUTCOMES)}

        return await self._unexcused(await asyncio.to_thread(failing))

    async def _unexcused(self, failing: set[str]) -> set[str]:
        if not failing:
            return failing
        result = CheckResult(exit_code=1, tests=dict.fromkeys(failing, FAILING_OUTCOMES[0]))
        assessment = self.planning.result().assessment if self.planning.done() else self.draft
        return await asyncio.to_thread(assessment.unexcused, self.name, result)

    def _selection(self, tests: Collection[str]) -> Selection:
        places = {
            name: file for live in self._live() if live.result for name, file in live.result.places.items()
        }
        return Selection.of(tests, self.earlier.model_copy(update={"places": self.earlier.places | places}))

    async def _run(
        self, checkout: PreparedCheckout, select: Selection, *, again: bool = False
    ) -> CheckResult:
        purpose: Purpose = "base" if checkout.commit != self.commit else "again" if again else "candidate"
        limit = _GRACE_SECONDS + 3 * (select.seconds(self.earlier) + self._starting_seconds())
        select = select.ending_with_the_runner(self.earlier)
        return await checkout.run(self.name, purpose, select=select, time_limit=limit)

    async def _confirm(
        self, checkout: PreparedCheckout, failing: set[str], *, in_usual_order: bool
    ) -> Refutation | None:
        if not failing:
            return None
        self._tried |= {(test, in_usual_order) for test in failing}
        if not self.planning.done() and (broken := await asyncio.to_thread(self._probably_broken, failing)):
            if found := await self._confirm_old(checkout, broken, self.draft):
                return found
            failing = failing - broken
        assessment = (await asyncio.shield(self.planning)).assessment
        failing = await self._unexcused(failing)
        base, change = assessment.base[self.name], assessment.change
        # Nothing watches the state that tests leave in a service.
        has_services = bool(self.runner.job.policy.services)
        order_may_matter = not in_usual_order and (has_services or base.selects != "isolated files")
        old = await asyncio.to_thread(early_failures.on_the_base, failing, base)
        new = failing - old
        if old and (found := await self._confirm_old(checkout, old, assessment)):
            confirmed = found.result.having(*FAILING_OUTCOMES)
            # The base says nothing about what the edited version of a test needs.
            if not (order_may_matter and await asyncio.to_thread(all, map(change.edits_test, confirmed))):
                return found
            new |= confirmed
        if not new or (order_may_matter and has_services):
            return None
        select = self._selection(new)
        if order_may_matter:
            select = early_failures.with_all_they_may_need(new, change.tests, base)
        if select.seconds(self.earlier) > _LONGEST_SHARE * self.earlier.seconds:
            return None
        return self._refutation(await self._run(checkout, select, again=True), new, assessment)

    def _probably_broken(self, failing: set[str]) -> set[str]:
        """The failures for which a run of only these tests on the base can stand in for the base's whole run."""
        policy, last = self.runner.job.policy, self.draft.base[self.name]
        if policy.checks[
            self.name
        ].paths:  # The base's results decide whether such a check has to run at all.
            return set()
        return {
            test
            for test in early_failures.on_the_base(failing, last) - last.red(self.name)
            if not (
                self.draft.change.edits_test(test) or is_known(test, self.name, policy.policy.known_failures)
            )
        }

    async def _confirm_old(
        self, checkout: PreparedCheckout, tests: set[str], assessment: Assessment
    ) -> Refutation | None:
        """Run the tests alone on the candidate and on the base. The base's run also shows that the host works."""
        select = self._selection(self._quickest(tests))
        select = await asyncio.to_thread(early_failures.with_one_test_per_file, select, self.earlier)

        async def on_the_base() -> CheckResult:
            async with self.runner.at(self.runner.job.source.base) as at_base:
                return await self._run(at_base, select)

        async with background_tasks() as start:
            # Both runs are short and share this task's slot, unless only one check may run at a time.
            beside = start(on_the_base()) if self.runner.slots.limit > 1 else None
            again = await self._run(checkout, select, again=True)
            if not self._refutation(again, tests, assessment):
                return None
            alone = await (beside or on_the_base())
        independent = early_failures.independent_of_order(tests, assessment.base[self.name], alone)
        return self._refutation(again, independent, assessment)

    def _quickest(self, tests: set[str]) -> list[str]:
        """As many of the tests as take little time, and at least one."""
        seconds, spent, chosen = costs(self.earlier), 0.0, list[str]()
        units = {self.earlier.selectable_name(test) for test in tests}
        for unit in sorted(units, key=lambda unit: (seconds.get(unit, 0), unit)):
            spent += seconds.get(unit, 0)
            if not chosen or spent <= self.earlier.seconds / 50:
                chosen.append(unit)
        return chosen

    def _refutation(self, result: CheckResult, tests: set[str], assessment: Assessment) -> Refutation | None:
        """`result` with only the failures that count, or None if it has none."""
        failing = result.having(*FAILING_OUTCOMES)
        counted = (failing & tests) - early_failures.ran_out_of_time(result)
        if not counted or result.stopped_by:
            return None
        outcomes = {
            test: each for test, each in (result.tests or {}).items() if test not in failing - counted
        }
        return Refutation(self.name, result.model_copy(update={"tests": outcomes}), assessment)
