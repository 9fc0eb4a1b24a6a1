"""The gateway's log of a run: one line when a request is sent, and one when its cost is known.

The first line has an estimated cost, which is charged if the gateway dies before writing the second.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from idkmesh.connectors.models.failures import ModelError
from idkmesh.connectors.models.loose_json import parsed
from idkmesh.connectors.models.usage import Charge
from idkmesh.domain.codes import FailureCode
from idkmesh.telemetry import reporter

RECORD_NAME = "gateway.jsonl"

Event = Literal["sent", "answered", "abandoned", "denied", "halted"]


class Recorder:
    """Appends lines to the gateway's log."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / RECORD_NAME, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def write(
        self, event: Event, request: int = 0, charge: Charge | None = None, failure: ModelError | None = None
    ) -> None:
        fields = {"charge": charge and vars(charge), "trouble": failure and vars(failure)}
        line: dict[str, object] = {"event": event, "request": request, "at": time.time()}
        line |= {name: value for name, value in fields.items() if value}
        # The newline comes first, so that a line cut short by a full disk does not corrupt the next line.
        data = b"\n" + json.dumps(line).encode()
        if os.write(self._descriptor, data) < len(data):
            raise OSError("the disk is full")

    def show_progress(self) -> None:
        """Update the log's modification time, which a worker takes as a sign that the run is making progress."""
        with suppress(OSError):
            os.utime(self._descriptor)

    def sync(self) -> None:
        with suppress(OSError):
            os.fsync(self._descriptor)

    def close(self) -> None:
        self.sync()
        os.close(self._descriptor)


@dataclass
class Record:
    """A summary of the gateway's log: the charge for each request, and the errors that may explain a failed run."""

    charges: dict[int, Charge] = field(default_factory=dict)
    last_failure: ModelError | None = None
    """The error of the most recently answered request, or None if that request succeeded."""
    denial: ModelError | None = None
    """The last request that the gateway itself refused."""
    halt: ModelError | None = None
    """Why the gateway stopped the run."""

    @classmethod
    def read(cls, folder: Path) -> "Record":
        record = cls()
        for line in _lines(folder / RECORD_NAME):
            stored = line.get("trouble")
            failure = stored and ModelError(**stored | {"code": FailureCode(stored["code"])})
            if "charge" in line:
                record.charges[line["request"]] = Charge(**line["charge"])
            if line["event"] == "answered":
                record.last_failure = failure
            elif line["event"] == "denied":
                record.denial = failure
            elif line["event"] == "halted":
                record.halt = failure
        return record


def trace_requests(folder: Path, delegation: str, run: str) -> None:
    """Export a trace span for each request in the gateway's log.

    The gateway cannot export spans itself, because its process, the run's supervisor, loads no telemetry library.
    """
    if not (report := reporter()):
        return
    sent: dict[int, float] = {}
    for line in _lines(folder / RECORD_NAME):
        if line["event"] == "sent":
            sent[line["request"]] = line["at"]
        elif line["request"] in sent and line["event"] in ("answered", "abandoned"):
            charge = Charge(**line.get("charge", {}))
            fields: dict[str, str | float] = {
                "run": run,
                "cost_usd": charge.cost_usd,
                "gen_ai.usage.input_tokens": charge.input_tokens,
                "gen_ai.usage.output_tokens": charge.output_tokens,
            }
            error = line.get("trouble", {}).get("code")
            report.span(delegation, "gateway request", sent[line["request"]], line["at"], fields, error)


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from filter(None, map(parsed, file))
