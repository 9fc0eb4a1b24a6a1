"""A run of a check whose results can be read while it goes on."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.domain.evidence import Purpose
from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome
from idkmesh.verification.check_output import events_in
from idkmesh.verification.reports import ParsedReport


@dataclass(eq=False)
class LiveRun:
    """One command in a sandbox, from its start. A sharded check has one for each shard."""

    check: str
    purpose: Purpose
    folder: Path
    narrowed: bool
    is_shard: bool
    started: float = field(default_factory=time.monotonic)
    result: CheckResult | None = None
    has_ended: bool = False
    """Also true for a run that was cancelled, and so has no result."""
    _report: ParsedReport = field(default_factory=ParsedReport)
    _read: dict[str, int] = field(default_factory=dict)
    _reading: threading.Lock = field(default_factory=threading.Lock)

    def outcomes(self) -> dict[str, ReportedOutcome]:
        """The tests that have ended. Jest, Vitest and Mocha report only when the run ends. Blocks."""
        if self.result:
            return self.result.tests or {}
        with self._reading:
            for name, content in events_in(self.folder):
                end = content.rfind(b"\n") + 1
                self._report.read_events(content[self._read.get(name, 0) : end])
                self._read[name] = end
            return dict(self._report.tests or {})
