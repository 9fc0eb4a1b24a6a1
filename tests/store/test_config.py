"""Reading config.toml and idkmesh.toml, and the errors for mistakes in them."""

import sys
from dataclasses import replace

import pytest

from idkmesh.connectors.protocol import AgentDriver
from idkmesh.connectors.registry import LiveRegistry, Registry
from idkmesh.domain.errors import UsageError
from idkmesh.store import secrets
from idkmesh.store.config import read_project_policy
from idkmesh.store.home import Home

POLICY = 'setup = "make"\n[checks.tests]\nrun = """\nmake test\nmake lint"""\n'
POLICY += '[limits]\ntimeout = "1h 30m"\nmemory = "1.1GB"\n'
COMMAND = '[connections.a]\ndriver = "command"\ncommand = ["true"]\n'


def policy_of(folder, content):
    (folder / "idkmesh.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_project_policy(folder)


def test_a_bom_and_crlf_change_nothing(tmp_path):
    clean = policy_of(tmp_path, POLICY)
    assert (clean.limits.timeout, clean.limits.memory) == (5400, 1_181_116_006)
    assert (
        policy_of(tmp_path, "\ufeff\r\n" + POLICY.replace("\n", "\r\n")).fingerprint() == clean.fingerprint()
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("setpu = 'make'", "setpu is not a known key. Did you mean `setup`?"),
        ("[Checks.tests]\nrun = 'x'", "Did you mean `checks`?"),
        ("[checks.tests]\nrnu = 'x'", "checks.tests.rnu is not a known key. Did you mean `run`?"),
        ("[checks.tests]", "checks.tests.run is missing"),
        ("[checks]\ntests = 'pytest'", "checks.tests must be a table"),
        ("[checks.tests]\nrun = ' '", "checks.tests.run is empty"),
        ("[checks.'unit tests']\nrun = 'x'", "checks.unit tests must be a name of up to 64 letters"),
        ("[env]\nMY-FLAG = '1'", "env.MY-FLAG must be a variable's name"),
        ("[[routing.rules]]\nname = 'two words'\nlabels = ['a']\ntier = 'T9'", "rules (entry 1).tier is not"),
        ("[checks.tests]\nrun = 'x'\nsetup = 'make'", "Move it to the top of the file"),
        ("max_attempts = 2", "max_attempts is in the wrong place. Move it to the table [limits]."),
        ("[connections.a]\ndriver = 'command'", "Move it to config.toml."),
        ("[routing.rules]\nlabels = ['a']", "start each with [[routing.rules]]"),
        ("[checks.tests]\nrun = ['pytest']", "one text, and not a list"),
        ("setup_inputs = 'a.txt'", "setup_inputs must be a list"),
        ("[limits]\ntimeout = 'soon'", 'such as "90s"'),
        ("[limits]\nmemory = 8", 'with its unit, such as "8GB"'),
        ("[limits]\nmax_runs = 0", "limits.max_runs is not valid"),
        ("[policy]\nspend_usd_max = nan", "policy.spend_usd_max is not valid"),
        ("setup = make", "line 1"),
        ("# pasted\nsetup =\u00a0'make'", "a no-break space there"),
        ("setup = \u201cmake\u201d", "a left double quotation mark there"),
        ("a = " + "[" * 5000, "too deeply"),
        ("#" * 600_000, "limit"),
        (POLICY.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_policy_names_the_file_the_key_and_the_remedy(tmp_path, content, words):
    with pytest.raises(UsageError) as refusal:
        policy_of(tmp_path, content)
    assert str(tmp_path / "idkmesh.toml") in str(refusal.value) and words in str(refusal.value)


def test_units_may_be_spelt_as_people_do(tmp_path):
    limits = policy_of(
        tmp_path, "[limits]\ntimeout = '1 hour 30 Minutes'\nlease = '20 secs'\nmemory = '8G'"
    ).limits
    assert (limits.timeout, limits.lease, limits.memory) == (5400, 20, 8 * 1024**3)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[connections.a]", "connections.a.driver is missing"),
        ("[connections.a]\ndriver = 'comand'", "Did you mean `command`?"),
        (COMMAND + "tiers = ['T5']", "connections.a.tiers (entry 1) is not valid"),
        ("[connections.a]\ndriver = 'openai'", "Did you mean `openai-compatible`?"),
        (COMMAND.replace("true", "agent --headless"), "each word by itself"),
        (COMMAND + "api_key = 'pasted'", "Did you mean `secret`?"),
        (COMMAND + "[ceilings]\nsandbox = 'none'", "Move it to the top of the file"),
        (COMMAND + "max_runs = 3\n[checks.tests]", "Move it to idkmesh.toml."),
        (COMMAND + "secret = 'file:key.txt'", "whole path"),
        (COMMAND + "read = ['~nobody-here/tools']", "whole path"),
        (COMMAND + "secret = 'pasted-dummy-value'", "give a reference, not the secret"),
    ],
)
def test_a_faulty_connection_is_named_and_its_value_is_not_quoted(tmp_path, content, words):
    (tmp_path / "config.toml").write_text(content)
    with pytest.raises(UsageError) as refusal:
        Registry.load(Home(tmp_path))
    assert words in str(refusal.value) and "pasted" not in str(refusal.value)


def test_running_work_survives_an_invalid_config_and_new_work_does_not_start(tmp_path):
    live = LiveRegistry(Home(tmp_path))
    (tmp_path / "config.toml").write_text(COMMAND)
    good = live.current()
    (tmp_path / "config.toml").write_text("[oops")
    assert live.last_valid() is good
    with pytest.raises(UsageError):
        live.current()


def test_a_third_party_driver_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "plugin_under_test.py").write_text(
        "from idkmesh.connectors.protocol import AgentDriver\nclass Cloud(AgentDriver):\n    region: str\n"
    )
    (metadata := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[idkmesh.drivers]\ncloud = plugin_under_test:Cloud\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "config.toml").write_text('[connections.a]\ndriver = "cloud"\nregion = "north"')
    assert Registry.load(Home(tmp_path)).drivers["a"].region == "north"


async def test_each_kind_of_secret_reference_resolves_and_a_failure_shows_no_output(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMMY", "value")
    (tmp_path / "key").write_text("\ufeffvalue\r\n")
    for reference in ("env:DUMMY", f"file:{tmp_path}/key", "cmd:echo value"):
        assert await secrets.resolve(reference) == "value"
    for reference in (
        "env:UNSET_DUMMY",
        "file:/nowhere",
        "cmd:true",
        "cmd:nothing-here",
        "cmd:sh -c 'echo $DUMMY; exit 1'",
    ):
        with pytest.raises(secrets.SecretUnavailable) as failure:
            await secrets.resolve(reference)
        assert "value" not in str(failure.value)


async def test_a_plug_in_whose_agent_does_not_load_fails_its_probe(tmp_path):
    class Broken(AgentDriver):
        async def probe(self, host, others):
            return []

        def agent(self, host, others):
            raise ModuleNotFoundError

    registry = replace(Registry.load(Home(tmp_path)), drivers={"a": Broken(driver="broken")})
    [fault] = (await registry.health(["a"]))["a"]
    assert "ModuleNotFoundError" in fault.detail
