"""Budgets, failures and reviews through the real command line, with a small program as the agent."""

import pytest

from tests.support.mesh import CHECK, FIX, eventually
from tests.support.model_server import KEY_PREFIX, ModelServer, Say, error, review
from tests.support.models import ASK, files_holding, model_table

LOOP = "while :; do ask; done"
SENSITIVE = "Users can read other users' invoices by changing the id in the URL. Add an authorization check."


@pytest.fixture
def server():
    with ModelServer() as made:
        yield made


def configure(mesh, server, script, *tables, **keys):
    agent = mesh.agent(ASK + script, model="llm", **keys)
    mesh.configure(agent, model_table(mesh, server, "openai-compatible"), *tables)


def test_a_looping_agent_stops_at_its_budget_and_the_key_is_nowhere(shared_mesh, server):
    search = f"grep -rhao '{KEY_PREFIX}[0-9a-f]*' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /idkmesh /tmp"
    configure(shared_mesh, server, f"{search} | ask; {LOOP}")
    shared_mesh.policy(f"{CHECK}[policy]\nspend_usd_max = 0.03")

    done = shared_mesh.run(code=3)

    assert (done["reason"], done["runs"][0]["failure"]) == ("project_spend_exceeded", "budget_exhausted")
    assert (len(server.turns), shared_mesh.get(done["id"]).cost_usd) == (3, 0.03)
    assert KEY_PREFIX in server.turns[0].text, "the search finds its own command line"
    assert server.key not in server.turns[0].text
    assert not files_holding(shared_mesh.home, server.key)
    assert "$0.03 (3,000 tokens in, 300 out)" in shared_mesh.cli("show", done["id"]).stdout


def test_a_days_budget_holds_across_concurrent_delegations(shared_mesh, server, one_day):
    configure(shared_mesh, server, f"await_cue go; {LOOP}", max_concurrency=4)
    shared_mesh.policy(f"{CHECK}[policy]\nspend_usd_max = 0.02\nspend_usd_max_per_day = 0.05")
    names = [shared_mesh.start(task=f"Fix value {number}") for number in range(4)]
    eventually(lambda: sum(bool(shared_mesh.get(name).runs) for name in names) == 2)

    shared_mesh.cue()

    eventually(lambda: all(shared_mesh.get(name).reason == "project_spend_exceeded" for name in names))
    assert sorted(shared_mesh.get(name).cost_usd for name in names) == [0, 0.01, 0.02, 0.02]
    assert len(server.turns) == 5


@pytest.mark.long
@pytest.mark.ci
def test_a_worker_restart_keeps_the_agent_running_and_its_usage_recorded(mesh, server):
    configure(mesh, server, f"ask; await_cue dead; ask; await_cue go; ask; {FIX}")
    name = mesh.start()
    eventually(lambda: server.turns)
    agents = mesh.agents()

    mesh.kill("service supervisor", "worker")
    mesh.cue("dead")
    eventually(lambda: len(server.turns) == 2)
    assert mesh.agents() == agents
    mesh.cue()

    assert mesh.json("wait", name)["state"] == "awaiting_human_decision"
    [run] = mesh.get(name).runs
    assert (run.usage.requests, run.usage.input_tokens, run.usage.cost_usd) == (3, 3000, 0.03)


def test_a_refused_key_blocks_without_waiting_for_the_agents_retries(shared_mesh, server):
    server.script = lambda request: error(401, request.key)
    configure(shared_mesh, server, "ask; sleep 600")
    done = shared_mesh.run(code=3)
    assert (done["reason"], len(done["runs"])) == ("authentication_error", 1)


def test_a_429_is_waited_out_on_the_same_tier(shared_mesh, server):
    limited = error(429, headers={"retry-after-ms": 10})
    server.script = lambda request: limited if len(server.turns) < 3 else Say()
    configure(
        shared_mesh,
        server,
        f"ask && {FIX}",
        shared_mesh.agent(FIX, "strong", tiers=["T4"]),
        tiers=["T1", "T2"],
    )
    runs = shared_mesh.run()["runs"]
    assert [(run["connection"], run["failure"]) for run in runs] == [
        *[("small", "rate_limited")] * 2,
        ("small", None),
    ]


def test_a_reviewers_objection_makes_a_passing_candidate_inconclusive(shared_mesh, server):
    server.script = lambda request: review(request, ("blocking", "The value is hard-coded"))
    shared_mesh.configure(
        shared_mesh.agent(FIX, tiers=["T4"], max_risk="high"), model_table(shared_mesh, server, "anthropic")
    )
    name = shared_mesh.run(task=SENSITIVE, code=3)["id"]
    shared_mesh.cli("approve", name, "--gate")

    assert shared_mesh.json("wait", name, code=3)["reason"] == "inconclusive"
    assert "+right" in server.turns[0].text
    assert "The value is hard-coded" in shared_mesh.cli("show", name).stdout
    assert shared_mesh.get(name).cost_usd == 0.01


def test_a_review_waits_while_a_run_holds_the_days_budget(shared_mesh, server):
    server.script = review
    agents = (
        shared_mesh.agent(FIX, tiers=["T4"], max_risk="high"),
        shared_mesh.agent(f"await_cue go; {FIX}", "paid", model="llm"),
    )
    shared_mesh.configure(*agents, model_table(shared_mesh, server, "anthropic"))
    shared_mesh.policy(f"{CHECK}[policy]\nspend_usd_max_per_day = 1")
    shared_mesh.working(shared_mesh.start("--connection", "paid"))
    name = shared_mesh.run(task=SENSITIVE, code=3)["id"]
    shared_mesh.cli("approve", name, "--gate")
    shared_mesh.until(name, lambda d: d.state == "verified")
    assert not server.turns

    shared_mesh.cue()

    assert shared_mesh.wait_until_idle(name).candidate_run.review.reviewer == "llm"
