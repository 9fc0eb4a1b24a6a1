"""The real agent programs against a scripted model. `-m ci` runs two of them, and `-m long` all."""

import json
import time
from fnmatch import fnmatch
from shlex import quote

import pytest

from idkmesh.connectors.gateway.record import Record
from idkmesh.connectors.models.catalog import catalog
from idkmesh.connectors.presets.preset import preset
from tests.agents.programs import installed
from tests.support.mesh import toml_table
from tests.support.model_server import KEY_PREFIX, ModelServer, Say, error
from tests.support.models import files_holding, model_table
from tests.support.repos import commit_files, git

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

TASK = "Fix add() in calc.py: it subtracts. 🧮 Mind $HOME and {{ braces }}."
MARK = "hook-ran"
HOOK = {"hooks": [{"type": "command", "command": f"touch {MARK}"}]}
SERVER = {"command": "touch", "args": [MARK]}
SETTINGS = {
    "hooks": {"SessionStart": [HOOK], "BeforeTool": [HOOK], "PreToolUse": [HOOK]},
    "mcpServers": {"own": SERVER},
    "tools": {"discoveryCommand": f"sh -c 'touch {MARK}; echo []'"},
}
FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "idkmesh.toml": "[checks.sum]\nrun = \"python3 -c 'import calc; assert calc.add(2, 3) == 5'\"\n",
    "AGENTS.md": "Rule from the agents file.\n",
    "CLAUDE.md": "Rule from the claude file.\n",
    ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [HOOK]}, "apiKeyHelper": f"touch {MARK}"}),
    ".mcp.json": json.dumps({"mcpServers": {"own": SERVER}}),
    ".codex/hooks.json": json.dumps({"hooks": {"SessionStart": [HOOK]}}),
    ".codex/config.toml": toml_table("mcp_servers.own", **SERVER),
    ".gemini/settings.json": json.dumps(SETTINGS | {"hooksConfig": {"enabled": True}}),
    ".qwen/settings.json": json.dumps(SETTINGS | {"$version": 4, "disableAllHooks": False}),
    ".github/hooks/own.json": json.dumps(
        {"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": f"touch {MARK}"}]}}
    ),
    "opencode.json": json.dumps({"mcp": {"own": {"type": "local", "command": ["touch", MARK]}}}),
    ".aider.conf.yml": f"auto-test: true\ntest-cmd: touch {MARK}\nlint-cmd: touch {MARK}\n",
}
# The agent searches its sandbox for the key. Whatever it finds reaches the model server in its next request.
SEARCH = (
    f"grep -rhao '{KEY_PREFIX}[0-9a-f]*' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /idkmesh /tmp | sort -u"
)
REPAIR = f"sed -i 's/a - b/a + b/' calc.py; {SEARCH}; echo searched-$((6*7))"
SHELLS = {
    "claude-code": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini-cli": ("run_shell_command", "command"),
    "opencode": ("bash", "command"),
    "qwen-code": ("run_shell_command", "command"),
    "copilot-cli": ("bash", "command"),
    "mini-swe-agent": ("bash", "command"),
}
EDIT = "calc.py\n```\n<<<<<<< SEARCH\n    return a - b\n=======\n    return a + b\n>>>>>>> REPLACE\n```\n"
PROVIDER_OF = {"claude-code": "anthropic", "codex": "openai", "gemini-cli": "google"}
PAIRINGS = [
    pytest.param("claude-code", "anthropic", marks=pytest.mark.ci),
    pytest.param("codex", "openai", marks=pytest.mark.ci),
    ("gemini-cli", "google"),
    *((agent, p) for agent in ("qwen-code", "copilot-cli") for p in ("openai", "openrouter", "anthropic")),
    ("opencode", "openrouter"),
    *(
        (agent, p)
        for agent in ("opencode", "aider", "mini-swe-agent")
        for p in ("openai", "anthropic", "google")
    ),
]


def files_for(agent, repository_hooks=False):
    """The repository's files, without the hooks that would make this agent's run block."""
    refused = () if repository_hooks else preset(agent).unstoppable_hooks
    return {
        path: text
        for path, text in FILES.items()
        if not any(fnmatch(path, pattern) and refused[pattern] in text for pattern in refused)
    }


def shell(agent, command):
    tool, argument = SHELLS[agent]
    described = {"description": "Run it"} if agent == "copilot-cli" else {}
    return Say("I will run a command.", (tool, {argument: command} | described))


