"""A paid review uses the same daily budget as other runs and reviews."""

import pytest

from idkmesh.domain import observation as o
from idkmesh.domain.operator import Ceilings, OperatorConfig
from idkmesh.domain.review import Review
from idkmesh.policy.lifecycle import before_run, results
from idkmesh.store import capacity
from idkmesh.store.home import Home
from idkmesh.store.ledger import Ledger
from tests.policy.test_escalation import STATISTICS
from tests.support.lifecycle import DelegationDriver, profile

CONFIG = OperatorConfig(ceilings=Ceilings(spend_usd_max_per_day=6))


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Home(tmp_path))


def verified(ledger, name, billing="metered"):
    """Store a verified delegation.

    Returns a function that presents it and gives the review's allowance, if ordered.
    """
    connections = profile("peak", tiers=["T4"]), profile("stranger", kind="model", billing=billing)
    process = DelegationDriver(*connections, name=name, title=STATISTICS)
    process.start()
    process.report(o.Completed(evidence="exit code 0"))
    process.discover()
    process.judge("passed")
    first, *rest = process.journal.events
    ledger.create(name, first)
    with ledger.transaction(name) as tx:
        for event in rest:
            tx.add(event)

    def present():
        with ledger.transaction(name) as tx:
            d = tx.delegation
            seen = capacity.observe(tx.connection, CONFIG, d.policy, d.source.project, tx.now)
            results.present(tx, connections, before_run.admission_context_of(d, CONFIG.ceilings, seen))
        return d.candidate_run.review_order and d.candidate_run.review_order.allowance_usd

    return present


def test_a_review_waits_for_money_that_another_has_reserved(ledger):
    first, second = verified(ledger, "first"), verified(ledger, "second")
    assert (first(), second()) == (5, None)
    assert results.waits_for_budget(ledger.get("second"))
    with ledger.transaction("first") as tx:
        review = Review(candidate=tx.delegation.subject, reviewer="stranger", usage=o.Usage(cost_usd=2))
        results.record_review(tx, review)
    assert tx.freed.connections
    assert second() == 4


def test_a_free_review_neither_waits_nor_reserves(ledger):
    paid, free = verified(ledger, "paid"), verified(ledger, "free", billing="free")
    assert (paid(), free()) == (5, 0)
