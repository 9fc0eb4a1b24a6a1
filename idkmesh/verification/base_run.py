"""The base's side of one verification, which runs beside the candidate's checks where that is safe."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from idkmesh.domain.errors import IdkmeshError
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.util.disk import in_thread, try_lock
from idkmesh.verification import baseline
from idkmesh.verification.baseline import BaseResults, CannotRun
from idkmesh.verification.check_runner import CheckRunner
from idkmesh.verification.early_start import changed_paths, changes_setup
from idkmesh.verification.monitor import HostFault
from idkmesh.verification.run_slots import cores
from idkmesh.verification.stored_bases import StoredBases, is_slow

# With more files than this, a second checkout takes longer to prepare than a quick check takes to run.
_FEW_FILES = 2000
# The rerun of single failing tests starts when this share of the candidate's expected time has passed.
_NEAR_THE_END = 0.8


@dataclass
class BaseRun:
    """Gets the base's results while the candidate's checks run, and runs the base's failures a second time."""

    runner: CheckRunner
    expected: Mapping[str, CheckResult] = field(init=False)
    """The base's results or, until they are known, those of the last known base. Use them only to plan runs."""
    _results: asyncio.Task[BaseResults]
    _rerun: asyncio.Task[set[str]] | None = None
    _candidate_is_done: asyncio.Event = field(default_factory=asyncio.Event)
    _reruns: list[str] = field(default_factory=list)

    @classmethod
    @asynccontextmanager
    async def open(cls, runner: CheckRunner) -> AsyncIterator["BaseRun"]:
        stored = await StoredBases.of(runner.host, runner.job)

        async def results() -> BaseResults:
            with runner.slots.waiting_for_the_base():
                return await baseline.base_results(runner, stored)

        run = cls(runner, asyncio.create_task(results()))
        try:
            may_overlap = await _may_overlap(runner)
            tree = await runner.mirror.tree_of(runner.job.source.base)
            is_stored = all(place.exists() for place in stored.places(tree).values())
            last = await asyncio.to_thread(stored.last_known) if may_overlap and not is_stored else None
            run.expected = last.by_check if last else (await run.results()).by_check
            if may_overlap:
                run._rerun = asyncio.create_task(run._rerun_failures())
            yield run
        finally:
            tasks = [task for task in (run._results, run._rerun) if task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)  # noqa: TID251

    @property
    def is_known(self) -> bool:
        """Whether `results` returns at once."""
        return self._results.done()

    async def results(self) -> BaseResults:
        results = await asyncio.shield(self._results)
        self.expected = results.by_check
        return results

    async def confirm_failures(self, time_limits: Mapping[str, float]) -> dict[str, CheckResult]:
        """Make sure that the base still fails the checks in which the candidate has just fixed something.

        Returns the new result of each check whose stored result turns out to be wrong.
        """
        self._candidate_is_done.set()
        is_useful = not time_limits.keys().isdisjoint(self._reruns)
        failed_beside = await self._rerun if self._rerun and is_useful else set()
        if self._rerun:
            self._rerun.cancel()
        return await baseline.confirm_failures(self.runner, await self.results(), time_limits, failed_beside)

    async def _rerun_failures(self) -> set[str]:
        """Run the base's failures while the candidate runs, and return the checks in which they all fail again."""
        runner, began, failed = self.runner, time.monotonic(), set[str]()
        results = (await asyncio.shield(self._results)).by_check
        doubted = [
            name
            for name, result in results.items()
            if baseline.is_doubted(runner.job, name, result) and not result.stopped_by
        ]
        if not doubted or runner.job.ignore_failing:
            return failed
        if not is_slow(results) and len(await runner.mirror.list_files(runner.job.source.base)) > _FEW_FILES:
            return failed
        self._reruns = doubted
        # After an error, `confirm_failures` makes the run again, and reports the error if it persists.
        with suppress(CannotRun, HostFault, IdkmeshError, OSError):
            async with AsyncExitStack() as stack:
                checkout = await baseline.base_checkout(runner, stack)
                for name in doubted:
                    if baseline.reruns_only_failures(name, results[name]):
                        # A short run at the start would miss a fault of the host that ends during the candidate's run.
                        due = began + _NEAR_THE_END * sum(result.seconds for result in results.values())
                        with suppress(TimeoutError):
                            await asyncio.wait_for(self._candidate_is_done.wait(), due - time.monotonic())
                    if not await baseline.passing_now(checkout, name, results[name]):
                        failed.add(name)
        return failed

    async def adopted(self, commit: str) -> dict[str, CheckResult]:
        """The passing results that `adopt` has stored for the commit's tree."""
        stored, tree = (await self.results()).stored, await self.runner.mirror.tree_of(commit)
        results = await asyncio.to_thread(stored.load, tree)
        return {name: result for name, result in results.items() if not (result.red(name) or result.flaky)}

    async def adopt(self, commit: str, results: Mapping[str, CheckResult]) -> None:
        """Store a verified candidate's results under its tree, for the tasks that start after it is merged.

        Left out are results with failures, whose flakiness was not measured, and all results of a change to the setup's
        inputs, because a base's setup starts from less than a candidate's does.
        """
        runner, stored = self.runner, (await self.results()).stored
        sound = {
            name: result
            for name, result in results.items()
            if not (result.red(name) or result.stopped_by or result.broke_off or result.intrusions)
        }
        if not sound or runner.recipe.host_ports:
            return
        if runner.job.policy.setup_inputs and changes_setup(
            runner.job.policy, await changed_paths(runner.mirror, runner.job.source.base, commit)
        ):
            return
        tree = await runner.mirror.tree_of(commit)

        def store() -> None:
            stored.folder(tree).mkdir(exist_ok=True)
            with try_lock(stored.folder(tree)) as lock:
                for name, place in stored.places(tree).items():
                    if lock is not None and name in sound and not place.exists():
                        stored.store(tree, name, sound[name].model_copy(update={"adopted": True}))

        await in_thread(store)


async def _may_overlap(runner: CheckRunner) -> bool:
    """Whether two runs of one check can go side by side: they need room, and each needs its own ports."""
    has_room = min(runner.host.config.service.verifier_slots, cores()) > 1
    return has_room and (await runner.host.sandbox()).fixed_paths and not runner.recipe.host_ports
