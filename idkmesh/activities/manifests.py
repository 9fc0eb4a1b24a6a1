"""Describing a candidate for the verifier and for a person: its diff, its size and what it leaves out."""

import asyncio
import json
from pathlib import Path

from idkmesh.domain.candidate import CandidateReference, ChangedFile, DiffSummary, ResultManifest
from idkmesh.domain.evidence import Names
from idkmesh.domain.jobs import SUBMITTED, Dispatch
from idkmesh.domain.observation import Remains
from idkmesh.execution.bundles import load_bundle, scratch
from idkmesh.execution.git import FileChange
from idkmesh.execution.git.entries import SUBMODULE
from idkmesh.execution.host import Host
from idkmesh.execution.parts import merger_of
from idkmesh.policy.verdicts.file_roles import is_test_file
from idkmesh.store.keys import Identity
from idkmesh.util.aio import gather_or_cancel

LISTED_FILES = 100


async def describe(
    host: Host, dispatch: Dispatch, candidate: CandidateReference, remains: Remains, message: str | None
) -> ResultManifest | None:
    """The manifest of a run's work, with its diff stored as an artifact. None if the work changes nothing."""
    base = dispatch.source.base
    mirror = host.mirror(dispatch.source)
    earlier = dispatch.earlier_steps
    start = await load_bundle(host, dispatch.source, earlier) if earlier else base
    with scratch(host) as folder:
        diff, paths = Path(folder, "diff"), Path(folder, "paths")
        changes, _ = await gather_or_cancel(
            mirror.changes(start, candidate.commit), mirror.write_diff(start, candidate.commit, diff)
        )
        if not changes:
            return None
        paths.write_text(json.dumps([path for c in changes for path in (c.old_path, c.path) if path]))
        attested = await gather_or_cancel(
            *(
                asyncio.to_thread(
                    host.artifacts.attest,
                    file,
                    kind=file.name,
                    producer=Identity.CONNECTOR,
                    revision=candidate.commit,
                )
                for file in (diff, paths)
            )
        )
    return ResultManifest(
        work_unit=dispatch.work_unit,
        run=dispatch.run,
        worker=SUBMITTED if dispatch.is_submission else f"{dispatch.connection} ({dispatch.implementation})",
        base=base,
        candidate=candidate,
        summary=_summary(changes),
        rewritten_tests=await _rewritten_tests(host, dispatch, candidate.commit),
        artifacts=(*remains.artifacts, *attested),
        left_out=(*remains.left_out.listed(), *_nested_repositories(changes)),
        message=message,
    )


async def _rewritten_tests(host: Host, dispatch: Dispatch, commit: str) -> tuple[str, ...]:
    """The test files that earlier steps or parts wrote, and from which `commit` takes lines away.

    The verifier protects only the base's tests, so a person must be told of these edits.
    """
    source, mirror = dispatch.source, host.mirror(dispatch.source)
    if dispatch.earlier_steps:
        before = await load_bundle(host, source, dispatch.earlier_steps)
    elif dispatch.parts and not dispatch.is_submission:
        merger = await merger_of(host, source, dispatch.parts)
        before = await merger.merge_without_markers([part.key for part in dispatch.parts], commit)
    else:
        return ()
    written = {each.path for each in await mirror.changes(source.base, before) if is_test_file(each.path)}
    changes = await mirror.changes(before, commit) if written else []
    return Names.of(written & {each.old_path or each.path for each in changes if each.deleted}).listed()


def _nested_repositories(changes: list[FileChange]) -> tuple[str, ...]:
    """List the nested git repositories in the change. `git add` stores only a commit id for each, and no files."""
    if any(change.path == ".gitmodules" for change in changes):
        return ()
    added = [each.path for each in changes if each.new_mode == SUBMODULE and each.old_mode != SUBMODULE]
    return Names.of(
        [f"{path}/ (a nested repository: its commit id is stored, its files are not)" for path in added]
    ).listed()


def _summary(changes: list[FileChange]) -> DiffSummary:
    return DiffSummary(
        files=len(changes),
        added=sum(change.added for change in changes),
        deleted=sum(change.deleted for change in changes),
        listed=tuple(
            ChangedFile.model_validate(change, from_attributes=True) for change in changes[:LISTED_FILES]
        ),
    )
