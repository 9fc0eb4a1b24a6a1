"""How any driver turns the files that a run left into a commit, and its output into an artifact."""

import asyncio
import errno
import os
from pathlib import Path

from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import clipped
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.observation import MAX_ANSWER_BYTES, MAX_SUMMARY_BYTES
from idkmesh.execution.bundles import store_bundle
from idkmesh.execution.git import GitUser
from idkmesh.execution.git.commit_checks import apply_attributes
from idkmesh.execution.git.commits import write_commit
from idkmesh.execution.host import Host
from idkmesh.policy.commit_message import message_for


def closing_words(dispatch: Dispatch, words: str) -> str | None:
    """An agent's last message, cut to the size that is stored."""
    return clipped(words, MAX_ANSWER_BYTES if dispatch.is_question else MAX_SUMMARY_BYTES).strip() or None


def commit_author(dispatch: Dispatch) -> GitUser | None:
    author = dispatch.source.author
    return GitUser(author.name, author.email) if author else None


async def commit_on_base(host: Host, dispatch: Dispatch, files: str, message: str) -> str | None:
    """Commit the tree of the commit `files` directly on the base. None if that tree equals the base's.

    The author and time come from the dispatch, so repeating the call gives the same commit id.
    """
    return await write_commit(
        host.mirror(dispatch.source).objects,
        {},
        start=files,
        parent=dispatch.source.base,
        message=message,
        author=commit_author(dispatch),
        time=int(dispatch.dispatched_at.timestamp()),
    )


async def adopt(
    host: Host, dispatch: Dispatch, files: str
) -> tuple[CandidateReference | None, tuple[Attestation, ...]]:
    """Store the tree of the commit `files` as a candidate's bundle, dropping the agent's own commits and authors."""
    files = await apply_attributes(host.mirror(dispatch.source).objects, dispatch.source.base, files)
    if not (commit := await commit_on_base(host, dispatch, files, message_for(dispatch))):
        return None, ()
    work, attested = await store_bundle(host, dispatch.source, commit, dispatch.run)
    return work, (attested,)


async def attest_log(
    host: Host, dispatch: Dispatch, log: Path, worker: str, result: str | None
) -> Attestation:
    """Store a run's log as an artifact."""
    return await asyncio.to_thread(
        host.artifacts.attest,
        log,
        kind="log",
        producer=dispatch.run,
        revision=dispatch.start_from.commit if dispatch.start_from else dispatch.source.base,
        command=f"{worker} of the connection {dispatch.connection}",
        result=result,
    )


def is_full_disk(error: IdkmeshError) -> bool:
    """Whether a full disk caused the error. The agent's files are then not at fault, so collection is retried."""
    return os.strerror(errno.ENOSPC) in str(error)
