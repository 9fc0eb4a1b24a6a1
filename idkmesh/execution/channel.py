"""Runs an agent program whose standard input and output carry a protocol, instead of one instruction and a log.

This code runs in the run's supervisor, so the conversation continues if a worker dies.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Protocol

from idkmesh.execution.mailbox import Mailbox, Message
from idkmesh.execution.output import CappedLog, redacted
from idkmesh.execution.sandbox.launch import Exit, Launch, Sandbox, Streams

MAX_LINE_BYTES = 64 * 1024**2
_EXIT_SECONDS = 3
_POLL_SECONDS = 0.1
# Programs write their session files shortly after they take a prompt.
_SAVE_SECONDS = 1


class Link:
    """A channel's connection to its program, the run's log and the person's messages."""

    def __init__(
        self, stdin: asyncio.StreamWriter, stdout: asyncio.StreamReader, launch: Launch, mailbox: Mailbox
    ) -> None:
        self.stdin, self.stdout = stdin, stdout
        self._log = CappedLog(launch.log, launch.limits.output_bytes, launch.redact)
        self._secrets = launch.redact
        self._mailbox = mailbox
        self._last_taken = 0
        self._saved_at = 0.0

    async def lines(self) -> AsyncIterator[str]:
        """The program's output, until the program exits. The start of an overlong line is dropped."""
        while not self.stdout.at_eof():
            with suppress(ValueError):
                if line := await self.stdout.readline():
                    yield line.decode(errors="replace").rstrip("\r\n")

    def log(self, line: str) -> None:
        self._log.write(f"{line}\n".encode(errors="replace"))

    def began(self, conversation: str) -> None:
        """Record that this conversation holds the run's prompt, so that a later run can resume the conversation."""
        self._mailbox.name_conversation(conversation)
        self._saved_at = time.monotonic() + _SAVE_SECONDS

    def cannot_resume(self, why: str) -> None:
        why = redacted(why, self._secrets)[:300]
        self._mailbox.record_fresh_start(why)
        self.log(fresh_start_notice(why))

    def waiting_message(self) -> Message | None:
        """The person's next message, if it is there already. Each message is returned once."""
        if message := self._mailbox.next_after(self._last_taken):
            self._last_taken = message.number
        return message

    async def next_message(self) -> Message:
        """Wait for the person's next message."""
        while not (message := self.waiting_message()):
            await asyncio.sleep(_POLL_SECONDS)
        return message

    def refuse_messages(self) -> None:
        """From now on, a message stops the run, and a new run takes the message."""
        self._mailbox.close()

    def confirm(self, message: Message) -> None:
        """Record that the agent has the message. A message that is never confirmed goes to a later run."""
        self._mailbox.confirm(message.number)
        self._saved_at = time.monotonic() + _SAVE_SECONDS
        self.log(f"idkmesh: the agent received message {message.number}.")

    async def until_saved(self) -> None:
        """Give the program time to write what it has just confirmed to its session files."""
        await asyncio.sleep(max(self._saved_at - time.monotonic(), 0))

    def close(self) -> None:
        if not self.stdin.is_closing():
            self.stdin.transport.abort()
        self._log.close()


class Channel(Protocol):
    """Speaks one agent program's protocol. The object is pickled to the supervisor."""

    @property
    def takes_messages(self) -> bool:
        """Whether `converse` passes on the messages from `Link.next_message`."""

    async def converse(self, link: Link) -> int | None:
        """Send the prompt, and follow the program until its work ends.

        Return None to wait for the program's own exit code, or the exit code of a program that may not exit by itself.
        """


def fresh_start_notice(why: str) -> str:
    return f"idkmesh: the earlier conversation could not be loaded ({why}), so the agent starts afresh."


async def run_with_channel(sandbox: Sandbox, launch: Launch, channel: Channel, mailbox: Mailbox) -> Exit:
    loop, began = asyncio.get_running_loop(), time.monotonic()
    with ExitStack() as stack:
        read, write = os.pipe()
        stack.callback(os.close, read)
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(write, "wb", buffering=0)
        )
        stdin = asyncio.StreamWriter(transport, protocol, None, loop)
        stdout = asyncio.StreamReader(MAX_LINE_BYTES)
        link = stack.enter_context(closing(Link(stdin, stdout, launch, mailbox)))

        def receive(data: bytes) -> None:
            if not talking.done():
                stdout.feed_data(data)

        talking = asyncio.create_task(_converse(channel, link))
        program = asyncio.create_task(sandbox.run(replace(launch, streams=Streams(read, receive))))
        try:
            await asyncio.wait([talking, program], return_when=asyncio.FIRST_COMPLETED)
            if talking.done():
                stdin.close()
                await asyncio.wait([program], timeout=None if talking.result() is None else _EXIT_SECONDS)
        finally:
            if not program.done():
                await link.until_saved()
                program.cancel()
                await asyncio.wait([program])
            # Let the channel read what the program printed last, which may confirm a message.
            stdout.feed_eof()
            await asyncio.wait([talking], timeout=1)
            talking.cancel()
        code = talking.result() if talking.done() else None
        if program.cancelled():
            return Exit(code, None, time.monotonic() - began)
        ended = program.result()
        # The program's own code explains a failure better, such as 127 for a program that is missing.
        return (
            ended if code is None or ended.stopped_by or (code and ended.code) else replace(ended, code=code)
        )


async def _converse(channel: Channel, link: Link) -> int | None:
    try:
        return await channel.converse(link)
    except Exception as error:
        link.log(f"idkmesh: the exchange with the agent failed: {type(error).__name__}: {error}")
        return 1
