"""Prepares a local run: resolves its secrets, builds its checkout and writes its instruction."""

import asyncio
import shutil
from collections.abc import Mapping

from idkmesh.connectors.local.program import AttachedFile, ProgramContext, ProgramDriver, Resume
from idkmesh.connectors.local.resolved_secrets import ResolvedSecrets
from idkmesh.connectors.local.sessions import SessionFiles, SessionUnusable
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.codes import Duty
from idkmesh.domain.jobs import Dispatch, Instruction
from idkmesh.execution import supervisor
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.channel import fresh_start_notice
from idkmesh.execution.host import Host
from idkmesh.execution.mailbox import Mailbox
from idkmesh.execution.run_folder import RunFolder
from idkmesh.policy.instruction import as_text
from idkmesh.store import secrets
from idkmesh.store.artifacts import Artifacts

_HOW_TO_ADD = (
    "\nYou may add a dependency with the project's package manager, which can reach only {}. "
    "Record it in the manifest and lock file: the checks install from those.\n"
)
_HOW_TO_END = "\nYour closing words are your last message, unless you write them to {}.\n"
_HOW_TO_PLAN = "\nWrite the plan to {}.\n"
_HOW_TO_ASK = "\nIf only a person can tell you how to go on, write your question to {} and exit.\n"
_CONTINUATION = (
    "This continues your work on the same task, in a new checkout. Files may differ from when you last read them, "
    "and no process that you started is still running.\n\n"
)


def _resume(
    host: Host, dispatch: Dispatch, files: SessionFiles, folder: RunFolder, whole: Instruction, how_to: str
) -> Resume | None:
    """Restore the conversation that the run continues. If that fails, record why, so that the run starts afresh."""
    if not (earlier := dispatch.resumes):
        return None
    try:
        files.restore(host, earlier.conversation)
    except SessionUnusable as error:
        Mailbox(folder.path).record_fresh_start(str(error))
        return None
    news = whole.model_copy(update={"words": whole.words[len(whole.words) - earlier.new_characters :]})
    return Resume(earlier.conversation.id, _CONTINUATION + as_text(news) + how_to)


def _write_attachments(
    artifacts: Artifacts, dispatch: Dispatch, folder: RunFolder
) -> tuple[AttachedFile, ...]:
    folder.attachments.mkdir(exist_ok=True)
    for each in dispatch.attachments:
        shutil.copyfile(artifacts.path(each.digest), folder.attachments / each.name)
    return tuple(
        AttachedFile(folder.attachments / a.name, a.media_type, a.is_image) for a in dispatch.attachments
    )


async def prepare(
    host: Host, driver: ProgramDriver, others: Mapping[str, Driver], dispatch: Dispatch, folder: RunFolder
) -> supervisor.RunSpec:
    source = dispatch.source
    resolved = {ref: await secrets.resolve(ref) for ref in driver.secrets(others)}
    sandbox = await host.sandbox(driver.sandbox)
    workspace = await (await host.workspaces(source, driver.sandbox)).prepare(
        dispatch.id,
        base=source.base,
        commit=await load_bundle(host, source, dispatch.start_from) if dispatch.start_from else source.base,
        recipe=host.recipe(source, dispatch.policy),
        log=folder.path / "setup.log",
    )
    exchange = sandbox.inside("exchange", folder.exchange)
    # Read in a thread, because in a cluster the artifact store is reached over the network.
    stored = await asyncio.to_thread(host.artifacts.read, dispatch.instruction)
    whole, how_to = Instruction.model_validate_json(stored), ""
    network = host.public_network() if driver.network == "public" else None
    if not network and dispatch.policy.policy.add_dependencies:
        network = host.network_of_setup(workspace)
        how_to += _HOW_TO_ADD.format(", ".join(workspace.setup_hosts)) if network else ""
    if dispatch.duty is Duty.PLAN:
        how_to += _HOW_TO_PLAN.format(f"{exchange}/plan")
    if dispatch.duty is not Duty.TESTS:  # A test writer never waits for a person.
        how_to += _HOW_TO_ASK.format(f"{exchange}/question")
    how_to += _HOW_TO_END.format(f"{exchange}/summary")
    if attachments := await asyncio.to_thread(_write_attachments, host.artifacts, dispatch, folder):
        how_to += "\nThe person attached these files:\n" + "".join(
            f"- {file.path}{f' (the image at {each.url})' if each.url else ''}\n"
            for file, each in zip(attachments, dispatch.attachments, strict=True)
        )
    instruction = as_text(whole) + how_to
    folder.exchange.mkdir(exist_ok=True)
    sessions = SessionFiles(driver.session_paths(), folder.exchange, workspace.home)
    resume = await asyncio.to_thread(_resume, host, dispatch, sessions, folder, whole, how_to)
    (folder.exchange / "instruction.md").write_text(instruction, encoding="utf-8")
    setting = ProgramContext(
        host=host,
        others=others,
        dispatch=dispatch,
        folder=folder,
        secrets=resolved,
        instruction=instruction,
        instruction_file=f"{exchange}/instruction.md",
        home=sandbox.inside("home", workspace.home),
        checkout=sandbox.inside("checkout", workspace.checkout),
        attachments=attachments,
        resume=resume,
    )
    program, exposed = await driver.program(setting), driver.exposed(resolved)
    mailbox = Mailbox(folder.path)
    if program.channel and program.channel.takes_messages:
        mailbox.open()
    if why := mailbox.why_afresh():
        folder.log.touch(mode=0o600)
        with folder.log.open("a", encoding="utf-8") as log:
            log.write(f"{fresh_start_notice(why)}\n")
    run_env = {
        "IDKMESH_RUN": dispatch.run,
        "IDKMESH_DUTY": dispatch.duty.value,
        "IDKMESH_SUMMARY": f"{exchange}/summary",
        "IDKMESH_ATTACHMENTS": str(folder.attachments),
        "IDKMESH_INSTRUCTION": setting.instruction_file,
        "IDKMESH_QUESTION": f"{exchange}/question",
        **({"IDKMESH_PLAN": f"{exchange}/plan"} if dispatch.duty is Duty.PLAN else {}),
        **({"IDKMESH_STEP": dispatch.step} if dispatch.step else {}),
    }
    launch = workspace.launch(
        program.command,
        log=folder.log,
        timeout_seconds=dispatch.policy.limits.timeout,
        stdin=folder.exchange / "instruction.md",
        exchange=folder.exchange,
        env={**driver.env, **program.env, **run_env},
        read=(*driver.readable, *program.read, folder.attachments),
        network=network,
        forwards=program.forwards,
        redact=(*resolved.values(), *exposed),
    )
    ResolvedSecrets(host.home, folder).keep(exposed)
    folder.connection.write_text(driver.model_dump_json(exclude_unset=True, by_alias=True))
    return supervisor.RunSpec(
        folder,
        sandbox,
        launch,
        host.config.service.recovery_window,
        program.sidecar,
        sleep_counts=dispatch.binding is not None,
        channel=program.channel,
        afresh=program.afresh,
    )
