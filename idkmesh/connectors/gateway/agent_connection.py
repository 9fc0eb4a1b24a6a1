"""The gateway's HTTP connection to the agent."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress

import h11

from idkmesh.connectors.gateway.requests import Denied
from idkmesh.execution import awake
from idkmesh.execution.proxy.streams import CHUNK_BYTES

MAX_REQUEST_BYTES = 32 * 1024**2
_STALL_SECONDS = 60

Headers = Sequence[tuple[str, str]]


class AgentConnection:
    """Reads an agent's requests and writes the replies.

    Once the agent has disconnected, writes do nothing, so that the model's reply is still read and metered.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER)
        self._is_head_request = False

    async def request(self) -> h11.Request | None:
        """The agent's next request, or None when the connection is finished."""
        if self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE or not isinstance(event := await self._next(), h11.Request):
            return None
        self._is_head_request = event.method == b"HEAD"
        return event

    async def body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next(), h11.Data):
            body += event.data
            if len(body) > MAX_REQUEST_BYTES:
                raise Denied(413, f"A request may have at most {MAX_REQUEST_BYTES:,} bytes.")
        return bytes(body)

    @property
    def has_started(self) -> bool:
        return self._http.our_state is not h11.SEND_RESPONSE

    async def begin(self, status: int, headers: Headers) -> None:
        await self._send(h11.Response(status_code=status, headers=list(headers)))

    async def write(self, data: bytes) -> None:
        await self._send(h11.Data(data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        head = h11.Response(status_code=status, headers=[*headers, ("content-length", str(len(body)))])
        await self._send(head, h11.Data(b"" if self._is_head_request else body), h11.EndOfMessage())

    async def reply_json(self, status: int, document: object) -> None:
        await self.reply(status, [("content-type", "application/json")], json.dumps(document).encode())

    async def reply_error(self, status: int, message: str) -> None:
        """Send an error in a JSON format that the clients of all four model protocols can parse."""
        error = {"type": "idkmesh_gateway", "code": status, "message": message}
        await self.reply_json(status, {"type": "error", "error": error})

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(CHUNK_BYTES))
        return event

    async def _send(self, *events: h11.Event) -> None:
        data = b"".join(self._http.send(event) or b"" for event in events)
        if self._writer.is_closing():
            return
        self._writer.write(data)
        if self._writer.transport.get_write_buffer_size():
            # Disconnect an agent that stops reading. Otherwise it would stall the reply before the usage figures at
            # the reply's end arrive.
            with suppress(OSError):
                async with awake.timeout(_STALL_SECONDS):
                    await self._writer.drain()
                return
            self._writer.transport.abort()
