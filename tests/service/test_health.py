"""Every view of a connection's health agrees with what admission does."""

import pytest

from tests.support.mesh import CHECK, FIX, TASK, toml_table
from tests.support.model_server import ModelServer, error
from tests.support.web import Html, program, visitor


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


def served_agent(mesh, server):
    (key := mesh.folder / "key").write_text(server.key)
    model = toml_table("connections.llm", **server.connection("openai-compatible", f"file:{key}"))
    return model + mesh.agent(FIX, "a-served", model="llm")


def badges(browser):
    return " ".join(Html(browser.post("/connections")).text.split())


def test_a_failing_model_server_shows_everywhere_and_a_working_agent_takes_over(shared_mesh, server):
    shared_mesh.configure(served_agent(shared_mesh, server), shared_mesh.agent(FIX, "b-plain"))
    api, browser = program(shared_mesh, "dispatcher"), visitor(shared_mesh)
    assert "a-served Healthy" in badges(browser)
    server.listing = error(503)
    assert "a-served Unavailable" in badges(browser), "the button must not return the cached answer"
    assert api.post("/v1/connections/a-served/probe").json()["state"] == "unavailable"
    listed = shared_mesh.json("connections", "list")
    assert [each["state"] for each in listed] == ["unavailable", "unavailable", "enabled"]
    assert api.get("/v1/connections").json() == listed
    assert [each["ok"] for each in shared_mesh.json("connections", "probe", code=1)] == [False, False, True]
    d = shared_mesh.wait_until_idle(api.post("/v1/delegations", json={"title": TASK}).json()["id"])
    assert [run.connection for run in d.runs] == ["b-plain"] and not server.turns


@pytest.mark.long
def test_a_task_waits_for_its_only_server_and_starts_when_it_is_back(shared_mesh, server):
    shared_mesh.configure(served_agent(shared_mesh, server))
    working, server.listing = server.listing, error(503)
    assert "HTTP 503" in shared_mesh.cli("doctor", code=1).stdout
    name = shared_mesh.start()
    assert not shared_mesh.until(name, lambda d: d.admission and d.admission.waiting_for).runs
    server.listing = working
    assert len(shared_mesh.until(name, lambda d: d.state == "awaiting_human_decision").runs) == 1


@pytest.mark.usefixtures("one_day")
def test_a_spent_run_cap_or_daily_budget_is_not_healthy(shared_mesh):
    capped = shared_mesh.agent(FIX, shared_mesh.marker, max_runs_per_day=1, cost_usd_per_run=0.5)
    shared_mesh.configure(capped)
    api, browser = program(shared_mesh, "dispatcher"), visitor(shared_mesh)
    assert f"{shared_mesh.marker} Healthy" in badges(browser)
    shared_mesh.wait_until_idle(api.post("/v1/delegations", json={"title": TASK}).json()["id"])
    ceilings = toml_table("ceilings", spend_usd_max_per_day=0.5)
    shared_mesh.configure(
        ceilings, shared_mesh.agent(FIX, "paid", cost_usd_per_run=0.25), shared_mesh.agent(FIX, "free")
    )
    assert "paid Exhausted" in (page := badges(browser)) and "free Healthy" in page
    assert (
        "`spend_usd_max_per_day` leaves $0.00" in api.get("/v1/connections").json()[0]["faults"][0]["detail"]
    )
    shared_mesh.configure(shared_mesh.agent(FIX, "paid", cost_usd_per_run=0.25))
    shared_mesh.policy(f"{CHECK}[policy]\nspend_usd_max_per_day = 0.5\n")
    assert shared_mesh.json("connections", "list")[0]["state"] == "exhausted", (
        "the repository's own budget counts"
    )
    shared_mesh.configure(capped)
    probe = api.post(f"/v1/connections/{shared_mesh.marker}/probe").json()
    assert (probe["ok"], probe["state"]) == (False, "exhausted") and "runs for today" in str(probe["faults"])


@pytest.mark.long
def test_a_server_that_lists_models_but_fails_a_run_is_not_healthy(mesh, server):
    server.script = lambda request: error(500)
    (key := mesh.folder / "key").write_text(server.key)
    model = toml_table("connections.llm", **server.connection("openai-compatible", f"file:{key}"))
    ask = (
        'curl -fsS "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" '
        """-d '{"model": "scripted", "messages": [{"role": "user", "content": "hello"}]}'"""
    )
    mesh.configure(model, mesh.agent(ask, "a-served", model="llm"), mesh.agent(FIX, "b-plain"))
    assert mesh.run()["runs"][0]["failure"] == "provider_unavailable"
    assert mesh.json("connections", "probe", "a-served", code=1)[0]["state"] == "degraded"
