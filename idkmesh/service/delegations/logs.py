"""Agents' logs as lines of text, stored or still growing."""

import re
import time
from collections.abc import Callable, Iterator
from os import SEEK_END

from idkmesh.connectors.presets import transcript
from idkmesh.domain.delegation import Delegation, Run
from idkmesh.service.delegations.views import log_file, numbered_run
from idkmesh.service.delegations.watch import is_idle
from idkmesh.service.installation import Installation
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home

_POLL_SECONDS = 0.2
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
            yield run, transcript(run.dispatch.implementation, _lines(installation, run, follow=follow))
        if not follow or number is not None or (is_idle(d) and index == len(d.runs)):
            return
        time.sleep(_POLL_SECONDS)
        d = installation.ledger.get(d.id)


def tail(artifacts: Artifacts, home: Home, run: Run) -> tuple[str, bool]:
    """The end of a run's log, and whether earlier text was cut off."""
    try:
        with log_file(artifacts, home, run).open("rb") as log:
            is_cut = log.seek(max(log.seek(0, SEEK_END) - _TAIL_BYTES, 0)) > 0
            lines = log.read(_TAIL_BYTES).splitlines()
    except FileNotFoundError:
        return "", False
    whole = lines[1:] if is_cut and len(lines) > 1 else lines
    return "\n".join(transcript(run.dispatch.implementation, map(_without_colours, whole))), is_cut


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
