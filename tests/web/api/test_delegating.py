import json
import subprocess

from idkmesh.web.tower.lists import ROWS
from tests.support.mesh import CHECK, FIX, TASK
from tests.support.repos import commit_files, git, make_repo
from tests.support.web import EVERY_ROLE, Html, problem, program, visitor


def create(api, title=TASK, **fields):
    response = api.post("/v1/delegations", json={"title": title, **fields})
    assert response.status_code == 201, response.text
    return response.json()["id"]


def wait_until_idle(api, name):
    assert api.get(f"/v1/delegations/{name}/events/stream", params={"until": "rest"}).is_success
    return api.get(f"/v1/delegations/{name}").json()


def decide(api, seen, action, **fields):
    binding = {"subject": seen["subject"], "evidence_digest": seen["evidence_digest"]}
    return api.post(f"/v1/delegations/{seen['id']}/decisions", json={"action": action, **binding, **fields})


def whole_inbox(mesh, browser):
    """Delegations left by earlier tests have waited longer, so they come first in the inbox."""
    starts = range(0, len(mesh.installation.ledger.open_ids()), ROWS)
    return "".join(browser.get("/", params={"start": start}).text for start in starts)


def messages(text):
    blocks = (block for block in text.split("\n\n") if block.startswith("id:"))
    return [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]


def test_a_program_takes_a_task_to_a_branch_and_the_ledger_says_who_acted(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"echo working; {FIX}"))
    ci, reviewer = program(shared_mesh, "dispatcher"), program(shared_mesh, "reviewer")
    seen = wait_until_idle(ci, name := create(ci))
    assert seen["state"] == "awaiting_human_decision" and seen == shared_mesh.json("show", name)
    assert ci.get(f"/v1/delegations/{name}/log").text == "working\n"
    patch = ci.get(f"/v1/delegations/{name}/diff").content
    subprocess.run(["git", "apply", "--check"], input=patch, cwd=shared_mesh.repo, check=True)

    assert problem(decide(ci, seen, "approve")) == (403, "authorization_error")
    done = decide(reviewer, seen, "approve").json()
    assert git(shared_mesh.repo, "show", f"{done['branch']}:value.txt") == "right"
    events = ci.get(f"/v1/delegations/{name}/events").json()
    assert [event["data"]["by"] for event in events if "by" in event["data"]] == [ci.name, reviewer.name]

    stream = f"/v1/delegations/{name}/events/stream"
    assert [json.loads(each["data"]) for each in messages(ci.get(stream).text)] == events
    resumed = messages(ci.get(stream, headers={"Last-Event-ID": "5"}).text)
    assert [(int(m["id"]), m["event"]) for m in resumed] == [(e["seq"], e["type"]) for e in events[5:]]
    assert ci.get(stream, headers={"Last-Event-ID": str(len(events))}).status_code == 204


def test_a_decision_on_what_has_since_changed_is_refused(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f'{FIX}; case "$TASK" in *please*) echo more > more.txt;; esac'))
    api = program(shared_mesh, *EVERY_ROLE)
    first = wait_until_idle(api, name := create(api))
    assert decide(api, first, "revise", text="please").status_code == 200
    second = wait_until_idle(api, name)
    # Refreshing the policy changes the evidence digest, although the candidate is the same.
    assert decide(api, second, "retry", refresh_policy=True).status_code == 200
    third = wait_until_idle(api, name)
    assert first["subject"] != second["subject"] == third["subject"]
    for stale in (first, second):
        refused = decide(api, stale, "approve")
        assert problem(refused) == (409, "conflict") and refused.json()["reason"] == "stale"
    assert decide(api, third, "answer", text="yes").json()["reason"] == "refused"
    unbound = api.post(f"/v1/delegations/{name}/decisions", json={"action": "approve"})
    assert problem(unbound) == (422, "configuration_error")
    assert shared_mesh.get(name).approval is None and not git(
        shared_mesh.repo, "branch", "--list", "idkmesh/*"
    )


