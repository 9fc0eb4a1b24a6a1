"""python -m tests.workflows.record VERSION: records workflow histories and a ledger under histories/.

Never record a released version's files again, because they represent what users have stored.
"""

import asyncio
import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.connectors.gateway.test_end_to_end import SENSITIVE
from tests.support.mesh import FIX, Mesh
from tests.support.model_server import ModelServer, review
from tests.support.models import model_table

HISTORIES = Path(__file__).with_name("histories")
AGENT = f"""case "$TASK" in
  *"second try"*"holds nearly"*|*"The answer"*) {FIX};;
  *"second try"*) echo nearly > value.txt;;
  *blue*) echo Which shade? > $IDKMESH_QUESTION;;
  *slowly*) await_cue go; {FIX};;
  *) await_cue never;;
esac"""


async def play(mesh):
    mesh.configure(mesh.agent(AGENT, max_concurrency=1))
    retried = mesh.run(task="Fix the value on the second try")["id"]
    await (await mesh.workflow(retried)).signal("decide", "unsigned")
    mesh.cli("approve", retried)

    asked = mesh.run(task="Make the value blue", code=3)["id"]
    mesh.cli("answer", asked, "Light")
    mesh.wait_until_idle(asked)

    reattached = mesh.start(task="Fix the value slowly")
    mesh.working(reattached)
    cancelled = mesh.start(task="Fix the value some day")
    mesh.kill("worker")
    mesh.until(reattached, lambda d: d.runs[0].token == 2)
    mesh.cue()
    mesh.wait_until_idle(reattached)
    mesh.cli("reject", reattached)
    mesh.working(cancelled)
    workflow = await mesh.workflow(cancelled)
    await workflow.cancel()
    await workflow.result()

    with ModelServer(review) as server:
        peak = mesh.agent(FIX, tiers=["T4"], max_risk="high")
        mesh.configure(peak, model_table(mesh, server, "anthropic"))
        reviewed = mesh.run(task=SENSITIVE, code=3)["id"]
        mesh.cli("approve", reviewed, "--gate")
        mesh.wait_until_idle(reviewed)
    return {
        "retried-approved": retried,
        "asked-waiting": asked,
        "reattached-rejected": reattached,
        "queued-cancelled": cancelled,
        "gated-reviewed": reviewed,
    }


def without_this_host(node):
    """Remove this machine's name, which is in worker identities and in the names of sticky queues."""
    if isinstance(node, dict):
        if node.get("kind") == "TASK_QUEUE_KIND_STICKY":
            node = node | {"name": "sticky"}
        return {
            key: "worker" if key == "identity" else without_this_host(value) for key, value in node.items()
        }
    return [without_this_host(value) for value in node] if isinstance(node, list) else node


async def main(version):
    with tempfile.TemporaryDirectory() as folder:
        mesh = Mesh(Path(folder))
        try:
            for scenario, name in (await play(mesh)).items():
                history = without_this_host(
                    (await (await mesh.workflow(name)).fetch_history()).to_json_dict()
                )
                HISTORIES.mkdir(exist_ok=True)
                (HISTORIES / f"{version}-{scenario}.json.gz").write_bytes(
                    gzip.compress(json.dumps(history).encode(), mtime=0)
                )
            # The key of a temporary home that no longer exists. Replaying the histories needs it.
            key = (mesh.home / "keys" / "payloads.key").read_bytes()
            (HISTORIES / f"{version}-payloads.hex").write_text(key.hex() + "\n")
            with closing(sqlite3.connect(mesh.home / "ledger" / "ledger.db")) as ledger:
                dump = "\n".join(ledger.iterdump()).encode()
            (HISTORIES / f"{version}-ledger.sql.gz").write_bytes(gzip.compress(dump, mtime=0))
        finally:
            mesh.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
