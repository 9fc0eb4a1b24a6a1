"""Turns a session's patch or pull request into a candidate. Both are untrusted."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.github import agent_pull_requests
from idkmesh.connectors.jules.branch import StartingBranch
from idkmesh.connectors.jules.folder import Checkpoint, SessionFolder, read, write
from idkmesh.connectors.jules.session_state import SessionState
from idkmesh.connectors.jules.shapes import GitPatch
from idkmesh.connectors.work import adopt, closing_words, is_full_disk
from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.observation import Failed, Remains
from idkmesh.domain.text import one_line
from idkmesh.execution.git.commit_checks import apply_attributes, refuse_borrowed_content
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.patches import apply_patch
from idkmesh.execution.host import Host


@dataclass(frozen=True)
class Collector:
    """Builds the checkpoints and the final result of one session."""

    host: Host
    dispatch: Dispatch
    folder: SessionFolder
    branch: StartingBranch

    async def checkpoint(self, state: SessionState) -> CandidateReference | None:
        """Save the session's newest patch as a checkpoint.

        A session can hang after finishing its work, and `collect` reads only ended sessions, so the work would
        otherwise be lost.
        """
        last, patch = read(self.folder.checkpoint, Checkpoint) or Checkpoint(), state.final_patch
        is_recent = abs(time.time() - last.made_at) < self.dispatch.policy.limits.checkpoint
        if not patch.unidiff_patch or is_recent or patch.fingerprint() == last.patch:
            return last.work
        work = last.work
        with suppress(IdkmeshError):
            work, _ = await self._applied(patch)
        await write(
            self.folder.checkpoint, Checkpoint(patch=patch.fingerprint(), made_at=time.time(), work=work)
        )
        return work

    async def remains(self, state: SessionState, pull_request: str | None) -> Remains:
        """The session's result. Raises if GitHub is unavailable or the disk is full, so that the call is retried."""
        said = state.last("agent", "person")
        words = closing_words(self.dispatch, said.text) if said and said.kind == "agent" else None
        return (await self._files(state, pull_request)).model_copy(
            update={"summary": words, "delivered": state.delivered}
        )

    async def _files(self, state: SessionState, pull_request: str | None) -> Remains:
        dispatch = self.dispatch
        log = await asyncio.to_thread(
            self.host.artifacts.attest,
            self.folder.log,
            kind="log",
            producer=dispatch.run,
            revision=dispatch.start_from.commit if dispatch.start_from else dispatch.source.base,
            command=f"{state.session.name} of the connection {dispatch.connection}",
            result=state.session.state.lower(),
        )
        try:
            if pull_request:
                repo, bases = await self.branch.repo(), (self.branch.name,)
                head, bundle = await agent_pull_requests.confirm_pull_request(
                    repo,
                    dispatch.source,
                    pull_request,
                    producer=dispatch.run,
                    bases=bases,
                    limits=ChangeLimits.of(dispatch.policy.policy),
                )
                objects, base = self.host.mirror(dispatch.source).objects, dispatch.source.base
                await refuse_borrowed_content(objects, head.commit, given={base, await self.branch.commit()})
                if await apply_attributes(objects, base, head.commit) == head.commit:
                    return Remains(work=head, artifacts=(log, bundle), began=True)
                # The pull request's files differ from what `git add` would store, so make a new commit as the
                # candidate.
                work, bundles = await adopt(self.host, dispatch, head.commit)
            else:
                work, bundles = await self._applied(state.final_patch)
        except IdkmeshError as error:
            if isinstance(error, Unavailable) or is_full_disk(error):
                raise
            return Remains(refusal=Failed(code=error.code, detail=str(error)), artifacts=(log,), began=True)
        return Remains(work=work, artifacts=(log, *bundles), began=True)

    async def _applied(self, patch: GitPatch) -> tuple[CandidateReference | None, tuple[Attestation, ...]]:
        if not patch.unidiff_patch.strip():
            return None, ()
        pinned = await self.branch.commit()
        # If the patch names no base commit, require at least that the starting branch has not moved.
        if (base := patch.base_commit_id or await self.branch.tip()) != pinned:
            raise Refused(
                f"Jules worked on {one_line(base, 64)}, and not on the pinned commit {pinned}.",
                FailureCode.RESULT_NORMALIZATION_ERROR,
            )
        objects = self.host.mirror(self.dispatch.source).objects
        files = await apply_patch(objects, pinned, patch.unidiff_patch.encode(), self.dispatch.policy.policy)
        await refuse_borrowed_content(objects, files, given={self.dispatch.source.base, pinned})
        return await adopt(self.host, self.dispatch, files)
