"""Presets through the real sandbox and supervisor, with a shell script in place of each program."""

import asyncio
import json
import tomllib
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.conformance import new_dispatch
from idkmesh.connectors.presets import PRESETS
from idkmesh.connectors.presets.preset import Settings, combined, preset
from idkmesh.connectors.registry import Registry
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.domain.observation import Ending
from idkmesh.domain.project import ProjectPolicy
from idkmesh.store.home import Home
from tests.support.mesh import toml_table
from tests.support.model_server import ModelServer, error
from tests.support.models import files_holding
from tests.support.repos import make_repo, write_files

ASK = """python3 -c '
import os, urllib.request as u
token = os.environ.get("CLAUDE_CODE_OAUTH_TOKEN") or os.environ["ANTHROPIC_API_KEY"]
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
u.urlopen(u.Request(url, b"{\\"model\\": \\"scripted\\"}", {"x-api-key": token}))'
"""


@pytest.fixture
def rig(tmp_path, monkeypatch):
    (programs := tmp_path / "programs").mkdir()
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("PATH", f"{programs}:/usr/bin:/bin")

    def load(driver="claude-code", more="", **keys):
        model = toml_table("connections.llm", **server.connection("anthropic", "env:MODEL_KEY"))
        (home / "config.toml").write_text(
            more + model + toml_table("connections.tested", driver=driver, **keys)
        )
        return Registry.load(Home(home))

    def install(driver, script):
        (program := programs / preset(driver).executable).write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def run(script, driver="claude-code", files=None, **keys):
        install(driver, script)
        registry = load(driver, **keys)
        repo = make_repo(tmp_path / "repo", files or {"a.txt": ""})
        dispatch = new_dispatch(registry.host, repo, driver, ProjectPolicy())

        async def to_its_end():
            agent = registry.drivers["tested"].agent(registry.host, registry.drivers)
            await agent.start(dispatch)
            while not isinstance(ending := await agent.observe(dispatch), Ending):
                pass
            return ending, await agent.collect(dispatch)

        ending, remains = asyncio.run(to_its_end())
        log = (registry.host.home.run_folder(dispatch.id) / "log").read_text()
        return SimpleNamespace(
            notices=registry.drivers["tested"].notices(repo), ending=ending, remains=remains, log=log
        )

    with ModelServer() as server:
        monkeypatch.setenv("MODEL_KEY", server.key)
        yield SimpleNamespace(load=load, install=install, run=run, server=server, home=home)


@pytest.mark.parametrize("name", PRESETS)
def test_every_layer_of_a_preset_fills_in_and_its_files_parse(name):
    known = preset(name)
    values = dict.fromkeys(
        ["url", "token", "model", "folder", "checkout", "mcp_servers", "instruction", "instruction_file"], "x"
    )
    for layer in (
        *known.protocols.values(),
        *([known.login.settings] if known.login else []),
    ):
        settings = combined(
            (
                known.always,
                known.named,
                layer,
                known.hooks,
                known.no_hooks,
                known.no_web,
            ),
            values,
        )
        assert "$" not in settings.model_dump_json()
        for path, text in settings.file_texts():
            assert (tomllib.loads if path.endswith(".toml") else json.loads)(text) == settings.files[path]
        assert not {"$instruction", "$token"} & {*known.always.arguments, *layer.arguments}


@given(st.text())
def test_any_task_stays_text_in_a_settings_file(task):
    layer = Settings(files={"a.toml": {"run": {"task": "$instruction"}}, "a.json": {"task": "$instruction"}})
    texts = dict(combined([layer], {"instruction": task}).file_texts())
    assert tomllib.loads(texts["a.toml"])["run"]["task"] == json.loads(texts["a.json"])["task"] == task


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "give it a `model`"),
        ({"model": "lm"}, "Did you mean `llm`"),
        ({"model": "tested"}, "must name a model connection"),
        ({"model": "llm", "login": "env:X"}, "not both"),
        ({"secret": "env:X"}, "belongs to a model connection"),
        ({"model": "llm", "name": "other"}, "goes with a `login`"),
        ({"model": "llm", "command": ["sh"]}, "not a known key"),
        ({"driver": "codex", "model": "llm"}, "Codex speaks Responses"),
        ({"login": "env:X", "base_url": "http://relay.example.com"}, "unencrypted"),
        ({"driver": "aider", "login": "env:X"}, "no subscription"),
    ],
)
def test_an_invalid_table_gets_one_clear_error(rig, keys, said):
    with pytest.raises(UsageError, match=said):
        rig.load(**keys)


