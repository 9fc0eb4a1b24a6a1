"""The client's side of an ACP connection: it carries the messages, logs the updates and grants permissions."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from acp import schema

from idkmesh.connectors.acp.updates import UpdateLog
from idkmesh.connectors.models.loose_json import at, parsed, text
from idkmesh.execution.channel import Link

_TOOL_UPDATES = ("tool_call", "tool_call_update")
_REPLIES = ("agent_message_chunk", "agent_thought_chunk", *_TOOL_UPDATES)


class Client:
    """Both the SDK's `Transport` and its `Client`.

    Updates are read from the raw messages as they arrive, so that they are logged in order, and so that an update
    which the SDK's schema does not know is not lost.
    """

    def __init__(self, link: Link) -> None:
        self.log = UpdateLog(link.log)
        self.has_spoken = False
        self.updates_ignored = 0
        self.is_cancelling = False
        self.called_a_tool = asyncio.Event()
        self.calls_finished = asyncio.Event()
        self._on_reply: Callable[[], None] | None = None
        self._in_turn = False
        self._link, self._lines = link, link.lines()

    def begin_turn(self, on_reply: Callable[[], None]) -> None:
        """Start logging updates. `on_reply` is called at the first sign that the agent has taken the prompt."""
        self._in_turn, self._on_reply, self.is_cancelling = True, on_reply, False
        self.called_a_tool.clear()

    def note_reply(self) -> None:
        if on_reply := self._on_reply:
            self._on_reply = None
            on_reply()

    def end_turn(self) -> None:
        self._in_turn = False
        self.log.end_turn()

    def _take(self, update: Any) -> None:
        if not self._in_turn:  # Loading a session replays its history, which an earlier run has logged.
            self.updates_ignored += 1
            return
        if (kind := text(update, "sessionUpdate")) in _REPLIES:
            self.note_reply()
        self.log.take(update)
        if kind in _TOOL_UPDATES:
            self.called_a_tool.set()
            (self.calls_finished.clear if self.log.has_open_call else self.calls_finished.set)()

    async def send(self, message: dict[str, Any]) -> None:
        self._link.stdin.write(json.dumps(message).encode() + b"\n")
        await self._link.stdin.drain()

    async def receive(self) -> dict[str, Any] | None:
        async for line in self._lines:
            message: dict[str, Any] = parsed(line)
            if not at(message, "jsonrpc"):
                self._link.log(line)
                continue
            self.has_spoken = True
            if message.get("method") == "session/update":
                self._take(at(message, "params", "update"))
                continue
            if isinstance(call := at(message, "params", "toolCall"), dict):
                self._take(call | {"sessionUpdate": "tool_call_update"})
            return message
        return None

    async def close(self) -> None:
        """The supervisor closes the program's pipes."""

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Allow every tool call, since the sandbox is what limits the agent."""
        allowing = [each for kind in ("allow_once", "allow_always") for each in options if each.kind == kind]
        if self.is_cancelling or not allowing:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        allowed = schema.AllowedOutcome(outcome="selected", option_id=allowing[0].option_id)
        return schema.RequestPermissionResponse(outcome=allowed)
