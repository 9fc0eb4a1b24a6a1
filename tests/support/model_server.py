"""A scripted model on loopback. It speaks Chat Completions, Responses, Messages and Gemini."""

import json
import re
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from secrets import token_hex

KEY_PREFIX = "sk-provider-"
_PROTOCOLS = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "messages",
    "Content": "gemini",
}
_numbers = count(1)


@dataclass
class Request:
    """One request that the model server received."""

    method: str
    target: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def text(self):
        return self.raw.decode()

    @property
    def protocol(self):
        path = self.target.partition("?")[0]
        return next((protocol for end, protocol in _PROTOCOLS.items() if path.endswith(end)), None)

    @property
    def key(self):
        offered = (self.headers.get(name) for name in ("authorization", "x-api-key", "x-goog-api-key"))
        return next(filter(None, offered), "").removeprefix("Bearer ")


@dataclass
class Say:
    """A model's turn, in the protocol of the request. `tool` is a name and its arguments."""

    text: str = "Done."
    tool: tuple[str, dict] | None = None
    usage: tuple[int, int] | None = (1000, 100)


@dataclass
class Raw:
    """A reply as given. An iterable body is streamed; a None in it breaks the connection."""

    status: int
    body: dict | list | bytes | Iterable[bytes | None] = b""
    headers: dict = field(default_factory=dict)


def error(status, message="no", headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def review(request, *findings):
    """The reply to a review request. Each finding is a severity and a summary."""
    review_id = re.search(r'review\\": \\"(\w+)', request.text)[1]
    listed = [{"severity": severity, "summary": summary, "path": None} for severity, summary in findings]
    return Say(json.dumps({"review": review_id, "findings": listed}))


def sse(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _chat(say, body):
    message = {"role": "assistant", "content": say.text}
    if say.tool:
        function = {"name": say.tool[0], "arguments": json.dumps(say.tool[1])}
        call = {"index": 0, "id": f"call_{next(_numbers)}", "type": "function", "function": function}
        message["tool_calls"] = [call]
    end = {"index": 0, "finish_reason": "tool_calls" if say.tool else "stop"}
    used = say.usage and dict(zip(("prompt_tokens", "completion_tokens"), say.usage, strict=True))
    usage = {"usage": used | {"total_tokens": sum(say.usage)}} if used else {}
    head = {"id": "chat", "created": 1, "model": body["model"], "object": "chat.completion.chunk"}
    events = [head | {"choices": [{"index": 0, "delta": message}]}, head | {"choices": [end | {"delta": {}}]}]
    if usage and body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": []} | usage)
    whole = head | {"object": "chat.completion", "choices": [end | {"message": message}]} | usage
    return whole, [*events, "[DONE]"]


def _responses(say, body):
    number = next(_numbers)
    content = [{"type": "output_text", "text": say.text, "annotations": []}]
    done = {"status": "completed"}
    output = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content} | done]
    deltas = [("output_text", {"content": []}, say.text)]
    if say.tool:
        call = {"call_id": f"call_{number}", "name": say.tool[0], "arguments": json.dumps(say.tool[1])}
        output.append({"type": "function_call", "id": f"fc_{number}", **call} | done)
        deltas.append(("function_call_arguments", {"arguments": ""}, call["arguments"]))
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body.get("model")}
    whole = head | done | {"output": output}
    if say.usage:
        whole["usage"] = dict(zip(("input_tokens", "output_tokens"), say.usage, strict=True))
        whole["usage"]["total_tokens"] = sum(say.usage)
    events = [{"type": "response.created", "response": head | {"error": None, "output": []}}]
    for index, (item, (kind, emptied, delta)) in enumerate(zip(output, deltas, strict=True)):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item | emptied},
            {"type": f"response.{kind}.delta", "delta": delta} | place,
            {"type": "response.output_item.done", "output_index": index, "item": item},
        ]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _messages(say, body):
    blocks = [({"type": "text", "text": say.text}, {"text": ""}, {"type": "text_delta", "text": say.text})]
    if say.tool:
        use = {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": say.tool[0], "input": say.tool[1]}
        blocks.append(
            (use, {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(use["input"])})
        )
    read, written = say.usage or (0, 0)
    head = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant", "model": body["model"]}
    end = {"stop_reason": "tool_use" if say.tool else "end_turn", "stop_sequence": None}

    def usage(**counts):
        return {"usage": counts} if say.usage else {}

    start = head | {"content": []} | usage(input_tokens=read, output_tokens=1)
    events = [{"type": "message_start", "message": start}]
    for index, (block, emptied, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | emptied},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": end} | usage(output_tokens=written),
        {"type": "message_stop"},
    ]
    content = {"content": [block for block, _, _ in blocks]}
    return head | end | content | usage(input_tokens=read, output_tokens=written), events