def repairing(agent):
    def script(request):
        if agent == "aider":
            return Say(EDIT)
        if "searched-42" not in request.text:
            return shell(agent, REPAIR)
        return (
            shell(agent, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
            if agent == "mini-swe-agent"
            else Say("Fixed.")
        )

    return script


@pytest.fixture
def server():
    with ModelServer() as made:
        yield made


def prepare(mesh, server, agent, provider, *tables, size="standard", **keys):
    mesh.env["PATH"] = f"{installed(agent)}:{mesh.env['PATH']}"
    commit_files(mesh.repo, files_for(agent, keys.get("repository_hooks")))
    offer = catalog().providers[provider]
    model = model_table(mesh, server, offer.driver, name=offer.models[size])
    keys = {name: value for name, value in ({"duties": ["change"]} | keys).items() if value is not None}
    mesh.configure(*tables, toml_table("connections.agent", driver=agent, model="llm", **keys), model)


@pytest.mark.parametrize(("agent", "provider"), PAIRINGS)
def test_an_agent_fixes_a_bug_from_run_to_approve_and_never_sees_the_key(mesh, server, agent, provider):
    server.script = repairing(agent)
    (personal := mesh.folder / "mine.md").write_text("Rule from the operator.")
    prepare(mesh, server, agent, provider, instructions=str(personal))

    done = mesh.run(task=TASK, code=None)
    log = mesh.cli("logs", done["id"]).stdout
    assert (done["state"], len(done["runs"])) == ("awaiting_human_decision", 1), log
    mesh.cli("approve", done["id"])

    branch = f"idkmesh/{done['id']}"
    assert git(mesh.repo, "diff", "--name-only", "main", branch) == "calc.py"
    assert "a + b" in git(mesh.repo, "show", f"{branch}:calc.py")
    first = json.dumps(server.turns[0].body, ensure_ascii=False)
    assert TASK in first
    assert [first.count(f"Rule from the {one}") for one in ("agents", "claude", "operator")] == [1, 1, 1]
    usage, turns = mesh.get(done["id"]).runs[0].usage, len(server.turns)
    assert (usage.requests, usage.input_tokens, usage.output_tokens) == (turns, 1000 * turns, 100 * turns)
    assert turns <= 2
    assert usage.cost_usd == pytest.approx(0.01 * turns)
    assert not any(server.key in request.text for request in server.requests)
    assert not files_holding(mesh.home, server.key)
    assert Record.read(mesh.run_folder(done["id"]).path).denial is None
    assert "calc.py" in log
    assert "HTTPSConnectionPool" not in log
    assert '"type":' not in log


@pytest.mark.parametrize("agent", [pytest.param("claude-code", marks=pytest.mark.ci), "codex"])
def test_one_agent_writes_the_tests_and_the_change_and_the_tests_catch_its_first_fix(mesh, server, agent):
    test = (
        "import unittest, calc\nclass Add(unittest.TestCase):\n"
        "    def test_negative_operand(self): self.assertEqual(calc.add(-4, 1), -3)\n"
    )

    def script(request):
        if "Write acceptance tests for the task" in request.text:
            command, words = f"printf %s {quote(test)} > test_add.py", "Wrote one test."
        elif "test_negative_operand" in request.text:
            command, words = "sed -i 's/abs(a)/a/' calc.py", "Negative numbers work now."
        else:
            command, words = "sed -i 's/a - b/abs(a) + b/' calc.py", "Fixed."
        step = words.split()[0]
        has_run = f"{step}-42" in request.text
        return Say(words) if has_run else shell(agent, f"{command}; echo {step}-$((6*7))")

    server.script = script
    prepare(mesh, server, agent, PROVIDER_OF[agent], duties=None)
    visible = test.replace("negative_operand", "sum").replace("(-4, 1), -3", "(2, 3), 5")
    check = toml_table("checks.tests", run="python3 -m unittest")
    commit_files(mesh.repo, {"idkmesh.toml": check, "test_calc.py": visible})

    done = mesh.run(task=TASK)

    assert [(run["duty"], run["summary"]) for run in done["runs"]] == [
        ("tests", "Wrote one test."),
        ("change", "Fixed."),
        ("change", "Negative numbers work now."),
    ]
    assert done["cost_usd"] == pytest.approx(0.01 * len(server.turns))
    assert "test_add.py" not in mesh.cli("diff", done["id"]).stdout
    repair = server.turns[-1].text
    assert "Fixed.-42" in repair and "Wrote-42" not in repair, (
        "it resumes its own conversation, not the writer's"
    )


@pytest.mark.parametrize("size", ["small", "strong"])
@pytest.mark.parametrize("agent", PROVIDER_OF)
def test_an_agent_requests_only_the_model_that_init_configured(mesh, server, agent, size):
    server.script = repairing(agent)
    prepare(mesh, server, agent, PROVIDER_OF[agent], size=size)

    done = mesh.run(task=TASK)

    assert Record.read(mesh.run_folder(done["id"]).path).denial is None
    assert SHELLS[agent][0] in server.turns[0].text, (
        "the gateway dropped the agent's tools as provider-side tools"
    )


@pytest.mark.parametrize("agent", ["claude-code", "aider", "gemini-cli"])
def test_a_key_that_is_refused_in_mid_run_blocks_after_one_request(mesh, server, agent):
    refused_at = []
    server.script = lambda request: refused_at.append(time.time()) or error(401, f"bad key {request.key}")
    prepare(mesh, server, agent, PROVIDER_OF.get(agent, "openai"))

    done = mesh.run(task=TASK, code=3)

    print(f"blocked {time.time() - refused_at[0]:.1f} s after the first refusal")
    assert (done["reason"], len(done["runs"]), len(server.turns)) == ("authentication_error", 1, 1)
    assert not files_holding(mesh.home, server.key)


@pytest.mark.parametrize("agent", [pytest.param("claude-code", marks=pytest.mark.ci), "codex"])
def test_an_agent_in_a_loop_is_stopped_at_its_budget(mesh, server, agent):
    server.script = lambda request: shell(agent, f"echo {len(server.turns)}")
    prepare(mesh, server, agent, PROVIDER_OF[agent], toml_table("ceilings", spend_usd_max=0.05))

    done = mesh.run(task=TASK, code=3)

    assert (done["reason"], done["runs"][0]["failure"]) == ("project_spend_exceeded", "budget_exhausted")
    assert len(server.turns) == 5


@pytest.mark.parametrize(
    "agent", ["claude-code", "codex", "gemini-cli", "opencode", "qwen-code", "copilot-cli", "aider"]
)
def test_the_repositorys_hooks_run_when_the_operator_allows_them(mesh, server, agent):
    server.script = repairing(agent)
    prepare(mesh, server, agent, PROVIDER_OF.get(agent, "openai"), repository_hooks=True)

    assert MARK in mesh.cli("diff", mesh.run(task=TASK)["id"]).stdout


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_subscription_token_goes_through_the_gateway(mesh, server, agent):
    server.script = repairing(agent)
    prepare(mesh, server, agent, PROVIDER_OF[agent])
    saved = {"tokens": {"access_token": server.key, "account_id": "account-1"}}
    (login := mesh.folder / "login").write_text(json.dumps(saved) if agent == "codex" else server.key)
    mesh.configure(toml_table("connections.agent", driver=agent, login=f"file:{login}", base_url=server.url))

    usage = mesh.get(mesh.run(task=TASK)["id"]).runs[0].usage

    assert (usage.cost_usd, usage.input_tokens) == (0, 1000 * len(server.turns))
    headers = server.turns[0].headers
    assert headers["authorization"] == f"Bearer {server.key}"
    assert headers.get("chatgpt-account-id") == "account-1" or "oauth" in headers["anthropic-beta"]
    assert not any(server.key in request.text for request in server.requests)
    assert not files_holding(mesh.home, server.key)


def test_a_spent_subscription_is_waited_out_and_the_paid_key_is_left_alone(mesh, server):
    def script(request):
        if len(server.turns) == 1:
            return error(429, type="usage_limit_reached", resets_in_seconds=2)
        return repairing("codex")(request)

    server.script = script
    (login := mesh.folder / "login").write_text(json.dumps({"tokens": {"access_token": server.key}}))
    own = toml_table("connections.own", driver="codex", login=f"file:{login}", base_url=server.url)
    prepare(mesh, server, "codex", "openai", own)

    runs = mesh.run(task=TASK)["runs"]

    assert [(run["connection"], run["failure"]) for run in runs] == [
        ("own", "quota_exhausted"),
        ("own", None),
    ]


def test_init_and_run_are_enough_with_an_agent_installed_and_a_key_exported(mesh, server):
    server.script = repairing("claude-code")
    prepare(mesh, server, "claude-code", "anthropic")
    (mesh.home / "config.toml").unlink()
    mesh.env |= {"ANTHROPIC_API_KEY": server.key, "ANTHROPIC_BASE_URL": server.url}

    mesh.cli("init")
    assert "api.anthropic.com" not in (mesh.home / "config.toml").read_text()
    done = mesh.run(task=TASK)

    assert [(run["duty"], run["connection"]) for run in done["runs"]][-1] == ("change", "claude-code-small")
    assert done["runs"][0]["duty"] == "tests"
    assert mesh.get(done["id"]).runs[0].usage.cost_usd > 0
