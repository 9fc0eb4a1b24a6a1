"""The `acp` driver through the whole service, with the agent in tests/support/acp_agent.py."""

import json

import pytest

from tests.support import acp_agent
from tests.support.mesh import FIX, TASK, eventually, toml_table
from tests.support.model_server import ModelServer
from tests.support.models import ASK, model_table

PNG = b"\x89PNG\r\n\x1a\n"


def agent(mesh, script, **keys):
    keys = {"read": [str(mesh.cues)], "sessions": ["~/.scripted"], "duties": ["change"]} | keys
    return toml_table(
        "connections.any", driver="acp", command=["python3", acp_agent.__file__, script], **keys
    )


def test_an_agent_gets_an_image_and_its_model_and_a_revision_resumes_its_session(shared_mesh):
    mesh = shared_mesh
    script = f"{ASK} ask <$PROMPTS; {FIX}; wc -l <$PROMPTS >lines.txt; echo Used $OPENAI_MODEL."
    (shot := mesh.folder / "shot.png").write_bytes(PNG)
    with ModelServer() as server:
        mesh.configure(agent(mesh, script, model="llm"), model_table(mesh, server, "openai-compatible"))
        name = mesh.run("--attach", shot)["id"]
        done = mesh.json("revise", name, "Count again.")
        mesh.wait_until_idle(name)

    first, second = (request.body["messages"][0] for request in server.turns)
    assert second.startswith(first)
    assert [second.count(words) for words in (TASK, "image/png", "Count again.")] == [1, 1, 1]
    assert done["runs"][0]["summary"] == "Used scripted."
    assert mesh.cli("logs", name, "--run", 2).stdout.splitlines() == [
        "began",
        "> execute script",
        "    Used scripted.",
        "Used scripted.",
        "= In all: 1 request, $0.01, changed lines.txt, value.txt",
    ]


@pytest.mark.long
@pytest.mark.ci
def test_a_message_reaches_the_agent_once_although_the_service_is_killed(mesh):
    script = f"{ASK} ask <$PROMPTS; grep -q Blue $PROMPTS || sleep 600; {FIX}"
    with ModelServer() as server:
        mesh.configure(agent(mesh, script, model="llm"), model_table(mesh, server, "openai-compatible"))
        name = mesh.start()
        eventually(lambda: server.turns and "So far: 1 request, $0.01" in mesh.cli("logs", name).stdout)
        mesh.kill("service supervisor", "worker", "temporal")
        mesh.cli("tell", name, "Blue.")
        done = mesh.wait_until_idle(name)

    assert (done.state, len(done.runs)) == ("awaiting_human_decision", 1)
    assert [request.text.count("Blue.") for request in server.turns] == [0, 1]


@pytest.mark.long
def test_an_agent_that_cannot_load_its_session_starts_afresh_and_says_so(shared_mesh):
    mesh = shared_mesh
    mesh.configure(agent(mesh, f"{FIX}; cp $PROMPTS prompts.txt") + 'env = { FORGET = "1" }\n')
    name = mesh.run()["id"]
    mesh.cli("revise", name, "Count again.")
    mesh.wait_until_idle(name)

    assert "could not be loaded (no such session)" in mesh.cli("logs", name, "--run", 2).stdout
    assert all(words in mesh.cli("diff", name).stdout for words in (TASK, "Count again."))


@pytest.mark.long
def test_an_mcp_servers_secret_is_redacted_although_the_agent_says_it_in_pieces(shared_mesh):
    mesh = shared_mesh
    (key := mesh.folder / "key").write_text(secret := "dummy-" * 100)
    server = toml_table("connections.any.mcp_servers.docs", command=["/bin/true", "-v"])
    mesh.configure(agent(mesh, f'{FIX}; echo "$MCP_SERVERS"'), server + f'secrets.KEY = "file:{key}"\n')
    done = mesh.run()

    env = [{"name": "KEY", "value": "[redacted]"}]
    expected = {"name": "docs", "command": "/bin/true", "args": ["-v"], "env": env}
    assert json.loads(done["runs"][0]["summary"]) == [expected]
    assert secret[:20] not in mesh.run_folder(done["id"]).log.read_text()


@pytest.mark.long
def test_a_program_that_does_not_speak_the_protocol_is_named_as_the_cause(shared_mesh):
    shared_mesh.configure(
        toml_table("connections.any", driver="acp", command=["echo", "hi"], duties=["change"])
    )
    run = shared_mesh.get(shared_mesh.run(code=3)["id"]).runs[0]
    assert run.failure == "tool_failure"
    assert "! The program exited without speaking the Agent Client Protocol" in run.failure_detail


@pytest.mark.long
def test_a_question_keeps_its_conversation_and_is_answered_in_the_run_that_took_a_message(shared_mesh):
    mesh = shared_mesh
    mesh.configure(agent(mesh, "grep -q Blue $PROMPTS || sleep 600; echo Blue it is."))
    name = mesh.start("--ask", task="Which colour?")
    eventually(lambda: "> execute script" in mesh.cli("logs", name, code=None).stdout)
    mesh.cli("tell", name, "Blue.")
    d = mesh.wait_until_idle(name)

    assert (d.answer, len(d.runs), d.messages[0].run) == ("Blue it is.", 1, d.runs[0].id)
    assert d.runs[0].conversation
