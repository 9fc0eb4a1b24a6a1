"""The channels of Claude Code and Codex, which use each program's own JSON lines.

The supervisor imports this module, so it imports little.
"""

from __future__ import annotations

import asyncio
import base64
import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from idkmesh.connectors.models.loose_json import at, parsed, text
from idkmesh.execution.channel import Link
from idkmesh.execution.mailbox import Message

if TYPE_CHECKING:
    from idkmesh.connectors.local.program import Program, ProgramContext

_FIRST_OUTPUT_SECONDS = 20
_UNKNOWN_CONVERSATION = "{} did not accept its session files"


@dataclass(frozen=True)
class ClaudeCodeChannel:
    """Sends each message as a line of `--input-format stream-json`. Claude Code repeats a line once it has used it."""

    prompt: str
    images: tuple[tuple[Path, str], ...] = ()
    """The path and media type of each image."""
    resumes: bool = False
    takes_messages = True

    async def converse(self, link: Link) -> None:
        prompt_id = _send(
            link, [*(_image(*each) for each in self.images), {"type": "text", "text": self.prompt}]
        )
        unconfirmed: dict[str, Message] = {}
        forwarding = None
        silence = asyncio.get_running_loop().call_later(_FIRST_OUTPUT_SECONDS, _end_input, link)
        try:
            async for line in link.lines():
                silence.cancel()
                event = parsed(line)
                if at(event, "isReplay"):
                    if text(event, "uuid") == prompt_id:
                        link.began(text(event, "session_id"))
                    elif message := unconfirmed.pop(text(event, "uuid"), None):
                        link.confirm(message)
                elif at(event, "type") != "command_lifecycle":
                    link.log(line)
                if _is_start(event) and not forwarding:
                    forwarding = asyncio.create_task(_forward(link, unconfirmed))
                # A message that is still unconfirmed starts another turn, which Claude Code finishes before it exits.
                if at(event, "type") == "result":
                    if forwarding:
                        forwarding.cancel()
                        while not link.stdin.is_closing() and (message := link.waiting_message()):
                            _send_message(link, message, unconfirmed)
                    link.stdin.close()
        finally:
            silence.cancel()
            if forwarding:
                forwarding.cancel()
        if self.resumes and not forwarding:
            link.cannot_resume(_UNKNOWN_CONVERSATION.format("Claude Code"))


def _end_input(link: Link) -> None:
    """Unblock a program that reads all of its input before it starts, as a wrapper script may."""
    link.refuse_messages()
    link.stdin.close()


def _is_start(event: Any) -> bool:
    return (at(event, "type"), at(event, "subtype")) == ("system", "init")


def _image(path: Path, media_type: str) -> dict[str, object]:
    data = base64.b64encode(path.read_bytes()).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _send(link: Link, content: list[dict[str, object]]) -> str:
    line = {"type": "user", "uuid": (name := str(uuid4())), "message": {"role": "user", "content": content}}
    link.stdin.write(json.dumps(line).encode() + b"\n")
    return name


def _send_message(link: Link, message: Message, unconfirmed: dict[str, Message]) -> None:
    unconfirmed[_send(link, [{"type": "text", "text": message.text}])] = message


async def _forward(link: Link, unconfirmed: dict[str, Message]) -> None:
    while not link.stdin.is_closing():
        _send_message(link, await link.next_message(), unconfirmed)


@dataclass(frozen=True)
class CodexChannel:
    """Sends the prompt, and reads the conversation's id. `codex exec` takes no message while it works."""

    prompt: str
    resumes: bool = False
    takes_messages = False

    async def converse(self, link: Link) -> None:
        link.stdin.write(self.prompt.encode())
        link.stdin.close()
        thread, has_begun = "", False
        async for line in link.lines():
            link.log(line)
            event = parsed(line)
            thread = thread or text(event, "thread_id")
            # Only a reply from the model proves that the session files hold the prompt.
            if thread and not has_begun and text(event, "item", "type") not in ("", "error"):
                has_begun = True
                link.began(thread)
        if self.resumes and not thread:
            link.cannot_resume(_UNKNOWN_CONVERSATION.format("Codex"))


def _claude_code(program: Program, setting: ProgramContext, instruction: str) -> Program:
    images = tuple((each.path, each.media_type) for each in setting.attachments if each.is_image)
    fresh = ClaudeCodeChannel(instruction, images)
    if not (resume := setting.resume):
        return replace(program, channel=fresh)
    return replace(
        program,
        command=(*program.command, "--resume", resume.id),
        channel=ClaudeCodeChannel(resume.prompt, resumes=True),
        afresh=(program.command, fresh),
    )


def _codex(program: Program, setting: ProgramContext, instruction: str) -> Program:
    command = program.command
    for number, image in enumerate((each for each in setting.attachments if each.is_image), 1):
        # Pass a copy with a plain name, because Codex splits the option's value at commas.
        name = f"image-{number}.{image.media_type.partition('/')[2]}"
        shutil.copyfile(image.path, setting.folder.exchange / name)
        command += (f"--image={PurePosixPath(setting.instruction_file).with_name(name)}",)
    fresh = CodexChannel(instruction)
    if not (resume := setting.resume):
        return replace(program, command=command, channel=fresh)
    return replace(
        program,
        # Without `--cd`, Codex runs its commands in the earlier run's folder.
        command=(*program.command, "--cd", setting.checkout, "resume", resume.id, "-"),
        channel=CodexChannel(resume.prompt, resumes=True),
        afresh=(command, fresh),
    )


CONNECT: Mapping[str, Callable[[Program, ProgramContext, str], Program]] = {
    "claude-code": _claude_code,
    "codex": _codex,
}
"""For each value of a preset's `channel`, the function that adds the channel, images and conversation to a program."""
