"""Merging the parts that a delegation builds on, and closing the originals of an approved combination."""

from idkmesh.domain import plan_events as p
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.linked_journal import LinkedJournal
from idkmesh.domain.plans import MergedParts, Part
from idkmesh.domain.reducer import Journal
from idkmesh.domain.signed import Submission
from idkmesh.domain.states import NEEDS_A_PERSON, State
from idkmesh.policy.lifecycle import before_run


def parts_to_merge(d: Delegation) -> tuple[Part, ...]:
    """The parts that must be merged before a queued delegation is admitted."""
    if d.merged_parts or d.state is not State.QUEUED:
        return ()
    progress = d.plan_progress
    return progress.parts if progress and progress.is_complete else d.request.parts


def record_merge(journal: Journal, merged: MergedParts, instruction: str) -> None:
    """Verify a clean merge as it is. A step, or a merge with conflicts, goes on to an agent."""
    d = journal.delegation
    if parts_to_merge(d) != merged.parts:
        return
    journal.add(p.PartsMerged(merged=merged))
    if not merged.conflicts and not d.request.step:
        before_run.take_submission(journal, Submission(base=d.source.base, work=merged.work), instruction)


def close_originals(combination: LinkedJournal) -> None:
    """End each delegation whose candidate is in an approved combination, unless it has moved on since."""
    d = combination.delegation
    for part in d.request.parts if d.approval and d.branch else ():
        original = combination.related(part.key)
        if (
            (each := original.delegation).state in NEEDS_A_PERSON
            and each.subject == part.work.digest
            and not (each.live_run or each.publication)
        ):
            original.add(p.HandedOver(to=d.id))
