"""Carries one request to the model server and its reply back, reading the usage on the way."""

import json
import re
import time
from collections.abc import Callable

import httpx

from idkmesh.connectors.gateway.agent_connection import AgentConnection, Headers
from idkmesh.connectors.gateway.requests import Call
from idkmesh.connectors.models.failures import ModelError, model_error_of, outage
from idkmesh.connectors.models.loose_json import at, items, parsed
from idkmesh.connectors.models.upstream import MAX_REPLY_BYTES, Upstream
from idkmesh.connectors.models.usage import UsageReader
from idkmesh.domain.codes import FailureCode

_HEADERS = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id"
    r"|(anthropic-ratelimit|x-ratelimit|x-codex)-[\w-]+"
)
_PROGRESS_SECONDS = 1


class Relay:
    def __init__(
        self, upstream: Upstream, call: Call, peer: AgentConnection, progress: Callable[[], None]
    ) -> None:
        self.reading = UsageReader(call.wire, len(call.body))
        self.billed = True
        """False once it is certain that the server did no work."""
        self._upstream = upstream
        self._call = call
        self._peer = peer
        self._progress = progress
        self._whole: tuple[int, Headers, bytes] | None = None
        self._broken = False
        self._trouble: ModelError | None = None

    async def fetch(self, client: httpx.AsyncClient) -> ModelError | None:
        """All but the end of the reply, which waits for `finish` so that the meter is settled first."""
        call = self._call
        try:
            async with client.stream("POST", call.url, content=call.body, headers=call.headers) as response:
                self.billed = response.is_success
                kind = response.headers.get("content-type", "text/event-stream")
                streams = response.is_success and kind.startswith("text/event-stream")
                self._trouble = await (self._stream(response) if streams else self._buffer(response))
        except httpx.HTTPError as error:
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
                self.billed = False
            self._broken = not self.reading.ended
            self._trouble = outage(self._upstream.cause(error)) if self._broken else None
        return self._trouble

    async def finish(self) -> None:
        """A stream that broke is left unfinished, so that the agent sees the break."""
        if self._whole:
            await self._peer.reply(*self._whole)
        elif self._trouble and not self._peer.has_started:
            await self._peer.reply_error(502 if self._broken else 401, self._trouble.detail)
        elif not self._broken:
            await self._peer.end()

    def _headers(self, response: httpx.Response) -> Headers:
        return [
            (name, self._upstream.without_key(value.encode()).decode())
            for name, value in response.headers.items()
            if _HEADERS.fullmatch(name) and value.isascii()
        ]

    async def _buffer(self, response: httpx.Response) -> ModelError | None:
        body, trouble = await self._upstream.body(response), None
        if response.is_success:
            document = parsed(body)
            for event in items(document) or [document]:
                self.reading.take(event)
            self.reading.ended = True
            trouble = self._error_inside() if document else outage("its reply is not JSON")
        else:
            trouble = model_error_of(response.status_code, response.headers, body)
        # Servers quote part of a refused key, so the agent gets our words for that.
        if not trouble or trouble.code is not FailureCode.AUTHENTICATION_ERROR:
            self._whole = (response.status_code, self._headers(response), body)
        return trouble

    async def _stream(self, response: httpx.Response) -> ModelError | None:
        await self._peer.begin(response.status_code, self._headers(response))
        held, shown_at = bytearray(), time.monotonic()
        async for chunk in response.aiter_bytes():
            # Only whole lines go on: a client can use no less, and a key cannot hide across two.
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                await self._pass_on(bytes(held) + lines + newline)
                held.clear()
            held += rest
            if len(held) > MAX_REPLY_BYTES:
                raise httpx.DecodingError("an event is too large")
            if time.monotonic() - shown_at > _PROGRESS_SECONDS:
                self._progress()
                shown_at = time.monotonic()
        await self._pass_on(bytes(held))
        return self._error_inside() or (None if self.reading.ended else outage("its reply broke off"))

    async def _pass_on(self, data: bytes) -> None:
        kept = []
        for line in self._upstream.without_key(data).splitlines(keepends=True):
            if line.startswith(b"data:"):
                if line[5:].strip() == b"[DONE]":
                    self.reading.ended = True
                elif event := parsed(line[5:]):
                    self.reading.take(event)
                    if self.reading.error is event:
                        line = self._upstream.without_key(line, error=True)
                    elif self._call.usage_is_ours and at(event, "usage") and not at(event, "choices"):
                        continue
            kept.append(line)
        await self._peer.write(b"".join(kept))

    def _error_inside(self) -> ModelError | None:
        if not self.reading.error:
            return None
        return model_error_of(
            200, {}, self._upstream.without_key(json.dumps(self.reading.error).encode(), error=True)
        )
