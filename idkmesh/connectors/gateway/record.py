"""The gateway's account of a run: a line when a request leaves, and one when it is settled.

The first line carries an estimate, which stands if the gateway dies before the second.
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
    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / RECORD_NAME, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def write(
        self, event: Event, request: int = 0, charge: Charge | None = None, trouble: ModelError | None = None
    ) -> None:
        facts = {"charge": charge and vars(charge), "trouble": trouble and vars(trouble)}
        line: dict[str, object] = {"event": event, "request": request, "at": time.time()}
        line |= {name: fact for name, fact in facts.items() if fact}
        # The newline comes first, so that a line torn by a full disk spoils no other.
        data = b"\n" + json.dumps(line).encode()
        if os.write(self._descriptor, data) < len(data):
            raise OSError("the disk is full")

    def show_progress(self) -> None:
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
    charges: dict[int, Charge] = field(default_factory=dict)
    last_trouble: ModelError | None = None
    """Of the last request that was answered."""
    denial: ModelError | None = None
    halt: ModelError | None = None

    @classmethod
    def read(cls, folder: Path) -> "Record":
        record = cls()
        for line in _lines(folder / RECORD_NAME):
            told = line.get("trouble")
            trouble = told and ModelError(**told | {"code": FailureCode(told["code"])})
            if "charge" in line:
                record.charges[line["request"]] = Charge(**line["charge"])
            if line["event"] == "answered":
                record.last_trouble = trouble
            elif line["event"] == "denied":
                record.denial = trouble
            elif line["event"] == "halted":
                record.halt = trouble
        return record


def trace_requests(folder: Path, delegation: str, run: str) -> None:
    """The gateway lives in the supervisor, which loads no telemetry, so its spans are made from its record."""
    if not (report := reporter()):
        return
    sent: dict[int, float] = {}
    for line in _lines(folder / RECORD_NAME):
        if line["event"] == "sent":
            sent[line["request"]] = line["at"]
        elif line["request"] in sent and line["event"] in ("answered", "abandoned"):
            charge = Charge(**line.get("charge", {}))
            facts: dict[str, str | float] = {
                "run": run,
                "cost_usd": charge.cost_usd,
                "gen_ai.usage.input_tokens": charge.input_tokens,
                "gen_ai.usage.output_tokens": charge.output_tokens,
            }
            error = line.get("trouble", {}).get("code")
            report.span(delegation, "gateway request", sent[line["request"]], line["at"], facts, error)


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from filter(None, map(parsed, file))
