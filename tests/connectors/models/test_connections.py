"""Model connections. Building a profile needs no network, and every probe goes to a loopback server."""

import asyncio
import subprocess
import sys
import threading

import pytest

from idkmesh.connectors.models.catalog import catalog
from idkmesh.connectors.registry import Registry
from idkmesh.domain.errors import UsageError
from idkmesh.store.home import Home
from tests.support.mesh import toml_table
from tests.support.model_server import ModelServer, Raw, error

LOCAL = "http://127.0.0.1:9/v1"
DRIVERS = ["openai-compatible", "anthropic", "gemini"]


@pytest.fixture
def load(tmp_path):
    def loaded(more="", **keys):
        keys = {"driver": "openai-compatible", "secret": "env:MODEL_KEY"} | keys
        (tmp_path / "config.toml").write_text(toml_table("connections.llm", **keys) + more)
        return Registry.load(Home(tmp_path))

    return loaded


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as made:
        monkeypatch.setenv("MODEL_KEY", made.key)
        yield made


@pytest.mark.parametrize(
    ("keys", "billing", "external", "provider"),
    [
        ({"name": "gpt-4o"}, "metered", True, "openai"),
        ({"name": "unheard-of"}, "unpriced", True, "api.openai.com"),
        (
            {"name": "unheard-of", "more": "price = { input = 1, output = 2 }"},
            "metered",
            True,
            "api.openai.com",
        ),
        ({"name": "gpt-4o", "base_url": "https://models.example/v1"}, "unpriced", True, "openai"),
        ({"name": "deepseek-r1:7b", "base_url": LOCAL}, "free", False, "deepseek"),
        ({"name": "gpt-oss-20b", "base_url": "http://gpu.lan:8000/v1"}, "free", False, "openai"),
        ({"name": "qwen3:480b-cloud", "base_url": LOCAL}, "free", True, "alibaba"),
        (
            {"name": "own", "base_url": LOCAL, "more": "price = { input = 1, output = 2 }"},
            "metered",
            False,
            "127.0.0.1:9",
        ),
        ({"name": "claude-sonnet-4-6", "base_url": LOCAL}, "metered", True, "anthropic"),
        (
            {
                "name": "gpt-4o",
                "base_url": LOCAL,
                "external": False,
                "more": "price = { input = 0, output = 0 }",
            },
            "free",
            False,
            "openai",
        ),
        ({"name": "models/gemini-2.5-pro", "driver": "gemini"}, "metered", True, "google"),
        (
            {"name": "anthropic/claude-opus-5.6", "base_url": "https://openrouter.ai/api/v1/"},
            "metered",
            True,
            "anthropic",
        ),
    ],
)
def test_a_models_address_and_name_determine_its_billing_and_family(load, keys, billing, external, provider):
    [profile] = load(**keys).profiles
    assert (profile.billing, profile.external, profile.families.provider) == (billing, external, provider)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"base_url": "localhost:11434"}, "whole URL"),
        ({"base_url": "http://[::1"}, "whole URL"),
        ({"base_url": "https://me:hunter2@models.example"}, "belongs in `secret`"),
        ({"base_url": "http://models.example/v1"}, "unencrypted"),
        ({"name": "--option"}, "name"),
        ({"more": "price = { input = 1 }"}, "price.output is missing"),
        ({"more": "price = { input = -1, output = 1 }"}, "price.input"),
    ],
)
def test_a_wrong_table_gets_one_clear_error(load, keys, said):
    with pytest.raises(UsageError, match=said) as raised:
        load(**{"name": "m"} | keys)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("driver", DRIVERS)
async def test_a_probe_only_lists_models_and_finds_a_wrong_key(load, server, driver):
    registry = load(**server.connection(driver, "env:MODEL_KEY"))
    assert "listed, from tests" in await registry.driver("llm").describe(registry.host, {})
    right, server.key = server.key, "another"
    [fault] = (await registry.health(["llm"]))["llm"]
    assert fault.code == "secret_unavailable"
    assert right not in fault.detail
    server.key = right
    assert await registry.health(["llm"]) == {"llm": []}
    assert {request.method for request in server.requests} == {"GET"}


@pytest.mark.parametrize(
    "listing",
    [
        error(404),
        error(501),
        error(401, "Missing scopes: api.model.read"),
        Raw(200, {"data": None}),
        Raw(200, b"<html>"),
    ],
)
async def test_a_server_without_a_list_is_no_fault(load, server, listing):
    registry = load(**server.connection("openai-compatible", "env:MODEL_KEY"))
    server.listing = listing
    assert await registry.health(["llm"]) == {"llm": []}
    assert ": listed" not in await registry.driver("llm").describe(registry.host, {})


@pytest.mark.parametrize("listing", [error(500), error(503), error(429), error(402), None])
async def test_a_stopped_or_failing_server_is_an_outage(load, server, listing):
    registry = load(**server.connection("openai-compatible", "env:MODEL_KEY"))
    assert await registry.health(["llm"]) == {"llm": []}
    server.listing = listing or server.__exit__()
    for probe in (registry.health, registry.health_for_admission):
        [fault] = (await probe(["llm"]))["llm"]
        assert (fault.code, fault.outage) == ("connector_unavailable", True) and server.url in fault.detail


async def test_admission_waits_for_a_hanging_server_only_once(load, server, monkeypatch):
    registry, answers = load(**server.connection("openai-compatible", "env:MODEL_KEY")), threading.Event()
    working, server.answer = server.answer, lambda request: answers.wait(60) and working(request)
    with monkeypatch.context() as patch:
        patch.setattr("idkmesh.connectors.models.model_list._TIMEOUT_SECONDS", 0.1)
        [fault] = (await registry.health_for_admission(["llm"]))["llm"]
    assert fault.outage and registry.probes.recovered_at is None
    monkeypatch.setattr("idkmesh.connectors.models.model_list._TIMEOUT_SECONDS", 600)
    assert await asyncio.wait_for(registry.health_for_admission(["llm"]), 30) == {"llm": [fault]}
    answers.set()
    while (await registry.health_for_admission(["llm"]))["llm"]:
        await asyncio.sleep(0.01)
    assert registry.probes.recovered_at


def test_a_metered_price_comes_from_the_config_or_the_price_list(load, server):
    own = load("price = { input = 3, output = 15 }", **server.connection("anthropic", "env:MODEL_KEY"))
    assert own.metered_prices()["llm"].usd_per_run == 0.75
    names = catalog().providers["anthropic"].models.values()
    listed = [
        load(**server.connection("anthropic", "env:MODEL_KEY", name=name)).metered_prices() for name in names
    ]
    small, standard, strong = (prices["llm"].usd_per_run for prices in listed)
    assert 0 < small < standard < strong


async def test_a_key_of_several_lines_is_refused_without_being_quoted(load, server, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "first-line\nsecond")
    [fault] = (await load(**server.connection("anthropic", "env:MODEL_KEY")).health(["llm"]))["llm"]
    assert (fault.code, "first-line" in fault.detail, server.requests) == ("secret_unavailable", False, [])


def test_reading_a_config_of_usual_models_loads_nothing_heavy(load, tmp_path):
    more = toml_table("connections.agent", driver="claude-code", model="llm")
    more += toml_table("connections.home", driver="openai-compatible", base_url=LOCAL, name="qwen3")
    load(more, driver="anthropic", name="claude-opus-5-6")
    code = (
        "import sys, pathlib; from idkmesh.connectors.registry import Registry, Home;"
        "Registry.load(Home(pathlib.Path(sys.argv[1]))); print({'httpx', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "set()\n"
