"""Computes the tokens and cost of one reply, event by event and in constant memory."""

from dataclasses import dataclass
from typing import Any

from idkmesh.connectors.models.loose_json import at, number, text
from idkmesh.connectors.models.prices import Tariff, Tokens
from idkmesh.connectors.models.protocols import ModelProtocol

# Code and prose have about four bytes per token, so an estimate with three errs towards a higher cost.
_BYTES_A_TOKEN = 3
_TERMS = ("service_tier", "speed", "inference_geo")
_MAX_USAGE_KEYS = 64
# Metadata fields that every event repeats. They are left out when estimating how much the model wrote.
_ENVELOPE = frozenset({"id", "item_id", "responseId", "object", "type", "model", "system_fingerprint"})


@dataclass(frozen=True)
class Charge:
    """The tokens and cost of one request."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    estimated: bool = False


class UsageReader:
    """Accumulates the usage that a reply's events report."""

    def __init__(self, protocol: ModelProtocol, request_bytes: int) -> None:
        self.protocol = protocol
        self.ended = False
        self.error: Any = None
        self._request_bytes = request_bytes
        self._output_length = 0
        self._usage: dict[str, Any] = {}
        self._terms: dict[str, str] = {}
        self._searches = 0

    def take(self, event: Any) -> None:
        usage = self.protocol.usage(event)
        if isinstance(usage, dict) and len(self._usage) < _MAX_USAGE_KEYS:
            self._usage |= {key: value for key, value in usage.items() if value}
            places = (event, at(event, "response"), usage)
            self._terms |= {key: term for place in places for key in _TERMS if (term := text(place, key))}
        self._searches = max(self._searches, self.protocol.web_searches(event))
        self.ended = self.ended or self.protocol.ends(event)
        if at(event, "error") or at(event, "type") in ("error", "response.failed"):
            self.error = event
        else:
            self._output_length += _text_length(event)

    def charge(self, tariff: Tariff) -> Charge:
        """The reply's cost so far. Usage that the server did not report in full is estimated from sizes in bytes."""
        if self.error and not self._usage and not self._output_length:
            return Charge()
        reported = self.protocol.tokens(self._usage)
        is_complete = self.ended and reported.input > 0 and reported.output > 0
        input_tokens = reported.input or self._request_bytes // _BYTES_A_TOKEN + 1
        # Cap the cached counts, because some servers report more cached tokens than input tokens.
        read = min(reported.cache_read, input_tokens)
        written = min(reported.cache_write, input_tokens - read)
        tokens = Tokens(
            input=input_tokens,
            output=reported.output
            if is_complete
            else max(reported.output, -(-self._output_length // _BYTES_A_TOKEN)),
            cache_read=read,
            cache_write=written,
            cache_write_1h=min(reported.cache_write_1h, written),
            web_searches=self._searches,
            terms=self._terms,
        )
        listed = tariff.cost(tokens)
        # OpenRouter reports its actual charge, which depends on the provider that it chose. Use the higher figure.
        cost = max(listed, number(self._usage, "cost")) if listed else 0
        return Charge(tokens.input, tokens.output, cost, estimated=not is_complete)


def _text_length(event: Any) -> int:
    length, pending = 0, [event]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            length += len(part)
        elif isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            pending += [value for key, value in part.items() if key not in _ENVELOPE]
    return length
