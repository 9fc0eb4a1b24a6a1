"""What changed since a person last looked at a delegation."""

import subprocess

import pytest

from idkmesh.service.delegations import comparisons
from tests.support import web
from tests.support.mesh import CHECK, FIX
from tests.support.repos import commit_files, git, make_repo

REVISING = f'case "$TASK" in *"Say two"*) echo two >> long.txt;; *) {FIX}; seq 100 > long.txt;; esac'


def changed_lines(diff):
    return [line for line in diff.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")]


def revised(mesh, script=REVISING):
    mesh.configure(mesh.agent(script))
    name = mesh.run()["id"]
    mesh.cli("revise", name, "Say two")
    mesh.wait_until_idle(name)
    return name


def last_seen(mesh, name, person):
    return comparisons.last_seen(mesh.installation.home, mesh.installation.ledger, mesh.get(name), person)


def test_the_difference_between_runs_leaves_out_the_changes_of_the_base(shared_mesh):
    mesh = shared_mesh
    name = revised(mesh)
    commit_files(mesh.repo, {"theirs.txt": "a colleague's\n"})
    mesh.json("refresh", name)
    shown = mesh.cli("diff", name, "--since", 1)
    assert changed_lines(shown.stdout) == ["+two"]
    assert "from run 1 to run 3" in shown.stderr and "base's own changes are left out" in shown.stderr
    api, path = web.program(mesh, "reviewer"), f"/v1/delegations/{name}/diff"
    assert api.get(path, params={"since": 2}).text == ""
    assert changed_lines(api.get(path, params={"since": 3, "run": 1}).text) == ["-two"]
    assert web.problem(api.get(path, params={"since": 9}))[0] == 400
    # The owner judged run 1, and has read run 3. A teammate has seen nothing.
    assert last_seen(mesh, name, "owner") == 1
    assert last_seen(mesh, name, api.name) is None
    assert "present candidate is from run 3" in mesh.json("diff", name, "--run", 2)["superseded"]
    assert last_seen(mesh, name, "owner") == 2


@pytest.mark.long
def test_after_a_conflict_the_difference_shows_only_how_it_was_resolved(shared_mesh):
    mesh = shared_mesh
    resolve = "printf 'theirs\\nours\\n' > log.txt"
    script = f'case "$TASK" in *markers*) {resolve};; *) {FIX}; echo ours > log.txt;; esac'
    mesh.configure(mesh.agent(script))
    name = mesh.run()["id"]
    commit_files(mesh.repo, {"log.txt": "theirs\n", "other.txt": "theirs\n"})
    mesh.json("refresh", name)
    first, again = (mesh.cli("diff", name, "--since", 1) for _ in range(2))
    assert [line[:4] for line in changed_lines(first.stdout)] == ["-<<<", "-===", "->>>"]
    assert first.stdout == again.stdout and "log.txt" in first.stderr


def test_lists_and_review_tell_two_repositories_of_one_name_apart(shared_mesh):
    mesh = shared_mesh
    other = make_repo(mesh.folder / "fork" / "repo", {"value.txt": "wrong\n", "idkmesh.toml": CHECK})
    mesh.configure(mesh.agent(FIX))
    word = mesh.marker
    gated = mesh.run(task=f"Hash the passwords {word}", code=3)["id"]
    name = mesh.run(task=f"Übersicht {word}", cwd=other)["id"]
    listed = mesh.cli("list", "--search", word).stdout
    assert f"{mesh.folder.name}/repo" in listed and "fork/repo" in listed
    assert [row["id"] for row in mesh.json("list", "--repository", ".")] == [gated]
    assert [row["id"] for row in mesh.json("list", "--repository", "fork/repo", "--search", "ÜBER")] == [name]
    assert "is not a repository" in mesh.cli("list", "--repository", "/no/such", code=2).stderr

    browser = web.visitor(mesh)
    text = " ".join(web.Html(browser.get("/delegations", params={"search": word})).text.split())
    assert all(each in text for each in ("All 2", "Ready 1", "Blocked 1", "fork/repo"))
    for path in ("/", "/delegations"):
        narrowed = browser.get(path, params={"repository": str(other.resolve())}).text
        assert name in narrowed and gated not in narrowed

    review = mesh.spawn("review", stdin=subprocess.PIPE, cwd=other)
    shown = review.communicate("m\nShow an overview\n\nWhy.\n.\noverview\na\nq\n")[0]
    assert shown.index("in fork/repo") < shown.index("Commit message") < shown.index("is approved")
    assert git(other, "log", "-1", "--format=%B", "overview") == "Show an overview\n\nWhy."
