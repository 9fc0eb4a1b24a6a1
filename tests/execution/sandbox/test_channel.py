import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from idkmesh.connectors.acp.channel import AcpChannel
from idkmesh.connectors.presets.channels import ClaudeCodeChannel
from idkmesh.execution import channel
from idkmesh.execution.channel import run_with_channel
from idkmesh.execution.mailbox import Mailbox, Message
from idkmesh.execution.sandbox import paths_needed_by_program, working_sandbox
from tests.support import acp_agent


@dataclass(frozen=True)
class Echo:
    """Sends one message, and logs the program's first line of output."""

    code: int | None = None
    takes_messages = True

    async def converse(self, link):
        message = await link.next_message()
        link.stdin.write(f"{message.text}\n".encode())
        link.log(f"heard {await anext(link.lines())}")
        link.confirm(message)
        return self.code


async def converse(box, script, speaker, **options):
    mailbox = Mailbox(box.folder)
    mailbox.open()
    for number in (12, 3, 3):
        assert mailbox.post(Message(number, f"message-{number}"))
    launch = box.launch(script, **options)
    return await run_with_channel(await working_sandbox(box.kind), launch, speaker, mailbox), mailbox


async def test_a_channel_gets_the_output_and_the_log_gets_the_errors_without_secrets(either):
    script = 'read line; echo warning >&2; echo "$line hunter2"; cat; exit 4'

    ended, mailbox = await converse(either, script, Echo(), redact=["hunter2"])

    assert (ended.code, list(mailbox.delivered())) == (4, [3])
    assert sorted(either.log.read_text().splitlines()) == [
        "heard message-3 [redacted]",
        "idkmesh: the agent received message 3.",
        "warning",
    ]


async def test_a_program_that_stays_is_ended_with_the_channels_code(box, monkeypatch):
    monkeypatch.setattr(channel, "_EXIT_SECONDS", 0.01)
    monkeypatch.setattr(channel, "_SAVE_SECONDS", 0)

    ended, _ = await converse(box, f"echo ready; {box.sleep}", Echo(code=0))

    assert (ended.code, box.sleepers()) == (0, [])


async def test_a_missing_program_keeps_its_exit_code_and_confirms_nothing(box):
    ended, mailbox = await converse(box, ["no-such-agent"], Echo(code=0))

    assert (ended.code, mailbox.delivered()) == (127, {})
    assert "no-such-agent" in box.log.read_text()


async def test_cancelling_ends_the_program(box):
    running = asyncio.create_task(converse(box, box.sleep, Echo()))
    await box.until(box.sleepers)

    running.cancel()

    with pytest.raises(asyncio.CancelledError):
        await running
    assert not box.sleepers()


WAIT = "touch waiting; until [ -e go ]; do sleep 0.02; done"
LIKE_CLAUDE_CODE = f"""
    read prompt; echo '{{"type": "system", "subtype": "init"}}'; {WAIT}; echo '{{"type": "result"}}'
    sed 's/^{{/{{"isReplay": true, /'
"""


@pytest.mark.parametrize(
    "command, speaker",
    [
        (LIKE_CLAUDE_CODE, ClaudeCodeChannel("task")),
        ([sys.executable, "-S", acp_agent.__file__, WAIT], AcpChannel(checkout="/", instruction="task")),
    ],
    ids=["claude-code", "acp"],
)
async def test_a_message_that_arrives_just_before_the_turn_ends_is_taken(box, monkeypatch, command, speaker):
    monkeypatch.setattr(channel, "_POLL_SECONDS", 1000)
    (mailbox := Mailbox(box.folder)).open()
    launch = box.launch(command, read=[*paths_needed_by_program(sys.executable), Path(acp_agent.__file__)])
    running = asyncio.create_task(run_with_channel(await working_sandbox(box.kind), launch, speaker, mailbox))
    await box.until((box.checkout / "waiting").exists)
    await asyncio.sleep(0.1)  # The channel finds the mailbox empty.

    mailbox.post(Message(1, "One more thing."))
    (box.checkout / "go").touch()

    assert ((await running).code, list(mailbox.delivered())) == (0, [1]), box.log.read_text()


def test_a_run_without_a_channel_takes_no_message(tmp_path):
    assert not Mailbox(tmp_path).post(Message(1, "hello"))
