"""What recent models refuse with HTTP 400, although agent programs still send it. No I/O."""

import re
from typing import Any

from idkmesh.connectors.models.catalog import plain_name

# Each pattern names the older models as the exceptions, so that a model released later gets the present rules.
_OPENAI_REASONING = re.compile(r"gpt-(?![34]|oss|5-chat)\d|o\d")
_FIXED_SAMPLING = re.compile(
    rf"{_OPENAI_REASONING.pattern}|claude-(?![1-3]|instant|[a-z]+-4(-[0-6]|-\d{{8}})?(?!-?\d\b|\d))"
)
_TOOLS_IN_CHAT = re.compile(r"gpt-5(-[0-3])?(?!-?\d\b|\d)|o\d")
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")


def needs_responses_for_tools(model: str) -> bool:
    """Whether OpenAI refuses tools for this model over Chat Completions, as it does from GPT-5.4 on.

    A name such as `openai/gpt-6` belongs to a router, which translates the request itself.
    """
    name = plain_name(model)
    return "/" not in model and bool(_OPENAI_REASONING.match(name)) and not _TOOLS_IN_CHAT.match(name)


def output_cap_field(model: str) -> str:
    """OpenAI's reasoning models refuse `max_tokens`, and Ollama ignores `max_completion_tokens`."""
    is_openai = "/" not in model and _OPENAI_REASONING.match(plain_name(model))
    return "max_completion_tokens" if is_openai else "max_tokens"


def adapt_request(request: dict[str, Any], model: str, protocol: str) -> bool:
    """Remove or rename the fields that `model` refuses. Returns whether the request changed."""
    before = set(request)
    if _FIXED_SAMPLING.match(plain_name(model)):
        for name in _SAMPLING_FIELDS:
            request.pop(name, None)
    if protocol == "chat" and "max_tokens" in request and (cap := output_cap_field(model)) != "max_tokens":
        request.setdefault(cap, request.pop("max_tokens"))
    return set(request) != before
