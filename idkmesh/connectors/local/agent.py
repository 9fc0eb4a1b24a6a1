"""The `Agent` for local runs. Its state is on disk, so any worker on the host can take over a run."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from filelock import AsyncFileLock

from idkmesh.connectors.gateway.record import trace_requests
from idkmesh.connectors.local.exit_status import ending_of
from idkmesh.connectors.local.preparation import prepare
from idkmesh.connectors.local.program import ProgramDriver
from idkmesh.connectors.local.resolved_secrets import ResolvedSecrets
from idkmesh.connectors.local.sessions import SessionFiles
from idkmesh.connectors.protocol import Driver
from idkmesh.connectors.work import attest_log, closing_words, commit_author, is_full_disk
from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.codes import Duty, FailureCode
from idkmesh.domain.conversation import AgentMessage, Conversation, Delivery
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.evidence import Names, clipped
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.observation import (
    Absent,
    Asked,
    Ending,
    Failed,
    Found,
    Observation,
    Remains,
    Running,
    Usage,
)
from idkmesh.domain.plans import MAX_PLAN_CHARACTERS
from idkmesh.execution import awake, supervisor
from idkmesh.execution.bundles import store_bundle
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.host import Host
from idkmesh.execution.mailbox import Mailbox, Message
from idkmesh.execution.output import redacted, tail
from idkmesh.execution.run_folder import Heartbeat, RunFolder
from idkmesh.execution.sandbox import read_untrusted_file, remove_tree
from idkmesh.execution.workspaces import Workspace, Workspaces
from idkmesh.policy.commit_message import MAX_CHARACTERS, message_for
from idkmesh.util.files import write_durably

_OUTPUT_BYTES = 4000
_MESSAGE_BYTES = 1024**2
_QUESTION_CHARACTERS = 8000


class LocalAgent:
    """Runs an agent program on this host, under a supervisor that outlives the worker."""

    def __init__(self, host: Host, driver: ProgramDriver, others: Mapping[str, Driver]) -> None:
        self._host = host
        self._driver = driver
        self._others = others
        self._silence = awake.Silence()

    async def start(self, dispatch: Dispatch) -> Found:
        folder = self._folder(dispatch)
        folder.path.mkdir(exist_ok=True)
        async with _run_lock(folder):
            if not folder.start_record.exists():
                try:
                    preparing = partial(prepare, self._host, self._driver, self._others, dispatch, folder)
                    await supervisor.launch(preparing, folder, self._host.home.root)
                finally:
                    if folder.pid_or_forbid_start() is None:
                        await (await self._workspaces(dispatch)).release(dispatch.id)
        if isinstance(found := await self.find(dispatch), Found):
            return found
        why = tail(folder.diagnostics, 500).strip() if folder.diagnostics.exists() else ""
        raise IdkmeshError(f"The run's supervisor did not start. {why}", FailureCode.SANDBOX_FAILURE)

    async def find(self, dispatch: Dispatch) -> Found | Absent:
        pid = await asyncio.to_thread(self._folder(dispatch).pid_or_forbid_start)
        return Absent() if pid is None else Found(handle=f"supervisor:{pid}")

    async def observe(self, dispatch: Dispatch) -> Observation:
        folder = self._folder(dispatch)
        folder.renew_lease()
        before = folder.heartbeat()
        if await folder.ends_within(1):
            return await self._ending(dispatch, folder)
        await self._recover_hung_supervisor(folder, before)
        if not (workspace := await self._workspace(dispatch)):
            await folder.stop()
            return await self._ending(dispatch, folder)
        checkpoint = await self._checkpoint(dispatch, folder, workspace)
        progress_files = (
            folder.start_record,
            folder.log,
            folder.path / "checkpoint.json",
            *folder.path.glob("*.jsonl"),
        )
        usage = self._driver.usage(folder) if checkpoint else Usage()
        # Do not count time that the machine was suspended: move the start time later by that much, and count waking
        # up as progress. Just after waking, the supervisor may not have recorded the suspension yet, so it is
        # computed here from the supervisor's last heartbeat.
        sleep = (folder.heartbeat() or Heartbeat(time.time())).advanced_to(time.time())
        return Running(
            started_at=_modified(folder.start_record) + timedelta(seconds=sleep.slept_seconds),
            progress_at=max(datetime.fromtimestamp(sleep.woke_at, UTC), *map(_modified, progress_files)),
            checkpoint=checkpoint,
            usage=usage,
            delivered=_delivered(folder),
        )

    async def tell(self, dispatch: Dispatch, message: AgentMessage) -> bool:
        mailbox = Mailbox(self._folder(dispatch).path)
        return await asyncio.to_thread(mailbox.post, Message(message.number, message.text))

    async def _recover_hung_supervisor(self, folder: RunFolder, before: Heartbeat | None) -> None:
        """Resume a supervisor that a signal has stopped, which saves the run. Kill one that hangs in any other way."""
        answered = before is None or folder.heartbeat() != before
        is_stopped = (before is None or not answered) and folder.is_stopped()
        self._silence.count(answered=answered, is_stopped=is_stopped, load=awake.machine_load())
        if self._silence.unanswered >= awake.HUNG_SECONDS:
            await folder.stop()
        elif self._silence.is_hung:
            folder.resume()

    async def cancel(self, dispatch: Dispatch) -> bool:
        return await self._folder(dispatch).stop()

    async def collect(self, dispatch: Dispatch) -> Remains:
        folder = self._folder(dispatch)
        saved = folder.remains
        async with _run_lock(folder):
            if not saved.exists():
                remains = await self._collect_once(dispatch, folder)
                await asyncio.to_thread(write_durably, saved, remains.model_dump_json().encode())
                trace_requests(folder.path, dispatch.delegation, dispatch.run)
            # Delete the folder through which the agent got its instruction and left its messages. The agent could
            # have written anything there, including a secret.
            await asyncio.to_thread(remove_tree, folder.exchange)
            await asyncio.to_thread(remove_tree, folder.attachments)
            ResolvedSecrets(self._host.home, folder).forget()
            await (await self._workspaces(dispatch)).release(dispatch.id)
        return Remains.model_validate_json(saved.read_bytes())

    def _folder(self, dispatch: Dispatch) -> RunFolder:
        return RunFolder(self._host.home.run_folder(dispatch.id))

    async def _workspaces(self, dispatch: Dispatch) -> Workspaces:
        return await self._host.workspaces(dispatch.source, self._driver.sandbox)

    async def _workspace(self, dispatch: Dispatch) -> Workspace | None:
        workspace = (await self._workspaces(dispatch)).held_by(dispatch.id)
        return workspace if workspace and workspace.checkout.is_dir() else None

    async def _ending(self, dispatch: Dispatch, folder: RunFolder) -> Ending:
        """How the run ended. A question is copied to `asked.json`, because `collect` deletes the agent's own file."""
        saved = folder.path / "asked.json"
        if saved.exists():
            return Asked.model_validate_json(saved.read_bytes())
        if isinstance(ending := await self._read_ending(dispatch, folder), Asked):
            write_durably(saved, ending.model_dump_json().encode())
        return ending

    async def _read_ending(self, dispatch: Dispatch, folder: RunFolder) -> Ending:
        output = tail(folder.log, _OUTPUT_BYTES) if folder.log.exists() else ""
        workspace = await self._workspace(dispatch)
        question = self._without_secrets(_message(folder, "question"), folder, workspace)[
            :_QUESTION_CHARACTERS
        ]
        ending = self._driver.ending(folder, ending_of(dispatch, folder.outcome(), question, output))
        if folder.outcome() and not folder.remains.exists() and not workspace:
            ending = Failed(
                code=FailureCode.SANDBOX_FAILURE,
                detail="The agent's checkout was deleted while the agent ran",
            )
        return ending.model_copy(update={"usage": self._driver.usage(folder)})

    def _without_secrets(self, text: str, folder: RunFolder, workspace: Workspace | None) -> str:
        return redacted(text, self._secrets(folder, workspace)).strip()

    def _secrets(self, folder: RunFolder, workspace: Workspace | None) -> list[str]:
        return [*ResolvedSecrets(self._host.home, folder).values(), *(workspace.secrets if workspace else ())]

    async def _conversation(self, dispatch: Dispatch, folder: RunFolder) -> Conversation | None:
        """Store the run's session files. A test writer's are never stored, because they hold the hidden tests."""
        # If the supervisor was killed, the files may lack a message that the agent had confirmed.
        if dispatch.duty is Duty.TESTS or not folder.outcome():
            return None
        if not (name := Mailbox(folder.path).conversation()) or not (
            workspace := await self._workspace(dispatch)
        ):
            return None
        files = SessionFiles(self._driver.session_paths(), folder.exchange, workspace.home)
        return await asyncio.to_thread(
            files.store, self._host, dispatch, name, self._secrets(folder, workspace)
        )

    async def _summary(self, dispatch: Dispatch, folder: RunFolder) -> str | None:
        if not (words := _message(folder, "summary").strip() or self._driver.closing_words(folder)):
            return None
        # Remove control characters before redacting secrets. In the other order, removing them could join the
        # pieces of a secret that the redaction had missed.
        words = clipped(words, 4 * _MESSAGE_BYTES)
        words = self._without_secrets(words, folder, await self._workspace(dispatch))
        return closing_words(dispatch, words)

    async def _committed(self, dispatch: Dispatch, folder: RunFolder) -> str | None:
        """The message of the agent's last `git commit`. The host never runs git on the agent's `.git`."""
        workspace = await self._workspace(dispatch)
        written = workspace and read_untrusted_file(workspace.checkout, ".git/COMMIT_EDITMSG", _MESSAGE_BYTES)
        words = clipped((written or b"").decode(errors="replace"), 4 * _MESSAGE_BYTES)
        return clipped(self._without_secrets(words, folder, workspace), MAX_CHARACTERS) or None

    async def _plan(self, dispatch: Dispatch, folder: RunFolder) -> str:
        """The planner's plan. One character too many is kept, so that a plan over the limit is refused as such."""
        text = clipped(_message(folder, "plan").replace("\r\n", "\n"), 4 * _MESSAGE_BYTES)
        return self._without_secrets(text, folder, await self._workspace(dispatch))[: MAX_PLAN_CHARACTERS + 1]

    async def _snapshot(
        self,
        dispatch: Dispatch,
        workspace: Workspace,
        is_final: bool = False,
        left_out: list[str] | None = None,
    ) -> str | None:
        return await workspace.snapshot(
            message=message_for(dispatch),
            author=commit_author(dispatch),
            forbidden=ResolvedSecrets(self._host.home, self._folder(dispatch)).values(),
            is_final=is_final,
            limits=ChangeLimits.of(dispatch.policy.policy),
            left_out=left_out,
        )

    async def _checkpoint(
        self, dispatch: Dispatch, folder: RunFolder, workspace: Workspace
    ) -> CandidateReference | None:
        saved, tried = folder.path / "checkpoint.json", folder.path / "checkpoint.tried"
        limits = dispatch.policy.limits
        age = time.time() - max(_modified(folder.start_record), _modified(tried)).timestamp()
        if age >= min(limits.checkpoint, limits.progress / 3):
            # A checkpoint can fail because the agent is changing files or the disk is full. The next interval tries
            # again.
            with suppress(IdkmeshError, OSError):
                async with _run_lock(folder):
                    tried.touch()
                    commit = folder.is_alive() and await self._snapshot(dispatch, workspace)
                    last = _last_checkpoint(folder)
                    mirror = self._host.mirror(dispatch.source)
                    if commit and (not last or last.tree != await mirror.tree_of(commit)):
                        checkpoint, _ = await store_bundle(self._host, dispatch.source, commit, dispatch.run)
                        await asyncio.to_thread(write_durably, saved, checkpoint.model_dump_json().encode())
        return _last_checkpoint(folder)

    async def _collect_once(self, dispatch: Dispatch, folder: RunFolder) -> Remains:
        started = folder.pid_or_forbid_start() is not None
        artifacts, refusal, work = await self._log(dispatch, folder), None, None
        left_out: list[str] = []
        try:
            if started and (workspace := await self._workspace(dispatch)):
                # The files are final only if the supervisor saw the agent exit, because only then did the
                # supervisor wait for all of the agent's processes.
                exited = (outcome := folder.outcome()) is not None and outcome.code is not None
                if commit := await self._snapshot(dispatch, workspace, is_final=exited, left_out=left_out):
                    work, bundle = await store_bundle(self._host, dispatch.source, commit, dispatch.run)
                    artifacts += (bundle,)
            elif started:
                refusal = Failed(code=FailureCode.SANDBOX_FAILURE, detail="The agent's checkout was deleted")
        except IdkmeshError as error:
            if is_full_disk(error):
                raise  # Keep the checkout, so that collection can be retried when the disk has room.
            refusal = Failed(code=error.code, detail=str(error))
        usage = self._driver.usage(folder)
        return Remains(
            work=work,
            refusal=refusal,
            artifacts=artifacts,
            usage=usage,
            summary=await self._summary(dispatch, folder),
            committed=await self._committed(dispatch, folder) if work else None,
            plan=await self._plan(dispatch, folder) if dispatch.duty is Duty.PLAN else None,
            began=started,
            left_out=Names.of(left_out),
            delivered=_delivered(folder),
            conversation=await self._conversation(dispatch, folder),
            why_afresh=Mailbox(folder.path).why_afresh(),
        )

    async def _log(self, dispatch: Dispatch, folder: RunFolder) -> tuple[Attestation, ...]:
        log = next((path for path in (folder.log, folder.path / "setup.log") if path.exists()), None)
        if not log:
            return ()
        outcome = folder.outcome()
        result = f"exit code {outcome.code}" if outcome and outcome.code is not None else "stopped"
        return (await attest_log(self._host, dispatch, log, f"{dispatch.implementation} agent", result),)


def _message(folder: RunFolder, name: str) -> str:
    """The text that the agent wrote to a file of its exchange folder."""
    return (read_untrusted_file(folder.exchange, name, _MESSAGE_BYTES) or b"").decode(errors="replace")


def _delivered(folder: RunFolder) -> tuple[Delivery, ...]:
    times = sorted(Mailbox(folder.path).delivered().items())
    return tuple(Delivery(number=number, at=datetime.fromtimestamp(at, UTC)) for number, at in times)


def _run_lock(folder: RunFolder) -> AsyncFileLock:
    """Lock the run, because a timed-out activity may still be running beside its retry."""
    return AsyncFileLock(folder.path / "lock", run_in_executor=False)


def _last_checkpoint(folder: RunFolder) -> CandidateReference | None:
    saved = folder.path / "checkpoint.json"
    return CandidateReference.model_validate_json(saved.read_bytes()) if saved.exists() else None


def _modified(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime if path.exists() else 0, UTC)
