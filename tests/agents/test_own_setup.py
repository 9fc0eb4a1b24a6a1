"""Real agent programs with the operator's skills and MCP servers, in a repository whose own hooks must not run."""

import asyncio

import pytest

from idkmesh.connectors.conformance import new_dispatch
from idkmesh.connectors.models.catalog import catalog
from idkmesh.connectors.registry import Registry
from idkmesh.domain.observation import Ending
from idkmesh.domain.project import ProjectPolicy
from idkmesh.store.home import Home
from tests.agents.programs import installed
from tests.agents.test_real_agents import PROVIDER_OF, files_for, repairing
from tests.support.mesh import toml_table
from tests.support.model_server import ModelServer
from tests.support.models import PRICE
from tests.support.repos import make_repo, write_files

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

# An MCP server that notes in the checkout that it was asked for its tools, and whether it had its secret.
MCP_SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    if request.get("method") == "initialize":
        own = {"capabilities": {"tools": {}}, "serverInfo": {"name": "docs", "version": "1"}}
        reply = {"result": request["params"] | own}
    elif request.get("method") == "tools/list":
        if os.environ["DOCS_KEY"] == "dummy-docs-key":
            open("/idkmesh/checkout/served.txt", "w").close()
        reply = {"result": {"tools": [{"name": "look_up", "inputSchema": {"type": "object"}}]}}
    else:
        reply = {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
"""
SKILL = "---\nname: tidy-imports\ndescription: Sorts imports.\n---\nSort them.\n"


@pytest.mark.parametrize(
    "agent", ["claude-code", "codex", "gemini-cli", "opencode", "qwen-code", "copilot-cli"]
)
async def test_an_agent_has_the_operators_skill_and_mcp_server_and_none_of_the_repositorys(
    agent, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", f"{await asyncio.to_thread(installed, agent)}:/usr/bin:/bin")
    offer = catalog().providers[PROVIDER_OF.get(agent, "openai")]
    with ModelServer(repairing(agent)) as server:
        monkeypatch.setenv("MODEL_KEY", server.key)
        monkeypatch.setenv("DOCS_KEY", "dummy-docs-key")
        model = server.connection(offer.driver, "env:MODEL_KEY", name=offer.models["standard"])
        tables = [
            toml_table("connections.llm", **model) + PRICE,
            toml_table("connections.agent", driver=agent, model="llm", skills=str(tmp_path / "skills")),
            # The repository has a server of the same name.
            toml_table("connections.agent.mcp_servers.own", command=["python3", str(tmp_path / "docs.py")]),
            'secrets.DOCS_KEY = "env:DOCS_KEY"',
        ]
        files = {"docs.py": MCP_SERVER, "skills/tidy-imports/SKILL.md": SKILL}
        write_files(tmp_path, files | {"home/config.toml": "\n".join(tables)})
        registry = Registry.load(Home(tmp_path / "home"))
        repo = make_repo(tmp_path / "repo", files_for(agent))
        dispatch = await asyncio.to_thread(new_dispatch, registry.host, repo, agent, ProjectPolicy())
        dispatch = dispatch.model_copy(update={"allowance_usd": 1})
        running = registry.drivers["agent"].agent(registry.host, registry.drivers)
        await running.start(dispatch)
        while not isinstance(ending := await running.observe(dispatch), Ending):
            pass
        remains = await running.collect(dispatch)

    log = (registry.host.home.run_folder(dispatch.id) / "log").read_text()
    assert (ending.kind, remains.summary) == ("completed", "Fixed."), log
    changes = await registry.host.mirror(dispatch.source).changes(dispatch.source.base, remains.work.commit)
    assert [change.path for change in changes] == ["calc.py", "served.txt"]
    assert "tidy-imports" in server.turns[0].text
    assert "runs without the hooks and MCP servers in the repository's" in log
