"""What one reply used and cost, read event by event in constant memory."""

from dataclasses import dataclass
from typing import Any

from idkmesh.connectors.models.loose_json import at, number, text
from idkmesh.connectors.models.prices import Tariff, Tokens
from idkmesh.connectors.models.protocols import ModelProtocol

# Code and prose have about four bytes a token, so this errs on the dear side.
_BYTES_A_TOKEN = 3
_TERMS = ("service_tier", "speed", "inference_geo")
_MAX_USAGE_KEYS = 64
# Every event repeats these, and the model did not write them.
_ENVELOPE = frozenset({"id", "item_id", "responseId", "object", "type", "model", "system_fingerprint"})


@dataclass(frozen=True)
class Charge:
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    estimated: bool = False


class UsageReader:
    def __init__(self, wire: ModelProtocol, request_bytes: int) -> None:
        self.wire = wire
        self.ended = False
        self.error: Any = None
        self._request_bytes = request_bytes
        self._written = 0
        self._usage: dict[str, Any] = {}
        self._terms: dict[str, str] = {}
        self._searches = 0

    def take(self, event: Any) -> None:
        usage = self.wire.usage(event)
        if isinstance(usage, dict) and len(self._usage) < _MAX_USAGE_KEYS:
            self._usage |= {key: value for key, value in usage.items() if value}
            places = (event, at(event, "response"), usage)
            self._terms |= {key: term for place in places for key in _TERMS if (term := text(place, key))}
        self._searches = max(self._searches, self.wire.web_searches(event))
        self.ended = self.ended or self.wire.ends(event)
        if at(event, "error") or at(event, "type") in ("error", "response.failed"):
            self.error = event
        else:
            self._written += _text_length(event)

    def charge(self, tariff: Tariff) -> Charge:
        """Usage that the server did not report, or not to the end, is estimated from sizes."""
        if self.error and not self._usage and not self._written:
            return Charge()
        told = self.wire.tokens(self._usage)
        whole = self.ended and told.input > 0 and told.output > 0
        used = told.input or self._request_bytes // _BYTES_A_TOKEN + 1
        # A server's parts may add up to more than its whole.
        read = min(told.cache_read, used)
        written = min(told.cache_write, used - read)
        tokens = Tokens(
            input=used,
            output=told.output if whole else max(told.output, -(-self._written // _BYTES_A_TOKEN)),
            cache_read=read,
            cache_write=written,
            cache_write_1h=min(told.cache_write_1h, written),
            web_searches=self._searches,
            terms=self._terms,
        )
        listed = tariff.cost(tokens)
        # OpenRouter says what it charged, which depends on the upstream that it chose.
        cost = max(listed, number(self._usage, "cost")) if listed else 0
        return Charge(tokens.input, tokens.output, cost, estimated=not whole)


def _text_length(event: Any) -> int:
    length, waiting = 0, [event]
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            length += len(part)
        elif isinstance(part, list):
            waiting += part
        elif isinstance(part, dict):
            waiting += [value for key, value in part.items() if key not in _ENVELOPE]
    return length
