"""Short chaos runs. `python -m bench.chaos` is the full one."""

import pytest

from bench.chaos.chaos_run import OUTAGES, VIOLATIONS, ChaosRun
from tests.support.disks import CannotMount, small_disk


@pytest.mark.long
@pytest.mark.ci
async def test_a_short_chaos_run_violates_no_guarantee(tmp_path):
    found = await ChaosRun(tmp_path, seed=7, delegations=10, kills=6, kills_per_outage=1000).run()
    assert found["kills"] >= 3 and found["writers_started"] >= 3 and found["messages"] >= 4
    assert {violation: found[violation] for violation in VIOLATIONS} == dict.fromkeys(VIOLATIONS, 0)


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_a_chaos_run_detects_a_missing_safeguard(tmp_path):
    found = await ChaosRun(tmp_path, seed=7, delegations=30, kills=15, without="reconciliation").run()
    assert found["started_twice"] > 0


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_a_chaos_run_with_freezes_and_a_full_disk_violates_no_guarantee(tmp_path):
    try:
        with small_disk(tmp_path / "disk", 160) as disk:
            found = await ChaosRun(
                tmp_path, seed=3, delegations=30, kills=16, disk=disk, kills_per_outage=1
            ).run()
    except CannotMount as error:
        pytest.skip(f"cannot mount a tmpfs: {error}")
    assert found["outages"].keys() == OUTAGES.keys()
    assert {violation: found[violation] for violation in VIOLATIONS} == dict.fromkeys(VIOLATIONS, 0)


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_a_plan_comes_through_kills_with_no_step_started_twice(tmp_path):
    # The killer runs ahead by eight delegations, so two delegations get about four times `kills`.
    found = await ChaosRun(tmp_path, seed=5, delegations=2, kills=3, kills_per_outage=1000, plans=2).run()
    assert found["kills"] >= 6 and found["agents_started"] >= 18
    assert {violation: found[violation] for violation in VIOLATIONS} == dict.fromkeys(VIOLATIONS, 0)
