"""Converts an agent's JSON log to readable lines. Callers must escape control characters before printing."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from idkmesh.connectors.models.loose_json import at, items, parsed, text

_RESULT_LINES = 6
_WIDTH = 200
_EDITING_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_MAIN_ARGUMENTS = ("command", "file_path", "filePath", "pattern", "path", "dir_path", "description")


def _cut(line: str) -> str:
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 1]}…"


def _call(tool: str, arguments: Any) -> str:
    main = next(filter(None, (text(arguments, key) for key in _MAIN_ARGUMENTS)), None)
    return _cut(" ".join(f"> {tool} {main or (json.dumps(arguments) if arguments else '')}".split()))


def _result(output: str) -> Iterator[str]:
    lines = output.strip().splitlines()
    yield from (_cut(f"    {line}") for line in lines[:_RESULT_LINES])
    if len(lines) > _RESULT_LINES:
        yield f"    … {len(lines) - _RESULT_LINES} more lines"


def _blocks(event: Any) -> Iterator[str]:
    for block in items(event, "message", "content"):
        match at(block, "type"):
            case "text" if at(event, "type") == "assistant":
                yield text(block, "text")
            case "tool_use":
                yield _call(text(block, "name"), at(block, "input"))
            case "tool_result":
                parts = "\n".join(text(part, "text") for part in items(block, "content"))
                yield from _result(text(block, "content") or parts)


def _claude_code(event: Any) -> Iterator[str]:
    yield from _blocks(event)
    if at(event, "subtype") == "api_retry":
        yield f"! retrying after {at(event, 'error_status') or at(event, 'error')}"
    elif at(event, "type") == "result" and at(event, "is_error"):
        yield f"! {text(event, 'result') or text(event, 'subtype')}"


def _codex(event: Any) -> Iterator[str]:
    item = at(event, "item")
    match at(event, "type"), at(item, "type"):
        case "item.started", "command_execution":
            yield _call("shell", item)
        case "item.completed", "command_execution":
            yield from _result(text(item, "aggregated_output"))
        case "item.completed", "agent_message":
            yield text(item, "text")
        case "item.completed", "file_change":
            yield from (_call(text(change, "kind"), change) for change in items(item, "changes"))
        case "item.started", "mcp_tool_call":
            yield _call(f"{text(item, 'server')}.{text(item, 'tool')}", at(item, "arguments"))
        case "item.completed", "mcp_tool_call":
            parts = "\n".join(text(part, "text") for part in items(item, "result", "content"))
            yield from _result(parts or text(item, "error", "message"))
        case "item.completed", "web_search":
            yield _call("search", {"pattern": at(item, "query")})
        case ("item.completed", "error") | ("error" | "turn.failed", _):
            yield f"! {text(item, 'message') or text(event, 'message') or text(event, 'error', 'message')}"


def _gemini_cli(event: Any) -> Iterator[str]:
    match at(event, "type"):
        case "tool_use":
            yield _call(text(event, "tool_name"), at(event, "parameters"))
        case "tool_result":
            yield from _result(text(event, "output") or text(event, "error", "message"))
        case "error" | "result" if why := text(event, "message") or text(event, "error", "message"):
            yield f"! {why}"


def _opencode(event: Any) -> Iterator[str]:
    match at(event, "type"):
        case "text":
            yield text(event, "part", "text")
        case "tool_use":
            state = at(event, "part", "state")
            yield _call(text(event, "part", "tool"), at(state, "input"))
            yield from _result(text(state, "output") or text(state, "error"))
        case "error":
            yield f"! {text(event, 'error', 'data', 'message') or text(event, 'error', 'name')}"


_READERS: Mapping[str, Callable[[Any], Iterator[str]]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini-cli": _gemini_cli,
    "opencode": _opencode,
}


def _prose(event: Any) -> str:
    """What the agent says to the person in this event. Tool calls, their results and errors give nothing."""
    match at(event, "type"):
        case "assistant" if not at(event, "parent_tool_use_id"):
            return "\n".join(
                filter(None, (text(each, "text") for each in items(event, "message", "content")))
            )
        case "item.completed" if at(event, "item", "type") == "agent_message":
            return text(event, "item", "text")
        case "text":
            return text(event, "part", "text")
    return ""


def files_edited(event: Any) -> Iterator[str]:
    """The files that the agent's editing tools changed in this event. A shell command does not report its files."""
    for block in items(event, "message", "content"):
        if at(block, "type") == "tool_use" and text(block, "name") in _EDITING_TOOLS:
            yield text(block, "input", "file_path") or text(block, "input", "notebook_path")
    if at(event, "type") == "item.completed":
        yield from (text(change, "path") for change in items(event, "item", "changes"))
    yield from (text(path) for path in items(event, "edited"))


def closing_words(driver: str, lines: Iterable[str]) -> str:
    """The agent's last message. A plain-text log does not mark the agent's messages, so it gives none."""
    last, is_streaming = "", False
    for event in (parsed(line) for line in lines if driver in _READERS and line.startswith("{")):
        is_piece = at(event, "type") == "message" and at(event, "role") == "assistant"
        if is_piece:  # Gemini CLI reports a message in pieces.
            last = (last if is_streaming else "") + text(event, "content")
        elif rendered := _prose(event).strip():
            last = rendered
        is_streaming = is_piece
    return last.strip()


def transcript(driver: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield readable lines without line endings. An input line that is not a JSON event passes through."""
    read, unfinished = _READERS.get(driver), ""
    for line in lines:
        event = parsed(line) if read and line.startswith("{") else None
        if at(event, "type") == "message" and at(event, "role") == "assistant":
            # Gemini CLI streams a message in fragments, so join the fragments into whole lines.
            *finished, unfinished = (unfinished + text(event, "content")).split("\n")
            yield from finished
            continue
        if unfinished:
            yield unfinished
            unfinished = ""
        if read and text(event, "type"):
            for rendered in read(event):
                yield from rendered.splitlines()
        else:
            yield line.rstrip("\r\n")
    if unfinished:
        yield unfinished
