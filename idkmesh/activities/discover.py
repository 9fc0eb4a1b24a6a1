"""Step 5: collect what a run made: a change, acceptance tests, a plan or an answer.

Later steps do not depend on which driver made it.
"""

import asyncio

from temporalio import activity

from idkmesh.activities import manifests
from idkmesh.activities.worker import WorkerActivities
from idkmesh.connectors.work import commit_on_base
from idkmesh.domain.acceptance import MAX_FILE_BYTES, AcceptanceFile
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.codes import Duty, FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.evidence import Names, clipped
from idkmesh.domain.jobs import Discovery, Dispatch, RunJob
from idkmesh.domain.observation import MAX_ANSWER_BYTES, Failed, Remains
from idkmesh.domain.signed import Signed
from idkmesh.execution.bundles import load_bundle, store_bundle
from idkmesh.execution.git.entries import EXECUTABLE, FILE
from idkmesh.execution.git.rewording import message_of
from idkmesh.execution.host import Host
from idkmesh.execution.output import tail
from idkmesh.execution.parts import split_into_parts
from idkmesh.policy.commit_message import MAX_CHARACTERS, message_for, written_by_agent
from idkmesh.policy.verdicts.written_tests import acceptance_paths
from idkmesh.store.keys import Identity

_PRINTED_BYTES = 2000


class DiscoverActivities(WorkerActivities):
    """The activity that collects a finished run's work, and reads it according to the kind of run."""

    @activity.defn
    async def discover(self, signed: Signed[RunJob]) -> Signed[Discovery]:
        async with self.working_on(signed) as job:
            dispatch = job.dispatch
            try:
                remains = await (
                    _submitted(self.host, dispatch)
                    if dispatch.is_submission
                    else self.agent(dispatch).collect(dispatch)
                )
            except UsageError as error:
                found = Discovery(delegation=job.delegation, run=dispatch.run, obstacle=str(error))
            else:
                read = _answer if dispatch.is_question else _READERS[dispatch.duty]
                found = await read(self.host, dispatch, remains)
            return self.keys.sign(Identity.CONNECTOR, found)


async def _change(host: Host, dispatch: Dispatch, remains: Remains) -> Discovery:
    """Give the change its commit message, and one commit for each part if it was merged from parts."""
    if not (work := remains.work):
        return await _discovery(host, dispatch, remains)
    if dispatch.is_submission or work.pull_request:
        message = await _message_of(host, dispatch, work.commit)
    else:
        message = message_for(dispatch, written_by_agent(remains.summary, remains.committed))
        if message != message_for(dispatch) and (
            commit := await commit_on_base(host, dispatch, work.commit, message)
        ):
            work, remains = await _with_commit(host, dispatch, remains, commit)
    if dispatch.parts and not work.pull_request:
        commit = await split_into_parts(host, dispatch.source, dispatch.parts, work.commit)
        if commit != work.commit:
            work, remains = await _with_commit(host, dispatch, remains, commit)
        message = await _message_of(host, dispatch, work.commit)
    return await _discovery(host, dispatch, remains, message.strip())


async def _tests(host: Host, dispatch: Dispatch, remains: Remains) -> Discovery:
    """Store each test file that the writer of acceptance tests added."""
    found = await _discovery(host, dispatch, remains)
    if not found.manifest:
        return found
    mirror, commit = host.mirror(dispatch.source), found.manifest.candidate.commit
    added = (
        each.path
        for each in await mirror.changes(found.manifest.base, commit)
        if each.status == "added" and each.new_mode in (FILE, EXECUTABLE) and each.size <= MAX_FILE_BYTES
    )
    files = []
    for path, content in (await mirror.read_files(commit, acceptance_paths(added))).items():
        digest = await asyncio.to_thread(host.artifacts.put, content)
        files.append(AcceptanceFile(path=path, digest=digest))
    return found.model_copy(update={"tests": tuple(files)})


