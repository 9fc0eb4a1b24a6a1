"""Decides which of an agent's requests may reach the model server, and rewrites them. No I/O."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from idkmesh.connectors.models.loose_json import at, items, text
from idkmesh.connectors.models.model_rules import adapt_request
from idkmesh.connectors.models.protocols import PROTOCOLS, ModelProtocol
from idkmesh.connectors.models.upstream import Upstream

_FORWARDED_HEADERS = re.compile(
    r"accept|user-agent|originator|version|openai-beta|x-app|x-goog-api-client|x-client-request-id"
    r"|(session|thread|conversation)[-_]id|(anthropic|x-stainless|x-claude-code|x-codex|x-openai)-[\w-]+"
)
_FORWARDED_QUERIES = ("alt=sse", "beta=true")
# Request fields that are refused, because they could select another model or server, or cause charges after the
# reply has ended.
_FORBIDDEN_FIELDS = ("background", "preset", "prompt", "api_base", "base_url")
_FALLBACK_FIELDS = ("models", "fallbacks")
_PROVIDER_TOOL_FIELDS = ("web_search_options", "search_parameters", "plugins", "mcp_servers", "container")
_CHECKED_FIELDS = {
    "model",
    "tools",
    "stream",
    "stream_options",
    *_FORBIDDEN_FIELDS,
    *_FALLBACK_FIELDS,
    *_PROVIDER_TOOL_FIELDS,
}
# Fields that hold media or a URL to media. Some servers accept these fields without a `type` beside them.
_CONTENT_FIELDS = frozenset({"image_url", "video_url", "audio_url", "file_url", "file_data", "fileData"})


class Denied(Exception):
    """The gateway refuses a request, with this HTTP status and message."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


@dataclass(frozen=True)
class Call:
    """A request that passed the gateway's checks, as it will be sent to the model server."""

    protocol: ModelProtocol
    url: str
    headers: Mapping[str, str]
    body: bytes
    billed: bool
    added_usage: bool
    """The gateway added `include_usage`, so the usage event must be removed from the agent's stream."""


def checked_request(
    upstream: Upstream, target: str, headers: Iterable[tuple[str, str]], body: bytes, *, web: bool
) -> Call:
    """Check an agent's request and build the upstream one. Raises `Denied`. `web` allows the provider's own tools."""
    path, _, query = target.partition("?")
    for protocol in map(PROTOCOLS.__getitem__, upstream.protocols):
        if found := protocol.paths.fullmatch(path):
            break
    else:
        raise Denied(404, f"The gateway does not serve {path[:100]} for this model connection.")
    request = _parse_request(body, web)
    model = found.groupdict().get("model") or request.get("model")
    if upstream.model not in (None, model):
        raise Denied(403, f"This run may use the model {upstream.model}, and not {str(model)[:100]}.")
    for name, value in request.items():
        # Some servers ignore case in field names, so another spelling of a checked field is refused.
        if (value and name in _FORBIDDEN_FIELDS) or (name.casefold() in _CHECKED_FIELDS - {name}):
            raise Denied(403, f"The gateway does not pass the field `{name}`.")
    fallbacks = [request.pop(name) for name in _FALLBACK_FIELDS if name in request]
    adapted = adapt_request(request, str(model), protocol.name)
    changed = (not web and _drop_provider_tools(protocol, request)) or fallbacks or adapted
    options = request.get("stream_options")
    adds_usage = (
        protocol.name == "chat" and bool(request.get("stream")) and at(options, "include_usage") is not True
    )
    if adds_usage:
        request["stream_options"] = (options if isinstance(options, dict) else {}) | {"include_usage": True}
    query = "&".join(part for part in query.split("&") if part in _FORWARDED_QUERIES)
    kept = {name: value for name, value in headers if _FORWARDED_HEADERS.fullmatch(name) and value.isascii()}
    return Call(
        protocol=protocol,
        url=upstream.base_url + found["rest"] + (query and f"?{query}"),
        headers={**kept, "content-type": "application/json", **upstream.headers},
        body=json.dumps(request).encode() if changed or adds_usage else body,
        billed=not found.groupdict().get("free"),
        added_usage=adds_usage,
    )


def _parse_request(body: bytes, web: bool) -> dict[str, Any]:
    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        part = dict(pairs)
        if len(part) < len(pairs):
            # Refuse a repeated JSON field: the gateway would check one value, and the server might use the other.
            raise Denied(400, "The request repeats a field.")
        if not web and _is_link(part):
            raise Denied(403, "The provider may not fetch a URL for this run. Send the content itself.")
        return part

    try:
        request = json.loads(body.decode(), object_pairs_hook=checked)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise Denied(400, "The request is not a JSON object in plain UTF-8.")
    return request


def _is_link(part: dict[str, Any]) -> bool:
    if _CONTENT_FIELDS.isdisjoint(part) and part.get("type") != "url":
        return False
    containers = [part.get(name) for name in _CONTENT_FIELDS] + [part] * (part.get("type") == "url")
    values = (
        text(each, *path) for each in containers for path in ((), ("url",), ("fileUri",), ("file_uri",))
    )
    # Treat a value with a colon as a URL, since base64 data has no colon. A `data:` URL is inline content.
    return any(":" in value and not value.startswith("data:") for value in values)


def _drop_provider_tools(protocol: ModelProtocol, request: dict[str, Any]) -> bool:
    """Remove the tools that the provider would run, such as web search. Returns whether there were any."""
    dropped = [request.pop(name) for name in _PROVIDER_TOOL_FIELDS if name in request]
    # The Responses API also accepts tools inside the items of `input`.
    for container in (request, *items(request, "input")):
        if tools := at(container, "tools"):
            kept = [tool for tool in items(tools) if protocol.local_tool(tool)]
            if not isinstance(tools, list) or len(kept) < len(tools):
                container["tools"] = kept
                dropped.append(tools)
    if dropped and not request.get("tools"):
        request.pop("tools", None)
        request.pop("tool_choice", None)
    return bool(dropped)
