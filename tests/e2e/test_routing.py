"""Admission, gates, queues and escalation, through the real service."""

import json
import re
from functools import partial
from itertools import pairwise

import pytest

from idkmesh.store import disabled
from tests.support.mesh import CHECK, FIX, TASK, toml_table

SENSITIVE = "Users can read other users' invoices by changing the id in the URL. Add an authorization check."
WRONG = "echo nearly > value.txt"


def started_in_order(mesh, count):
    """Start delegations one by one.

    Each joins the queue only at admission, so until then a later one can overtake it.
    """
    names = []
    for number in range(count):
        names.append(mesh.start(task=f"{TASK} {number}"))
        mesh.until(names[-1], lambda d: d.admission)
    return names


def test_a_gate_comes_before_the_agent_and_its_secret(shared_mesh):
    resolved = shared_mesh.folder / "resolved"
    secret = f"cmd:sh -c 'touch {resolved}; echo a-dummy-secret'"
    shared_mesh.configure(
        shared_mesh.agent(FIX), shared_mesh.agent(FIX, "peak", tiers=["T4"], max_risk="high", secret=secret)
    )
    d = shared_mesh.run(task=SENSITIVE, code=3)
    assert (d["reason"], d["runs"], resolved.exists()) == ("human_gate_pending", [], False)
    assert "--gate" in shared_mesh.cli("approve", d["id"], code=1).stderr
    rule = d["route"]["harmless_rule"]
    assert rule in shared_mesh.cli("route", "explain", SENSITIVE).stdout
    assert rule in shared_mesh.cli("approve", d["id"], "--gate").stdout
    d = shared_mesh.json("wait", d["id"])
    assert d["admission"]["route_set"] == {"primary": "peak", "reviewer": None}
    assert "insufficient_capability_tier" in d["admission"]["rejected"][0]["reasons"]
    assert d["runs"][0]["review"]["missing"]


