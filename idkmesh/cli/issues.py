"""Delegating a forge's issues from the command line: `run --issue` and `run --label`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from idkmesh.cli.groups import follow_batch
from idkmesh.cli.routes import print_dry_run
from idkmesh.cli.run_output import follow_and_present, print_notices
from idkmesh.cli.terminal import notice
from idkmesh.domain.plans import PlanRequest
from idkmesh.domain.work import WorkUnit
from idkmesh.service.delegations.groups import BatchLimits
from idkmesh.service.forge import issues
from idkmesh.service.installation import Installation


class RunOptions(NamedTuple):
    """The options of `run` that apply to both `--issue` and `--label`."""

    connection: str | None
    again: bool
    dry_run: bool
    detach: bool
    timeout: float | None
    json: bool


async def run_issue(
    issue: str,
    key: str | None,
    accept: list[Path],
    as_given: Callable[[WorkUnit], WorkUnit],
    plan: PlanRequest | None,
    options: RunOptions,
) -> int:
    installation = Installation()
    named = await issues.one(installation, Path.cwd(), issue, options.connection)
    named = replace(
        named, request=named.request.model_copy(update={"work": as_given(named.request.work), "plan": plan})
    )
    if accept:
        named = await issues.with_acceptance(named, Path.cwd(), accept)
    await print_notices(installation, await named.sync.pinned_source())
    if options.dry_run:
        return await print_dry_run(installation, [named.request], json=options.json, many=False)
    d, is_new = await issues.delegate(named, key=key, again=options.again)
    if not is_new:
        notice(
            f"This issue was already delegated as {d.id}, so nothing new starts. "
            "After it ends, add --again to start anew."
        )
    return await follow_and_present(
        installation, d, json=options.json, detach=options.detach, timeout=options.timeout
    )


async def run_label(label: str, budget: float | None, max_unreviewed: int | None, options: RunOptions) -> int:
    installation = Installation()
    sync = await issues.sync_for(installation, Path.cwd())
    found = await issues.labelled(sync, label, options.connection)
    await print_notices(installation, await sync.pinned_source())
    if options.dry_run:
        return await print_dry_run(
            installation, [each.request for each in found], json=options.json, many=True
        )
    members, left_out = await issues.delegate_all(
        found, label, BatchLimits(budget, max_unreviewed), again=options.again
    )
    for reason in left_out:
        notice(reason)
    return await follow_batch(
        installation, members, json=options.json, detach=options.detach, timeout=options.timeout
    )
