"""python -m bench.cluster [--delegations N]

Three workers with separate homes, on PostgreSQL and S3. One is killed with its agents, and one is frozen until
its leases expire and then resumed. Violations are counted from outside the product, as in bench.chaos.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from idkmesh.domain.work import work_from
from idkmesh.service.delegations import submit, tasks
from idkmesh.workers.embedded.dev_server import TUNING
from tests.support import servers
from tests.support.cluster import cluster
from tests.support.mesh import CHECK, FIX

SLOTS, OPEN_AT_ONCE, FROZEN_SECONDS = 4, 12, 40
ALL_ROLES = ["control", "connector", "verifier"]
# Each agent reports its start on a pipe, and writes its run's id into its change so that a stale result shows.
AGENT = (
    f"echo $IDKMESH_RUN > {{pipe}}; echo $IDKMESH_RUN > by.txt; sleep 0.3; test -e {{hold}} && sleep 3; {FIX}"
)


async def run_with_failures(hosts, total):
    person, starts, agent_counts, disturbed = hosts.person, [], [0], Counter()
    installation, pipe, hold = person.installation, person.cues / "starts", person.cues / "hold"
    reader = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)

    def read_starts():
        starts.extend(os.read(reader, 65536).decode().split())
        agent_counts.append(len(person.agents()))

    async def disrupt(name, when, action):
        """Apply `action` to a host after `when` agents have started, at a moment when that host is running one."""
        while len(starts) < when:
            await asyncio.sleep(0.1)
        hold.touch()
        runs = hosts.hosts[name].home / "runs"
        while not any(
            not (folder / "outcome.json").exists()
            for folder in (start_record.parent for start_record in runs.glob("*/fate"))
        ):
            await asyncio.sleep(0.05)
        action(name)
        hold.unlink()
        unfinished = (folder.name for folder in runs.iterdir() if time.time() - folder.stat().st_mtime < 15)
        disturbed.update(dispatch.rpartition("-r")[0] for dispatch in unfinished)

    async def inject_failures():
        await disrupt("two", total // 4, hosts.kill)
        await disrupt("three", total // 2, hosts.freeze)
        await asyncio.sleep(FROZEN_SECONDS)
        hosts.thaw("three")

    async def delegate(number, semaphore):
        async with semaphore:
            request = tasks.request_for(installation, work_from(f"Fix the value {number}"), pinned)
            d, _ = await submit.submit(installation, request, pinned)
            deadline = time.monotonic() + 300
            while (d := person.get(d.id)).state not in (
                "awaiting_human_decision",
                "blocked",
            ) and time.monotonic() < deadline:
                await asyncio.sleep(0.5)
            return d

    asyncio.get_running_loop().add_reader(reader, read_starts)
    pinned, semaphore = (
        await tasks.pin_source(installation, tasks.SourceSpec(folder=person.repo)),
        asyncio.Semaphore(OPEN_AT_ONCE),
    )
    began = time.monotonic()
    _, *done = await asyncio.gather(
        inject_failures(), *(delegate(number, semaphore) for number in range(total))
    )
    agents = Counter(run.rpartition("-r")[0] for run in starts)
    diffs = {
        d.id: installation.artifacts.read(d.candidate_run.manifest.artifact("diff").digest).decode()
        for d in done
        if d.candidate_run
    }
    return {
        "delegations": total,
        "seconds": round(time.monotonic() - began),
        "runs_lost_with_a_host": sum(run.failure == "worker_lost" for d in done for run in d.runs),
        "most_agents_at_once": max(agent_counts),
        "harm": {
            "unfinished": sum(d.state != "awaiting_human_decision" for d in done),
            "duplicates": len(starts)
            - len(set(starts))
            + sum(max(0, n - 1 - disturbed[name]) for name, n in agents.items()),
            "stale_results": sum(f"+{d.runs[-1].id}\n" not in diffs[d.id] for d in done if d.candidate_run),
            "over_max_concurrency": max(0, max(agent_counts) - SLOTS),
            "orphans": len(person.agents()),
            "ledger_faults": len(person.json("ledger", "verify", code=None)["faults"]),
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delegations", type=int, default=200)
    total, roles = parser.parse_args().delegations, dict.fromkeys(("one", "two", "three"), ALL_ROLES)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        servers.started() as shared,
        cluster(Path(folder), shared.new_stores(), shared.aws, roles, *TUNING) as hosts,
    ):
        person = hosts.person
        os.mkfifo(person.cues / "starts")
        hosts.configure(
            person.agent(
                AGENT.format(pipe=person.cues / "starts", hold=person.cues / "hold"), max_concurrency=SLOTS
            )
        )
        person.policy(CHECK + '[limits]\nlease = "8s"')
        hosts.start()
        found = asyncio.run(run_with_failures(hosts, total))
        if any(found["harm"].values()):
            print(hosts.logs(), file=sys.stderr)
    print(json.dumps(found, indent=2))
    return int(any(found["harm"].values()))


if __name__ == "__main__":
    sys.exit(main())
