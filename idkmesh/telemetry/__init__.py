"""OpenTelemetry, configured by the standard OTEL_* variables. Without them, the SDK is not imported."""

from functools import cache
from typing import TYPE_CHECKING

from idkmesh.telemetry.settings import SIGNALS, is_wanted

if TYPE_CHECKING:
    from idkmesh.telemetry.reporting import Reporter


@cache
def reporter() -> "Reporter | None":
    """This process's reporter, or None if telemetry is off."""
    if not any(map(is_wanted, SIGNALS)):
        return None
    from idkmesh.telemetry.reporting import Reporter

    return Reporter()