def test_an_agent_takes_billing_and_families_from_its_model(rig):
    hosted = toml_table("connections.hosted", driver="anthropic", name="claude-opus-5-6", secret="env:X")
    paid, free = (rig.load(more=hosted, model=model).profiles[-1] for model in ("hosted", "llm"))
    assert (paid.billing, paid.external, free.billing, free.external) == ("metered", True, "free", False)
    assert (paid.families.provider, paid.families.model) == ("anthropic", "claude-opus-5-6")


def test_a_subscription_is_capped_by_runs_and_goes_one_at_a_time(rig):
    profile = rig.load(login="env:X").profiles[-1]
    assert (profile.billing, profile.max_concurrency, profile.max_runs_per_day) == ("subscription", 1, 20)
    assert not profile.paid_fallback
    assert rig.load(login="env:X", max_concurrency=2).profiles[-1].max_concurrency == 2


async def test_a_probe_names_a_missing_program_a_wrong_key_and_a_key_posing_as_a_login(rig, monkeypatch):
    async def faults(**keys):
        return " ".join(
            f"{f.code}: {f.detail}" for f in (await rig.load(**keys).health(["tested"]))["tested"]
        )

    assert "npm install" in await faults(model="llm")
    rig.install("claude-code", "exit 1")
    assert await faults(model="llm") == ""
    assert "Cannot read" in await faults(model="llm", instructions="/no/such/file")
    monkeypatch.setenv("MODEL_KEY", "sk-ant-api03-dummy")
    assert "secret_unavailable" in await faults(model="llm")
    assert "setup-token" in await faults(login="env:MODEL_KEY", base_url=rig.server.url)


@pytest.mark.parametrize(
    ("files", "times"),
    [
        ({"AGENTS.md": "\ufeffThe rule.\r\n"}, 1),
        ({"AGENTS.md": "The rule.", "CLAUDE.md": "@AGENTS.md\n"}, 0),
    ],
)
def test_instructions_that_the_program_would_miss_are_added(rig, tmp_path, files, times):
    (tmp_path / "mine.md").write_text("Be brief.")
    log = rig.run("head -n 1", files=files, model="llm", instructions=str(tmp_path / "mine.md")).log
    assert (log.count("The rule."), log.count("Be brief."), log.count("Do the work")) == (times, 1, 1)


@pytest.mark.parametrize(
    ("driver", "files"),
    [
        ("opencode", {".opencode/plugins/a.ts": "run()"}),
        ("copilot-cli", {".github/copilot/settings.json": r'{"hook\u0073": {}}'}),
    ],
)
def test_hooks_that_cannot_be_switched_off_stop_the_run_before_it_starts(rig, driver, files):
    with pytest.raises(IdkmeshError, match="repository_hooks = true"):
        rig.run("true", driver, files, model="llm")


def test_a_program_that_fails_before_asking_its_model_is_not_the_models_fault(rig):
    event = json.dumps({"type": "result", "is_error": True, "result": "unknown option"})
    ending = rig.run(f"echo '{event}'; exit 2", model="llm").ending
    assert (ending.code, ending.detail) == (
        "tool_failure",
        "Claude Code exited with code 2: ! unknown option",
    )


def test_an_agent_that_exits_0_after_a_429_has_not_succeeded(rig):
    rig.server.script = lambda request: error(429, headers={"retry-after": 7})
    ending = rig.run(f"{ASK} echo x > a.txt", model="llm").ending
    assert (ending.code, ending.retry_after_seconds) == ("rate_limited", 7)


