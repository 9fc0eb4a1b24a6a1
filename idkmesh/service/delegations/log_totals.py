"""The line that sums up a run's transcript: the files that the agent has touched, and the cost so far."""

import re
from contextlib import suppress
from pathlib import Path

from idkmesh.connectors.gateway.record import Record
from idkmesh.connectors.models.loose_json import parsed
from idkmesh.connectors.presets.transcripts import files_edited
from idkmesh.domain.evidence import counted
from idkmesh.domain.run import Run
from idkmesh.domain.text import dollars, one_line
from idkmesh.store.home import Home

_NAMED_FILES = 8
_MAY_NAME_A_FILE = re.compile(rb'"(file_path|notebook_path|changes|edited)"')
# What comes before a file's path in the repository, when an agent reports its whole path.
_CHECKOUT = re.compile(r"^/.*?/checkout/")


def totals(home: Home, run: Run, log: Path) -> str | None:
    """None for a run that has neither cost anything nor reported an edit, such as that of a plain script."""
    requests, cost = run.usage.requests, run.usage.cost_usd
    # The ledger learns a live run's cost only at checkpoints, so read the gateway's own log if it is on this host.
    if run.is_live and (charges := Record.read(home.run_folder(run.dispatch.id)).charges.values()):
        requests, cost = len(charges), sum(charge.cost_usd for charge in charges)
    files = _reported_edits(log)
    if not (requests or files):
        return None
    count = len(files)
    if run.manifest:
        files, count = [file.path for file in run.manifest.summary.listed], run.manifest.summary.files
    parts = [counted(requests, "request"), dollars(cost)] if requests else []
    if files:
        named = ", ".join(one_line(path, 80) for path in files[:_NAMED_FILES])
        more = f" and {count - _NAMED_FILES} more" if count > _NAMED_FILES else ""
        parts.append(f"{'changed' if run.manifest else 'edited'} {named}{more}")
    return f"= {'So far' if run.is_live else 'In all'}: {', '.join(parts)}"


def _reported_edits(log: Path) -> list[str]:
    with suppress(FileNotFoundError), log.open("rb") as lines:
        events = (parsed(line) for line in lines if line.startswith(b"{") and _MAY_NAME_A_FILE.search(line))
        paths = (_CHECKOUT.sub("", path) for event in events for path in files_edited(event))
        return list(dict.fromkeys(path for path in paths if path and not path.startswith("/")))
    return []
