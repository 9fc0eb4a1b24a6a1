"""A token reads and acts only in the repositories that it was given."""

import pytest

from idkmesh.web import api, tower
from tests.support.mesh import CHECK, FIX, TASK
from tests.support.repos import git, make_repo
from tests.support.web import EVERY_ROLE, Html, client, problem, program, routes, visitor


def delegate(token, title, key=None, **fields):
    headers = {"Idempotency-Key": key} if key else {}
    return token.post("/v1/delegations", json={"title": title, **fields}, headers=headers)


@pytest.fixture
def other_repo(shared_mesh):
    return make_repo(
        shared_mesh.folder / "hidden-repo", {"value.txt": "wrong\n", "idkmesh.toml": CHECK}
    ).resolve()


def test_no_route_shows_or_changes_the_work_of_another_repository(shared_mesh, other_repo):
    """It walks the routers, so a new route is tested without being listed here."""
    work = f'{FIX}; case "$TASK" in *hidden*) echo hidden-words | tee notes.txt;; esac'
    served = [str(other_repo), str(shared_mesh.repo)]
    shared_mesh.configure(shared_mesh.agent(work, cost_usd_per_run=0.01, repositories=served))
    ours, theirs = (
        program(shared_mesh, *EVERY_ROLE),
        program(shared_mesh, *EVERY_ROLE, repositories=[other_repo]),
    )
    own = delegate(ours, TASK).json()["id"]
    foreign = delegate(theirs, f"{TASK} of the hidden-title").json()["id"]
    shared_mesh.wait_until_idle(own)
    before = shared_mesh.wait_until_idle(foreign)
    browser = visitor(shared_mesh, ours.name)

    decision = {"action": "reject", "subject": before.subject, "evidence_digest": before.evidence}
    form = {"choice": "reject", "subject": before.subject, "evidence": before.evidence, "on": "true"}
    task = {"title": TASK, "repository": str(other_repo)}
    for caller, routers in ((ours, api.ROUTERS), (browser, tower.ROUTERS)):
        for method, path in routes(routers, id=foreign, name=foreign, file=0, piece=0):
            if path == "/sign-out":
                continue
            body = {"json": decision if foreign in path else task} if caller is ours else {"data": form}
            body = {"json": {"text": "Hello"}} if path.endswith("/tell") else body
            response = caller.request(method, path, **(body if method == "POST" else {}))
            text = response.text.replace(foreign, "") if foreign in path else response.text
            assert "hidden-" not in text and foreign not in text, path
            assert f"/delegations/{foreign}" not in path or response.status_code == 404, path
    assert shared_mesh.get(foreign).seq == before.seq

    for query in ("search=hidden", f"search={foreign}", f"repository={other_repo}"):
        assert ours.get(f"/v1/delegations?{query}").json()["items"] == []
    assert [item["id"] for item in ours.get("/v1/delegations").json()["items"]] == [own]
    assert ours.get("/v1/delegations/fix").json()["id"] == own, "a prefix of both ids"
    assert ours.get("/v1/outcomes").json()["totals"]["delegations"] == 1
    assert ours.get(f"/v1/outcomes?repository={other_repo}").json()["totals"]["delegations"] == 0
    assert ours.get("/v1/connections").json()[0]["spent_30_days_usd"] == 0.01
    assert "All 1 " in " ".join(Html(browser.get("/delegations")).text.split())
    assert 'data-live="1">1</span>' in (inbox := browser.get("/").text) and "someone else" not in inbox

    # Each link must stay in the session, or it would lead to the sign-in page.
    for _, path in routes(tower.ROUTERS, name=own, file=0, piece=0):
        if path != "/sign-out" and "html" in (page := browser.get(path)).headers["content-type"]:
            values = (value for _, given in Html(page).elements for value in given.values() if value)
            links = [
                value
                for value in values
                if value.startswith("/") and value != str(shared_mesh.repo.resolve())
            ]
            assert all(value.startswith(browser.root) for value in links), path

    assert program(shared_mesh, repositories=[]).get("/v1/delegations").json()["items"] == []
    secret = shared_mesh.json("tokens", "api", "add", shared_mesh.marker, "--all-repositories")["token"]
    everywhere = client(shared_mesh, headers={"Authorization": f"Bearer {secret}"})
    assert "hidden-words" in everywhere.get(f"/v1/delegations/{foreign}/diff").text

    newer = delegate(ours, f"{TASK} again").json()["id"]
    first = ours.get("/v1/delegations?limit=1").json()
    last = ours.get(f"/v1/delegations?limit=1&cursor={first['next_cursor']}").json()
    assert [page["items"][0]["id"] for page in (first, last)] == [newer, own]
    assert (first["next_cursor"], last["next_cursor"]) == (2, None), "a cursor counts no foreign work"


def test_a_key_in_use_in_another_repository_neither_conflicts_nor_reveals(shared_mesh, other_repo):
    git(shared_mesh.repo, "worktree", "add", "--detach", str(tree := shared_mesh.folder.resolve() / "tree"))
    places = (shared_mesh.repo.resolve(), other_repo, tree)
    tokens = [program(shared_mesh, "dispatcher", repositories=[place]) for place in places]
    for key in (shared_mesh.marker, None):
        first = [delegate(token, TASK, key) for token in tokens]
        assert [(each.status_code, each.json()["repository"]) for each in first] == [
            (201, str(place)) for place in places
        ]
        again = [delegate(token, TASK, key).json()["id"] for token in tokens]
        assert again == [each.json()["id"] for each in first]
    assert problem(delegate(tokens[1], "Other work", shared_mesh.marker)) == (409, "conflict")


def test_managing_a_connection_takes_the_role_in_each_of_the_tokens_repositories(shared_mesh, other_repo):
    shared_mesh.configure(
        shared_mesh.agent("true"), shared_mesh.agent("true", "theirs", repositories=[str(other_repo)])
    )
    allowed, denied = program(shared_mesh, "dispatcher"), program(shared_mesh, "dispatcher")
    shared_mesh.policy(f'{CHECK}[roles]\ndispatcher = ["{allowed.name}"]\n')
    nowhere = program(shared_mesh, "dispatcher", repositories=[])
    for token, name in ((denied, "small"), (nowhere, "small"), (allowed, "theirs")):
        for action in ("disable", "enable", "probe"):
            assert problem(token.post(f"/v1/connections/{name}/{action}")) == (403, "authorization_error")
        browser = visitor(shared_mesh, token.name)
        assert browser.post(f"/connections/{name}", data={"on": "false"}).status_code == 403
        assert f"Disable {name}" not in browser.get("/connections").text
    task = {"title": TASK, "repository": str(shared_mesh.repo.resolve())}
    assert problem(denied.post("/v1/routes/resolve", json=task)) == (403, "authorization_error")
    switched = [allowed.post(f"/v1/connections/small/{action}") for action in ("disable", "enable")]
    assert [each.json()["enabled"] for each in switched] == [False, True]
