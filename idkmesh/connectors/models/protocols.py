"""The four model API protocols, and where each one puts usage, text and tools."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal
from urllib.parse import quote

from idkmesh.connectors.models.loose_json import at, count, items, text
from idkmesh.connectors.models.model_rules import output_cap_field
from idkmesh.connectors.models.prices import Tokens

ProtocolName = Literal["chat", "responses", "messages", "gemini"]


class ModelProtocol(ABC):
    """Reads one API's requests and replies. An `event` argument is a whole reply, or one event of a stream."""

    name: ClassVar[ProtocolName]
    title: ClassVar[str]
    paths: ClassVar[re.Pattern[str]]
    """The URL paths that the gateway serves.

    The text of the regex group `rest` is appended to the server's base URL. If the group `free` matches, the
    request is not billed.
    """

    @abstractmethod
    def usage(self, event: Any) -> Any:
        """The usage fields in this event, if any. Values from later events replace earlier ones."""

    @abstractmethod
    def tokens(self, usage: Mapping[str, Any]) -> Tokens: ...

    @abstractmethod
    def ends(self, event: Any) -> bool:
        """Whether this event marks the end of the reply."""

    @abstractmethod
    def local_tool(self, tool: Any) -> bool:
        """Whether the agent itself runs this tool, and not the provider."""

    def web_searches(self, event: Any) -> int:
        return 0


class ReviewProtocol(ModelProtocol):
    """A protocol in which idkmesh can also send a request of its own, to get a review."""

    @abstractmethod
    def question(self, model: str, system: str, user: str, max_tokens: int) -> tuple[str, dict[str, Any]]:
        """Build a request: the path to append to the base URL, and the JSON body."""

    @abstractmethod
    def answer(self, reply: Any) -> str:
        """The text that the model wrote."""


class Chat(ReviewProtocol):
    """OpenAI's Chat Completions API, which most other servers also implement."""

    name = "chat"
    title = "Chat Completions"
    paths = re.compile(r"/v1(?P<rest>/chat/completions)")

    def usage(self, event: Any) -> Any:
        return at(event, "usage")

    def tokens(self, usage: Mapping[str, Any]) -> Tokens:
        prompt = count(usage, "prompt_tokens")
        return Tokens(
            input=prompt,
            # Google counts thinking tokens only in `total_tokens`.
            output=max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
            cache_read=count(usage, "prompt_tokens_details", "cached_tokens"),
            cache_write=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        )

    def ends(self, event: Any) -> bool:
        return any(at(choice, "finish_reason") for choice in items(event, "choices"))

    def local_tool(self, tool: Any) -> bool:
        return text(tool, "type") in ("function", "custom")

    def question(self, model: str, system: str, user: str, max_tokens: int) -> tuple[str, dict[str, Any]]:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        return "/chat/completions", {
            "model": model,
            "messages": messages,
            output_cap_field(model): max_tokens,
        }

    def answer(self, reply: Any) -> str:
        return "".join(text(choice, "message", "content") for choice in items(reply, "choices"))


class Responses(ModelProtocol):
    """OpenAI's Responses API."""

    name = "responses"
    title = "Responses"
    paths = re.compile(r"/v1(?P<rest>/responses(/compact|(?P<free>/input_tokens))?)")

    def usage(self, event: Any) -> Any:
        return at(event, "response", "usage") or at(event, "usage")

    def tokens(self, usage: Mapping[str, Any]) -> Tokens:
        return Tokens(
            input=count(usage, "input_tokens"),
            output=count(usage, "output_tokens"),
            cache_read=count(usage, "input_tokens_details", "cached_tokens"),
            cache_write=count(usage, "input_tokens_details", "cache_write_tokens"),
        )

    def ends(self, event: Any) -> bool:
        return text(event, "type") in ("response.completed", "response.incomplete")

    def local_tool(self, tool: Any) -> bool:
        kind = text(tool, "type")
        if kind == "namespace":
            return all(map(self.local_tool, items(tool, "tools")))
        if kind == "shell":
            return text(tool, "environment", "type") == "local"
        return kind in ("function", "custom", "local_shell", "apply_patch", "tool_search")

    def web_searches(self, event: Any) -> int:
        output = items(event, "response", "output") or items(event, "output")
        return sum(at(item, "type") == "web_search_call" for item in output)


