"""What reaches an OTLP receiver and a webhook, both on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from idkmesh.telemetry import settings
from tests.support.mesh import FIX, eventually, toml_table
from tests.support.model_server import ModelServer
from tests.support.models import ASK, model_table


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            zipped = self.headers["Content-Encoding"] == "gzip"
            self.server.received.append((self.path, gzip.decompress(body) if zipped else body))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.received, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def items(receiver, signal, request, leaves):
    exports = [request.FromString(body) for path, body in receiver.received if path == f"/v1/{signal}"]
    kind = "spans" if signal == "traces" else signal
    resources = [resource for export in exports for resource in getattr(export, f"resource_{kind}")]
    return [
        item
        for resource in resources
        for scope in getattr(resource, f"scope_{kind}")
        for item in getattr(scope, leaves)
    ]


def test_one_trace_spans_the_command_the_workflow_its_activities_and_the_gateway(mesh, receiver):
    mesh.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    with ModelServer() as server:
        agent = mesh.agent(
            f"{ASK} echo private prompt | ask; echo private line > note.txt; {FIX}", model="llm"
        )
        mesh.configure(agent, model_table(mesh, server, "openai-compatible"))
        name = mesh.run(task="Fix the value\n\nprivate words")["id"]
    mesh.cli("down")
    mesh.cli("approve", name)
    mesh.cli("down")

    spans = items(receiver, "traces", ExportTraceServiceRequest, "spans")
    [root] = [span for span in spans if not span.parent_span_id]
    assert {(span.trace_id, span.parent_span_id) for span in spans if span != root} == {
        (root.trace_id, root.span_id)
    }
    wanted = {
        "delegate",
        "workflow awaiting_human_decision",
        "activity check",
        "activity make_branch",
        "gateway request",
    }
    assert wanted <= {span.name for span in spans}
    logs = items(receiver, "logs", ExportLogsServiceRequest, "log_records")
    assert [log.body.string_value for log in logs] == mesh.types(name)[1:]
    assert {log.trace_id for log in logs} == {root.trace_id}
    metrics = {
        metric.name: metric for metric in items(receiver, "metrics", ExportMetricsServiceRequest, "metrics")
    }
    assert metrics["idkmesh.cost"].sum.data_points[0].as_double == pytest.approx(
        mesh.get(name).cost_usd, abs=1e-6
    )
    assert mesh.get(name).cost_usd > 0
    [key] = {request.key for request in server.requests}
    assert not any(b"private" in body or key.encode() in body for _, body in receiver.received)


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({}, False),
        ({"OTEL_SERVICE_NAME": "other"}, False),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1"}, True),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "TRUE"}, False),
    ],
)
def test_telemetry_is_off_unless_configured(monkeypatch, variables, wanted):
    monkeypatch.setattr("os.environ", variables)
    assert settings.is_wanted("TRACES") is wanted


@pytest.mark.long
def test_a_webhook_is_called_once_for_each_wait_and_a_title_mentions_nobody(mesh, receiver):
    mesh.env["HOOK"] = f"{receiver.url}/dummy-hook-path"
    mesh.configure(
        toml_table("notifications", webhook="env:HOOK"), mesh.agent(f"{FIX}; echo $IDKMESH_RUN > run.txt")
    )
    receiver.statuses.append(503)
    name = mesh.run(task="Fix the value <!channel> @here")["id"]
    eventually(lambda: receiver.received)
    mesh.kill("worker")
    mesh.cli("revise", name, "Once more")
    eventually(lambda: len(receiver.received) > 1)
    mesh.cli("down")
    texts = [json.loads(body)["text"] for _, body in receiver.received]
    assert len(texts) == 2 and f"/delegations/{name}" in texts[0]
    assert "<!" not in texts[0] and "@here" not in texts[0]
    assert "503" in mesh.service_log() and "dummy-hook-path" not in mesh.service_log()
