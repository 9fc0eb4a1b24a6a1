"""Working on a candidate by hand: checking it out, submitting edits, and moving it to a newer base."""

from contextlib import suppress
from pathlib import Path

from idkmesh.connectors.ensure_base import ensure_base
from idkmesh.connectors.registry import Registry
from idkmesh.connectors.work import commit_on_base
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused, UsageError
from idkmesh.domain.events import Checkpointed
from idkmesh.domain.project import PROJECT_FILE
from idkmesh.domain.run import Run
from idkmesh.domain.signed import Submission
from idkmesh.domain.states import State
from idkmesh.execution.base_sharing import share_base
from idkmesh.execution.bundles import load_bundle, store_bundle
from idkmesh.execution.git import Repository, rebasing
from idkmesh.execution.git.commit_checks import apply_attributes
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.patches import apply_patch
from idkmesh.policy.commit_message import message_for
from idkmesh.service.delegations.merges import base_dropped, notice_merge, target_of
from idkmesh.service.delegations.views import diff_file, numbered_run
from idkmesh.service.installation import Installation
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.ledger import Ledger

MAX_CONFLICTS_NAMED = 100


def _find_work(
    ledger: Ledger, d: Delegation, number: int | None, checkpoint: str | None
) -> tuple[Run, CandidateReference]:
    runs = d.runs if number is None else [numbered_run(d, number)]
    if checkpoint:
        events = (entry.event() for entry in ledger.entries(d.id))
        taken = [(d.run(event.run), event.checkpoint) for event in events if isinstance(event, Checkpointed)]
        taken += [(run, run.checkpoint) for run in d.runs if run.checkpoint]
        found = [(run, work) for run, work in taken if run in runs and work.commit.startswith(checkpoint)]
    else:
        found = [(run, run.candidate) for run in runs if run.candidate] or [
            (run, run.checkpoint) for run in runs if run.checkpoint
        ]
    if not found:
        raise Refused(f"{d.id} has no such candidate or checkpoint. `idkmesh events {d.id}` lists them.")
    return found[-1]


async def _local_clone(d: Delegation) -> Repository:
    """The user's clone. A delegation from an issue has no local path, so the current folder's clone is used."""
    return await Repository.find(Path.cwd() if d.source.hosted else Path(d.source.repository))


async def _target(registry: Registry, d: Delegation) -> tuple[Repository, str, str] | None:
    if not d.source.hosted:
        return await target_of(d)
    from idkmesh.service.forge import sources

    return await sources.target_of(registry, d)


async def checkout(
    ledger: Ledger,
    registry: Registry,
    d: Delegation,
    folder: Path,
    number: int | None,
    checkpoint: str | None,
) -> str:
    """Check a candidate or checkpoint out in a new work tree of the user's repository. Returns the commit."""
    run, work = _find_work(ledger, d, number, checkpoint)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not an empty folder. Name a new one.")
    host, repository = registry.host, await _local_clone(d)
    await ensure_base(registry, run.source)
    commit = await load_bundle(host, run.source, work)
    await rebasing.add_worktree(host.mirror(d.source), repository, commit, folder.absolute())
    return commit


async def _submission(
    registry: Registry, d: Delegation, base: str, commit: str, conflicts: tuple[str, ...] = ()
) -> Submission:
    source = d.source.model_copy(update={"base": base})
    mirror = registry.host.mirror(source)
    commit = await rebasing.without_hidden_files(
        mirror, base, await apply_attributes(mirror.objects, base, commit)
    )
    await share_base(registry.host, source)
    work, _ = await store_bundle(registry.host, source, commit, "a person")
    return Submission(base=base, work=work, conflicts=conflicts[:MAX_CONFLICTS_NAMED])


async def _newest_base_of(registry: Registry, d: Delegation, commit: str) -> str | None:
    """The newest of the delegation's bases that is an ancestor of `commit`.

    A delegation has several bases after a refresh, and the user may have checked out a candidate from before
    it.
    """
    host = registry.host
    for source in {each.base: each for each in (d.source, *(run.source for run in d.runs[::-1]))}.values():
        await ensure_base(registry, source)
        if await rebasing.is_ancestor(host.mirror(source), source.base, commit):
            return source.base
    return None


