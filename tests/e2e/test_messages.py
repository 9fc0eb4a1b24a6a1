"""`tell` and `stop` from the command line, with an agent that has no channel."""

import pytest

from tests.support.mesh import FIX
from tests.support.web import Html, problem, program, visitor

WORDS = "/Use the word 'right', $(not) a number 🧮"
# The agent waits until its task holds a message. It keeps that task as a file of its change.
AGENT = f"""echo $IDKMESH_RUN >> runs.txt
case "$TASK" in *"Message 1"*) ;; *) await_cue never;; esac
{FIX}; echo "$TASK" > task.txt"""


def test_a_message_stops_the_agent_at_a_checkpoint_and_the_next_run_reads_it(shared_mesh):
    mesh = shared_mesh
    mesh.configure(mesh.agent(AGENT))
    mesh.working(name := mesh.start())

    assert "Message 1" in mesh.cli("tell", name, WORDS).stdout
    mesh.wait_until_idle(name)

    shown, diff = mesh.json("show", name), mesh.cli("diff", name).stdout
    assert (shown["state"], [run["failure"] for run in shown["runs"]]) == (
        "awaiting_human_decision",
        ["interrupted", None],
    )
    assert [(each["text"], each["run"]) for each in shown["messages"]] == [(WORDS, f"{name}-r2")]
    assert diff.count(WORDS) == 1 and f"+{name}-r1\n+{name}-r2" in diff
    assert "Message 1 was delivered to run 2" in mesh.cli("events", name).stdout
    assert "idkmesh revise" in mesh.cli("tell", name, "Too late", code=1).stderr


def test_stop_ends_the_agent_and_a_message_goes_on_from_its_files(shared_mesh):
    mesh = shared_mesh
    mesh.configure(mesh.agent(AGENT))
    mesh.working(name := mesh.start())

    mesh.cli("stop", name)

    d = mesh.wait_until_idle(name)
    assert (d.state, d.reason, mesh.agents()) == ("blocked", "stopped", [])
    assert mesh.json("show", name)["next"][0] == f"idkmesh retry {name}"
    mesh.cli("tell", name, "Go on")
    assert mesh.wait_until_idle(name).state == "awaiting_human_decision"
    assert f"+{name}-r1\n+{name}-r2" in mesh.cli("diff", name).stdout


@pytest.mark.long
def test_a_message_survives_a_kill_of_the_whole_service(mesh):
    mesh.configure(mesh.agent(AGENT))
    mesh.working(name := mesh.start())

    mesh.cli("tell", name, WORDS)
    mesh.kill("service supervisor", "worker", "temporal")
    mesh.cli("wait", name)

    assert mesh.cli("diff", name).stdout.count(WORDS) == 1
    assert mesh.types(name).count("run.message_delivered") == 1


@pytest.mark.long
def test_the_page_and_the_api_stop_and_tell(shared_mesh):
    mesh = shared_mesh
    mesh.configure(mesh.agent(AGENT))
    mesh.working(name := mesh.start())
    browser, api, path = visitor(mesh), program(mesh, "reviewer"), f"/delegations/{name}"
    forms = Html(browser.get(path)).choices
    assert list(forms) == ["tell", "stop", "cancel"]
    assert problem(program(mesh, "proposer").post(f"/v1{path}/tell", json={"text": "Hi"}))[0] == 403
    assert "empty" in api.post(f"/v1{path}/tell", json={"text": " "}).json()["detail"]

    assert api.post(f"/v1{path}/stop").status_code == 200
    assert mesh.wait_until_idle(name).reason == "stopped"
    browser.post(path, data=forms["tell"] | {"text": "<b>Go on</b>"})
    mesh.until(name, lambda d: d.state == "awaiting_human_decision")

    text = Html(browser.get(path)).text
    assert "<b>Go on</b>" in text and "delivered to run 2" in text
    assert [each["run"] for each in api.get(f"/v1{path}").json()["messages"]] == [f"{name}-r2"]
