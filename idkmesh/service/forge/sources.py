"""An issue's base commit and policy, read from the forge's default branch without a checkout."""

from dataclasses import replace
from pathlib import Path

from idkmesh.connectors.forge import lookup
from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.import_base import import_base as import_base
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.connectors.registry import Registry
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import UsageError
from idkmesh.domain.hosted import Hosted
from idkmesh.domain.project import PROJECT_FILE
from idkmesh.domain.request import Request
from idkmesh.domain.work import Source, WorkUnit
from idkmesh.execution.bundles import scratch
from idkmesh.execution.git import Repository
from idkmesh.service.delegations.tasks import PinnedSource, request_for
from idkmesh.service.installation import Installation
from idkmesh.store.config import read_project_policy


async def pin_default_branch(forge: Forge, connection: str) -> PinnedSource:
    clone = Clone(forge)
    branch, base = await clone.default_branch()
    with scratch(forge.host) as folder:
        Path(folder, PROJECT_FILE).write_bytes(await clone.read(base, PROJECT_FILE))
        try:
            policy = read_project_policy(Path(folder))
        except UsageError as error:
            raise UsageError(str(error).replace(f"{folder}/", f"{forge.name}, branch {branch}: ")) from None
    hosted = Hosted(
        connection=connection,
        name=forge.name,
        forge=forge.driver.driver,
        repository_id=await forge.repository_id(),
        drafts=forge.driver.publish == "draft",
    )
    source = Source(
        repository=forge.url,
        project=forge.project,
        base=base,
        branch=branch,
        hosted=hosted,
        author=await forge.author(),
    )
    unchecked = f"{PROJECT_FILE} on {branch} has no checks, so no change can be verified. Push one that has."
    return PinnedSource(clone.repository, source, policy, [] if policy.checks else [unchecked])


def forge_of(registry: Registry, source: Source) -> Forge:
    assert source.hosted
    return lookup.forge_of(registry.host, registry.drivers, source.hosted)


async def pin_again(registry: Registry, d: Delegation) -> PinnedSource:
    assert d.source.hosted
    return await pin_default_branch(forge_of(registry, d.source), d.source.hosted.connection)


async def target_of(registry: Registry, d: Delegation) -> tuple[Repository, str, str]:
    """Our clone of the forge's repository, the delegation's target branch, and the commit at that branch's tip."""
    assert d.source.branch
    forge = forge_of(registry, d.source)
    tip = await Clone(forge).fetch_branch(d.source.branch)
    await import_base(forge, d.source.model_copy(update={"base": tip}))
    return Clone(forge).repository, d.source.branch, tip


def request_of(
    installation: Installation,
    work: WorkUnit,
    pinned: PinnedSource,
    *,
    since: tuple[str, int],
    connection: str | None,
) -> Request:
    """Build the request for an issue.

    Checks that already fail on the base are ignored, so that a broken main branch causes no retries.
    """
    assert pinned.source.hosted
    hosted = pinned.source.hosted.model_copy(update={"since": since[0], "last_comment": since[1]})
    timed = replace(pinned, source=pinned.source.model_copy(update={"hosted": hosted}))
    return request_for(installation, work, timed, connection=connection, ignore_failing=True)
