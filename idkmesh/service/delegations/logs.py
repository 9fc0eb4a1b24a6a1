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
    """The end of a run's log, and whether more came before it."""
    try:
        with log_file(artifacts, home, run).open("rb") as log:
            is_cut = log.seek(max(log.seek(0, SEEK_END) - _TAIL_BYTES, 0)) > 0
            lines = log.read(_TAIL_BYTES).splitlines()
    except FileNotFoundError:
        return "", False
    whole = lines[1:] if is_cut and len(lines) > 1 else lines
    return "\n".join(transcript(run.dispatch.implementation, map(_plain, whole))), is_cut


def _plain(line: bytes) -> str:
    return _COLOURS.sub("", line.decode(errors="replace").rstrip("\r\n"))


def _lines(installation: Installation, run: Run, *, follow: bool) -> Iterator[str]:
    def is_growing() -> bool:
        return follow and installation.ledger.get(run.dispatch.delegation).run(run.id).is_live

    file = log_file(installation.artifacts, installation.home, run)
    while not file.exists() and is_growing():
        time.sleep(_POLL_SECONDS)
    if file.exists():
        with file.open("rb") as log:
            for line in _as_they_come(lambda: log.readline(_LONGEST_LINE), is_growing):
                yield _plain(line)


def _as_they_come(read: Callable[[], bytes], is_growing: Callable[[], bool]) -> Iterator[bytes]:
    line, last_look = b"", False
    while True:
        line += (more := read())
        if line.endswith(b"\n") or len(line) >= _LONGEST_LINE:
            yield line
            line = b""
        elif not more and last_look:
            break
        elif not more and not (last_look := not is_growing()):
            time.sleep(_POLL_SECONDS)
    if line:
        yield line
