"""Agents' logs as lines of text, stored or still growing."""

import re
import time
from collections.abc import Callable, Iterator
from os import SEEK_END

from idkmesh.connectors.presets.transcripts import transcript
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.run import Run
from idkmesh.service.delegations.log_totals import totals
from idkmesh.service.delegations.views import log_file, numbered_run
from idkmesh.service.delegations.watch import is_idle
from idkmesh.service.installation import Installation
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home

_POLL_SECONDS = 0.2
_TOTALS_SECONDS = 10
_TAIL_BYTES = 128 * 1024
_LONGEST_LINE = 4 * 1024**2
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def transcripts(
    installation: Installation, d: Delegation, number: int | None, *, follow: bool
) -> Iterator[tuple[Run, Iterator[str]]]:
    index = 0 if number is None else d.runs.index(numbered_run(d, number))
    while True:
        for run in d.runs[index:number]:
            index += 1
            yield run, _transcript(installation, run, follow=follow)
        if not follow or number is not None or (is_idle(d) and index == len(d.runs)):
            return
        time.sleep(_POLL_SECONDS)
        d = installation.ledger.get(d.id)


def _transcript(installation: Installation, run: Run, *, follow: bool) -> Iterator[str]:
    """A run's transcript, which ends with its totals. While the run is followed, they also appear as they change."""

    def present_totals() -> str | None:
        now = installation.ledger.get(run.dispatch.delegation).run(run.id) if follow else run
        return totals(installation.home, now, log_file(installation.artifacts, installation.home, now))

    shown, due = None, time.monotonic()
    for line in transcript(run.dispatch.implementation, _lines(installation, run, follow=follow)):
        if follow and run.is_live and line.startswith("> ") and time.monotonic() >= due:
            if (latest := present_totals()) and latest != shown:
                yield (shown := latest)
            due = time.monotonic() + _TOTALS_SECONDS
        yield line
    if (latest := present_totals()) and latest != shown:
        yield latest


def tail(artifacts: Artifacts, home: Home, run: Run) -> tuple[str, bool]:
    """The end of a run's transcript with its totals, and whether earlier text was cut off."""
    file = log_file(artifacts, home, run)
    try:
        with file.open("rb") as log:
            is_cut = log.seek(max(log.seek(0, SEEK_END) - _TAIL_BYTES, 0)) > 0
            lines = log.read(_TAIL_BYTES).splitlines()
    except FileNotFoundError:
        return "", False
    whole = lines[1:] if is_cut and len(lines) > 1 else lines
    shown = transcript(run.dispatch.implementation, map(_without_colours, whole))
    return "\n".join([*shown, *filter(None, [totals(home, run, file)])]), is_cut


def _without_colours(line: bytes) -> str:
    return _COLOURS.sub("", line.decode(errors="replace").rstrip("\r\n"))


def _lines(installation: Installation, run: Run, *, follow: bool) -> Iterator[str]:
    def is_growing() -> bool:
        return follow and installation.ledger.get(run.dispatch.delegation).run(run.id).is_live

    file = log_file(installation.artifacts, installation.home, run)
    while not file.exists() and is_growing():
        time.sleep(_POLL_SECONDS)
    if file.exists():
        with file.open("rb") as log:
            for line in _follow_lines(lambda: log.readline(_LONGEST_LINE), is_growing):
                yield _without_colours(line)


def _follow_lines(read: Callable[[], bytes], is_growing: Callable[[], bool]) -> Iterator[bytes]:
    """Yield whole lines from a growing file. Reads once more after the writer ends, so that no line is lost."""
    line, is_last_read = b"", False
    while True:
        line += (more := read())
        if line.endswith(b"\n") or len(line) >= _LONGEST_LINE:
            yield line
            line = b""
        elif not more and is_last_read:
            break
        elif not more and not (is_last_read := not is_growing()):
            time.sleep(_POLL_SECONDS)
    if line:
        yield line
