"""An issue's base and policy: the default branch as it is now, with no checkout."""

from dataclasses import replace
from pathlib import Path

from idkmesh.connectors.github import agent_pull_requests, large_files
from idkmesh.connectors.github.remote import Remote
from idkmesh.connectors.github.repo import Repo
from idkmesh.domain.delegation import Delegation, Request
from idkmesh.domain.errors import UsageError
from idkmesh.domain.hosted import Hosted
from idkmesh.domain.project import PROJECT_FILE
from idkmesh.domain.work import Source, WorkUnit
from idkmesh.execution.bundles import scratch
from idkmesh.execution.git import Repository
from idkmesh.service.installation import Installation
from idkmesh.service.tasks import Frozen, request_for
from idkmesh.store.config import read_project_policy


async def freeze(repo: Repo, connection: str) -> Frozen:
    remote = Remote(repo)
    branch, base = await remote.default_branch()
    with scratch(repo.host) as folder:
        Path(folder, PROJECT_FILE).write_bytes(await remote.read(base, PROJECT_FILE))
        try:
            policy = read_project_policy(Path(folder))
        except UsageError as error:
            raise UsageError(str(error).replace(f"{folder}/", f"{repo.name}, branch {branch}: ")) from None
    hosted = Hosted(connection=connection, name=repo.name, drafts=repo.driver.publish == "draft")
    source = Source(repository=repo.url, project=repo.project, base=base, branch=branch, hosted=hosted)
    unchecked = f"{PROJECT_FILE} on {branch} has no checks, so no change can be verified. Push one that has."
    return Frozen(remote.repository, source, policy, [] if policy.checks else [unchecked])


async def repo_of(installation: Installation, d: Delegation) -> Repo:
    registry = installation.registry
    return await agent_pull_requests.repository_of(registry.host, registry.drivers, d.source)


async def freeze_again(installation: Installation, d: Delegation) -> Frozen:
    assert d.source.hosted
    return await freeze(await repo_of(installation, d), d.source.hosted.connection)


async def target_of(installation: Installation, d: Delegation) -> tuple[Repository, str, str]:
    """Our clone, the branch that the delegation is for, and its tip."""
    assert d.source.branch
    repo = await repo_of(installation, d)
    tip = await Remote(repo).fetch_branch(d.source.branch)
    await import_base(repo, d.source.model_copy(update={"base": tip}))
    return Remote(repo).repository, d.source.branch, tip


async def import_base(repo: Repo, source: Source) -> None:
    """The fetched base goes into the mirror, with its submodules and LFS objects."""
    remote, mirror = Remote(repo), repo.host.mirror(source)
    await remote.fetch_submodules(source.base)
    await mirror.import_commit(remote.repository, source.base)
    await large_files.download(repo, mirror, source.base)


def request_of(
    installation: Installation,
    work: WorkUnit,
    frozen: Frozen,
    *,
    since: tuple[str, int],
    connection: str | None,
) -> Request:
    """What already fails on the base is ignored, so that a red main does not buy round after round."""
    assert frozen.source.hosted
    hosted = frozen.source.hosted.model_copy(update={"since": since[0], "last_comment": since[1]})
    timed = replace(frozen, source=frozen.source.model_copy(update={"hosted": hosted}))
    return request_for(installation, work, timed, connection=connection, ignore_failing=True)
