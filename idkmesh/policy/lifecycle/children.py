"""Keeping a child delegation and its parents in step, within the transaction that changes either one."""

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.linked_journal import LinkedJournal
from idkmesh.policy.lifecycle import writers
from idkmesh.policy.plans import merges, whole


def synchronise(tx: LinkedJournal) -> None:
    """Make the changes to related delegations that follow from the events in `tx`."""
    d = tx.delegation
    if d.plan_progress or d.request.step:
        tx = whole.synchronise(tx)
    elif d.request.parts:
        merges.close_originals(tx)
    _synchronise_writer(tx)


def _synchronise_writer(tx: LinkedJournal) -> None:
    """Create, end or stop the writer as the change requires, and copy its state to its parents."""
    d = tx.delegation
    if d.request.parent:
        writers.end_if_stuck(tx)
        child, first = d, tx.related(d.request.parent.id)
    elif writers.is_due(d):
        created = writers.create(tx)
        tx.create_child(created)
        child, first = created.delegation, tx
    elif d.writer and d.writer.delegation and not d.writer_outcome:
        if writers.needs_tests(d) or any(map(writers.needs_tests, tx.rivals())):
            return
        writers.end(stopping := tx.related(d.writer.delegation), writers.STOPPED)
        child, first = stopping.delegation, tx
    else:
        return
    _report(tx, first, child)


def stop_waiting_if_late(tx: LinkedJournal) -> None:
    """Let a finished candidate be verified without a model's acceptance tests, if the writer did not start in time."""
    d = tx.delegation
    if d.awaits_tests and d.writer and d.writer.delegation and writers.has_waited_too_long(d, tx.now):
        writers.give_up(child := tx.related(d.writer.delegation))
        _report(tx, tx, child.delegation)


def _report(tx: LinkedJournal, first: LinkedJournal, child: Delegation) -> None:
    for parent in (first, *(tx.related(rival.id) for rival in first.rivals())):
        writers.report(child, parent)
