"""Runs a check as shards, each in its own sandbox, and falls back to a whole run when their results are in doubt."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol, Self, TypeVar

from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.git import Mirror
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts import sharding
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.selection import Selection
from idkmesh.util.aio import background_tasks
from idkmesh.verification.run_history import RunHistory
from idkmesh.verification.run_slots import Priority, RunSlots


class Runner(Protocol):
    """What this module needs of a `CheckRunner`, which calls it."""

    job: CheckJob
    mirror: Mirror
    history: RunHistory
    slots: RunSlots

    def slot_is_free_in(self) -> float: ...


class Checkout(Protocol):
    """What this module needs of a `PreparedCheckout`."""

    commit: str
    was_written_to: bool

    @property
    def runner(self) -> Runner: ...

    def another(self) -> AbstractAsyncContextManager[Self]: ...


C = TypeVar("C", bound=Checkout)
RunPart = Callable[[C, Selection | None], Awaitable[CheckResult]]


async def planned_shards(checkout: Checkout, name: str) -> list[Selection]:
    """The shards to run. Empty if the check has to run whole."""
    runner = checkout.runner
    count, record = min(runner.job.policy.checks[name].shards, runner.slots.limit), runner.history.of(name)
    # The other shards' checkouts would lack the files that an earlier check wrote into this one.
    if count < 2 or not record or record.no_shards or checkout.was_written_to:
        return []
    if await obstacle(checkout, name, record.result):
        return []
    shards = await asyncio.to_thread(sharding.split, record.result, count, runner.slot_is_free_in())
    return shards if len(shards) > 1 else []


async def obstacle(checkout: Checkout, name: str, result: CheckResult) -> str | None:
    """Why a check with this result cannot be split."""
    if not result.selects:
        return (
            "it is not one run of pytest, unittest, `node --test`, Jest, Mocha or `vitest --reporter=...` "
            "with per-test results"
        )
    if not result.measures_coverage:
        return None
    runner = checkout.runner
    search = ("grep", "-qIE", "-e", sharding.COVERAGE_THRESHOLD.pattern, checkout.commit, "--")
    code, _ = await runner.mirror.objects.git.run(*search, *sharding.COVERAGE_SETTINGS, ok=(0, 1))
    if code == 0 or sharding.COVERAGE_THRESHOLD.search(runner.job.policy.checks[name].run):
        return "it has a coverage threshold, which only a whole run can meet"
    return None


async def run_sharded(checkout: C, name: str, shards: Sequence[Selection], run: RunPart[C]) -> CheckResult:
    history = checkout.runner.history
    record = history.of(name)
    assert record
    results = await run_side_by_side(checkout, shards, run, record.result)
    joined = await asyncio.to_thread(sharding.joined, results)
    miscount = await asyncio.to_thread(sharding.miscount, results)
    doubt = (
        miscount or sharding.surprise(name, results, record.result) or await obstacle(checkout, name, joined)
    )
    # State that a new test leaves behind may break a test of another shard.
    if not (doubt or joined.leaks):
        return joined
    whole = await run(checkout, None)
    if not doubt or whole.broke_off or whole.stopped_by or sharding.surprise(name, [whole], record.result):
        return whole
    # The whole run lacks the shard's failure. If the shard now passes too, the test is flaky, and that must be seen.
    failing = [
        (shard, result)
        for shard, result in zip(shards, results, strict=True)
        if result.red(name) - whole.red(name)
    ]
    if failing and not miscount and not (await run(checkout, failing[0][0])).red(name) - whole.red(name):
        return joined
    await history.note_no_shards(name, doubt)
    return whole


async def run_side_by_side(
    checkout: C, shards: Sequence[Selection], run: RunPart[C], earlier: CheckResult
) -> list[CheckResult]:
    """Run each shard once. This checkout takes one after another, and other checkouts join in as slots come free."""
    runner, waiting = checkout.runner, list(enumerate(shards))
    results: dict[int, CheckResult] = {}
    working: list[asyncio.Task[None]] = []

    async def work(place: C) -> None:
        while waiting:
            number, shard = waiting.pop(0)
            results[number] = await run(place, shard)

    async def join_in() -> None:
        async with runner.slots.wait_for_one(Priority.SHARD):
            with suppress(SetupFailed):  # The first checkout runs the shard instead.
                async with checkout.another() as place:
                    working.append(start(work(place)))
                    await working[-1]

    async with background_tasks() as start:
        for _ in shards[1:]:
            start(join_in())
        await work(checkout)
        # This task takes its slot back before the last shard frees one, so no third run gets that slot.
        with runner.slots.lending():
            for task in working:
                await task
    return await asyncio.to_thread(sharding.renumbered, [results[each] for each in sorted(results)], earlier)
