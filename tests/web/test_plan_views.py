"""Plans and combinations through the API, the pages and Temporal's Web UI."""

import json

import pytest

from tests.e2e.test_plans import CHECK, WRITE, changes, plan_text
from tests.support.web import EVERY_ROLE, problem, program, visitor
from tests.web.api.test_delegating import create, decide, wait_until_idle

pytestmark = pytest.mark.long


async def test_a_plan_is_proposed_drawn_edited_and_approved(shared_mesh):
    script = f"""if [ $IDKMESH_DUTY = plan ]; then echo '{plan_text(a="", b="a")}' > $IDKMESH_PLAN; else {WRITE}; fi"""
    shared_mesh.policy(CHECK)
    shared_mesh.configure(shared_mesh.agent(script, duties=["change", "plan"]))
    api, browser = program(shared_mesh, *EVERY_ROLE), visitor(shared_mesh)
    cycle = {"title": "Write", "plan": json.loads(plan_text(a="a"))}
    assert "cycle" in api.post("/v1/delegations", json=cycle).text
    seen = wait_until_idle(api, name := create(api, "Write the parts", plan=True, budget_usd=3))
    page = browser.get(f"/delegations/{name}").text
    assert "2 steps, $0.00 of $3.00 spent" in page and "- [ ] b: Write part b (after: a)" in page

    edited = decide(api, seen, "edit_plan", text="- [ ] x: Write <b>part</b> x").json()
    assert problem(decide(api, seen, "approve_plan")) == (409, "conflict")
    assert "<b>part" not in browser.get(f"/delegations/{name}").text
    assert decide(api, edited, "approve_plan", budget=4).json()["plan"]["budget_usd"] == 4
    [step] = wait_until_idle(api, name)["plan"]["steps"]
    assert f"/delegations/{step['delegation']}" in browser.get(f"/delegations/{name}").text
    assert f"/delegations/{name}" in browser.get(f"/delegations/{step['delegation']}").text
    metadata = await (await shared_mesh.workflow(name)).query("__temporal_workflow_metadata")
    assert f"/workflows/{step['delegation']})" in metadata.current_details


def test_a_failed_combinations_page_offers_the_rest(shared_mesh):
    shared_mesh.policy(CHECK)
    one, left, two, right = names = changes(shared_mesh, "one", "left", "two", "right")
    api, browser = program(shared_mesh, "dispatcher"), visitor(shared_mesh)
    assert (
        program(shared_mesh, "reviewer").post("/v1/combinations", json={"delegations": names}).status_code
        == 403
    )
    found = wait_until_idle(api, api.post("/v1/combinations", json={"delegations": names}).json()["id"])
    assert (found["combines"], found["clashes"]) == (names, [[left, right]])
    assert "Combine the other 2" in browser.get(f"/delegations/{found['id']}").text
    assert left in browser.get("/combine").text
    rest = browser.post("/combine", data={"id": [one, two]}).url.path.rpartition("/")[2]
    assert wait_until_idle(api, rest)["state"] == "awaiting_human_decision"
