"""Starts runs before `RunPlan` asks for them, side by side, each group in its own checkout.

`RunPlan` still asks for its runs one after another, and gets an earlier result only for the very run that it asks
for. So a wrong guess costs time, and cannot change a verdict.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from idkmesh.domain.evidence import Purpose
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.early_failures import may_have_been_slowed
from idkmesh.policy.verdicts.selection import Selection
from idkmesh.util.aio import StartTask, background_tasks, cancel_and_wait
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.monitor import HostFault
from idkmesh.verification.run_slots import Priority

IsLast = Callable[[str, CheckResult], object]
"""Whether this result of a check makes the remaining runs of its group needless."""


@dataclass(frozen=True)
class Request:
    """The arguments of one run."""

    name: str
    purpose: Purpose
    only: Collection[str] = ()
    select: Selection | None = None
    known: Mapping[str, list[str]] = field(default_factory=dict)
    time_limit: float = math.inf
    whole_if_red: bool = False
    """Whether a failure of the selected tests is followed at once by a whole run, whose result counts."""

    def serves(self, asked: "Request") -> bool:
        # A test that is not `known` is watched for leaks, so a run that knew fewer tests is as good.
        watched = all(
            path in self.known and {*self.known[path]} <= {*tests} for path, tests in asked.known.items()
        )
        mine, theirs = ((each.name, each.purpose, {*each.only}, each.select) for each in (self, asked))
        return watched and mine == theirs

    async def run(self, checkout: PreparedCheckout) -> CheckResult:
        result = await checkout.run(
            self.name,
            self.purpose,
            self.only,
            select=self.select,
            known=self.known,
            time_limit=self.time_limit,
        )
        needs_whole = self.whole_if_red and result.red(self.name)
        return await checkout.run(self.name, self.purpose) if needs_whole else result


@dataclass(eq=False)
class _Group:
    """Runs that follow each other in one checkout."""

    place: tuple[str, str | None]
    requests: list[Request]
    priority: Priority
    task: asyncio.Task[PreparedCheckout] = field(init=False)
    results: dict[str, CheckResult] = field(default_factory=dict)
    open_checkout: AsyncExitStack = field(default_factory=AsyncExitStack)


@dataclass
class RunsAhead:
    """The runs of one verification that were started on a guess."""

    runner: CheckRunner
    start: StartTask
    """Starts a task that ends with the verification."""
    _groups: list[_Group]
    made_before: Mapping[str, CheckResult] = field(default_factory=dict)
    """The candidate's own run of each check, if an earlier verification made it on the same files."""

    @classmethod
    @asynccontextmanager
    async def open(cls, runner: CheckRunner) -> AsyncIterator["RunsAhead"]:
        groups: list[_Group] = []
        try:
            async with background_tasks() as start:
                yield cls(runner, start, groups)
        finally:
            await _close(groups)

    def begin(
        self,
        commit: str,
        setup_of: str | None,
        requests: Sequence[Request],
        priority: Priority,
        is_last: IsLast,
    ) -> None:
        """Make these runs in one checkout as soon as a slot is free. Stop after a result for which `is_last` holds."""
        group = _Group((commit, setup_of), list(requests), priority)

        async def run() -> PreparedCheckout:
            async with self.runner.slots.wait_for_one(priority):
                checkout = await group.open_checkout.enter_async_context(
                    self.runner.at(commit, setup_of=setup_of)
                )
                for request in requests:
                    result = group.results[request.name] = await request.run(checkout)
                    if await asyncio.to_thread(is_last, request.name, result):
                        break
                return checkout

        group.task = self.start(run())
        self._groups.append(group)

    def has(self, commit: str, setup_of: str | None, asked: Request) -> bool:
        return self._serving((commit, setup_of), asked) is not None

    def _serving(self, place: tuple[str, str | None], asked: Request) -> _Group | None:
        groups = (group for group in self._groups if group.place == place)
        return next((group for group in groups if any(each.serves(asked) for each in group.requests)), None)

    async def drop(self, is_dropped: Callable[[_Group], bool] = lambda group: True) -> None:
        """Stop runs whose results will not be asked for, and release their checkouts."""
        dropped = [group for group in self._groups if is_dropped(group)]
        self._groups[:] = [group for group in self._groups if not is_dropped(group)]
        await _close(dropped)

    async def continue_in_turn(self, is_dropped: Callable[[_Group], bool]) -> None:
        """Make the rest of this verification's runs one at a time, and without shards."""
        self.runner.slots.limit = 1
        await self.drop(is_dropped)

    async def drop_all_but(
        self, priority: Priority, commit: str, setup_of: str | None, asked: Sequence[Request]
    ) -> None:
        """Stop the runs of this kind that a wrong guess started."""
        useful = [self._serving((commit, setup_of), request) for request in asked]
        await self.drop(lambda group: group.priority is priority and group not in useful)

    @asynccontextmanager
    async def at(self, commit: str, *, setup_of: str | None = None) -> AsyncIterator["RunsInTurn"]:
        """As `CheckRunner.at`, except that `SetupFailed` comes from the first run."""
        try:
            async with AsyncExitStack() as stack:
                yield RunsInTurn(self, (commit, setup_of), stack)
        finally:
            await self.drop(lambda group: group.place == (commit, setup_of))


async def _close(groups: Sequence[_Group]) -> None:
    try:
        await cancel_and_wait(*(group.task for group in groups))
    finally:
        for group in groups:
            await group.open_checkout.aclose()


@dataclass
class RunsInTurn:
    """Runs on one commit that give the results of runs in a single checkout, though some ran side by side."""

    ahead: RunsAhead
    place: tuple[str, str | None]
    stack: AsyncExitStack
    _checkout: PreparedCheckout | None = None
    _left_no_files: bool = True

    async def run(self, request: Request) -> CheckResult:
        if request.purpose == "candidate" and request.name in self.ahead.made_before:
            return self.ahead.made_before[request.name]
        result = await self._made_ahead(request)
        if result is None:
            commit, setup_of = self.place
            self._checkout = self._checkout or await self.stack.enter_async_context(
                self.ahead.runner.at(commit, setup_of=setup_of)
            )
            result = await request.run(self._checkout)
        self._left_no_files &= result.wrote_files is False
        return result

    async def _made_ahead(self, request: Request) -> CheckResult | None:
        ahead = self.ahead
        if not (group := ahead._serving(self.place, request)):
            return None
        is_here = group.task.done() and group.task.result() is self._checkout
        if not (is_here or self._left_no_files):
            # An earlier check wrote files that this check may read, and the other checkout lacks them.
            await ahead.drop(lambda other: other is group)
            return None
        try:
            self._checkout = await asyncio.shield(group.task)
        except HostFault:
            # The runs beside this one may have used up the memory or the disk.
            if ahead.runner.slots.limit == 1:
                raise
            await ahead.continue_in_turn(lambda other: other is group or not other.task.done())
            return None
        group.requests = [each for each in group.requests if each.name != request.name]
        result, record = group.results.get(request.name), ahead.runner.history.of(request.name)
        if result and record and ahead.runner.slots.limit > 1 and may_have_been_slowed(result, record.result):
            await ahead.continue_in_turn(lambda other: not other.task.done())
            return None
        return result
