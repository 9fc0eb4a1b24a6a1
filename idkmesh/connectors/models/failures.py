"""Classifies a model server's errors into failure codes."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from idkmesh.connectors.models.loose_json import at, count, items, number, parsed, text
from idkmesh.domain.codes import FailureCode as F

_MESSAGE_CHARACTERS = 300
_LABELS = ("type", "code", "status", "details")
_LABEL_CHARACTERS = 20_000

# The error's text takes precedence over its HTTP status: OpenAI reports exhausted credit as 429, and Google reports
# a bad key as 400. "You exceeded your current quota" is not listed, since Google also says that for a per-minute
# limit.
_BY_ERROR_TEXT = {
    F.AUTHENTICATION_ERROR: r"API_KEY_INVALID|API key not valid|invalid_api_key|authentication_error",
    F.QUOTA_EXHAUSTED: (
        r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)|billing_error"
        r"|credit balance is too low|usage_not_included|quotaId\W+\w*PerDay"
        r"|reached your specified (\w+ )?API usage limits"
    ),
    F.WINDOW_EXHAUSTED: (
        r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
        r"|exceeds? (the )?(context (window|limit)|maximum number of tokens)"
    ),
}
_BY_STATUS = {
    401: F.AUTHENTICATION_ERROR,
    402: F.QUOTA_EXHAUSTED,
    403: F.AUTHORIZATION_ERROR,
    404: F.CONFIGURATION_ERROR,
    405: F.CONFIGURATION_ERROR,
    408: F.PROVIDER_UNAVAILABLE,
    409: F.PROVIDER_UNAVAILABLE,
    413: F.WINDOW_EXHAUSTED,
    429: F.RATE_LIMITED,
}
_BY_CLASS = {3: F.CONFIGURATION_ERROR, 4: F.TOOL_FAILURE}
_SUMMARIES = {
    F.AUTHENTICATION_ERROR: "The model server refused the key or login",
    F.AUTHORIZATION_ERROR: "The model server does not allow this key that request",
    F.QUOTA_EXHAUSTED: "The credit or allowance at the model server is spent",
    F.WINDOW_EXHAUSTED: "The model's context window is full",
    F.CONFIGURATION_ERROR: "The model server lacks that model or path, so check `name` and `base_url`",
    F.RATE_LIMITED: "The model server is limiting our rate",
    F.PROVIDER_UNAVAILABLE: "The model server is unavailable",
    F.TOOL_FAILURE: "The model server could not accept the request",
}

TEMPORARY_FAILURES = frozenset({F.RATE_LIMITED, F.PROVIDER_UNAVAILABLE})
PERMANENT_FAILURES = frozenset(
    {F.AUTHENTICATION_ERROR, F.AUTHORIZATION_ERROR, F.QUOTA_EXHAUSTED, F.CONFIGURATION_ERROR}
)


@dataclass(frozen=True)
class ModelError:
    """A failed request to a model server. This is a value, not an exception."""

    code: F
    detail: str
    retry_after_seconds: float | None = None


def outage(cause: str) -> ModelError:
    return ModelError(F.PROVIDER_UNAVAILABLE, f"{_SUMMARIES[F.PROVIDER_UNAVAILABLE]} ({cause})")


def model_error_of(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """Classify an error reply. `status` is 200 for an error inside a stream. `body` must have the key redacted."""
    document = parsed(body)
    document = document[0] if isinstance(document, list) and document else document
    error = at(document, "error") or at(document, "response", "error") or document
    # Use only the start of the message. The rest may quote the request, which could match any pattern.
    message = (text(error, "message") or text(error) or body.decode(errors="replace"))[:_MESSAGE_CHARACTERS]
    error_text = message + json.dumps([at(error, label) for label in _LABELS])[:_LABEL_CHARACTERS]
    if status == 200:
        status = count(error, "code") or (429 if "rate_limit" in error_text else status)
    wait = _retry_after(headers, error)
    code = _code(status, headers, error_text, wait)
    # Leave out the message of an authentication error, because servers quote part of the refused key.
    quoted = "" if code is F.AUTHENTICATION_ERROR else " ".join(message.split())
    cause = f"HTTP {status}: {quoted}" if quoted else f"HTTP {status}"
    return ModelError(code, f"{_SUMMARIES[code]} ({cause})", wait)


def _code(status: int, headers: Mapping[str, str], error_text: str, wait: float | None) -> F:
    if status == 402 and wait:
        return F.RATE_LIMITED
    if status == 429 and headers.get("anthropic-ratelimit-unified-status") == "rejected":
        return F.QUOTA_EXHAUSTED
    matched = next(
        (code for code, pattern in _BY_ERROR_TEXT.items() if re.search(pattern, error_text, re.I)), None
    )
    if matched and not (status == 429 and matched is F.WINDOW_EXHAUSTED):
        return matched
    return _BY_STATUS.get(status) or _BY_CLASS.get(status // 100, F.PROVIDER_UNAVAILABLE)


def _retry_after(headers: Mapping[str, str], error: Any) -> float | None:
    def seconds(value: str) -> float:
        return number(parsed(value.removesuffix("s")))

    spent = headers.get("anthropic-ratelimit-unified-status") == "rejected"
    waits = (
        seconds(headers.get("retry-after-ms", "")) / 1000,
        seconds(headers.get("retry-after", "")),
        _date(headers.get("retry-after", "")) - time.time(),
        seconds(headers.get("anthropic-ratelimit-unified-reset", "")) - time.time() if spent else 0,
        number(error, "resets_in_seconds"),
        number(error, "resets_at") - time.time(),
        *(seconds(text(detail, "retryDelay")) for detail in items(error, "details")),
    )
    return next((wait for wait in waits if wait > 0), None)


def _date(value: str) -> float:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(value).timestamp()
    return 0
