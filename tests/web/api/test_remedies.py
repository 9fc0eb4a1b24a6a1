from tests.support.mesh import CHECK, FIX
from tests.support.web import problem, program, visitor
from tests.web.api.test_delegating import create, decide, wait_until_idle


def test_a_request_of_the_wrong_form_is_told_what_to_send(warm):
    api, as_json = program(warm, "dispatcher"), {"Content-Type": "application/json"}
    for response, status, words in [
        (api.get("/v1/nothing"), 404, "/openapi.json"),
        (api.get("/v1/delegations?stat=blocked"), 400, "takes state, repository"),
        (api.get("/v1/connections/small/probe"), 405, "/openapi.json"),
        (api.post("/v1/delegations", content='{"title":', headers=as_json), 422, "not JSON from character 9"),
        (api.post("/v1/delegations", data={"title": "Work"}), 422, "Content-Type: application/json"),
    ]:
        assert problem(response)[0] == status and words in response.json()["detail"]


def test_a_refused_decision_names_the_field_that_it_lacks(warm):
    warm.configure(warm.agent(FIX))
    warm.policy("")
    api = program(warm, "dispatcher", "reviewer")
    name = create(api)
    assert '"override": true' in decide(api, wait_until_idle(api, name), "approve").json()["detail"]
    assert "`text`" in decide(api, wait_until_idle(api, name), "revise").json()["detail"]
    assert decide(api, wait_until_idle(api, name), "reject").is_success


def test_a_person_is_shown_what_the_failing_check_printed(warm):
    warm.configure(warm.agent("echo '<b>nearly' > value.txt"))
    warm.policy(CHECK + "[limits]\nmax_attempts = 1")
    d, api = warm.run(code=3), program(warm, "reviewer")
    assert d["evidence"]["output"] == "Output of value:\nvalue.txt holds <b>nearly\n[exit code 1]"
    assert "value.txt holds <b>nearly" in warm.cli("show", d["id"]).stdout
    assert "value.txt holds &lt;b&gt;nearly" in visitor(warm, api.name).get(f"/delegations/{d['id']}").text
