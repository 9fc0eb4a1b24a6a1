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


def _main_argument(arguments: Any) -> str | None:
    return next(filter(None, (text(arguments, key) for key in _MAIN_ARGUMENTS)), None)


def _call(tool: str, arguments: Any) -> str:
    main = _main_argument(arguments)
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


def _acp(event: Any) -> Iterator[str]:
    """Read the events that `connectors/acp/updates.py` writes."""
    match at(event, "acp"):
        case "message":
            yield text(event, "text")
        case "call" if _main_argument(at(event, "input")) and at(event, "kind") not in ("", "other"):
            yield _call(text(event, "kind"), at(event, "input"))
        case "call":
            yield _call(text(event, "title"), at(event, "input"))
        case "result":
            yield from _result(text(event, "text"))
        case "error":
            yield f"! {text(event, 'text')}"


_READERS: Mapping[str, Callable[[Any], Iterator[str]]] = {"claude-code": _claude_code, "codex": _codex}


def _events(driver: str, lines: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Each line, with its event if it is one of this driver's or of an ACP agent."""
    for line in lines:
        event = parsed(line) if line.startswith("{" if driver in _READERS else '{"acp"') else None
        yield line, event if text(event, "type") or text(event, "acp") else None


def _prose(event: Any) -> str:
    """What the agent says to the person in this event. Tool calls, their results and errors give nothing."""
    match at(event, "type"):
        case "assistant" if not at(event, "parent_tool_use_id"):
            return "\n".join(
                filter(None, (text(each, "text") for each in items(event, "message", "content")))
            )
        case "item.completed" if at(event, "item", "type") == "agent_message":
            return text(event, "item", "text")
    return text(event, "text") if at(event, "acp") == "message" else ""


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
    messages = [words for _, event in _events(driver, lines) if (words := _prose(event).strip())]
    return messages[-1] if messages else ""


def transcript(driver: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield readable lines without line endings. An input line that is not a JSON event passes through."""
    read = _READERS.get(driver, _acp)
    for line, event in _events(driver, lines):
        if event:
            for rendered in read(event):
                yield from rendered.splitlines()
        else:
            yield line.rstrip("\r\n")
