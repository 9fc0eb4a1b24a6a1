"""Step 5: collect the candidate. Later steps do not depend on which driver made it."""

import asyncio
import json
from pathlib import Path

from temporalio import activity

from idkmesh.activities import plan_results
from idkmesh.activities.worker import WorkerActivities
from idkmesh.connectors.work import commit_on_base
from idkmesh.domain.acceptance import MAX_FILE_BYTES, AcceptanceFile
from idkmesh.domain.candidate import CandidateReference, ChangedFile, DiffSummary, ResultManifest
from idkmesh.domain.codes import Duty, FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.evidence import Names, clipped
from idkmesh.domain.jobs import SUBMITTED, Discovery, Dispatch, RunJob
from idkmesh.domain.observation import MAX_ANSWER_BYTES, Failed, Remains
from idkmesh.domain.signed import Signed
from idkmesh.execution.bundles import load_bundle, scratch, store_bundle
from idkmesh.execution.git import FileChange
from idkmesh.execution.git.entries import EXECUTABLE, FILE, SUBMODULE
from idkmesh.execution.git.rewording import message_of
from idkmesh.execution.output import tail
from idkmesh.policy.commit_message import MAX_CHARACTERS, message_for, written_by_agent
from idkmesh.policy.verdicts.written_tests import acceptance_paths
from idkmesh.store.keys import Identity
from idkmesh.util.aio import gather_or_cancel

LISTED_FILES = 100
_PRINTED_BYTES = 2000


def _nothing_changed(dispatch: Dispatch, remains: Remains, printed: str) -> Failed:
    detail = "The agent gave no answer" if dispatch.is_question else "The agent ended, but changed nothing"
    if remains.left_out.count:
        detail += f" that a commit can hold. Left out: {', '.join(remains.left_out.listed())}"
    return Failed(code=FailureCode.CANDIDATE_MISSING, detail=detail, output=printed)


class DiscoverActivities(WorkerActivities):
    """The activity that collects a finished run's work, and describes it in a manifest."""

    @activity.defn
    async def discover(self, signed: Signed[RunJob]) -> Signed[Discovery]:
        async with self.working_on(signed) as job:
            dispatch = job.dispatch
            try:
                remains = await (
                    self._submitted(dispatch)
                    if dispatch.is_submission
                    else self.agent(dispatch).collect(dispatch)
                )
            except UsageError as error:
                return self.keys.sign(
                    Identity.CONNECTOR,
                    Discovery(delegation=job.delegation, run=dispatch.run, obstacle=str(error)),
                )
            if dispatch.is_question:
                answer = remains.summary or await self._printed(remains, MAX_ANSWER_BYTES) or None
                logs = tuple(each for each in remains.artifacts if each.kind == "log")
                discarded = {"work": None, "refusal": None, "left_out": Names(), "committed": None}
                remains = remains.model_copy(update={**discarded, "artifacts": logs, "summary": answer})
            remains, message = await self._with_message(dispatch, remains)
            remains = await plan_results.adapted(self.host, dispatch, remains)
            if dispatch.parts and remains.work:
                message = await self._message_of(dispatch, remains.work)
            manifest = (
                await self._normalize(dispatch, remains.work, remains, message) if remains.work else None
            )
            failure = None if manifest else remains.refusal
            if not manifest and not failure:
                failure = _nothing_changed(dispatch, remains, await self._printed(remains, _PRINTED_BYTES))
            found = Discovery(
                delegation=job.delegation,
                run=dispatch.run,
                manifest=manifest,
                failure=failure,
                remains=remains,
                tests=await self._store_tests(manifest, dispatch) if dispatch.duty is Duty.TESTS else (),
            )
            return self.keys.sign(Identity.CONNECTOR, found)

    async def _message_of(self, dispatch: Dispatch, work: CandidateReference) -> str:
        found = await message_of(self.host.mirror(dispatch.source).objects, work.commit)
        return clipped(found, 4 * MAX_CHARACTERS).strip()

    async def _with_message(self, dispatch: Dispatch, remains: Remains) -> tuple[Remains, str | None]:
        """Give the run's commit the agent's message, if it wrote one. Also returns the commit's message."""
        if not remains.work or dispatch.duty is not Duty.CHANGE:
            return remains, None
        if dispatch.is_submission or remains.work.pull_request:
            return remains, await self._message_of(dispatch, remains.work)
        message = message_for(dispatch, written_by_agent(remains.summary, remains.committed))
        if message != message_for(dispatch) and (
            commit := await commit_on_base(self.host, dispatch, remains.work.commit, message)
        ):
            work, bundle = await store_bundle(self.host, dispatch.source, commit, dispatch.run)
            others = (each for each in remains.artifacts if each.kind != bundle.kind)
            remains = remains.model_copy(update={"work": work, "artifacts": (*others, bundle)})
        return remains, message.strip()

    async def _printed(self, remains: Remains, limit: int) -> str:
        """The end of the run's log."""
        if not (log := next((each for each in remains.artifacts if each.kind == "log"), None)):
            return ""
        return clipped(
            tail(await asyncio.to_thread(self.host.artifacts.path, log.digest), limit), limit
        ).strip()

    async def _store_tests(
        self, manifest: ResultManifest | None, dispatch: Dispatch
    ) -> tuple[AcceptanceFile, ...]:
        if not manifest:
            return ()
        mirror, commit = self.host.mirror(dispatch.source), manifest.candidate.commit
        added = (
            each.path
            for each in await mirror.changes(manifest.base, commit)
            if each.status == "added" and each.new_mode in (FILE, EXECUTABLE) and each.size <= MAX_FILE_BYTES
        )
        files = []
        for path, content in (await mirror.read_files(commit, acceptance_paths(added))).items():
            digest = await asyncio.to_thread(self.host.artifacts.put, content)
            files.append(AcceptanceFile(path=path, digest=digest))
        return tuple(files)

    async def _submitted(self, dispatch: Dispatch) -> Remains:
        assert dispatch.start_from
        try:
            commit = await load_bundle(self.host, dispatch.source, dispatch.start_from)
        except IdkmeshError as error:
            return Remains(refusal=Failed(code=FailureCode.RESULT_NORMALIZATION_ERROR, detail=str(error)))
        work, bundle = await store_bundle(self.host, dispatch.source, commit, dispatch.run)
        origin = {"type": dispatch.start_from.type, "pull_request": dispatch.start_from.pull_request}
        return Remains(work=work.model_copy(update=origin), artifacts=(bundle,))

    async def _normalize(
        self, dispatch: Dispatch, candidate: CandidateReference, remains: Remains, message: str | None
    ) -> ResultManifest | None:
        host, base = self.host, dispatch.source.base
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
            worker=SUBMITTED
            if dispatch.is_submission
            else f"{dispatch.connection} ({dispatch.implementation})",
            base=base,
            candidate=candidate,
            summary=_summary(changes),
            rewritten_tests=await plan_results.rewritten_tests(host, dispatch, candidate.commit),
            artifacts=(*remains.artifacts, *attested),
            left_out=(*remains.left_out.listed(), *_nested_repositories(changes)),
            message=message,
        )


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