async def own_edits(
    registry: Registry, d: Delegation, folder: Path, ref: str, *, include_dirty: bool
) -> Submission:
    """Make a submission from the user's edits. `ref` is a commit of `folder`'s repository, or a work tree's path."""
    if (folder / ref / ".git").exists():
        folder, ref = folder / ref, "HEAD"
    repository, mirror = await Repository.find(folder), registry.host.mirror(d.source)
    commit, dirty = await repository.resolve(ref), ref == "HEAD" and await repository.is_dirty([PROJECT_FILE])
    if dirty and not include_dirty:
        raise UsageError(f"{repository.root} has uncommitted changes. Commit them, or add --include-dirty.")
    target = await _target(registry, d)
    bases = {d.source.base, *(run.source.base for run in d.runs), *(target[2:] if target else ())}
    await rebasing.refuse_oversized(
        ChangeLimits.of(d.policy.policy), repository, commit, bases, with_dirty=dirty
    )
    await mirror.import_commit(repository, commit)
    if not (base := await _newest_base_of(registry, d, commit)):
        raise Refused(
            f"{ref} does not build on {d.id}'s base {d.source.base[:12]}. "
            f"Start from `idkmesh checkout {d.id} DIR`."
        )
    # If the user merged the target branch in, the merge base becomes the new base, so that those commits are not
    # counted as part of the change.
    if target:
        await mirror.import_commit(target[0], target[2])
        shared = await rebasing.merge_base(mirror, target[2], commit)
        if shared and shared != commit and await rebasing.is_ancestor(mirror, base, shared):
            await mirror.import_commit(repository, base := shared)
    if dirty:
        commit = await mirror.import_dirty(repository, commit)
    if await mirror.tree_of(commit) == await mirror.tree_of(base):
        raise Refused(f"{ref} changes nothing against the base. Name the commit that has your edits.")
    return await _submission(registry, d, base, commit)


async def with_acceptance_tests(installation: Installation, d: Delegation) -> Submission | None:
    """The candidate with its passing acceptance tests added. None if there are none to add."""
    run, host = d.candidate_run, installation.registry.host
    if not run or not run.candidate or not run.addable_tests:
        return None
    await ensure_base(installation.registry, run.source)
    files = {file.path: installation.artifacts.read(file.digest) for file in run.addable_tests}
    joined = await host.mirror(run.source).graft(await load_bundle(host, run.source, run.candidate), files)
    commit = await commit_on_base(host, run.dispatch, joined, run.commit_message or message_for(run.dispatch))
    return await _submission(installation.registry, d, run.source.base, commit or joined)


async def _from_diff(artifacts: Artifacts, registry: Registry, d: Delegation, base: str) -> str | None:
    """Apply the candidate's stored diff to `base`. Used when the old base is gone, since a bundle needs its base."""
    host, (run, diff) = registry.host, diff_file(artifacts, d)
    files = await apply_patch(host.mirror(d.source).objects, base, diff.read_bytes(), d.policy.policy)
    moved = run.dispatch.model_copy(update={"source": run.source.model_copy(update={"base": base})})
    return await commit_on_base(host, moved, files, run.commit_message or message_for(moved))


async def on_newer_base(installation: Installation, d: Delegation, ref: str | None) -> Submission | None:
    """Rebase the candidate on `ref`, or on the tip of its target branch. None if it is already on that base."""
    run, host = d.candidate_run, installation.registry.host
    if not run or not run.candidate:
        raise Refused(f"{d.id} has no candidate to move. See `idkmesh show {d.id}`.")
    if ref and d.source.hosted:
        raise UsageError("An issue's base is the tip of its branch on the forge. Drop --base.")
    target, mirror = None if ref else await _target(installation.registry, d), host.mirror(d.source)
    repository = target[0] if target else await _local_clone(d)
    base = target[2] if target else await repository.resolve(ref or "HEAD")
    with suppress(IdkmeshError):  # A base that is gone everywhere is handled below.
        await ensure_base(installation.registry, run.source)
    await mirror.import_commit(repository, base)
    has_old_base = await mirror.has(run.source.base)
    is_automatic = not (ref or d.source.hosted) and has_old_base and not await base_dropped(installation, d)
    # The base can be ahead of the branch, if it includes uncommitted changes or the result of an `--after` task.
    # Then there is nothing newer to move to.
    if base == run.source.base or (
        is_automatic and await rebasing.is_ancestor(mirror, base, run.source.base)
    ):
        return None
    if (
        is_automatic
        and d.request.after
        and (await notice_merge(installation, installation.ledger.get(d.request.after))).state
        is not State.INTEGRATED
    ):
        raise Refused(f"{d.id} builds on {d.request.after}, which is not merged yet. Merge that first.")
    if has_old_base:
        candidate = await load_bundle(host, run.source, run.candidate)
        commit, conflicts = await rebasing.rebase(mirror, candidate, run.source.base, base)
    else:
        commit, conflicts = await _from_diff(installation.artifacts, installation.registry, d, base), ()
    if not commit:
        raise Refused(f"The newer base already has this change. Close it with `idkmesh reject {d.id}`.")
    return await _submission(installation.registry, d, base, commit, conflicts)
