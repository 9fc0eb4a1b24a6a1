"""Turns an ACP agent's updates into the run's log: one line of JSON for each message, tool call and result. No I/O."""

import json
from collections.abc import Callable
from typing import Any

from idkmesh.connectors.models.loose_json import at, items, text

_EDITING_KINDS = ("edit", "delete", "move")
_FINISHED = ("completed", "failed")
_MAX_MESSAGE_CHARACTERS = 1024**2
_MAX_OPEN_CALLS = 256


class UpdateLog:
    """Joins the chunks of a message, and the updates of a tool call, before writing them.

    A secret that the agent splits over two chunks is therefore whole when the log is redacted.
    """

    def __init__(self, write_line: Callable[[str], None]) -> None:
        self._write_line = write_line
        self._message = ""
        self._open_calls: dict[str, dict[str, Any]] = {}

    @property
    def has_open_call(self) -> bool:
        return bool(self._open_calls)

    def take(self, update: Any) -> None:
        match at(update, "sessionUpdate"):
            case "agent_message_chunk":
                self._message += text(update, "content", "text")
                if len(self._message) > _MAX_MESSAGE_CHARACTERS:
                    self._end_message()
            case "tool_call" | "tool_call_update":
                self._end_message()
                self._merge(update)

    def end_turn(self) -> None:
        self._end_message()
        self._open_calls.clear()

    def error(self, why: str) -> None:
        self._end_message()
        self._write("error", text=why)

    def _end_message(self) -> None:
        if self._message.strip():
            self._write("message", text=self._message)
        self._message = ""

    def _merge(self, update: dict[str, Any]) -> None:
        key = text(update, "toolCallId")
        call = self._open_calls.pop(key, {}) | {name: value for name, value in update.items() if value}
        status = text(call, "status")
        # A pending call may not have its arguments yet, or only its folder.
        has_arguments = isinstance(given := call.get("rawInput"), dict) and given.keys() - {"cwd"}
        if not call.get("logged") and (has_arguments or status not in ("", "pending")):
            call["logged"] = True
            self._write(
                "call", kind=text(call, "kind"), title=text(call, "title"), input=call.get("rawInput")
            )
        if status in _FINISHED:
            output = "\n".join(
                filter(None, (text(part, "content", "text") for part in items(call, "content")))
            )
            self._write("result", text=output or "failed" * (status == "failed"), edited=_edited(call))
        elif len(self._open_calls) < _MAX_OPEN_CALLS:
            self._open_calls[key] = call

    def _write(self, event: str, **fields: Any) -> None:
        self._write_line(json.dumps({"acp": event, **fields}, ensure_ascii=False))


def _edited(call: dict[str, Any]) -> list[str]:
    if call.get("status") != "completed":
        return []
    places = [part for part in items(call, "content") if at(part, "type") == "diff"]
    places += items(call, "locations") if call.get("kind") in _EDITING_KINDS else []
    return list(dict.fromkeys(filter(None, (text(place, "path") for place in places))))
