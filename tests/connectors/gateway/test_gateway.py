"""The gateway between a real HTTP client and a scripted model server."""

import asyncio
import json
import threading
import tracemalloc
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest

from idkmesh.connectors.gateway.record import RECORD_NAME, Record
from idkmesh.connectors.gateway.server import Gateway
from idkmesh.connectors.models.drivers import Anthropic, Gemini, OpenAICompatible
from idkmesh.execution.proxy.streams import short_socket_path
from tests.support.model_server import ModelServer, Raw, Say, error, spoken, sse

TOKEN = "token-of-the-run"
PROTOCOLS = {
    "chat": (OpenAICompatible, "/v1/chat/completions"),
    "responses": (OpenAICompatible, "/v1/responses"),
    "messages": (Anthropic, "/v1/messages"),
    "gemini": (Gemini, "/v1beta/models/scripted:generateContent"),
}
TEXT_EVENT = sse({"choices": [{"delta": {"content": "word " * 200}}]})
LAST_EVENT = sse(
    {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
)
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def server():
    with ModelServer() as made:
        yield made


@pytest.fixture
def gateway(server, tmp_path):
    @asynccontextmanager
    async def opened(protocol="chat", **options):
        driver, path = PROTOCOLS[protocol]
        keys = server.connection("openai-compatible" if driver is OpenAICompatible else "other", "env:UNUSED")
        upstream = driver(**keys, price={"input": 5, "output": 50}).upstream(server.key)
        made = Gateway(upstream=upstream, folder=tmp_path, token=TOKEN, **options)

        def request(stream=False, path=path, **fields):
            if stream and protocol == "gemini":
                path, stream = path.replace(":generate", ":streamGenerate") + "?alt=sse", False
            return client.build_request("POST", path, json={"model": "scripted", "stream": stream, **fields})

        with short_socket_path(made.socket) as name:
            transport = httpx.AsyncHTTPTransport(uds=name, verify=False)
            client = httpx.AsyncClient(transport=transport, base_url="http://gateway", timeout=60)
            client.headers["authorization"] = f"Bearer {TOKEN}"
            async with client, made.serving() as halted:
                yield SimpleNamespace(
                    client=client,
                    request=request,
                    ask=lambda *arguments, **fields: client.send(request(*arguments, **fields)),
                    halted=halted,
                    record=lambda: Record.read(tmp_path),
                    charges=lambda: list(Record.read(tmp_path).charges.values()),
                )

    return opened


@every_protocol
@streamed_or_not
async def test_a_reply_passes_unchanged_and_is_metered(server, gateway, protocol, stream):
    sent = []

    def script(request):
        body = spoken(Say("héllo", ("edit", {"path": "a"})), request).body
        sent.extend([json.dumps(body).encode()] if isinstance(body, dict) else body)
        return Raw(200, iter(sent) if stream else sent[0])

    server.script = script
    async with gateway(protocol) as g:
        request = g.request(stream, stream_options={"include_usage": True}, unknown={"kept": 1.50})
        reply = await g.client.send(request)
        [charge] = g.charges()
    assert reply.content == b"".join(sent)
    assert (server.turns[0].raw, server.turns[0].key) == (request.content, server.key)
    assert TOKEN not in str(server.turns[0].headers)
    assert (charge.input_tokens, charge.output_tokens, charge.estimated) == (1000, 100, False)
    assert charge.cost_usd == pytest.approx(0.01)


async def test_a_stream_split_into_single_bytes_is_relayed_and_metered(server, gateway):
    whole = (TEXT_EVENT[:40] + b'"}}]}\n\n' + LAST_EVENT).replace(b"\n", b"\r\n")
    server.script = lambda request: Raw(200, (bytes([byte]) for byte in whole))
    async with gateway() as g:
        assert (await g.ask(True)).content == whole
        assert g.charges()[0].output_tokens == 100


async def test_usage_is_asked_for_and_hidden_from_an_agent_that_declined_it(gateway):
    async with gateway() as g:
        reply = await g.ask(True, stream_options={"include_usage": False})
        assert b"usage" not in reply.content
        assert reply.content.endswith(b"[DONE]\n\n")
        assert not g.charges()[0].estimated


@every_protocol
@streamed_or_not
async def test_replies_with_no_usage_still_use_up_the_budget(server, gateway, protocol, stream):
    server.script = lambda request: Say("word " * 1000, usage=None)
    async with gateway(protocol, allowance_usd=0.1) as g:
        statuses = [(await g.ask(stream, padding="word " * 1000)).status_code for _ in range(3)]
        assert statuses[-1] == 402
        charge = g.charges()[0]
    assert charge.estimated
    assert min(charge.input_tokens, charge.output_tokens) >= 1000


async def test_usage_is_read_even_if_the_agent_disconnects_during_a_stream(server, gateway):
    left = threading.Event()

    def body():
        yield TEXT_EVENT
        left.wait(60)
        yield from (*[TEXT_EVENT] * 500, LAST_EVENT)

    server.script = lambda request: Raw(200, body())
    async with gateway(allowance_usd=0.0001) as g:
        await (await g.client.send(g.request(True), stream=True)).aclose()
        left.set()
        assert (await g.ask()).status_code == 402
        assert [(charge.output_tokens, charge.estimated) for charge in g.charges()] == [(100, False)]


async def test_a_request_is_charged_before_its_reply_ends_and_after_the_run_is_stopped(server, gateway):
    over = threading.Event()

    def body():
        yield TEXT_EVENT
        over.wait(60)

    server.script = lambda request: Raw(200, body())
    async with gateway() as g:
        lines = (await g.client.send(g.request(True, padding="x" * 3000), stream=True)).aiter_lines()
        await anext(lines)
        [early] = g.charges()
    over.set()
    assert early.input_tokens > 1000
    assert g.charges()[0].cost_usd > early.cost_usd > 0
    assert g.record().last_failure is None


async def test_a_loop_is_stopped_at_its_budget_but_the_reply_that_crosses_it_is_delivered(server, gateway):
    async with gateway(allowance_usd=0.025) as g:
        assert [(await g.ask()).status_code for _ in range(3)] == [200] * 3
        assert not g.halted.is_set()
        assert (await g.ask()).status_code == 402
        assert g.halted.is_set()
    assert (len(server.turns), g.record().halt.code) == (3, "budget_exhausted")


async def test_a_burst_of_requests_does_not_multiply_the_overshoot(server, gateway):
    async with gateway(allowance_usd=0.035) as g:
        await g.ask()
        await asyncio.gather(*(g.ask() for _ in range(40)))
    assert len(server.turns) == 4


@pytest.mark.parametrize(
    ("status", "request_"),
    [
        (401, {"headers": {"authorization": "Bearer other"}}),
        (403, {"json": {"model": "dearer"}}),
        (403, {"json": {}}),
        (403, {"json": {"model": "scripted", "Model": "dearer"}}),
        (403, {"json": {"model": "scripted", "background": True}}),
        (
            403,
            {"json": {"model": "scripted", "input": [{"type": "input_image", "image_url": "http://a.test"}]}},
        ),
        (400, {"content": b'{"model": "dearer", "model": "scripted"}'}),
        (400, {"content": b"[" * 100_000}),
        (400, {"content": '{"model": "scripted"}'.encode("utf-16")}),
        (404, {"url": "/v1/files"}),
        (404, {"url": "/v1/messages"}),
        (404, {"url": "/v1/responses/%2e%2e/files"}),
        (404, {"method": "DELETE"}),
        (404, {"method": "HEAD"}),
    ],
)
async def test_only_the_configured_model_and_its_paths_are_reached(server, gateway, status, request_):
    async with gateway() as g:
        usual = {"method": "POST", "url": "/v1/responses", "json": {"model": "scripted"}}
        assert (await g.client.request(**usual | request_)).status_code == status
        assert not server.requests
        assert (await g.ask()).status_code == 200


@pytest.mark.parametrize(
    ("part", "status"),
    [
        ({"type": "video_url", "video_url": {"url": "http://a.test"}}, 403),
        ({"type": "audio_url", "audio_url": {"url": "https://a.test"}}, 403),
        ({"image_url": "http://a.test"}, 403),
        ({"type": "image_url", "image_url": {"url": " " * 200 + "http://a.test"}}, 403),
        ({"type": "image_url", "image_url": {"url": "file:///a.png"}}, 403),
        ({"fileData": {"fileUri": "gs://a/b"}}, 403),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, 200),
        ({"type": "file", "file": {"file_data": "httpAAAA"}}, 200),
        ({"type": "tool_use", "input": {"url": "http://a.test"}}, 200),
        ({"properties": {"image_url": {"type": "string", "description": "Such as http://a.test"}}}, 200),
    ],
)
async def test_the_server_is_never_asked_to_fetch_content(gateway, part, status):
    async with gateway() as g:
        assert (await g.ask(messages=[{"role": "user", "content": [part]}])).status_code == status