class Messages(ReviewProtocol):
    """Anthropic's Messages API."""

    name = "messages"
    title = "Anthropic Messages"
    paths = re.compile(r"(?P<rest>/v1/messages(?P<free>/count_tokens)?)")

    def usage(self, event: Any) -> Any:
        return at(event, "message", "usage") or at(event, "usage")

    def tokens(self, usage: Mapping[str, Any]) -> Tokens:
        def total(*path: str) -> int:
            # The top-level counts leave out a compaction, which is billed too. `iterations` lists every step.
            return max(count(usage, *path), sum(count(step, *path) for step in items(usage, "iterations")))

        read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
        return Tokens(
            input=total("input_tokens") + read + written,
            output=total("output_tokens"),
            cache_read=read,
            cache_write=written,
            cache_write_1h=total("cache_creation", "ephemeral_1h_input_tokens"),
        )

    def ends(self, event: Any) -> bool:
        return text(event, "type") == "message_stop"

    def local_tool(self, tool: Any) -> bool:
        kinds = ("custom", "bash_", "text_editor_", "memory_", "computer_", "tool_search_")
        return at(tool, "type") is None or text(tool, "type").startswith(kinds)

    def web_searches(self, event: Any) -> int:
        return count(self.usage(event), "server_tool_use", "web_search_requests")

    def question(self, model: str, system: str, user: str, max_tokens: int) -> tuple[str, dict[str, Any]]:
        turns = [{"role": "user", "content": user}]
        return "/v1/messages", {"model": model, "system": system, "messages": turns, "max_tokens": max_tokens}

    def answer(self, reply: Any) -> str:
        return "".join(text(block, "text") for block in items(reply, "content"))


class Gemini(ReviewProtocol):
    """Google's Gemini API."""

    name = "gemini"
    title = "Gemini"
    paths = re.compile(
        r"(?P<rest>/v1(beta)?/models/(?P<model>[\w.-]+):"
        r"(generateContent|streamGenerateContent|(?P<free>countTokens)))"
    )

    def usage(self, event: Any) -> Any:
        return at(event, "usageMetadata")

    def tokens(self, usage: Mapping[str, Any]) -> Tokens:
        return Tokens(
            input=count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
            output=count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount"),
            cache_read=count(usage, "cachedContentTokenCount"),
        )

    def ends(self, event: Any) -> bool:
        finished = any(at(candidate, "finishReason") for candidate in items(event, "candidates"))
        return finished or bool(at(event, "promptFeedback", "blockReason"))

    def local_tool(self, tool: Any) -> bool:
        return isinstance(tool, dict) and tool.keys() <= {"functionDeclarations", "function_declarations"}

    def web_searches(self, event: Any) -> int:
        return sum(len(items(c, "groundingMetadata", "webSearchQueries")) for c in items(event, "candidates"))

    def question(self, model: str, system: str, user: str, max_tokens: int) -> tuple[str, dict[str, Any]]:
        return f"/v1beta/models/{quote(model)}:generateContent", {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": user}]}],
            "generationConfig": {"maxOutputTokens": max_tokens},
        }

    def answer(self, reply: Any) -> str:
        parts = [part for c in items(reply, "candidates") for part in items(c, "content", "parts")]
        return "".join(text(part, "text") for part in parts if not at(part, "thought"))


CHAT, RESPONSES, MESSAGES, GEMINI = Chat(), Responses(), Messages(), Gemini()
PROTOCOLS: Mapping[ProtocolName, ModelProtocol] = {
    each.name: each for each in (CHAT, RESPONSES, MESSAGES, GEMINI)
}
