"""The SDK's providers and OTLP exporters. Endpoints, headers, sampling and batching are the SDK's own settings."""

import logging
import os
from contextvars import ContextVar
from importlib import import_module
from importlib.metadata import version
from typing import Any

from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from idkmesh.telemetry.settings import is_wanted

# A command sends its telemetry as it exits, so use a short timeout in case the collector is down.
_EXPORT_SECONDS = 2

root_ids: ContextVar[tuple[int, int] | None] = ContextVar("root_ids", default=None)

log = logging.getLogger(__name__)


class _RootIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return ids[0] if (ids := root_ids.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return ids[1] if (ids := root_ids.get()) else super().generate_span_id()


def _exporters(signal: str, module: str, name: str) -> list[Any]:
    def setting(key: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{key}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{key}"
        )

    if not is_wanted(signal):
        return []
    transport = "grpc" if setting("PROTOCOL") == "grpc" else "http"
    try:
        exporter = getattr(import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}"), name)
        return [exporter(timeout=None if setting("TIMEOUT") else _EXPORT_SECONDS)]
    except ImportError:
        log.warning("For OTLP over gRPC, install opentelemetry-exporter-otlp-proto-grpc beside idkmesh.")
    except ValueError as error:
        log.warning(
            "An OTEL_EXPORTER_OTLP_* variable is not valid, so no %s are sent: %s", signal.lower(), error
        )
    return []


def providers() -> tuple[TracerProvider, MeterProvider, LoggerProvider]:
    ours = Resource.create({"service.name": "idkmesh", "service.version": version("idkmesh")})
    resource = ours.merge(OTELResourceDetector().detect())
    traces, logs = (
        TracerProvider(resource=resource, id_generator=_RootIds()),
        LoggerProvider(resource=resource),
    )
    for exporter in _exporters("TRACES", "trace_exporter", "OTLPSpanExporter"):
        traces.add_span_processor(BatchSpanProcessor(exporter))
    for exporter in _exporters("LOGS", "log_exporter", "OTLPLogExporter"):
        logs.add_log_record_processor(BatchLogRecordProcessor(exporter))
    readers = map(
        PeriodicExportingMetricReader, _exporters("METRICS", "metric_exporter", "OTLPMetricExporter")
    )
    return traces, MeterProvider(list(readers), resource), logs
