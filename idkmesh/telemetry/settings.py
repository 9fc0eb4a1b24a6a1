"""Which OpenTelemetry signals the OTEL_* variables turn on."""

import os

SIGNALS = ("TRACES", "METRICS", "LOGS")


def is_wanted(signal: str) -> bool:
    exporter = os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower()
    endpoint = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or os.environ.get(
        "OTEL_EXPORTER_OTLP_ENDPOINT"
    )
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return not disabled and ("otlp" in exporter if exporter else bool(endpoint))
