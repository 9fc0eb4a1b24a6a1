"""What the model gateway adds to the first byte, and its memory on long streams.

    python -m bench.gateway

The model server, the gateway and the client are three processes. Requests alternate between the two routes,
so a busy machine slows both alike. The gateway's route includes the hop from the sandbox's loopback port.
"""

import asyncio
import http.client
import json
import multiprocessing
import socket
import statistics
import tempfile
import time
from itertools import chain, repeat
from pathlib import Path

import psutil

from idkmesh.connectors.gateway.server import Gateway
from idkmesh.connectors.models.prices import ListPrice
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.execution.proxy.streams import forward_to, serving
from tests.support.model_server import ModelServer, Raw, sse

ROUNDS = 300
TOKEN = "token"
DELTA = sse(
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "some words "}}
)
START = sse({"type": "message_start", "message": {"usage": {"input_tokens": 20_000, "output_tokens": 1}}})
END = sse({"type": "message_delta", "usage": {"output_tokens": 100}}) + sse({"type": "message_stop"})
BATCH = 500


def model_server(pipe):
    def script(request):
        server.requests.clear()
        return Raw(200, chain([START], repeat(DELTA * BATCH, int(request.headers["user-agent"])), [END]))

    with ModelServer(script) as server:
        pipe.send((server.server_port, server.key))
        pipe.recv()


def gateway(pipe, port, key, folder):
    upstream = Upstream(
        base_url=f"http://127.0.0.1:{port}",
        protocols=("messages",),
        model="model",
        tariff=ListPrice("https://api.anthropic.com", "claude-sonnet-5-6"),
        key=key,
        headers={"x-api-key": key},
    )

    async def serve():
        made = Gateway(upstream=upstream, folder=Path(folder), token=TOKEN, allowance_usd=1e6)
        # Rebuild the socket from its descriptor, as the sandbox's port forwarding does.
        listener = socket.socket(fileno=socket.create_server(("127.0.0.1", 0)).detach())
        async with made.serving(), serving(listener, forward_to(made.socket)):
            pipe.send(listener.getsockname()[1])
            await asyncio.to_thread(pipe.recv)

    asyncio.run(serve())


def conversation(size):
    turn = {"role": "user", "content": [{"type": "text", "text": 'def add(a, b):\n    return "sum"\n' * 30}]}
    return json.dumps({"model": "model", "stream": True, "messages": [turn] * (size // 1100)}).encode()


def ask(route, body, batches=0, meanwhile=lambda: None):
    """Send one request. Returns the seconds until the reply body's first byte, and the body's size in bytes."""
    connection, key = route
    began = time.perf_counter()
    connection.request("POST", "/v1/messages", body, {"x-api-key": key, "user-agent": str(batches)})
    reply = connection.getresponse()
    size = len(reply.read(1))
    first_byte = time.perf_counter() - began
    assert reply.status == 200
    while chunk := reply.read(1024**2):
        size += len(chunk)
        meanwhile()
    return first_byte, size


def first_bytes(direct, through):
    for size in (3_000, 90_000, 400_000):
        body, added = conversation(size), []
        for _ in range(ROUNDS):
            added.append(1000 * (ask(through, body)[0] - ask(direct, body)[0]))
            time.sleep(0.005)
        median, p95 = statistics.median(added), statistics.quantiles(added, n=20)[-1]
        print(f"request of {len(body) // 1000:>3} kB: adds {median:.2f} ms (median), {p95:.2f} ms (p95)")


def long_streams(through, process):
    for batches in (20, 200, 2000):
        samples, cpu = [], sum(process.cpu_times()[:2])
        _, size = ask(
            through, conversation(3000), batches, lambda s=samples: s.append(process.memory_info().rss)
        )
        each = 1e6 * (sum(process.cpu_times()[:2]) - cpu) / (batches * BATCH)
        print(f"stream of {size / 1e6:>5.1f} MB: peak {max(samples) / 1e6:.1f} MB, {each:.0f} µs an event")


def started(target, *arguments):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=target, args=(theirs, *arguments), daemon=True
    )
    process.start()
    return process, ours, ours.recv()


def main():
    with tempfile.TemporaryDirectory() as folder:
        server, to_server, (port, key) = started(model_server)
        process, to_gateway, gateway_port = started(gateway, port, key, folder)
        direct = (http.client.HTTPConnection("127.0.0.1", port), key)
        through = (http.client.HTTPConnection("127.0.0.1", gateway_port), TOKEN)
        ask(through, conversation(3000))
        print(f"load average {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores")
        first_bytes(direct, through)
        long_streams(through, psutil.Process(process.pid))
        for child, pipe in ((process, to_gateway), (server, to_server)):
            pipe.send("stop")
            child.join()


if __name__ == "__main__":
    main()
