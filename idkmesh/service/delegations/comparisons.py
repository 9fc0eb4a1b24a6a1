"""The difference between two runs' candidates, and which candidate a person saw last."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.events import DecisionRecorded
from idkmesh.domain.run import Run
from idkmesh.policy.decision_table import DECISIONS
from idkmesh.service.delegations.views import diff_file
from idkmesh.service.installation import Installation
from idkmesh.store import seen
from idkmesh.store.home import Home

if TYPE_CHECKING:
    from idkmesh.connectors.registry import Registry
    from idkmesh.store.ledger import Ledger

OWNER = "owner"
"""The person at the command line."""


@dataclass(frozen=True)
class Comparison:
    """What changed from the candidate of run `since` to that of run `number`, without the changes of their bases."""

    run: Run
    number: int
    since: int
    patch: Path
    old_commit: str
    """The left side of the patch, in the mirror: the candidate of run `since`, on the base of `run`."""
    is_across_bases: bool
    conflicts: tuple[str, ...]
    """The files in which the left side has conflict markers, because its change conflicts with the other base."""

    @property
    def is_empty(self) -> bool:
        return not self.patch.stat().st_size

    @property
    def caption(self) -> str:
        words = (
            f"{'Nothing' if self.is_empty else 'What'} changed from run {self.since} to run {self.number}."
        )
        if self.is_across_bases:
            words += " Their bases differ, and the base's own changes are left out."
        if self.conflicts:
            words += (
                f" Removed conflict markers show how it was resolved in {', '.join(self.conflicts[:10])}."
            )
        return words


async def compare(
    installation: Installation, d: Delegation, since: int, number: int | None = None
) -> Comparison:
    """Compare the candidates of any two runs. `number` defaults to the run of the present candidate."""
    from idkmesh.execution.git import rebasing

    old, new = (diff_file(installation.artifacts, d, each)[0] for each in (since, number))
    left, right = await commit_of(installation.registry, old), await commit_of(installation.registry, new)
    mirror, base = installation.registry.host.mirror(d.source), new.source.base
    conflicts: tuple[str, ...] = ()
    if is_across_bases := old.source.base != base:
        moved, conflicts = await rebasing.rebase(mirror, left, old.source.base, base)
        left = moved or base
    trees = await mirror.tree_of(left), await mirror.tree_of(right)
    patch = installation.home.folder("scratch") / f"{'-'.join(trees)}.diff"
    if not patch.exists():
        await mirror.write_diff(left, right, patch)
    return Comparison(new, d.runs.index(new) + 1, since, patch, left, is_across_bases, conflicts)


async def commit_of(registry: "Registry", run: Run) -> str:
    """The commit of the run's candidate, after making sure that the mirror has it."""
    from idkmesh.connectors.ensure_base import ensure_base
    from idkmesh.execution.bundles import load_bundle

    assert run.candidate
    host = registry.host
    if not await host.mirror(run.source).has(run.candidate.commit):
        await ensure_base(registry, run.source)
        await load_bundle(host, run.source, run.candidate)
    return run.candidate.commit


def mark_seen(home: Home, d: Delegation, person: str, run: Run) -> None:
    if run.candidate:
        seen.add(home, d.id, person, run.candidate.digest)


def last_seen(home: Home, ledger: "Ledger", d: Delegation, person: str) -> int | None:
    """The newest run, before that of the present candidate, whose candidate the person has read or judged.

    Reading the present candidate does not change the answer, so a reloaded page shows the same difference.
    """
    earlier = d.runs[: d.runs.index(d.candidate_run)] if d.candidate_run else []
    numbers = {run.candidate.digest: number for number, run in enumerate(earlier, 1) if run.candidate}
    if not numbers:
        return None
    digests = seen.digests(home, d.id, person)
    for entry in ledger.entries(d.id):
        if entry.data.get("by") == person and isinstance(event := entry.event(), DecisionRecorded):
            decision = event.signal.message
            digests |= {decision.subject} if DECISIONS[decision.action].judges_candidate else set()
    return max((numbers[digest] for digest in digests if digest in numbers), default=None)
