"""Real agent programs against a scripted model: images, messages in mid-run, and resumed conversations."""

import base64
import threading
import zipfile

import pytest

from tests.agents.test_real_agents import TASK, prepare, shell
from tests.support.mesh import eventually, toml_table
from tests.support.model_server import ModelServer, Say

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

# Each agent with its provider, and whether it takes a message without being stopped.
AGENTS = {"claude-code": ("anthropic", True), "codex": ("openai", False)}
ACP_AGENTS = {
    "gemini-cli": ("google", True),
    "opencode": ("openai", True),
    "qwen-code": ("openai", True),
    "copilot-cli": ("anthropic", True),
}
IN_CI = ("claude-code", "codex")
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
MESSAGE, REVISION = "/Name the result `total`, 🧮", "Add the file notes.txt too"


@pytest.fixture
def server():
    with ModelServer() as made:
        yield made


class Script:
    """Fixes the bug with a command that waits for a cue, then follows the message and the revision."""

    def __init__(self, agent, mesh):
        self.agent, self.is_waiting = agent, threading.Event()
        self.wait = f"until [ -e {mesh.cues}/go ]; do sleep 0.1; done"

    def __call__(self, request):
        def has(words):
            return words in request.text

        if has(REVISION) and not has("revised-42"):
            return shell(self.agent, "echo noted > notes.txt; echo revised-$((6*7))")
        if not has("fixed-42"):
            return shell(self.agent, "sed -i 's/a - b/a + b/' calc.py; echo fixed-$((6*7))")
        if not has("Name the result") and not has("waited-42"):
            self.is_waiting.set()
            return shell(self.agent, f"{self.wait}; echo waited-$((6*7))")
        return Say("Done.")


def set_up(mesh, server, agent, **keys):
    server.script = Script(agent, mesh)
    prepare(mesh, server, agent, (AGENTS | ACP_AGENTS)[agent][0], read=[str(mesh.cues)], **keys)


def revise(mesh, name):
    mesh.cli("revise", name, REVISION)
    d = mesh.wait_until_idle(name)
    assert d.state == "awaiting_human_decision", mesh.cli("logs", name).stdout
    assert "notes.txt" in mesh.cli("diff", name).stdout
    return d


@pytest.mark.parametrize(
    "agent", [pytest.param(agent, marks=[pytest.mark.ci] * (agent in IN_CI)) for agent in AGENTS | ACP_AGENTS]
)
def test_an_agent_takes_a_screenshot_a_message_and_a_revision_in_one_conversation(mesh, server, agent):
    set_up(mesh, server, agent)
    (screenshot := mesh.folder / "shot, final.png").write_bytes(base64.b64decode(PNG))
    name = mesh.start("--attach", screenshot, task=TASK)
    eventually(server.script.is_waiting.is_set, what=lambda: mesh.cli("logs", name).stdout)

    mesh.cli("tell", name, MESSAGE)
    if is_live := (AGENTS | ACP_AGENTS)[agent][1]:
        eventually(lambda: list(mesh.run_folder(name).path.glob("messages/*.text")))
        mesh.cue()
    d = mesh.wait_until_idle(name)

    assert d.state == "awaiting_human_decision", mesh.cli("logs", name).stdout
    assert "image" in server.turns[0].text and "iVBORw0KGgo" in server.turns[0].text
    assert not d.undelivered and d.runs_spent == 1
    assert len(d.runs) == 1 or not is_live

    d = revise(mesh, name)

    last = next(turn.text for turn in reversed(server.turns) if "revised-42" in turn.text)
    # The task is matched with the blank line before it, since an agent may also quote it from the git log.
    assert [last.count(words) for words in (r"\n\nFix add()", "Name the result", REVISION)] == [1, 1, 1]
    assert "fixed-42" in last and "iVBORw0KGgo" in last
    assert mesh.types(name).count("run.message_delivered") == 1
    assert not any(run.why_afresh for run in d.runs)
    assert sum(run.usage.requests for run in d.runs) == len(server.turns)
    assert d.cost_usd == pytest.approx(0.01 * len(server.turns))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("fault", ["missing", "refused"])
def test_a_conversation_that_cannot_be_loaded_starts_afresh_in_the_same_run(mesh, server, agent, fault):
    set_up(mesh, server, agent)
    mesh.cue()
    if fault == "refused":  # The program does not find its conversation, because the agent renames the files.
        script = server.script
        script.wait = (
            "(cd /idkmesh/exchange; find . ~ -name '*.jsonl' | while read f; do "
            'echo > "${f%/*}/other"; rm "$f"; mkdir "$f"; done)'
        )
    name = mesh.run(task=TASK)["id"]
    if fault == "missing":
        mesh.installation.artifacts.path(mesh.get(name).runs[0].conversation.files.digest).unlink()
    before = len(server.turns)

    d = revise(mesh, name)

    assert len(d.runs) == 2 and d.runs[1].why_afresh and d.runs[1].conversation
    first = server.turns[before].text
    assert "it subtracts" in first and REVISION in first and "fixed-42" not in first
    assert "starts afresh" in mesh.cli("logs", name).stdout
    assert "started afresh" in mesh.cli("events", name).stdout


@pytest.mark.parametrize("agent", [agent for agent, (_, is_live) in AGENTS.items() if is_live])
def test_a_message_is_delivered_once_across_a_kill_of_the_service(mesh, server, agent):
    set_up(mesh, server, agent)
    name = mesh.start(task=TASK)
    eventually(server.script.is_waiting.is_set)
    mesh.cli("tell", name, MESSAGE)
    eventually(lambda: list(mesh.run_folder(name).path.glob("messages/*.text")))

    mesh.kill("service supervisor", "worker", "temporal")
    mesh.cli("up")
    mesh.until(name, lambda d: d.runs[0].token > 1)
    mesh.cue()
    mesh.cli("wait", name)

    assert max(turn.text.count("Name the result") for turn in server.turns) == 1
    assert (len(mesh.get(name).runs), mesh.types(name).count("run.message_delivered")) == (1, 1)


def test_session_files_hold_no_secret_that_the_agent_printed(mesh, server):
    (secret := mesh.folder / "secret").write_text("hunter2-hunter2")
    set_up(mesh, server, "claude-code")
    tables = (
        toml_table(
            "connections.agent.mcp_servers.own",
            command=["true"],
        )
        + f'secrets.PASSWORD = "file:{secret}"'
    )
    mesh.configure((mesh.home / "config.toml").read_text(), tables)
    server.script.wait = "cat $CLAUDE_CONFIG_DIR/mcp.json"

    files = mesh.get(mesh.run(task=TASK)["id"]).runs[0].conversation.files

    assert "hunter2" in server.turns[-1].text
    with zipfile.ZipFile(mesh.installation.artifacts.path(files.digest)) as packed:
        content = b"".join(map(packed.read, packed.namelist()))
    assert b"waited-42" in content and b"hunter2" not in content and server.key.encode() not in content
