"""Temporal repeats a control activity that fails after its transaction has committed."""

from dataclasses import replace
from unittest.mock import AsyncMock

import pytest
from temporalio.testing import ActivityEnvironment

from idkmesh.activities.baseline_cache import RecentBases
from idkmesh.activities.verify import VerdictActivities
from idkmesh.domain.codes import Verdict
from idkmesh.domain.observation import Completed
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.store.keys import Keys
from tests.support.lifecycle import DelegationDriver, created


async def test_a_winner_that_failed_to_cancel_its_rivals_cancels_them_on_the_retry(tmp_path):
    installation, notifier = Installation(Home(tmp_path)), AsyncMock()
    ledger, process = installation.ledger, DelegationDriver()
    for name in ("winner", "rival"):
        ledger.create(name, created(name, race={"id": "race", "size": 2}))
    with ledger.transaction("winner") as tx:
        process.journal, process.d = tx, tx.delegation
        process.start()
        process.report(Completed(evidence="exit code 0"))
        process.discover()
        process.judge(Verdict.PASSED)
    activities = VerdictActivities(
        ledger, installation.live_registry, Keys(installation.home), notifier, RecentBases()
    )
    environment = ActivityEnvironment()
    environment.info = replace(environment.info, workflow_id="winner")
    notifier.send_decision.side_effect = [ConnectionError, None]
    with pytest.raises(ConnectionError):
        await environment.run(activities.present)
    await environment.run(activities.present)
    assert [call.args[0].id for call in notifier.send_decision.call_args_list] == ["rival", "rival"]
