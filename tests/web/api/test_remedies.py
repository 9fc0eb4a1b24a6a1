from tests.support.mesh import CHECK, FIX
from tests.support.web import problem, program, visitor
from tests.web.api.test_delegating import create, decide, wait_until_idle


def test_a_request_of_the_wrong_form_is_told_what_to_send(shared_mesh):
    api, as_json = program(shared_mesh, "dispatcher"), {"Content-Type": "application/json"}
    for response, status, words in [
        (api.get("/v1/nothing"), 404, "/openapi.json"),
        (api.get("/v1/delegations?stat=blocked"), 400, "takes state, repository"),
        (api.get("/v1/connections/small/probe"), 405, "/openapi.json"),
        (api.post("/v1/delegations", content='{"title":', headers=as_json), 422, "not JSON from character 9"),
        (api.post("/v1/delegations", data={"title": "Work"}), 422, "Content-Type: application/json"),
    ]:
        assert problem(response)[0] == status and words in response.json()["detail"]


def test_a_refused_decision_names_the_field_that_it_lacks(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    shared_mesh.policy("")
    api = program(shared_mesh, "dispatcher", "reviewer")
    name = create(api)
    assert '"override": true' in decide(api, wait_until_idle(api, name), "approve").json()["detail"]
    assert "`text`" in decide(api, wait_until_idle(api, name), "revise").json()["detail"]
    assert decide(api, wait_until_idle(api, name), "reject").is_success


def test_a_person_is_shown_what_the_failing_check_printed(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("echo '<b>nearly' > value.txt"))
    shared_mesh.policy(CHECK + "[limits]\nmax_attempts = 1")
    d, api = shared_mesh.run(code=3), program(shared_mesh, "reviewer")
    assert d["evidence"]["output"] == "Output of value:\nvalue.txt holds <b>nearly\n[exit code 1]"
    assert "value.txt holds <b>nearly" in shared_mesh.cli("show", d["id"]).stdout
    assert (
        "value.txt holds &lt;b&gt;nearly"
        in visitor(shared_mesh, api.name).get(f"/delegations/{d['id']}").text
    )
