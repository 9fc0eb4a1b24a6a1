"""A paid review draws on the same day's budget as the runs and reviews beside it."""

import pytest

from idkmesh.domain import observation as o
from idkmesh.domain.operator import Ceilings, OperatorConfig
from idkmesh.domain.review import Review
from idkmesh.policy.lifecycle import intake, results
from idkmesh.store import capacity
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger
from tests.policy.test_escalation import STATISTICS
from tests.support.lifecycle import Process, profile

CONFIG = OperatorConfig(ceilings=Ceilings(spend_usd_max_per_day=6))


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Home(tmp_path))


def verified(ledger, name, billing="metered"):
    """Returns the step that follows."""
    connections = profile("peak", tiers=["T4"]), profile("stranger", kind="model", billing=billing)
    process = Process(*connections, name=name, title=STATISTICS)
    process.start()
    process.report(o.Completed(evidence="exit code 0"))
    process.discover()
    process.judge("passed")
    first, *rest = process.journal.events
    ledger.create(name, first)
    with ledger.transaction(name) as change:
        for event in rest:
            change.add(event)

    def present():
        with ledger.transaction(name) as change:
            d = change.delegation
            seen = capacity.observe(change.connection, CONFIG, d.policy, d.source.project, change.now)
            results.present(change, connections, intake.admission_context_of(d, CONFIG.ceilings, seen))
        return d.candidate_run.review_order and d.candidate_run.review_order.allowance_usd

    return present


def test_a_review_waits_for_money_that_another_has_reserved(ledger):
    first, second = verified(ledger, "first"), verified(ledger, "second")
    assert (first(), second()) == (5, None)
    assert results.waits_for_money(ledger.get("second"))
    with ledger.transaction("first") as change:
        review = Review(candidate=change.delegation.subject, reviewer="stranger", usage=o.Usage(cost_usd=2))
        results.record_review(change, review)
    assert change.freed.connections
    assert second() == 4


def test_a_free_review_neither_waits_nor_reserves(ledger):
    paid, free = verified(ledger, "paid"), verified(ledger, "free", billing="free")
    assert (paid(), free()) == (5, 0)
