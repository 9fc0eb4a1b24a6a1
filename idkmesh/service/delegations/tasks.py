"""From what a person typed to a frozen request."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.checks import HOW_TO_ADD_A_CHECK
from idkmesh.domain.delegation import Request
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Integrated
from idkmesh.domain.project import PROJECT_FILE, ProjectPolicy
from idkmesh.domain.states import ENDED_STATES, State
from idkmesh.domain.work import Author, Source, WorkUnit
from idkmesh.execution.bundles import store_bundle
from idkmesh.execution.git import Repository
from idkmesh.execution.git.process import GitFailed
from idkmesh.execution.grants import project_of
from idkmesh.service.delegations.merges import notice_merge
from idkmesh.service.installation import Installation
from idkmesh.store.config import read_project_policy
from idkmesh.util.aio import gather_or_cancel


@dataclass(frozen=True, kw_only=True)
class SourceSpec:
    """Which repository, and which commit of it."""

    folder: Path
    base: str | None = None
    include_dirty: bool = False
    after: str | None = None


@dataclass(frozen=True)
class PinnedSource:
    repository: Repository
    source: Source
    policy: ProjectPolicy
    remarks: list[str]
    after: str | None = None
    leaves_changes_out: bool = False

    async def notices(self) -> list[str]:
        return [*await self.about_uncommitted_changes(), *self.remarks]

    async def about_uncommitted_changes(self) -> list[str]:
        """Looking for them takes a while in a large repository, so freezing does not wait for it."""
        with suppress(GitFailed):  # The task builds on a commit, whatever state the work tree is in.
            if self.leaves_changes_out and await self.repository.is_dirty([PROJECT_FILE]):
                return ["Your uncommitted changes are left out. Commit them, or add --include-dirty."]
        return []


async def pin_source(installation: Installation, place: SourceSpec) -> PinnedSource:
    if place.base and place.include_dirty:
        raise UsageError("--include-dirty builds on HEAD, so it cannot go with --base. Drop one of them.")
    repository, ref = await Repository.find(place.folder), place.base or "HEAD"
    if installation.home.root == repository.root:
        raise UsageError("IDKMESH_HOME is this repository's own folder. Set it to a folder of its own.")
    installation.home.hide_from_git()
    policy = read_project_policy(repository.root)
    base, branch, identity = await gather_or_cancel(
        repository.resolve(ref),
        repository.branch_of(ref),
        repository.identity(),
    )
    source = Source(
        repository=str(repository.root),
        project=project_of(repository.git_dir),
        base=base,
        branch=branch,
        author=identity and Author(name=identity.name, email=identity.email),
    )
    if place.include_dirty:
        with_changes = await installation.registry.host.mirror(source).import_dirty(repository, base)
        if with_changes != base:
            bundle, _ = await store_bundle(installation.registry.host, source, with_changes, "a person")
            source = source.model_copy(
                update={"base": with_changes, "is_uncommitted": True, "uncommitted": bundle}
            )
    unchecked = f"{PROJECT_FILE} has no checks, so no change can be verified. {HOW_TO_ADD_A_CHECK}."
    after = None if place.after is None else await _predecessor(installation, repository, source, place.after)
    return PinnedSource(
        repository,
        source,
        policy,
        [] if policy.checks else [unchecked],
        after,
        leaves_changes_out=not (place.base or place.include_dirty),
    )


def request_for(
    installation: Installation,
    work: WorkUnit,
    frozen: PinnedSource,
    *,
    connection: str | None = None,
    ignore_failing: bool = False,
) -> Request:
    if connection is not None:
        installation.registry.driver(connection)
    return Request(
        work=work.model_copy(update={"source": frozen.source}),
        policy=frozen.policy,
        connection=connection,
        ignore_failing=ignore_failing,
        after=frozen.after,
    )


async def _predecessor(
    installation: Installation, repository: Repository, source: Source, prefix: str
) -> str | None:
    """None if the base has its result already."""
    d = await notice_merge(installation, installation.find(prefix))
    if d.source.project != source.project:
        raise UsageError(f"{d.id} belongs to {d.source.repository}. Run a task that builds on it there.")
    if d.state in ENDED_STATES - {State.INTEGRATED}:
        raise Refused(f"{d.id} is {d.state}, so there is no result to build on. Drop --after.")
    for merge in (entry.event() for entry in installation.ledger.entries(d.id)):
        if isinstance(merge, Integrated) and await repository.reaches(source.base, merge.tip):
            return None
    return d.id