def test_a_key_starts_work_once_and_repeats_are_counted(shared_mesh):
    api = program(shared_mesh, "dispatcher")

    def post(title, **headers):
        return api.post("/v1/delegations", json={"title": title}, headers=headers)

    key = {"Idempotency-Key": shared_mesh.marker}
    first, again = post(TASK, **key), post(TASK, **key)
    assert (first.status_code, again.status_code) == (201, 200) and first.json()["id"] == again.json()["id"]
    assert api.get(first.headers["location"]).json()["title"] == TASK
    assert problem(post("Other work", **key)) == (409, "conflict")
    assert [post("With no key").status_code for _ in range(2)] == [201, 200]
    totals = api.get("/v1/outcomes", params={"repository": first.json()["repository"]}).json()["totals"]
    assert (totals["delegations"], totals["duplicates_prevented"]) == (2, 2)


def test_pages_of_the_list_do_not_shift_when_more_is_created(shared_mesh):
    api = program(shared_mesh, "dispatcher")
    names = [create(api, f"Task {number} is 100%") for number in range(3)]
    query = {"repository": str(shared_mesh.repo.resolve()), "limit": 2}
    first = api.get("/v1/delegations", params=query).json()
    create(api, "A later one")
    last = api.get("/v1/delegations", params=query | {"cursor": first["next_cursor"]}).json()
    assert [item["id"] for item in first["items"] + last["items"]] == names[::-1]
    assert last["next_cursor"] is None
    assert len(api.get("/v1/delegations", params=query | {"search": "%", "limit": 9}).json()["items"]) == 3
    assert not api.get("/v1/delegations", params=query | {"state": "integrated"}).json()["items"]


def test_roles_in_the_repositorys_policy_narrow_tokens_too(shared_mesh):
    named, other = program(shared_mesh, *EVERY_ROLE), program(shared_mesh, *EVERY_ROLE)
    shared_mesh.policy(f'{CHECK}[roles]\ndispatcher = ["{named.name}"]\nreviewer = ["{named.name}"]\n')
    assert problem(other.post("/v1/delegations", json={"title": TASK})) == (403, "authorization_error")
    seen = wait_until_idle(named, name := create(named))
    assert seen["reason"] == "no_connection"
    assert problem(decide(other, seen, "reject")) == (403, "authorization_error")
    assert problem(other.post(f"/v1/delegations/{name}/cancel")) == (403, "authorization_error")
    assert name in whole_inbox(shared_mesh, visitor(shared_mesh, named.name))
    outsider = visitor(shared_mesh, other.name)
    assert (
        name not in whole_inbox(shared_mesh, outsider)
        and not Html(outsider.get(f"/delegations/{name}")).choices
    )
    assert named.post(f"/v1/delegations/{name}/cancel").json()["state"] == "cancelled"


def test_a_token_starts_work_only_in_its_own_repositories(shared_mesh):
    elsewhere = make_repo(shared_mesh.folder / "elsewhere", {"idkmesh.toml": CHECK}).resolve()
    inner = make_repo(elsewhere / "inner", {"a": ""})
    api = program(shared_mesh, *EVERY_ROLE, repositories=[shared_mesh.repo.resolve(), inner])
    for folder in (elsewhere, f"{shared_mesh.repo}/../elsewhere", shared_mesh.folder / "absent"):
        for path in ("delegations", "work-units/preview", "routes/resolve"):
            refused = api.post(f"/v1/{path}", json={"title": TASK, "repository": str(folder)})
            assert problem(refused) == (403, "authorization_error")
    assert problem(api.post("/v1/delegations", json={"title": TASK})) == (400, "configuration_error")
    (inner / ".git").rename(inner / "was-git")
    assert "is gone" in api.post("/v1/delegations", json={"title": TASK, "repository": str(inner)}).text
    nowhere = program(shared_mesh, *EVERY_ROLE, repositories=[])
    assert problem(nowhere.post("/v1/delegations", json={"title": TASK})) == (403, "authorization_error")


