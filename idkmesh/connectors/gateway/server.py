"""The gateway's server. It runs in the run's supervisor, so a worker's death does not interrupt it."""

from __future__ import annotations

import asyncio
import hmac
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import h11

from idkmesh.connectors.gateway.agent_connection import AgentConnection
from idkmesh.connectors.gateway.meter import SpendMeter
from idkmesh.connectors.gateway.record import Recorder
from idkmesh.connectors.gateway.requests import Call, Denied, checked_request
from idkmesh.connectors.models.prices import Tokens
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.connectors.models.usage import Charge
from idkmesh.execution.proxy.streams import serving, short_socket_path

if TYPE_CHECKING:
    import httpx

_TOKEN_HEADERS = ("authorization", "x-api-key", "x-goog-api-key")
_LAST_USAGE_SECONDS = 1
# Requests are buffered in memory that the sandbox's limits do not cover, so their number is limited.
_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class Gateway:
    """The settings of one run's gateway, and the `Sidecar` that serves it on a Unix socket."""

    upstream: Upstream
    folder: Path
    token: str = field(repr=False)
    allowance_usd: float | None = None
    web: bool = False
    max_outage_seconds: float = 60
    """How long the server may keep failing before the run is ended."""

    @property
    def socket(self) -> Path:
        return self.folder / "gateway.sock"

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[asyncio.Event]:
        async with AsyncExitStack() as stack:
            recorder = stack.enter_context(closing(Recorder(self.folder)))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            with short_socket_path(self.socket) as name:
                listener.bind(name)
            stack.callback(self.socket.unlink, missing_ok=True)
            service = _Service(self, recorder)
            stack.push_async_callback(service.close)
            await stack.enter_async_context(serving(listener, service.handle_connection))
            yield service.meter.halted
            with suppress(TimeoutError):
                await asyncio.wait_for(service.meter.all_settled(), _LAST_USAGE_SECONDS)


class _Service:
    def __init__(self, gateway: Gateway, recorder: Recorder) -> None:
        self.meter = SpendMeter(recorder, gateway.allowance_usd, gateway.max_outage_seconds)
        self._gateway = gateway
        self._recorder = recorder
        self._request_slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._client = asyncio.create_task(asyncio.to_thread(self._warm_up))

    def _warm_up(self) -> httpx.AsyncClient:
        """Do the slow imports and create the HTTP client while the agent is starting."""
        for module in ("idkmesh.connectors.gateway.relay", "anyio._backends._asyncio"):
            import_module(module)
        self._gateway.upstream.tariff.cost(Tokens())
        return self._gateway.upstream.client()

    async def close(self) -> None:
        await (await self._client).aclose()

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        agent = AgentConnection(reader, writer)
        with suppress(h11.ProtocolError):
            while request := await agent.request():
                try:
                    await self._handle_request(agent, request)
                except Denied as denied:
                    if request.method == b"POST":
                        self.meter.record_denial(denied)
                    await agent.reply_error(denied.status, str(denied))

    async def _handle_request(self, agent: AgentConnection, request: h11.Request) -> None:
        gateway, target = self._gateway, request.target.decode("latin-1")
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers]
        offered = (value.removeprefix("Bearer ") for name, value in headers if name in _TOKEN_HEADERS)
        async with self._request_slots:
            body = await agent.body()
            if not any(hmac.compare_digest(token.encode(), gateway.token.encode()) for token in offered):
                raise Denied(401, "The request lacks this run's token.")
            if request.method == b"POST":
                await self._forward(
                    agent, checked_request(gateway.upstream, target, headers, body, web=gateway.web)
                )
            elif request.method == b"GET" and target == "/v1/models" and gateway.upstream.model:
                model = {"id": gateway.upstream.model, "object": "model"}
                await agent.reply_json(200, {"object": "list", "data": [model]})
            else:
                raise Denied(404, "The gateway serves only requests to the model.")

    async def _forward(self, agent: AgentConnection, call: Call) -> None:
        client, tariff = await asyncio.shield(self._client), self._gateway.upstream.tariff
        from idkmesh.connectors.gateway.relay import Relay

        relay = Relay(self._gateway.upstream, call, agent, self._recorder.show_progress)
        if not call.billed:
            await relay.fetch(client)
            await relay.finish()
            return
        number = await self.meter.open(relay.usage_reader.charge(tariff))
        failure, answered = None, False
        try:
            failure, answered = await relay.fetch(client), True
        finally:
            charge = relay.usage_reader.charge(tariff) if relay.billed else Charge()
            self.meter.settle(number, charge, failure, answered=answered or relay.usage_reader.ended)
        await relay.finish()
        if charge.cost_usd:
            asyncio.get_running_loop().run_in_executor(None, self._recorder.sync)
