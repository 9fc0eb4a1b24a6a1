"""`run --issue` and `run --label`."""

from pathlib import Path
from typing import NamedTuple

from idkmesh.cli.delegate import follow_and_present, tell_notices
from idkmesh.cli.groups import follow_batch
from idkmesh.cli.routes import print_dry_run
from idkmesh.cli.terminal import notice
from idkmesh.service.forge import issues
from idkmesh.service.groups import Terms
from idkmesh.service.installation import Installation


class Manner(NamedTuple):
    connection: str | None
    again: bool
    dry_run: bool
    detach: bool
    timeout: float | None
    json: bool


async def run_issue(issue: str, key: str | None, manner: Manner) -> int:
    installation = Installation()
    named = await issues.one(installation, Path.cwd(), issue, manner.connection)
    await tell_notices(installation, await named.sync.frozen())
    if manner.dry_run:
        return await print_dry_run(installation, [named.request], json=manner.json, many=False)
    d, is_new = await issues.delegate(named, key=key, again=manner.again)
    if not is_new:
        notice(
            f"This issue was already delegated as {d.id}, so nothing new starts. Once that ends, --again does."
        )
    return await follow_and_present(
        installation, d, json=manner.json, detach=manner.detach, timeout=manner.timeout
    )


async def run_label(label: str, budget: float | None, max_unreviewed: int | None, manner: Manner) -> int:
    installation = Installation()
    sync = await issues.sync_for(installation, Path.cwd())
    found = await issues.labelled(sync, label, manner.connection)
    await tell_notices(installation, await sync.frozen())
    if manner.dry_run:
        return await print_dry_run(
            installation, [each.request for each in found], json=manner.json, many=True
        )
    members, left_out = await issues.delegate_all(
        found, label, Terms(budget, max_unreviewed), again=manner.again
    )
    for words in left_out:
        notice(words)
    return await follow_batch(
        installation, members, json=manner.json, detach=manner.detach, timeout=manner.timeout
    )
