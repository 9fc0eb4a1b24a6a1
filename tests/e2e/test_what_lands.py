"""Merging the approved branch brings the diff that was shown; anything more is named or refused first."""

import asyncio
import shutil

import pytest

from idkmesh.domain.codes import Action
from idkmesh.service.delegations import decisions
from tests.support.mesh import CHECK, FIX
from tests.support.repos import commit_files, fingerprint, git, make_repo, write_files
from tests.support.web import Html, program, visitor

long = pytest.mark.long


def reset(repo):
    git(repo, "reset", "--hard", "HEAD~1")


def reset_with_a_backup_branch(repo):
    git(repo, "branch", "backup")
    reset(repo)


def amend(repo):
    git(repo, "rm", "secret.txt")
    git(repo, "commit", "--amend", "--allow-empty", "-m", "No secret")


def delete_branch(repo):
    git(repo, "switch", "main")
    git(repo, "branch", "-D", "topic")


def replace_repository(repo):
    shutil.rmtree(repo)
    make_repo(repo, {"value.txt": "wrong\n", "idkmesh.toml": CHECK, "other-project.txt": ""})


def lose_the_base_everywhere(repo):
    reset(repo)
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")


def remove_mirror(mesh, name):
    shutil.rmtree(mesh.installation.home.mirror_folder(mesh.get(name).source.project))


@pytest.mark.parametrize(
    "rewrite",
    [
        reset,
        *(
            pytest.param(each, marks=long)
            for each in (
                reset_with_a_backup_branch,
                amend,
                delete_branch,
                replace_repository,
                lose_the_base_everywhere,
            )
        ),
    ],
)
def test_a_dropped_base_is_refused_until_the_candidate_is_refreshed(shared_mesh, rewrite):
    shared_mesh.configure(shared_mesh.agent(FIX))
    git(shared_mesh.repo, "switch", "-c", "topic")
    secret = commit_files(shared_mesh.repo, {"secret.txt": "hunter2\n"})
    name = shared_mesh.run()["id"]
    rewrite(shared_mesh.repo)
    if rewrite is lose_the_base_everywhere:
        remove_mirror(shared_mesh, name)
    before = fingerprint(shared_mesh.repo)
    assert f"idkmesh refresh {name}" in shared_mesh.cli("approve", name, code=1).stderr
    if rewrite is replace_repository:
        assert (
            "shares no history"
            in shared_mesh.cli("checkout", name, shared_mesh.folder / "tree", code=1).stderr
        )
    shown = shared_mesh.json("show", name)
    assert secret[:12] in shown["base_dropped"]
    assert (shown["approval"], shown["next"][0]) == (None, f"idkmesh refresh {name}")
    assert fingerprint(shared_mesh.repo) == before

    d = shared_mesh.json("refresh", name)
    assert (d["base_dropped"], d["merge_brings"]) == (None, None)
    branch = shared_mesh.json("approve", name, "--subject", d["subject"])["branch"]
    assert git(shared_mesh.repo, "log", "--format=", "--name-only", f"HEAD..{branch}") == "value.txt"


@long
def test_a_base_that_is_dropped_after_signing_makes_no_branch(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    commit_files(shared_mesh.repo, {"secret.txt": "hunter2\n"})
    d = shared_mesh.get(shared_mesh.run()["id"])
    signal = decisions.sign(shared_mesh.installation, d, decisions.DecisionRequest(Action.APPROVE))
    reset(shared_mesh.repo)
    before = fingerprint(shared_mesh.repo)
    assert asyncio.run(decisions.send(shared_mesh.installation, d, signal)).reason == "branch_not_made"
    assert fingerprint(shared_mesh.repo) == before
    subject = shared_mesh.json("refresh", d.id)["subject"]
    assert shared_mesh.json("approve", d.id, "--subject", subject)["branch"]


@long
def test_commits_of_another_branch_and_of_a_predecessor_are_named(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f'{FIX}; case "$TASK" in *copy*) touch copy.txt;; esac'))
    git(shared_mesh.repo, "switch", "-c", "topic")
    commit_files(shared_mesh.repo, {"unfinished.txt": ""}, "Half a feature")
    git(shared_mesh.repo, "switch", "main")
    first = shared_mesh.run("--base", "topic")
    assert first["merge_brings"]["files"]["first"] == ["unfinished.txt"]
    assert "Half a feature" in shared_mesh.cli("show", first["id"]).stdout
    assert shared_mesh.json("approve", first["id"])["branch"]
    git(shared_mesh.repo, "switch", "topic")
    second = shared_mesh.run("--after", first["id"], task="Add a copy")
    assert second["merge_brings"]["files"]["first"] == ["value.txt"]
    assert second["base_dropped"] is None
    reset(shared_mesh.repo)
    assert "no longer in the branch topic" in shared_mesh.cli("approve", second["id"], code=1).stderr


