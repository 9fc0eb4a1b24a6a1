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

_FORWARDED_HEADERS = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id"
    r"|(anthropic-ratelimit|x-ratelimit|x-codex)-[\w-]+"
)
_PROGRESS_SECONDS = 1


class Relay:
    """Forwards one request to the model server, and passes the reply to the agent with the key redacted."""

    def __init__(
        self, upstream: Upstream, call: Call, agent: AgentConnection, progress: Callable[[], None]
    ) -> None:
        self.usage_reader = UsageReader(call.protocol, len(call.body))
        self.billed = True
        """Whether the request may be billed. False once it is certain that the model server did no work."""
        self._upstream = upstream
        self._call = call
        self._agent = agent
        self._progress = progress
        self._buffered_reply: tuple[int, Headers, bytes] | None = None
        self._broken = False
        self._failure: ModelError | None = None

    async def fetch(self, client: httpx.AsyncClient) -> ModelError | None:
        """Send the request and relay all but the end of the reply.

        `finish` sends the end, so that the caller can record the cost before the agent sends its next request.
        """
        call = self._call
        try:
            async with client.stream("POST", call.url, content=call.body, headers=call.headers) as response:
                self.billed = response.is_success
                kind = response.headers.get("content-type", "text/event-stream")
                streams = response.is_success and kind.startswith("text/event-stream")
                self._failure = await (self._stream(response) if streams else self._buffer(response))
        except httpx.HTTPError as error:
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
                self.billed = False
            self._broken = not self.usage_reader.ended
            self._failure = outage(self._upstream.cause(error)) if self._broken else None
        return self._failure

    async def finish(self) -> None:
        """Send the end of the reply. A stream that broke is left unfinished, so that the agent sees the break."""
        if self._buffered_reply:
            await self._agent.reply(*self._buffered_reply)
        elif self._failure and not self._agent.has_started:
            await self._agent.reply_error(502 if self._broken else 401, self._failure.detail)
        elif not self._broken:
            await self._agent.end()

    def _headers(self, response: httpx.Response) -> Headers:
        return [
            (name, self._upstream.without_key(value.encode()).decode())
            for name, value in response.headers.items()
            if _FORWARDED_HEADERS.fullmatch(name) and value.isascii()
        ]

    async def _buffer(self, response: httpx.Response) -> ModelError | None:
        body, failure = await self._upstream.body(response), None
        if response.is_success:
            document = parsed(body)
            for event in items(document) or [document]:
                self.usage_reader.take(event)
            self.usage_reader.ended = True
            failure = self._error_in_reply() if document else outage("its reply is not JSON")
        else:
            failure = model_error_of(response.status_code, response.headers, body)
        # Servers quote part of a refused key in their error, so the agent gets the gateway's message instead.
        if not failure or failure.code is not FailureCode.AUTHENTICATION_ERROR:
            self._buffered_reply = (response.status_code, self._headers(response), body)
        return failure

    async def _stream(self, response: httpx.Response) -> ModelError | None:
        await self._agent.begin(response.status_code, self._headers(response))
        partial_line, reported_at = bytearray(), time.monotonic()
        async for chunk in response.aiter_bytes():
            # Forward only whole lines: a client cannot use part of an event, and a key that is split across two
            # chunks would escape redaction.
            lines, newline, rest = chunk.rpartition(b"\n")
            if newline:
                await self._forward_lines(bytes(partial_line) + lines + newline)
                partial_line.clear()
            partial_line += rest
            if len(partial_line) > MAX_REPLY_BYTES:
                raise httpx.DecodingError("an event is too large")
            if time.monotonic() - reported_at > _PROGRESS_SECONDS:
                self._progress()
                reported_at = time.monotonic()
        await self._forward_lines(bytes(partial_line))
        return self._error_in_reply() or (None if self.usage_reader.ended else outage("its reply broke off"))

    async def _forward_lines(self, data: bytes) -> None:
        kept = []
        for line in self._upstream.without_key(data).splitlines(keepends=True):
            if line.startswith(b"data:"):
                if line[5:].strip() == b"[DONE]":
                    self.usage_reader.ended = True
                elif event := parsed(line[5:]):
                    self.usage_reader.take(event)
                    if self.usage_reader.error is event:
                        line = self._upstream.without_key(line, error=True)
                    elif self._call.added_usage and at(event, "usage") and not at(event, "choices"):
                        continue
            kept.append(line)
        await self._agent.write(b"".join(kept))

    def _error_in_reply(self) -> ModelError | None:
        if not self.usage_reader.error:
            return None
        return model_error_of(
            200, {}, self._upstream.without_key(json.dumps(self.usage_reader.error).encode(), error=True)
        )
