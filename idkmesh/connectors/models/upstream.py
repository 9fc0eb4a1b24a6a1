"""The address and credentials of a model server."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from idkmesh.connectors.models.prices import FREE, Tariff
from idkmesh.connectors.models.protocols import ProtocolName
from idkmesh.execution.output import REDACTED

if TYPE_CHECKING:
    import httpx

MAX_REPLY_BYTES = 64 * 1024**2
_CONNECT_SECONDS = 15
_SILENCE_SECONDS = 15 * 60
_IDLE_SECONDS = 50
# A shorter key is a placeholder such as "ollama". It is not redacted from replies, where it may be a normal word.
_REAL_KEY_LENGTH = 16
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


@dataclass(frozen=True, kw_only=True)
class Upstream:
    """A model server that requests are forwarded to, with its key and prices."""

    base_url: str
    protocols: tuple[ProtocolName, ...]
    model: str | None
    """The only model that may be requested. None allows any model, for a login that is not billed by the token."""
    tariff: Tariff = FREE
    key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def client(self) -> httpx.AsyncClient:
        import httpx

        url = urlsplit(self.base_url)
        return httpx.AsyncClient(
            headers={"accept-encoding": "identity"},
            timeout=httpx.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
            # Skip loading CA certificates for plain HTTP, since that takes longer than a local server's reply.
            verify=url.scheme == "https",
            # Ignore HTTP_PROXY for a loopback server, since the proxy would connect to its own loopback.
            trust_env=url.scheme == "https" or not _LOOPBACK.fullmatch(url.hostname or ""),
        )

    def without_key(self, data: bytes, *, error: bool = False) -> bytes:
        """Redact the key from a reply. In an `error`, even a short placeholder key is redacted."""
        if self.key and (error or len(self.key) >= _REAL_KEY_LENGTH):
            escaped = json.dumps(self.key)[1:-1]
            for spelling in {self.key, escaped, escaped.replace("/", r"\/")}:
                data = data.replace(spelling.encode(), REDACTED)
        return data

    async def body(self, response: httpx.Response) -> bytes:
        import httpx

        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise httpx.DecodingError("the reply is too large")
        return self.without_key(bytes(body), error=not response.is_success)

    def cause(self, error: Exception) -> str:
        """Describe a network error, with the key redacted."""
        message = self.without_key(str(error).encode(errors="replace"), error=True).decode()
        return f"{self.base_url}: {message[:200] or type(error).__name__}"
