"""`idkmesh mcp`, through the SDK's own client."""

import json
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from idkmesh.domain.codes import Action
from idkmesh.domain.errors import Refused
from idkmesh.service.delegations import decisions
from idkmesh.store.keys import Identity
from tests.support.mesh import FIX, toml_table

pytestmark = [pytest.mark.long, pytest.mark.ci]


@asynccontextmanager
async def connected(mesh):
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "idkmesh", "mcp"], env=mesh.env, cwd=mesh.repo
    )
    async with Client(server) as client:

        async def call(tool, refused=False, **arguments):
            result = await client.call_tool(tool, arguments)
            assert result.is_error == refused, result.content
            return result.content[0].text if refused else json.loads(result.content[0].text)

        call.tools = {tool.name for tool in (await client.list_tools()).tools}
        yield call


async def test_a_client_delegates_answers_and_reads_the_verdict_within_its_budget(shared_mesh, one_day):
    mesh = shared_mesh
    asks = f'case "$TASK" in *"The answer"*) {FIX};; *) echo Which value? > "$IDKMESH_QUESTION";; esac'
    mesh.configure(toml_table("ceilings", spend_usd_max=2), mesh.agent(asks, cost_usd_per_run=1))
    async with connected(mesh) as call:
        assert call.tools == {"delegate", "status", "wait", "list", "diff", "tell", "answer", "cancel"}
        name = (await call("delegate", task="Fix the value"))["id"]
        assert (await call("wait", id=name))["reason"] == "question_pending"
        await call("answer", id=name, text="right")
        done = await call("wait", id=name)
        assert (done["is_idle"], done["evidence"]["verdict"]) == (True, "passed")
        assert "+right" in (await call("diff", id=name))["diff"]
        assert (await call("delegate", task="Fix the value"))["is_new"] is False
        assert "empty" in await call("delegate", task=" ", refused=True)

        second = (await call("delegate", task="Fix the value again"))["id"]
        spent = await call("wait", id=second)
        assert (spent["reason"], spent["cost_usd"]) == ("project_spend_exceeded", 0)
        assert "mcp_usd_per_day" in spent["detail"]
        assert (await call("cancel", id=second))["state"] == "cancelled"

        own = mesh.run(task="Fix the value for a person", code=3)
        assert own["cost_usd"] == 1
        assert [row["id"] for row in await call("list")] == [own["id"], second, name]
        assert "only the delegations that it started" in await call("cancel", id=own["id"], refused=True)

    for target, action, why in (
        (name, Action.APPROVE, "role reviewer"),
        (own["id"], Action.CANCEL, "it started"),
    ):
        d = mesh.get(target)
        signal = decisions.sign(mesh.installation, d, decisions.DecisionRequest(action), Identity.MCP)
        with pytest.raises(Refused, match=why):
            await decisions.deliver(mesh.installation, d, signal)