async def test_a_request_goes_on_without_its_fallback_models(server, gateway):
    async with gateway() as g:
        await g.ask(models=["dearer"], fallbacks=[{"model": "dearer"}])
    assert server.turns[0].body == {"model": "scripted", "stream": False}


async def test_gemini_names_its_model_in_the_path(server, gateway):
    async with gateway("gemini") as g:
        assert (await g.ask(path="/v1beta/models/dearer:generateContent")).status_code == 403
        await g.ask(path="/v1beta/models/scripted:generateContent?key=mine&alt=sse")
    assert [turn.target for turn in server.turns] == ["/v1beta/models/scripted:generateContent?alt=sse"]


async def test_counting_tokens_is_free_and_headers_that_affect_billing_are_dropped(server, gateway):
    async with gateway("messages") as g:
        g.client.headers.update({"anthropic-beta": "one", "openai-project": "other", "x-api-key": TOKEN})
        assert (await g.ask(path="/v1/messages/count_tokens")).json()["input_tokens"] == 10
        assert g.charges() == []
    assert server.requests[0].headers["anthropic-beta"] == "one"
    assert "openai-project" not in server.requests[0].headers


@pytest.mark.parametrize("web", [False, True])
@pytest.mark.parametrize(
    ("protocol", "own", "hosted"),
    [
        ("chat", {"type": "function"}, {"type": "openrouter:web_search"}),
        ("responses", {"type": "custom"}, {"type": "web_search", "external_web_access": True}),
        ("responses", {"type": "function"}, {"type": "namespace", "tools": [{"type": "mcp"}]}),
        ("messages", {"name": "Edit"}, {"type": "web_search_20250305", "name": "web_search"}),
        ("gemini", {"functionDeclarations": []}, {"googleSearch": {}}),
    ],
)
async def test_provider_side_tools_are_left_out_unless_allowed(server, gateway, protocol, own, hosted, web):
    async with gateway(protocol, web=web) as g:
        await g.ask(tools=[own, hosted], input=[{"tools": [hosted, own]}], web_search_options={})
    body = server.turns[0].body
    assert body["tools"] == body["input"][0]["tools"][::-1] == ([own, hosted] if web else [own])
    assert ("web_search_options" in body) == web


