import json
from types import SimpleNamespace

import pytest

from idkmesh.connectors.presets.autodetect import detect_connections
from idkmesh.connectors.registry import Registry
from idkmesh.store.home import Home
from tests.support.repos import write_files

KEY = "dummy-key-that-must-not-be-copied"


@pytest.fixture
def found(tmp_path):
    def detect(*programs, files=None, uncomment=False, **environ):
        write_files(
            tmp_path, {f"bin/{name}": f"#!/bin/sh\ntouch {tmp_path}/ran" for name in programs} | (files or {})
        )
        for program in tmp_path.glob("bin/*"):
            program.chmod(0o755)
        detected = detect_connections({"PATH": str(tmp_path / "bin"), **environ}, tmp_path)
        text = detected.toml.partition("\n")[2].replace("# ", "") if uncomment else detected.toml
        (tmp_path / "config.toml").write_text(text)
        registry = Registry.load(Home(tmp_path))
        assert KEY not in str(detected)
        assert not (tmp_path / "ran").exists()
        agents = {profile.name: profile for profile in registry.profiles if profile.kind == "agent"}
        return SimpleNamespace(
            agents=agents, drivers=registry.drivers, notes=" ".join(detected.notes), toml=text
        )

    return detect


@pytest.mark.parametrize(
    ("program", "variable"),
    [
        ("claude", "ANTHROPIC_API_KEY"),
        ("codex", "OPENAI_API_KEY"),
        ("gemini", "GEMINI_API_KEY"),
        ("opencode", "OPENROUTER_API_KEY"),
        ("aider", "ANTHROPIC_API_KEY"),
        ("mini", "GEMINI_API_KEY"),
    ],
)
def test_an_agent_and_a_key_give_three_priced_connections(found, program, variable):
    agents = found(program, **{variable: KEY}).agents.values()
    assert [(agent.tiers[-1], agent.billing) for agent in agents] == [
        (t, "metered") for t in ("T1", "T2", "T4")
    ]
    assert len({agent.families.model for agent in agents}) == 3


def test_a_key_with_no_agent_of_its_own_gives_a_reviewer(found):
    detected = found("claude", ANTHROPIC_API_KEY=KEY, OPENAI_API_KEY=KEY, GEMINI_API_KEY=" ")
    assert (len(detected.agents), len(detected.drivers), "openai-strong" in detected.drivers) == (3, 7, True)


def test_a_key_for_a_relay_is_sent_to_that_relay_or_nowhere(found):
    detected = found("codex", OPENAI_API_KEY=KEY, OPENAI_BASE_URL="http://127.0.0.1:9/v1")
    assert detected.drivers["openai-small"].base_url == "http://127.0.0.1:9/v1"
    assert not found("codex", OPENAI_API_KEY=KEY, OPENAI_BASE_URL=f"https://me:{KEY}@relay.example").drivers


def test_with_nothing_usable_the_notes_say_what_to_do(found):
    assert "npm install" in found("goose").notes
    assert "Export ANTHROPIC_API_KEY" in found("claude").notes


def test_logins_that_are_tokens_are_ready_at_once(found):
    auth = {".codex/auth.json": json.dumps({"tokens": {"access_token": KEY}})}
    detected = found("claude", "codex", files=auth, CLAUDE_CODE_OAUTH_TOKEN=KEY)
    assert [agent.billing for agent in detected.agents.values()] == ["subscription"] * 2
    assert not found("codex", files={".codex/auth.json": json.dumps({"OPENAI_API_KEY": KEY})}).agents


def test_a_login_that_needs_a_step_is_commented_out_until_the_operator_enables_it(found):
    detected = found("claude", files={".claude/.credentials.json": KEY})
    assert (detected.agents, "claude setup-token" in detected.notes) == ({}, True)
    assert [agent.billing for agent in found("claude", uncomment=True).agents.values()] == ["subscription"]


def test_gemini_cli_is_offered_only_with_googles_api_key(found):
    detected = found("gemini", files={".gemini/oauth_creds.json": KEY})
    assert ("login" in detected.notes, "Export GEMINI_API_KEY" in detected.notes) == (False, True)
    assert "gemini-cli-small" in found("gemini", GEMINI_API_KEY=KEY).agents


def test_personal_instructions_and_skills_are_offered_and_not_used_unasked(found):
    files = dict.fromkeys((".claude/CLAUDE.md", ".codex/AGENTS.md", ".claude/skills/tidy/SKILL.md"), "Mine.")
    detected = found("codex", files=files, OPENAI_API_KEY=KEY)
    assert "instructions (~/.codex/AGENTS.md) and skills (~/.claude/skills)" in detected.notes
    assert detected.toml.count('# instructions = "~/.codex/AGENTS.md"\n# skills = "~/.claude/skills"\n') == 3
    assert detected.drivers["codex-small"].instructions is None