async def _plan(host: Host, dispatch: Dispatch, remains: Remains) -> Discovery:
    """Keep a planner's plan, and drop its files."""
    # An agent that runs elsewhere has no file for its plan, so its closing words may be the plan.
    plan = remains.plan or (remains.summary if '"steps"' in (remains.summary or "") else None)
    logs = tuple(each for each in remains.artifacts if each.kind != "bundle")
    kept = remains.model_copy(update={"work": None, "refusal": None, "artifacts": logs, "plan": plan})
    return await _discovery(host, dispatch, kept)


async def _answer(host: Host, dispatch: Dispatch, remains: Remains) -> Discovery:
    """Keep the agent's closing words, or else the end of its log, as the answer to a question. Drop its files."""
    answer = remains.summary or await _printed(host, remains, MAX_ANSWER_BYTES) or None
    logs = tuple(each for each in remains.artifacts if each.kind == "log")
    discarded = {"work": None, "refusal": None, "left_out": Names(), "committed": None}
    kept = remains.model_copy(update={**discarded, "artifacts": logs, "summary": answer})
    return await _discovery(host, dispatch, kept)


_READERS = {Duty.CHANGE: _change, Duty.TESTS: _tests, Duty.PLAN: _plan}


async def _discovery(
    host: Host, dispatch: Dispatch, remains: Remains, message: str | None = None
) -> Discovery:
    """The report on a run, with a manifest if the run changed files, and otherwise with a failure.

    A plan or an answer in `remains` takes precedence over that failure when the report is recorded.
    """
    manifest = remains.work and await manifests.describe(host, dispatch, remains.work, remains, message)
    failure = None if manifest else remains.refusal or await _nothing_changed(host, dispatch, remains)
    return Discovery(
        delegation=dispatch.delegation, run=dispatch.run, manifest=manifest, failure=failure, remains=remains
    )


async def _nothing_changed(host: Host, dispatch: Dispatch, remains: Remains) -> Failed:
    detail = "The agent gave no answer" if dispatch.is_question else "The agent ended, but changed nothing"
    if remains.left_out.count:
        detail += f" that a commit can hold. Left out: {', '.join(remains.left_out.listed())}"
    printed = await _printed(host, remains, _PRINTED_BYTES)
    return Failed(code=FailureCode.CANDIDATE_MISSING, detail=detail, output=printed)


async def _with_commit(
    host: Host, dispatch: Dispatch, remains: Remains, commit: str
) -> tuple[CandidateReference, Remains]:
    """Store a rewritten commit as the run's work, in place of the bundle that the driver stored."""
    work, bundle = await store_bundle(host, dispatch.source, commit, dispatch.run)
    others = (each for each in remains.artifacts if each.kind != bundle.kind)
    return work, remains.model_copy(update={"work": work, "artifacts": (*others, bundle)})


async def _message_of(host: Host, dispatch: Dispatch, commit: str) -> str:
    found = await message_of(host.mirror(dispatch.source).objects, commit)
    return clipped(found, 4 * MAX_CHARACTERS)


async def _printed(host: Host, remains: Remains, limit: int) -> str:
    """The end of the run's log."""
    if not (log := next((each for each in remains.artifacts if each.kind == "log"), None)):
        return ""
    return clipped(tail(await asyncio.to_thread(host.artifacts.path, log.digest), limit), limit).strip()


async def _submitted(host: Host, dispatch: Dispatch) -> Remains:
    assert dispatch.start_from
    try:
        commit = await load_bundle(host, dispatch.source, dispatch.start_from)
    except IdkmeshError as error:
        return Remains(refusal=Failed(code=FailureCode.RESULT_NORMALIZATION_ERROR, detail=str(error)))
    work, bundle = await store_bundle(host, dispatch.source, commit, dispatch.run)
    origin = {"type": dispatch.start_from.type, "pull_request": dispatch.start_from.pull_request}
    return Remains(work=work.model_copy(update=origin), artifacts=(bundle,))
