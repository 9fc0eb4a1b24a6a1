"""For `idkmesh check`: runs a slow suite as shards on the base, and compares the result with a whole run's."""

import asyncio
import time
from contextlib import AsyncExitStack

from idkmesh.domain.checks import ShardTrial
from idkmesh.domain.jobs import CheckJob
from idkmesh.execution.host import Host
from idkmesh.policy.verdicts import sharding
from idkmesh.policy.verdicts.check_results import CheckResult
from idkmesh.policy.verdicts.selection import Selection
from idkmesh.verification.baseline import CannotRun, base_checkout, base_results
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.monitor import HostFault
from idkmesh.verification.shards import obstacle, run_side_by_side

_SECONDS_PER_SHARD = 5
_ONE_AT_A_TIME = (
    "this host runs one check at a time. Shards need the bubblewrap sandbox, two cores, "
    "`service.verifier_slots` of 2 or more, and no `ports` of the host"
)


async def try_shards(host: Host, job: CheckJob) -> list[ShardTrial]:
    """Try the checks that have `shards`, and the slow ones that do not say `shards = 1`."""
    trials: list[ShardTrial] = []
    async with CheckRunner.open(host, job) as runner:
        if not job.policy.checks:
            return trials
        base = await base_results(runner)
        for name, check in job.policy.checks.items():
            result, record = base.by_check[name], runner.history.of(name)
            is_set = "shards" in check.model_fields_set
            wanted = (
                check.shards if is_set else int(result.seconds // _SECONDS_PER_SHARD) * bool(result.selects)
            )
            count = min(wanted, runner.slots.limit)
            trial = ShardTrial(check=name, shards=count, is_configured=is_set, tree=base.tree)
            if count < 2:
                trials += [trial.model_copy(update={"problem": _ONE_AT_A_TIME})] * (is_set and wanted > 1)
                continue
            last = record.trial if record and not record.no_shards else None
            if not (last and (last.tree, last.shards) == (base.tree, count)):
                try:
                    last = await _try(runner, trial, result)
                    await runner.history.note_trial(name, last)
                except (CannotRun, HostFault) as error:
                    last = trial.model_copy(update={"problem": str(error).partition("\n")[0].rstrip(".")})
            trials.append(last.model_copy(update={"is_configured": is_set}))
    return trials


async def _try(runner: CheckRunner, trial: ShardTrial, whole: CheckResult) -> ShardTrial:
    name = trial.check

    async def run(checkout: PreparedCheckout, part: Selection | None) -> CheckResult:
        return await checkout.run(name, "base", select=part)

    async with AsyncExitStack() as stack:
        checkout = await base_checkout(runner, stack)
        if whole.shards > 1 or (whole.tests and not whole.durations):
            whole = await run(checkout, Selection({}, rest=True, is_shard=True))
        problem, began, results = await obstacle(checkout, name, whole), time.monotonic(), []
        if not problem:
            shards = await asyncio.to_thread(sharding.split, whole, trial.shards)
            results = await run_side_by_side(checkout, shards, run, whole) if len(shards) > 1 else []
            problem = sharding.difference(name, results, whole) if results else "its tests cannot be divided"
    seconds = round(time.monotonic() - began, 1) if results else 0
    return trial.model_copy(
        update={"problem": problem or "", "seconds": seconds, "whole_seconds": whole.seconds}
    )