def test_uncommitted_changes_are_named_and_survive_the_loss_of_the_mirror(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    (shared_mesh.repo / "draft.txt").write_text("mine\n")
    d = shared_mesh.run("--include-dirty")
    assert d["merge_brings"]["files"]["first"] == ["draft.txt"]
    (shared_mesh.repo / "draft.txt").unlink()
    remove_mirror(shared_mesh, d["id"])
    branch = shared_mesh.json("approve", d["id"])["branch"]
    assert git(shared_mesh.repo, "show", f"{branch}:draft.txt") == "mine"


@long
def test_every_command_rebuilds_a_missing_mirror(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; echo more >> notes.txt"))
    name = shared_mesh.run()["id"]

    def restored(*arguments):
        remove_mirror(shared_mesh, name)
        return shared_mesh.json(*arguments)

    restored("checkout", name, shared_mesh.folder / "tree")
    restored("revise", name, "Once more")
    subject = shared_mesh.json("wait", name)["subject"]
    restored("retry", name, "--refresh-policy", "--subject", subject)
    assert shared_mesh.json("wait", name)["evidence"]["verdict"] == "passed"
    commit_files(shared_mesh.repo, {"other.txt": ""})
    assert restored("show", name)["merges_cleanly"] is True
    branch = restored("approve", name, "--subject", restored("refresh", name)["subject"])["branch"]
    assert git(shared_mesh.repo, "show", f"{branch}:notes.txt") == "more\nmore"
    git(shared_mesh.repo, "merge", branch)
    assert restored("show", name)["state"] == "integrated"


@long
def test_the_page_and_the_api_say_what_a_merge_brings_and_refuse_a_dropped_base(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; touch local.env"))
    commit_files(shared_mesh.repo, {"secret.txt": "hunter2\n", ".gitignore": "*.env"}, "<b>Oops</b>")
    name, browser = shared_mesh.run()["id"], visitor(shared_mesh)
    approval = Html(browser.get(f"/delegations/{name}")).choices["approve"]
    reset(shared_mesh.repo)
    page = Html(browser.get(f"/delegations/{name}"))
    for words in (
        "<b>Oops</b>",
        "secret.txt",
        "Move to the current base",
        "local.env (ignored by .gitignore)",
    ):
        assert words in page.text
    assert "approve" not in page.choices
    assert browser.post(f"/delegations/{name}", data=approval).status_code == 409
    shown = program(shared_mesh, "reviewer").get(f"/v1/delegations/{name}").json()
    assert (shown["approval"], shown["merge_brings"]["commits"]["count"]) == (None, 1)


@long
def test_submitted_work_follows_the_attributes(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name, tree = shared_mesh.run()["id"], shared_mesh.folder / "tree"
    shared_mesh.cli("checkout", name, tree)
    mine = commit_files(tree, {"notes.txt": "a\r\n", "data.csv": "plain"})
    write_files(shared_mesh.repo, {".git/info/attributes": "data.csv filter=git-crypt"})
    assert "data.csv (filter=git-crypt)" in shared_mesh.cli("submit", name, mine, code=1).stderr
    write_files(shared_mesh.repo, {".git/info/attributes": "*.txt text"})
    branch = shared_mesh.json(
        "approve", name, "--subject", shared_mesh.json("submit", name, mine)["subject"]
    )["branch"]
    assert git(shared_mesh.repo, "cat-file", "-s", f"{branch}:notes.txt") == "2"


@long
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("head -c 100M /dev/urandom > big", "over the limit of 50 MiB"),
        ("mkdir many; cd many; seq 100000 | xargs touch", "over the limit of 20,000"),
    ],
)
def test_an_oversized_change_keeps_nothing_after_gc(shared_mesh, script, reason):
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; {script}"))
    shared_mesh.policy(CHECK + "[limits]\nmax_attempts = 1")
    d = shared_mesh.run(code=None)
    assert reason in d["evidence"]["attempts"][0]["detail"]
    shared_mesh.cli("gc")
    kept = [
        shared_mesh.installation.home.mirror_folder(shared_mesh.get(d["id"]).source.project),
        shared_mesh.home / "artifacts",
    ]
    assert sum(file.stat().st_size for folder in kept for file in folder.rglob("*")) < 5 * 1024**2
