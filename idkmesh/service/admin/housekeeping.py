"""`idkmesh gc`: freeing disk space. Artifacts that events refer to, and all work under way, are kept."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from idkmesh.domain.states import AT_WORK, State
from idkmesh.execution.git import Mirror
from idkmesh.execution.run_folder import RunFolder
from idkmesh.execution.sandbox import remove_tree, working_sandbox
from idkmesh.execution.workspaces import Workspaces
from idkmesh.service.installation import Installation
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.audit import referenced
from idkmesh.store.disk_space import full_disk
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger
from idkmesh.store.schema import events
from idkmesh.store.summaries import summaries
from idkmesh.util.disk import try_lock

# An artifact is stored before the event that refers to it, so a recent one is kept even if nothing refers to it
# yet.
GRACE_SECONDS = 3600
BASELINE_SECONDS = 14 * 24 * 3600


@dataclass
class GcResult:
    """How many artifacts, run folders and bytes `idkmesh gc` removed."""

    artifacts: int = 0
    runs: int = 0
    bytes: int = 0


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path, *path.rglob("*")) if not file.is_dir())


def _remove(path: Path) -> int:
    size = _size(path)
    remove_tree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return size


def prune_baselines(baselines: Path) -> int:
    """Delete cached check results of base commits that were not used lately. Returns the bytes freed."""
    freed, cutoff = 0, time.time() - BASELINE_SECONDS
    for folder in baselines.iterdir():
        with try_lock(folder) as held:
            if held is not None:
                freed += sum(_remove(path) for path in folder.iterdir() if path.stat().st_mtime < cutoff)
                if not any(folder.iterdir()):
                    folder.rmdir()
    return freed


def _in_use(ledger: Ledger) -> tuple[set[str], float]:
    """The ids of dispatches whose results are not yet recorded, and the time at which the oldest one began."""
    dispatches, oldest = set(), time.time()
    for name in {
        *ledger.open_ids(holding_a_slot=True),
        *(row["id"] for row in summaries(ledger.database, (*AT_WORK, State.BLOCKED), with_children=True)),
        # Include cancelled delegations that have a `reason`, because `retry` can reopen those.
        *(row["id"] for row in summaries(ledger.database, (State.CANCELLED,)) if row["reason"]),
    }:
        d = ledger.get(name)
        if d.state in (State.BLOCKED, State.CANCELLED) and not (d.live_run or d.awaits_discovery):
            continue
        for run in d.runs[-1:]:
            dispatches.add(run.dispatch.id)
            oldest = min(oldest, run.dispatch.dispatched_at.timestamp())
    return dispatches, oldest


def _referenced_artifacts(ledger: Ledger) -> set[str]:
    with ledger.database.reading() as connection:
        return {
            digest
            for data in connection.scalars(select(events.c.data))
            for digest in referenced(json.loads(data))
        }


async def collect_garbage(installation: Installation) -> GcResult:
    home, freed = installation.home, GcResult()
    if full_disk(home.root):
        # SQLite cannot open the ledger without some free space, so first remove what needs no look at the ledger.
        freed.bytes += await _prune_caches(home, finished_runs=set())
    # List the folders before reading the ledger, so that a run which starts in between is not in the list to
    # remove.
    folders = [RunFolder(path) for path in home.folder("runs").iterdir()]
    has_ledger = not (installation.is_multi_host and installation.cluster and not installation.cluster.ledger)
    # Reading `deployment` raises if the artifact store belongs to another ledger, whose artifacts must not be
    # swept.
    if has_ledger and installation.deployment:
        in_use, oldest = _in_use(installation.ledger)
        sizes = installation.artifacts.sweep(
            _referenced_artifacts(installation.ledger), oldest - GRACE_SECONDS
        )
        freed.artifacts = len(sizes)
        freed.bytes += sum(sizes)
    else:
        oldest = time.time() - 24 * GRACE_SECONDS
        in_use = {folder.path.name for folder in folders if folder.path.stat().st_mtime > oldest}
        freed.bytes += sum(Artifacts(home.folder("artifact-cache")).sweep((), oldest))
    finished = [folder for folder in folders if folder.path.name not in in_use and not folder.is_alive()]
    for folder in finished:
        # Keep the file that records that the run started, so that a repeated dispatch starts no second agent.
        removable = [path for path in folder.path.iterdir() if path != folder.start_record]
        freed.runs += bool(removable)
        freed.bytes += sum(map(_remove, removable))
    for name in ("scratch", "checking"):
        stale = [
            path for path in home.folder(name).iterdir() if path.stat().st_mtime < oldest - 24 * GRACE_SECONDS
        ]
        freed.bytes += sum(map(_remove, stale))
    freed.bytes += await _prune_caches(home, {folder.path.name for folder in finished})
    return freed


async def _prune_caches(home: Home, finished_runs: set[str]) -> int:
    """Delete idle checkouts, those of `finished_runs`, and old cached results. Returns the bytes freed."""
    freed, bare = prune_baselines(home.folder("baselines")), await working_sandbox("none")
    for repository in home.folder("repos").iterdir():
        freed += await Workspaces(Mirror(repository), bare).prune(keep=lambda run: run not in finished_runs)
    return freed