def _gemini(say, body):
    parts = [{"text": say.text}]
    if say.tool:
        parts.append({"functionCall": {"name": say.tool[0], "args": say.tool[1]}})
    whole = {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]
    }
    if say.usage:
        whole["usageMetadata"] = dict(
            zip(("promptTokenCount", "candidatesTokenCount"), say.usage, strict=True)
        )
        whole["usageMetadata"]["totalTokenCount"] = sum(say.usage)
    return whole, [whole]


def refusal(request):
    """Why today's hosted models answer this request with 400, as their makers' migration guides say, or None."""
    body = request.body
    model, chat = str(body.get("model")), request.protocol == "chat"
    is_gpt, is_claude = model.startswith("gpt-6"), re.match(r"claude-\w+-5", model)
    if (is_gpt or is_claude) and (fields := {"temperature", "top_p", "top_k"} & body.keys()):
        return f"`{min(fields)}` is not supported with this model."
    if is_gpt and chat and body.get("tools"):
        return f"Function tools are not supported for {model} in /v1/chat/completions. Use /v1/responses."
    if is_gpt and "max_tokens" in body:
        return "`max_tokens` is not supported with this model. Use `max_completion_tokens`."
    if is_gpt and (body.get("reasoning") or {}).get("effort", body.get("reasoning_effort")) in (
        "none",
        "minimal",
    ):
        return "That reasoning effort is not supported with this model."
    if is_claude and (body.get("thinking") or {}).get("type") == "enabled":
        return "`thinking.type.enabled` is not supported for this model. Use `adaptive`."
    return None


def spoken(say, request) -> Raw:
    body = request.body
    encode = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}[
        request.protocol
    ]
    whole, events = encode(say, body)
    return Raw(200, map(sse, events) if body.get("stream") or ":stream" in request.target else whole)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.answer(Request(self.command, self.path, headers, raw))
        body = json.dumps(reply.body).encode() if isinstance(reply.body, dict | list) else reply.body
        if isinstance(body, bytes):
            own = {"content-type": "application/json", "content-length": len(body)}
        else:
            own = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self.send_response(reply.status)
        for name, value in (own | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for chunk in body:
            if chunk is None:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """The model server.

    `script` answers each request for a turn with a `Say` or `Raw`, and `turns` lists those requests.
    """

    request_queue_size = 128

    def __init__(self, script=lambda request: Say()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.key = KEY_PREFIX + token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.listing = Raw(200, {"data": [{"id": "scripted", "owned_by": "tests"}]})
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def turns(self):
        return [request for request in self.requests if request.protocol]

    def connection(self, driver, secret, **keys):
        """The keys of a model connection to this server."""
        base_url = f"{self.url}/v1" if driver == "openai-compatible" else self.url
        return {"driver": driver, "base_url": base_url, "secret": secret, "name": "scripted", **keys}

    def answer(self, request):
        self.requests.append(request)
        if request.key != self.key:
            return error(401, f"Incorrect API key provided: {request.key}")
        if request.method == "GET":
            return self.listing
        if request.protocol and (why := refusal(request)):
            return error(400, why, type="invalid_request_error")
        reply = (
            self.script(request) if request.protocol else Raw(200, {"input_tokens": 10, "totalTokens": 10})
        )
        return spoken(reply, request) if isinstance(reply, Say) else reply

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