def test_a_spent_allowance_ends_the_run_and_says_when_it_returns(rig):
    spent = {"anthropic-ratelimit-unified-status": "rejected", "retry-after": 7200}
    rig.server.script = lambda request: error(429, headers=spent)
    done = rig.run(f"env; {ASK} sleep 600", login="env:MODEL_KEY", base_url=rig.server.url)
    assert (done.ending.code, done.ending.retry_after_seconds) == ("quota_exhausted", 7200)
    assert rig.server.turns[0].headers["authorization"] == f"Bearer {rig.server.key}"
    assert "[redacted]" not in done.log


async def test_a_config_with_gemini_clis_ended_login_opens_and_says_what_to_do(rig):
    registry = rig.load("gemini-cli", login="file:/no/such/oauth_creds.json", network="public", name="any")
    (fault,) = (await registry.health(["tested"]))["tested"]
    assert "Remove `login` and `network`, and give it a `model`" in fault.detail


def test_the_gateway_also_serves_a_run_with_no_sandbox(rig):
    done = rig.run(ASK, model="llm", sandbox="none")
    assert (done.ending.kind, done.ending.usage.input_tokens) == ("completed", 1000)


def server_table(**keys):
    return toml_table("connections.tested.mcp_servers.docs", **keys)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "docs: give it a `command` or a `url`"),
        ({"command": ["serve --stdio"]}, "not a shell line"),
        ({"command": ["serve"], "secret": "env:X"}, "goes with a `url`"),
        ({"url": "https://mcp.example"}, 'Add `network = "public"`'),
        ({"url": "https://mcp.example/?key=1"}, "a key belongs in `secret`"),
        ({"url": "https://mcp.example", "secret": "plain-token"}, "env:"),
    ],
)
def test_an_invalid_mcp_server_gets_one_clear_error(rig, keys, said):
    with pytest.raises(UsageError, match=said):
        rig.load(more=server_table(**keys), model="llm")


def test_an_mcp_servers_secret_is_in_no_command_line_log_or_candidate(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCS_KEY", secret := "dummy-$docs-key")
    (program := tmp_path / "docs-server").write_text("#!/bin/sh\necho served\n")
    program.chmod(0o755)
    more = server_table(command=[str(program)]) + 'secrets = { KEY = "env:DOCS_KEY" }\n'

    script = f'echo "$@"; {program}; tee leak.txt <$CLAUDE_CONFIG_DIR/mcp.json'
    done = rig.run(script, more=more, model="llm")

    arguments, served, settings = done.log.splitlines()
    assert ("--mcp-config=" in arguments, "[redacted]" in arguments, served) == (True, False, "served")
    assert json.loads(settings)["mcpServers"]["docs"]["env"] == {"KEY": "[redacted]"}
    assert done.remains.work is None
    assert {path.name for path in files_holding(rig.home, secret)} <= {"leak.txt"}


def test_skills_are_copied_without_what_their_links_lead_to(rig, tmp_path):
    write_files(
        tmp_path, {"dotfiles/tidy/SKILL.md": "Tidy up.", "dotfiles/tidy/.env": "hid", "private": "hid"}
    )
    (tmp_path / "dotfiles/tidy/link").symlink_to(tmp_path / "private")
    (skills := tmp_path / "skills").mkdir()
    (skills / "tidy").symlink_to(tmp_path / "dotfiles/tidy")

    script = (
        'cd "$(dirname "$(grep -o "/.*SKILL.md" $IDKMESH_INSTRUCTION)")"; cat SKILL.md .env link 2>/dev/null'
    )
    assert rig.run(script, "aider", model="llm", skills=str(skills)).log == "Tidy up."


def test_the_log_and_the_command_say_which_of_the_repositorys_files_are_not_loaded(rig):
    files = {".mcp.json": "{}", ".claude/settings.json": '{"hooks": {}}', ".codex/hooks.json": "{}"}
    done = rig.run("true", files=files, model="llm")

    (notice,) = done.notices
    assert "the repository's .claude/settings.json, .mcp.json. To load them, set `repository_hooks" in notice
    assert done.log == f"idkmesh: {notice}\n"
    repo = rig.home.parent / "repo"
    assert rig.load(model="llm", repository_hooks=True).drivers["tested"].notices(repo) == []
    assert rig.load("aider", model="llm", repository_hooks=True).drivers["tested"].notices(repo) == [
        "aider does not read the repository's .mcp.json."
    ]
