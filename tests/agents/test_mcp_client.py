"""Real Claude Code, against a scripted model, as a client of `idkmesh mcp`."""

import re
import shlex
import subprocess

import pytest

from tests.agents.programs import installed
from tests.support.mesh import FIX
from tests.support.model_server import ModelServer, Say

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def delegating(request):
    if verdict := re.search(r'headline\\": \\"([^\\]+)', request.text):
        return Say(f"The verdict: {verdict[1]}")
    if name := re.search(r"fix-value-[0-9a-f]{6}", request.text):
        return Say("I will wait.", ("mcp__idkmesh__wait", {"id": name[0]}))
    return Say("I will delegate.", ("mcp__idkmesh__delegate", {"task": "Fix the value"}))


def test_claude_code_registers_the_server_as_init_says_and_reads_a_verdict(mesh):
    mesh.configure(mesh.agent(FIX))
    register = mesh.json("init")["mcp"]
    with ModelServer(delegating) as server:
        env = mesh.env | {
            "PATH": f"{installed('claude-code')}:{mesh.env['PATH']}",
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": server.key,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        options = {"cwd": mesh.repo, "env": env, "stdin": subprocess.DEVNULL, "text": True}
        subprocess.run(shlex.split(register), check=True, **options)
        said = subprocess.check_output(["claude", "-p", "Go", "--allowedTools", "mcp__idkmesh"], **options)
    [row] = mesh.json("list")
    assert row["state"] == "awaiting_human_decision"
    assert said.strip() == f"The verdict: {mesh.json('show', row['id'])['evidence']['headline']}"
