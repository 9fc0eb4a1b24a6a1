"""Turning what the user typed into a request with a fixed base commit and policy."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from idkmesh.domain.acceptance import AcceptanceTests
from idkmesh.domain.checks import HOW_TO_ADD_A_CHECK
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Integrated
from idkmesh.domain.plans import PlanRequest
from idkmesh.domain.project import PROJECT_FILE, ProjectPolicy
from idkmesh.domain.request import Request
from idkmesh.domain.states import ENDED_STATES, State
from idkmesh.domain.work import Author, Source, WorkUnit
from idkmesh.execution.base_sharing import share_base
from idkmesh.execution.bundles import store_bundle
from idkmesh.execution.git import Repository
from idkmesh.execution.git.process import GitFailed
from idkmesh.execution.grants import project_of
from idkmesh.service.delegations import acceptance_files
from idkmesh.service.delegations.merges import notice_merge
from idkmesh.service.installation import Installation
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.config import read_project_policy
from idkmesh.util.aio import gather_or_cancel


@dataclass(frozen=True, kw_only=True)
class SourceSpec:
    """The repository and base commit of a task, as the user named them."""

    folder: Path
    base: str | None = None
    include_dirty: bool = False
    after: str | None = None
    accept_files: tuple[Path, ...] = ()
    """Acceptance tests in the work tree."""
    accept_contents: Mapping[str, bytes] = field(default_factory=dict)
    """Acceptance tests that were sent, by their paths in the repository."""


@dataclass(frozen=True)
class PinnedSource:
    """A task's resolved base commit and policy, with the notices to show the user."""

    repository: Repository
    source: Source
    policy: ProjectPolicy
    warnings: list[str]
    after: str | None = None
    leaves_changes_out: bool = False
    acceptance: AcceptanceTests | None = None

    async def with_acceptance(self, artifacts: Artifacts, contents: Mapping[str, bytes]) -> "PinnedSource":
        tests = await acceptance_files.store(artifacts, self.repository, self.source.base, contents)
        return replace(self, acceptance=tests)

    async def notices(self) -> list[str]:
        return [*await self.about_uncommitted_changes(), *self.warnings]

    async def about_uncommitted_changes(self) -> list[str]:
        """A notice if uncommitted changes are left out. Separate from `pin_source`, as it is slow in a large tree."""
        with suppress(GitFailed):  # The task needs only a commit, so a broken work tree is no error.
            hidden = [file.path for file in self.acceptance.files] if self.acceptance else []
            if self.leaves_changes_out and await self.repository.is_dirty([PROJECT_FILE, *hidden]):
                return ["Your uncommitted changes are left out. Commit them, or add --include-dirty."]
        return []


async def pin_source(installation: Installation, spec: SourceSpec) -> PinnedSource:
    if spec.base and spec.include_dirty:
        raise UsageError("--include-dirty builds on HEAD, so it cannot go with --base. Drop one of them.")
    repository, ref = await Repository.find(spec.folder), spec.base or "HEAD"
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
        folder=_subfolder(repository, spec.folder),
        author=identity and Author(name=identity.name, email=identity.email),
    )
    hidden = {**spec.accept_contents, **acceptance_files.read_files(repository.root, spec.accept_files)}
    acceptance = (
        await acceptance_files.store(installation.artifacts, repository, base, hidden) if hidden else None
    )
    if spec.include_dirty:
        with_changes = await installation.registry.host.mirror(source).import_dirty(repository, base, hidden)
        if with_changes != base:
            bundle, _ = await store_bundle(installation.registry.host, source, with_changes, "a person")
            source = source.model_copy(
                update={"base": with_changes, "is_uncommitted": True, "uncommitted": bundle}
            )
    unchecked = f"{PROJECT_FILE} has no checks, so no change can be verified. {HOW_TO_ADD_A_CHECK}."
    after = None if spec.after is None else await _predecessor(installation, repository, source, spec.after)
    return PinnedSource(
        repository,
        source,
        policy,
        [] if policy.checks else [unchecked],
        after,
        leaves_changes_out=not (spec.base or spec.include_dirty),
        acceptance=acceptance,
    )


def _subfolder(repository: Repository, folder: Path) -> str | None:
    root, folder = repository.root.resolve(), folder.resolve()
    is_below = root in folder.parents and str(folder).isprintable()
    return folder.relative_to(root).as_posix() if is_below else None


async def import_base(installation: Installation, pinned: PinnedSource) -> None:
    """Copy the base into the mirror, and in a cluster to the shared storage."""
    host = installation.registry.host
    await host.mirror(pinned.source).import_commit(pinned.repository, pinned.source.base)
    await share_base(host, pinned.source)


def request_for(
    installation: Installation,
    work: WorkUnit,
    pinned: PinnedSource,
    *,
    connection: str | None = None,
    ignore_failing: bool = False,
    plan: PlanRequest | None = None,
) -> Request:
    if connection is not None:
        installation.registry.driver(connection)
    return Request(
        work=work.model_copy(update={"source": pinned.source}),
        policy=pinned.policy,
        connection=connection,
        ignore_failing=ignore_failing,
        after=pinned.after,
        plan=plan,
        acceptance=pinned.acceptance,
    )


async def _predecessor(
    installation: Installation, repository: Repository, source: Source, prefix: str
) -> str | None:
    """The id of the delegation that `--after` names, or None if the base already contains its merged result."""
    d = await notice_merge(installation, installation.find(prefix))
    if d.source.project != source.project:
        raise UsageError(f"{d.id} belongs to {d.source.repository}. Run a task that builds on it there.")
    if d.state in ENDED_STATES - {State.INTEGRATED}:
        raise Refused(f"{d.id} is {d.state}, so there is no result to build on. Drop --after.")
    for merge in (entry.event() for entry in installation.ledger.entries(d.id)):
        if isinstance(merge, Integrated) and await repository.reaches(source.base, merge.tip):
            return None
    return d.id
