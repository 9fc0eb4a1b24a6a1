"""Issues that a person names on the command line."""

import hashlib
import json
import shutil

import pytest

from tests.support.mesh import CHECK, FIX, TASK
from tests.support.repos import git, make_repo


def clone_of(scenario):
    folder = make_repo(scenario.mesh.folder / "clone", {"idkmesh.toml": "not = the policy"})
    git(folder, "remote", "add", "origin", scenario.repo.clone_url)
    return folder


@pytest.mark.long
def test_an_issue_is_run_approved_and_refreshed_with_no_checkout_across_a_rate_limit(scenario):
    scenario.configure(repositories=[])
    hub, repo, issue = scenario.hub, scenario.repo, scenario.repo.open_issue(TASK)
    explained = scenario.json("route", "explain", "--issue", issue.number, cwd=clone_of(scenario))
    assert (explained["route"]["required_capability_tier"], explained["admission"]["selected"]) == (
        "T1",
        "small",
    )
    assert not any(call.is_write for call in hub.requests)

    shown = scenario.json("run", "--issue", issue.html_url)
    assert (shown["state"], shown["issue"], shown["base"]) == ("awaiting_human_decision", 1, repo.tip())
    repo.push("main", {"idkmesh.toml": f"{CHECK}[checks.more]\nrun = 'true'\n"})
    assert scenario.json("run", "--issue", "octo/app#1")["id"] == shown["id"]
    assert "already has this issue" in scenario.cli("run", "--issue", "octo/app#1", "--again", code=1).stderr
    scenario.offers(issue)
    issue.comment("/idkmesh retry --refresh-policy")
    scenario.says(issue, "waits for a decision", "`more` passed")

    hub.fail("POST .*/pulls", 502)
    hub.limit(3, secondary=True)
    approved = scenario.json("approve", shown["id"])
    assert [approved["pull_request"]["url"]] == [pull.html_url for pull in repo.pulls]
    assert sum(call.status == 429 for call in hub.requests) <= 2

    first = repo.pulls[0].head_sha
    moved = scenario.json("refresh", shown["id"])
    assert (moved["base"], moved["approval"], repo.pulls[0].head_sha) == (repo.tip(), None, first)
    pull = scenario.approve(issue, runs=2)
    assert git(repo.bare, "log", "-1", "--format=%P", pull.head_sha).split() == [first, repo.tip()]


@pytest.mark.long
def test_a_base_that_was_force_pushed_away_is_not_published_and_a_lost_mirror_is_fetched_again(scenario):
    scenario.configure(repositories=[])
    repo, clean = scenario.repo, scenario.repo.tip()
    repo.push("main", {"secret.txt": "hunter2\n"})
    name = scenario.json("run", "--issue", repo.open_issue(TASK).html_url)["id"]
    git(repo.bare, "update-ref", "refs/heads/main", clean)
    assert f"idkmesh refresh {name}" in scenario.json("approve", name, code=1)["detail"]
    assert list(repo.branches()) == ["main"]
    subject = scenario.json("refresh", name)["subject"]
    shutil.rmtree(scenario.mesh.home / "repos")
    scenario.json("approve", name, "--subject", subject)
    assert git(repo.bare, "rev-parse", f"{repo.pulls[0].head_sha}^") == clean


@pytest.mark.long
def test_a_label_is_one_batch_and_deleted_labels_are_rebuilt(scenario):
    scenario.configure(repositories=[])
    repo, folder = scenario.repo, clone_of(scenario)
    first, second, taken, other = (repo.open_issue(f"{TASK} {number}") for number in range(4))
    for issue in (first, second, taken):
        issue.label("easy")
    repo.push("theirs", {"value.txt": "right\n"})
    repo.open_pull("theirs", body=f"Closes #{taken.number}").label("easy")
    done = scenario.cli("run", "--label", "easy", "--json", cwd=folder)
    batch = list(map(json.loads, done.stdout.splitlines()))
    assert [(d["issue"], d["state"]) for d in batch] == [(n, "awaiting_human_decision") for n in (1, 2)]
    assert "#3 is left out" in done.stderr

    other.label("easy")
    later = scenario.cli("run", "--label", "easy", "--json", cwd=folder).stdout.splitlines()
    assert [d["id"] for d in map(json.loads, later)][:2] == [d["id"] for d in batch]
    assert {d["group"] for d in map(json.loads, later)} == {batch[0]["group"]}

    scenario.cli("reject", batch[0]["id"])
    scenario.says(first, "rejected")
    scenario.passes()
    labels = set(first.labels)
    with scenario.hub.lock:
        first.comments.clear()
        for name in ("model:t1-small", "route:ready"):
            repo.delete_label(name)
        first.label("model:t4-peak")
    synced = scenario.json("labels", "sync", cwd=folder)
    assert (set(first.labels), synced["issues"]) == (labels, [1, 2, 4])
    assert {"idkmesh", "authority:human-gate"} <= set(synced["created"])
    assert "rejected" in scenario.status(first)


@pytest.mark.long
def test_submodules_and_lfs_files_are_fetched_and_lfs_files_are_pushed(scenario):
    def pointer(content):
        digest = hashlib.sha256(content).hexdigest()
        return (
            digest,
            f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n",
        )

    library, local = scenario.hub.create("octo/lib", {"word": "right\n"}), scenario.mesh.folder / "local"
    git(scenario.mesh.folder, "clone", "-q", scenario.repo.bare, local)
    digest, text = pointer(b"large")
    scenario.repo.lfs[digest] = b"large"
    (local / "old.bin").write_text(text)
    (local / ".gitattributes").write_text("*.bin filter=lfs -text\n")
    (local / ".gitmodules").write_text('[submodule "lib"]\npath = lib\nurl = ../lib.git\n')
    git(local, "add", "--all")
    git(local, "update-index", "--add", "--cacheinfo", f"160000,{library.tip()},lib")
    git(local, "commit", "-qm", "Add parts")
    git(local, "push", "-q")
    scenario.configure(f"grep -q right lib/word && {FIX}; cat old.bin old.bin > new.bin")
    pull = scenario.approve(scenario.labelled())
    digest, text = pointer(b"largelarge")
    assert (scenario.repo.read("new.bin", pull.head_sha), scenario.repo.lfs[digest]) == (
        text.strip(),
        b"largelarge",
    )


@pytest.mark.long
def test_bad_input_gets_one_clear_error(scenario):
    repo = scenario.repo
    scenario.configure(repositories=[])
    repo.open_issue(TASK).close()
    repo.push("fix", {"a": "b"})
    repo.open_pull("fix")
    for arguments, code, words in (
        (["--issue", "1"], 2, "no git remote"),
        (["--issue", "one"], 2, "takes a number"),
        (["--issue", "https://example.invalid/octo/app/issues/1"], 2, "is not a repository on"),
        (["--issue", "octo/app#1", "--base", "main"], 2, "cannot go with --base"),
        (["--issue", "octo/app#1"], 1, "is closed"),
        (["--issue", "octo/app#2"], 2, "is a pull request"),
        (["--issue", "octo/app#9"], 1, "404"),
    ):
        assert words in scenario.cli("run", *arguments, code=code).stderr
    repo.push("main", {"idkmesh.toml": "setpu = 'x'"})
    assert (
        "octo/app, branch main: idkmesh.toml" in scenario.cli("run", "--issue", "octo/app#1", code=2).stderr
    )