@pytest.mark.parametrize(
    "echo",
    [
        lambda key: error(401, f"bad key {key[:-4]}"),
        lambda key: error(500, f"while using {key}", {"x-request-id": key, "x-debug": key}),
        lambda key: Raw(200, {"choices": [key]}),
        lambda key: Raw(200, iter([b'data: {"error": "' + key[:9].encode(), key[9:].encode() + b'"}\n\n'])),
    ],
)
async def test_a_key_that_the_server_echoes_reaches_neither_agent_nor_record(server, gateway, tmp_path, echo):
    server.script = lambda request: echo(request.key)
    async with gateway() as g:
        reply = await g.ask()
    assert server.key[:-4] not in f"{reply.headers} {reply.text} {(tmp_path / RECORD_NAME).read_text()}"


async def test_a_placeholder_key_is_left_in_what_the_model_writes(server, gateway):
    server.key, server.script = "ollama", lambda request: Say("import ollama")
    async with gateway() as g:
        assert "import ollama" in (await g.ask()).text


@pytest.mark.parametrize(
    ("reply", "code", "halts"),
    [
        (error(401), "authentication_error", True),
        (error(429, type="insufficient_quota"), "quota_exhausted", True),
        (error(429, headers={"retry-after": 600}), "rate_limited", True),
        (Raw(307, headers={"location": "/elsewhere"}), "configuration_error", True),
        (error(429, headers={"retry-after": 1}), "rate_limited", False),
        (error(529), "provider_unavailable", False),
        (error(400, code="context_length_exceeded"), "window_exhausted", False),
        (error(200, code=502), "provider_unavailable", False),
    ],
)
async def test_errors_are_classified_cost_nothing_and_halt_the_run_only_if_permanent(
    server, gateway, reply, code, halts
):
    server.script = lambda request: reply
    async with gateway() as g:
        assert (await g.ask()).status_code == reply.status
        assert (g.record().last_failure.code, g.halted.is_set()) == (code, halts)
        assert g.charges()[0].cost_usd == 0


async def test_an_answer_clears_an_earlier_error(server, gateway):
    replies = iter([error(429), Say()])
    server.script = lambda request: next(replies)
    async with gateway() as g:
        await g.ask(), await g.ask()
    assert g.record().last_failure is None


async def test_a_server_that_stays_down_ends_the_run(server, gateway):
    server.__exit__()
    async with gateway(max_outage_seconds=0) as g:
        assert (await g.ask()).status_code == 502
        assert (g.record().halt.code, g.charges()[0].cost_usd) == ("provider_unavailable", 0)


async def test_a_stream_that_breaks_is_an_outage_and_breaks_for_the_agent_too(server, gateway):
    server.script = lambda request: Raw(200, iter([TEXT_EVENT, None]))
    async with gateway() as g:
        with pytest.raises(httpx.RemoteProtocolError):
            await g.ask(True)
        assert g.record().last_failure.code == "provider_unavailable"
        assert g.charges()[0].output_tokens > 200


async def test_memory_does_not_grow_with_a_stream(server, gateway):
    event = sse({"choices": [{"delta": {"content": "x" * 20_000}}]})
    server.script = lambda request: Raw(200, iter([event] * 1500 + [LAST_EVENT]))
    async with gateway() as g:
        reply = await g.client.send(g.request(True), stream=True)
        tracemalloc.start()
        size = sum([len(chunk) async for chunk in reply.aiter_raw()])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert size > 30e6
    assert peak < 4e6