def test_the_command_line_the_api_and_the_page_give_one_explanation(shared_mesh):
    task = "Add a migration that renames the users table"
    shared_mesh.configure(
        shared_mesh.agent("true", tiers=["T1"]), shared_mesh.agent("true", "keyless", secret="env:ABSENT")
    )
    commit_files(shared_mesh.repo, {})
    api, browser = program(shared_mesh, *EVERY_ROLE), visitor(shared_mesh)
    told = shared_mesh.json("route", "explain", task)
    assert told["route"]["required_capability_tier"] == "T3" and len(told["admission"]["rejected"]) == 2
    assert (
        api.post("/v1/routes/resolve", json={"title": task, "repository": str(shared_mesh.repo)}).json()
        == told
    )
    previewed = api.post("/v1/work-units/preview", json={"title": task}).json()
    assert (
        previewed["base"]
        == previewed["work_unit"]["source"]["base"]
        == git(shared_mesh.repo, "rev-parse", "HEAD")
    )
    stored = wait_until_idle(api, name := create(api, task))
    assert stored["route"] == previewed["route"]
    assert stored["route"]["explanation"] == told["route"]["explanation"]
    assert stored["admission"] == previewed["admission"] == told["admission"]
    words = [*told["route"]["explanation"]]
    for rejected in told["admission"]["rejected"]:
        words += [*rejected["reasons"], *(detail.replace("`", "") for detail in rejected["details"])]
    for page in (
        browser.get(f"/delegations/{name}"),
        browser.post("/new", data={"text": task, "repository": stored["repository"]}),
    ):
        assert [line for line in words if line not in Html(page).text] == []


def test_disabling_a_connection_moves_its_queue_and_spares_its_run(shared_mesh):
    name = shared_mesh.marker
    shared_mesh.configure(
        shared_mesh.agent(f"await_cue go; {FIX}", name, max_concurrency=1),
        shared_mesh.agent(FIX, "off", enabled=False),
    )
    config, api = (shared_mesh.home / "config.toml").read_text(), program(shared_mesh, "dispatcher")
    shared_mesh.working(running := create(api))
    shared_mesh.until(queued := create(api, "Fix the value too"), lambda d: d.admission)

    assert problem(program(shared_mesh, "reviewer").post(f"/v1/connections/{name}/disable"))[0] == 403
    assert api.post(f"/v1/connections/{name}/disable").json()["disabled"]["by"] == api.name
    assert wait_until_idle(api, queued)["reason"] == "connector_disabled"
    assert api.post("/v1/routes/resolve", json={"title": TASK}).json()["reason"] == "connector_disabled"
    assert [each["enabled"] for each in shared_mesh.json("connections", "list")] == [False, False]
    shared_mesh.cue()
    assert wait_until_idle(api, running)["state"] == "awaiting_human_decision"

    shared_mesh.cli("connections", "enable", name)
    assert api.post(f"/v1/connections/{name}/probe").json()["ok"]
    assert api.post("/v1/routes/resolve", json={"title": TASK}).json()["admission"]["selected"] == name
    assert problem(api.post("/v1/connections/off/enable")) == (409, "conflict")
    assert problem(api.post("/v1/connections/absent/disable")) == (404, "not_found")
    assert (shared_mesh.home / "config.toml").read_text() == config


def test_bad_input_gets_a_problem_that_names_the_cause(shared_mesh):
    api = program(shared_mesh, *EVERY_ROLE)
    for body, status, words in (
        ({"title": " \n"}, 400, "empty"),
        ({"title": "a\0b"}, 400, "UTF-8"),
        ({"title": "a" * 200_000, "body": "b" * 200_000}, 400, "limit"),
        ({"title": TASK, "base": "--output=x"}, 400, "names no commit"),
        ({"title": TASK, "connection": "absent"}, 400, "no connection"),
        ({"title": TASK, "command": "sh"}, 422, "command"),
        ({"title": "a" * 35_000_000}, 413, "limit"),
    ):
        response = api.post("/v1/delegations", json=body)
        assert problem(response)[0] == status and words in response.json()["detail"]
    for tail in ("", "/diff", "/log", "/events", "/events/stream"):
        assert problem(api.get(f"/v1/delegations/absent{tail}")) == (404, "not_found")