def test_a_candidate_on_sensitive_paths_meets_the_gate_that_its_text_skipped(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; mkdir auth; echo 'allow = True' > auth/permissions.py"))
    d = shared_mesh.run(code=3)
    assert (d["reason"], d["runs"][0]["verification"]["verdict"]) == ("human_gate_pending", "passed")
    assert "gate" in shared_mesh.cli("approve", d["id"], "--override", "trust me", code=1).stderr
    assert "routing.harmless" not in shared_mesh.cli("approve", d["id"], "--gate").stdout
    assert len(shared_mesh.json("wait", d["id"])["runs"]) == 1
    assert shared_mesh.json("approve", d["id"])["branch"]


def test_human_work_is_never_dispatched(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    d = shared_mesh.run(
        task="We need an independent human review of this, signed off by an outside expert", code=3
    )
    assert (d["reason"], d["route"]["required_capability_tier"], d["runs"]) == ("human_required", None, [])


def test_a_key_without_the_role_starts_nothing_and_resolves_no_secret(shared_mesh):
    resolved = shared_mesh.folder / "resolved"
    shared_mesh.configure(shared_mesh.agent(FIX, secret=f"cmd:touch {resolved}"))
    shared_mesh.policy(CHECK + '[roles]\ndispatcher = ["release-team"]')
    d = shared_mesh.run(code=1)
    assert (d["state"], d["reason"], resolved.exists()) == ("failed", "authorization_error", False)


def test_spent_attempts_go_up_a_tier_and_each_step_is_an_event(shared_mesh):
    shared_mesh.configure(
        shared_mesh.agent(WRONG, tiers=["T1", "T2"]), shared_mesh.agent(FIX, "strong", tiers=["T3"])
    )
    d = shared_mesh.run()
    assert [(run["connection"], run["tier"]) for run in d["runs"]] == [
        ("small", "T1"),
        ("small", "T1"),
        ("strong", "T3"),
    ]
    causes = [entry.data["cause"] for entry in shared_mesh.entries(d["id"]) if entry.type == "run.escalated"]
    assert causes == ["verification_failed"] * 2


def test_fixing_a_check_judges_the_candidate_again_and_pays_for_no_run(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    shared_mesh.policy('[checks.value]\nrun = "grep -qx rihgt value.txt"\n[limits]\nmax_attempts = 1')
    blocked = shared_mesh.run(code=3)
    shared_mesh.policy(CHECK)
    shared_mesh.cli("retry", blocked["id"], "--refresh-policy")
    d = shared_mesh.json("wait", blocked["id"])
    assert [run["verification"]["verdict"] for run in d["runs"]] == ["passed"]
    routes = [entry.data["route"] for entry in shared_mesh.entries(d["id"]) if entry.type == "route.decided"]
    assert routes[0] == blocked["route"]
    assert routes[-1]["project_policy_revision"] != routes[0]["project_policy_revision"]


@pytest.mark.long
@pytest.mark.ci
def test_a_key_exported_after_the_service_started_is_named_as_the_cause(mesh):
    mesh.configure(mesh.agent(FIX, secret="env:LATE_KEY"))
    mesh.cli("up")
    mesh.env["LATE_KEY"] = "a-dummy-secret"
    d = mesh.run(code=3)
    assert d["reason"] == "secret_unavailable"
    assert "after it started" in d["detail"] and "idkmesh down" in d["detail"]
    assert "exported after the service started" in mesh.cli("connections", "probe", code=1).stdout
    mesh.cli("down")
    mesh.cli("retry", d["id"])
    assert mesh.json("wait", d["id"])["state"] == "awaiting_human_decision"


@pytest.mark.long
def test_a_program_that_only_this_shells_path_has_is_named_as_the_cause(mesh):
    mesh.configure(toml_table("connections.late", driver="command", command=["late-agent"]))
    mesh.cli("up")
    (mesh.cues / "late-agent").symlink_to("/bin/true")
    mesh.env["PATH"] += f":{mesh.cues}"
    assert "idkmesh down" in mesh.run(code=3)["detail"]
    assert "on this shell's PATH, but not" in mesh.cli("doctor", code=1).stdout


async def test_a_full_connection_queues_in_order_and_a_terminated_workflow_leaks_no_slot(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"await_cue go; {FIX}", max_concurrency=1))
    names = started_in_order(shared_mesh, 4)
    shared_mesh.working(names[0])
    shared_mesh.until(names[-1], lambda d: d.admission and d.admission.waiting_for)
    assert len(shared_mesh.agents()) == 1
    for name in names[:2]:
        await (await shared_mesh.workflow(name)).terminate()
    shared_mesh.cue()
    runs = [run for name in names for run in shared_mesh.wait_until_idle(name).runs]
    assert [run.state for run in runs] == ["SUCCEEDED"] * 4
    assert all(earlier.ended_at <= later.dispatch.dispatched_at for earlier, later in pairwise(runs))
    history = await (await shared_mesh.workflow(names[-1])).fetch_history()
    assert not any(event.HasField("timer_started_event_attributes") for event in history.events)


def test_a_days_budget_holds_across_concurrent_delegations(shared_mesh, one_day):
    shared_mesh.configure(shared_mesh.agent(FIX, cost_usd_per_run=1, max_concurrency=5))
    shared_mesh.policy(CHECK + "[policy]\nspend_usd_max_per_day = 2.5")
    shared_mesh.cli("drain")
    names = started_in_order(shared_mesh, 4)
    assert all(shared_mesh.get(name).runs == [] for name in names)
    shared_mesh.cli("drain", "--off")
    ended = [shared_mesh.wait_until_idle(name) for name in names]
    assert sum(d.cost_usd for d in ended) == 2
    assert [d.reason for d in ended] == [None, None, "project_spend_exceeded", "project_spend_exceeded"]


@pytest.mark.parametrize("switch", ["drain", "connection"])
def test_work_queued_by_a_drain_or_disable_resumes_however_briefly_that_was_set(shared_mesh, switch):
    shared_mesh.configure(
        shared_mesh.agent("await_cue never", "busy", max_concurrency=1), shared_mesh.agent(FIX, "spare")
    )
    home, ledger = shared_mesh.installation.home, shared_mesh.installation.ledger
    close, reopen = {
        "drain": (partial(ledger.set_draining, True), partial(ledger.set_draining, False)),
        "connection": (
            partial(disabled.disable, home, "spare", "owner"),
            partial(disabled.enable, home, "spare"),
        ),
    }[switch]
    shared_mesh.working(shared_mesh.start("--connection", "busy"))
    # The first pass ends just after a poll of the queue waker, so the second falls between two polls.
    for number in range(2):
        close()
        name = shared_mesh.start(task=f"{TASK} {number}")
        assert shared_mesh.until(name, lambda d: d.admission).admission.waiting_for
        reopen()
        assert shared_mesh.until(name, lambda d: d.runs, seconds=30).runs[0].connection == "spare"


def test_a_new_connection_reaches_a_task_behind_one_that_cannot_use_it(shared_mesh):
    busy = shared_mesh.agent("await_cue never", "busy", max_concurrency=1)
    shared_mesh.configure(busy)
    shared_mesh.working(shared_mesh.start("--connection", "busy"))
    shared_mesh.until(shared_mesh.start("--connection", "busy", task=f"{TASK} first"), lambda d: d.admission)
    behind = shared_mesh.until(shared_mesh.start(task=f"{TASK} second"), lambda d: d.admission)
    shared_mesh.configure(busy, shared_mesh.agent(FIX, "spare"))
    assert shared_mesh.wait_until_idle(behind.id).runs[0].connection == "spare"


def test_explain_dry_run_and_run_give_one_route(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX), shared_mesh.agent(FIX, "off", enabled=False))
    explained, dry, real = (
        shared_mesh.json("route", "explain", TASK),
        shared_mesh.run("--dry-run"),
        shared_mesh.run(),
    )
    assert explained["admission"] == dry["admission"] == real["admission"]
    assert explained["route"]["explanation"] == real["route"]["explanation"]
    assert dry["route"] == real["route"]
    assert re.search(r"off +connector_disabled", shared_mesh.cli("route", "explain", TASK).stdout)


def test_doctor_finds_what_would_fail_only_later_or_silently(mesh):
    mesh.configure(
        mesh.agent(FIX, repositories=[f"{mesh.repo}-typo"]),
        toml_table("grants", read=["opt/sdk"], hosts=["https://packages.example/simple"]),
        toml_table("notifications", webhook="env:NO_HOOK"),
        toml_table(f'repositories."{mesh.repo}"', files=[".env"]),
    )
    mesh.policy('[checks.t]\nrun = "true"\n[roles]\nreviewer = ["ownr", "github:octo"]')
    said = mesh.cli("doctor", code=1).stdout
    wanted = (
        "repo-typo is not",
        "opt/sdk, of",
        "Entry 1 of",
        "NO_HOOK is not set",
        ".env, of",
        "names ownr, but",
    )
    assert [words for words in wanted if words not in said] == []


def test_doctor_leads_from_an_empty_home_to_a_working_one(mesh):
    def faults():
        return {
            c["name"]: c["detail"] for c in mesh.json("doctor", code=None)["checks"] if c["status"] == "fault"
        }

    (mesh.home / "config.toml").unlink()
    mesh.policy("")
    found = faults()
    assert "idkmesh init" in found["agents"] and "[checks.tests]" in found["repository"]
    mesh.policy(CHECK)
    mesh.configure(found["agents"].partition("\n")[2])
    assert "my-agent" in faults()["connection mine"]
    mesh.configure(toml_table("connections.mine", driver="command", command=["sh", "-c", FIX]))
    assert faults() == {}
    assert [c["name"] for c in json.loads(mesh.cli("connections", "list", "--json").stdout)] == ["mine"]
