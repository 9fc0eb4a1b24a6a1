"""The main path: from a task to a verified branch."""

import json
import os
import shlex
import signal
import stat

import psutil
import pytest

from tests.support.mesh import CHECK, FIX, TASK, eventually
from tests.support.repos import commit_files, git


def test_a_task_becomes_a_branch_and_its_merge_is_seen(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; echo done"))
    untouched = [(shared_mesh.repo / ".git" / name).read_bytes() for name in ("index", "config", "HEAD")]

    d = shared_mesh.run()
    assert (d["state"], d["reason"], d["branch"]) == ("awaiting_human_decision", None, None)
    assert (d["route"]["required_capability_tier"], d["admission"]["selected"]) == ("T1", "small")
    [run] = d["runs"]
    assert (run["state"], run["failure"], run["verification"]["verdict"]) == ("SUCCEEDED", None, "passed")
    steps = [
        "run.dispatched",
        "agent.completed",
        "candidate.discovered",
        "result.normalized",
        "verification.completed",
    ]
    events = [json.loads(line) for line in shared_mesh.cli("events", d["id"], "--json").stdout.splitlines()]
    assert [event["type"] for event in events if event["type"] in steps] == steps
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert "+right" in shared_mesh.cli("diff", d["id"][:-1]).stdout
    assert shared_mesh.cli("logs", d["id"]).stdout == "done\n"
    assert git(shared_mesh.repo, "branch", "--list", "idkmesh/*") == ""

    suggested = next(command for command in d["next"] if " approve " in command)
    branch = shared_mesh.json(*shlex.split(suggested)[1:])["branch"]
    assert branch == f"idkmesh/{d['id']}"
    assert git(shared_mesh.repo, "rev-parse", branch) == run["candidate"]["commit"]
    assert untouched == [
        (shared_mesh.repo / ".git" / name).read_bytes() for name in ("index", "config", "HEAD")
    ]
    assert (shared_mesh.repo / "value.txt").read_text() == "wrong\n"

    git(shared_mesh.repo, "merge", branch)
    shared_mesh.until(d["id"], lambda d: d.state == "integrated")
    assert shared_mesh.json("wait", d["id"])["state"] == "integrated"


def test_a_false_claim_is_caught_and_the_next_run_gets_the_output(shared_mesh):
    learns = (
        f'case "$TASK" in *"holds nearly"*) {FIX};; *) echo nearly > value.txt; echo All tests pass;; esac'
    )
    shared_mesh.configure(shared_mesh.agent(learns))
    d = shared_mesh.run()
    assert [run["verification"]["verdict"] for run in d["runs"]] == ["failed", "passed"]
    assert [run["state"] for run in d["runs"]] == ["SUCCEEDED", "SUCCEEDED"]


def test_an_agent_that_changes_nothing_has_no_candidate(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("echo I did it"))
    d = shared_mesh.run(code=3)
    assert d["reason"] == "attempts_exhausted"
    assert d["detail"].endswith("It last printed:\n\nI did it")
    assert [(run["failure"], run["candidate"]) for run in d["runs"]] == [("candidate_missing", None)] * 2
    assert "no candidate" in shared_mesh.cli("approve", d["id"], "--override", "please", code=1).stderr


def test_an_unverified_candidate_needs_an_override(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    shared_mesh.policy("")
    d = shared_mesh.run(code=3)
    assert d["reason"] == d["runs"][0]["verification"]["verdict"] == "missing_evidence"
    assert "--override" in shared_mesh.cli("approve", d["id"], code=1).stderr
    approved = shared_mesh.json("approve", d["id"], "--override", "I read it")
    assert approved["branch"] and approved["approval"]["override"] == "I read it"


def test_a_revision_starts_from_the_candidate_and_needs_its_own_subject(shared_mesh):
    shared_mesh.configure(
        shared_mesh.agent(f'case "$TASK" in *"Add a note"*) cp value.txt note.txt;; *) {FIX};; esac')
    )
    first = shared_mesh.run()
    shared_mesh.cli("revise", first["id"], "Add a note")
    second = shared_mesh.json("wait", first["id"])
    assert "--subject" in shared_mesh.cli("approve", first["id"], code=1).stderr
    assert (
        "another candidate"
        in shared_mesh.cli("approve", first["id"], "--subject", first["subject"], code=1).stderr
    )
    branch = shared_mesh.json("approve", first["id"], "--subject", second["runs"][1]["candidate"]["digest"])[
        "branch"
    ]
    assert git(shared_mesh.repo, "show", f"{branch}:note.txt") == "right"
    assert git(shared_mesh.repo, "rev-parse", f"{branch}^") == git(shared_mesh.repo, "rev-parse", "HEAD")


async def test_only_a_fresh_signed_signal_has_authority(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("echo right > value.txt; echo $IDKMESH_RUN > run.txt"))
    name = shared_mesh.run()["id"]
    stale_approval = json.loads(shared_mesh.cli("approve", name, "--print-signal").stdout)
    revision = json.loads(shared_mesh.cli("revise", name, "Once more", "--print-signal").stdout)
    altered = revision | {"message": revision["message"] | {"action": "approve"}}
    workflow = await shared_mesh.workflow(name)

    for arguments in ([{"action": "approve"}], ["approve"], [], [1, 2], [altered]):
        await workflow.signal("decide", args=arguments)
    assert shared_mesh.until(name, lambda d: d.ignored == 5).state == "awaiting_human_decision"

    await workflow.signal("decide", revision)
    shared_mesh.until(name, lambda d: len(d.shown) == 2)
    await workflow.signal("decide", revision)
    await workflow.signal("decide", stale_approval)
    d = shared_mesh.until(name, lambda d: d.ignored == 7)
    assert (d.state, len(d.runs)) == ("awaiting_human_decision", 2)
    assert [entry.authoritative for entry in shared_mesh.entries(name)[-2:]] == [False, False]

    await workflow.signal(
        "decide",
        json.loads(shared_mesh.cli("approve", name, "--subject", d.subject, "--print-signal").stdout),
    )
    assert await workflow.result() == "approved"


def test_a_rejected_delegation_takes_no_more_decisions(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]
    assert shared_mesh.json("reject", name)["state"] == "rejected"
    assert "rejected" in shared_mesh.cli("approve", name, code=1).stderr
    shared_mesh.cli("wait", name, code=1)


def test_the_same_run_starts_nothing_and_a_reused_key_conflicts(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]
    assert shared_mesh.start() == name
    assert shared_mesh.start("--again") != name
    assert (
        shared_mesh.start("--key", shared_mesh.marker)
        == shared_mesh.start("--key", shared_mesh.marker)
        != name
    )
    assert (
        shared_mesh.run("--key", shared_mesh.marker, task="Other words", code=1)["error"]["code"]
        == "conflict"
    )
    assert len(shared_mesh.get(name).runs) == 1


def test_racing_commands_give_one_service_one_delegation_and_one_agent(mesh):
    mesh.configure(mesh.agent(f"await_cue go; {FIX}"))
    racers = [mesh.spawn("run", TASK, "--detach", "--json") for _ in range(20)]
    [name] = {json.loads(racer.communicate()[0])["id"] for racer in racers}
    mesh.working(name)
    assert len(mesh.agents()) == 1
    assert "already running" in mesh.cli("up", "--foreground", code=1).stderr
    servers = [
        p
        for p in psutil.process_iter(["cmdline"])
        if f"{mesh.home}/temporal/temporal.db" in (p.info["cmdline"] or ())
    ]
    status = mesh.json("status")
    assert [server.pid for server in servers] == [status["temporal"]["pid"]]

    parts = [psutil.Process(pid) for pid in (status["temporal"]["pid"], status["workers"][0]["pid"])]
    listening = {c.laddr.ip for part in parts for c in part.net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    assert not any(
        path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in (mesh.home, *mesh.home.glob("*/"))
    )


def test_an_agent_cannot_reach_the_users_repository_through_git(shared_mesh):
    hook = f"touch {shared_mesh.folder}/escaped; :"
    script = (
        f"git config user.name x; git config core.fsmonitor '{hook}'; mkdir -p .git/hooks; "
        f"for h in pre-commit post-commit reference-transaction; "
        f"do echo '{hook}' > .git/hooks/$h; chmod +x .git/hooks/$h; done; "
        f"{FIX}; git commit -qam one; git checkout -qb other; echo late > late.txt; "
        f"test ! -e {shared_mesh.repo}/value.txt"
    )
    shared_mesh.configure(shared_mesh.agent(script))
    config = (shared_mesh.repo / ".git/config").read_bytes()
    branch = shared_mesh.json("approve", shared_mesh.run()["id"])["branch"]
    assert git(shared_mesh.repo, "diff", "--name-only", "HEAD", branch).split() == ["late.txt", "value.txt"]
    assert (shared_mesh.repo / ".git/config").read_bytes() == config
    assert not (shared_mesh.folder / "escaped").exists()


def test_a_child_that_holds_the_output_neither_delays_nor_survives(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"sh -c 'sleep 1000; :' {shared_mesh.marker} & {FIX}"))
    assert shared_mesh.run()["state"] == "awaiting_human_decision"
    assert shared_mesh.agents() == []


def test_the_branch_holds_exactly_the_agents_tree_without_caches(shared_mesh):
    commit_files(shared_mesh.repo, {"old.txt": "a line\n" * 20, "gone.txt": "x", "tool.sh": "true\n"})
    script = (
        f"{FIX}; mv old.txt new.txt; rm gone.txt; chmod +x tool.sh; ln -s new.txt link; printf '\\0\\377' > blob.bin; "
        "printf 'a\\r\\n' > 'crème brûlée.txt'; mkdir __pycache__ .venv; touch __pycache__/a.pyc .venv/pyvenv.cfg"
    )
    shared_mesh.configure(shared_mesh.agent(script))
    git(shared_mesh.repo, "merge", shared_mesh.json("approve", shared_mesh.run()["id"])["branch"])
    names = {path.name for path in shared_mesh.repo.iterdir()} - {
        ".git",
        "id.txt",
        "idkmesh.toml",
        "value.txt",
    }
    assert names == {"new.txt", "tool.sh", "link", "blob.bin", "crème brûlée.txt"}
    assert (shared_mesh.repo / "crème brûlée.txt").read_bytes() == b"a\r\n"
    assert (shared_mesh.repo / "blob.bin").read_bytes() == b"\0\xff"
    assert os.readlink(shared_mesh.repo / "link") == "new.txt"  # noqa: PTH115
    assert os.access(shared_mesh.repo / "tool.sh", os.X_OK)


def test_a_candidate_stays_on_its_base_when_the_branch_moves(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"await_cue go; {FIX}"))
    base, name = git(shared_mesh.repo, "rev-parse", "HEAD"), shared_mesh.start()
    commit_files(shared_mesh.repo, {"value.txt": "moved\n"})
    shared_mesh.cue()
    d = shared_mesh.json("wait", name)
    assert (d["base"], d["merges_cleanly"]) == (base, False)
    assert "no longer merges cleanly" in shared_mesh.cli("show", name).stdout


def test_a_detached_linked_worktree_with_spaces_and_uncommitted_changes_works(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("cp draft.txt value.txt"))
    tree = shared_mesh.folder / "a work tree"
    git(shared_mesh.repo, "worktree", "add", "--detach", str(tree))
    (tree / "draft.txt").write_text("right\n")
    assert "--include-dirty" in shared_mesh.cli("run", TASK, "--dry-run", cwd=tree).stderr
    branch = shared_mesh.json("approve", shared_mesh.run("--include-dirty", cwd=tree)["id"])["branch"]
    assert git(tree, "show", f"{branch}:value.txt") == "right"
    assert git(tree, "status", "--porcelain") == "?? draft.txt"


def test_setup_is_made_once_and_checks_have_no_network(shared_mesh):
    shared_mesh.policy(
        'setup = "date +%N > .stamp"\nsetup_inputs = ["id.txt"]\n'
        + CHECK
        + '[checks.alone]\nrun = "test -e .stamp -a -z \\"$HTTPS_PROXY\\""'
    )
    shared_mesh.configure(shared_mesh.agent(f"cat .stamp; {FIX}"))
    first, second = shared_mesh.run(), shared_mesh.run("--again")
    assert shared_mesh.cli("logs", first["id"]).stdout == shared_mesh.cli("logs", second["id"]).stdout != ""
    assert ".stamp" not in shared_mesh.cli("diff", first["id"]).stdout


def test_checks_that_cannot_run_block_before_any_agent(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    shared_mesh.policy('setup = "echo no compiler; exit 9"\n' + CHECK)
    d = shared_mesh.run(code=3)
    assert (d["reason"], d["runs"]) == ("checks_cannot_run", [])
    assert "no compiler" in d["detail"]
    shared_mesh.cli("check", code=1)
    shared_mesh.policy(CHECK)
    shared_mesh.cli("retry", d["id"], "--refresh-policy")
    assert len(shared_mesh.json("wait", d["id"])["runs"]) == 1


def test_ctrl_c_and_a_timeout_only_detach(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"echo thinking; await_cue go; {FIX}; echo finished"))
    following = shared_mesh.spawn("run", TASK)
    name = eventually(lambda: following.stderr.readline().removeprefix("Following ").strip())
    shared_mesh.working(name)
    following.send_signal(signal.SIGINT)
    assert f"idkmesh wait {name}" in following.communicate()[1]
    assert shared_mesh.json("wait", name, "--timeout", "0.1", code=4)["state"] == "waiting_for_agent"
    logs = shared_mesh.spawn("logs", name, "-f")
    assert logs.stdout.readline() == "thinking\n"
    shared_mesh.cue()
    assert logs.communicate()[0] == "finished\n"


def test_a_branch_that_cannot_be_made_blocks_and_loses_nothing(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]
    git(shared_mesh.repo, "branch", "idkmesh")
    assert shared_mesh.json("approve", name, code=1)["reason"] == "branch_not_made"
    git(shared_mesh.repo, "branch", "-D", "idkmesh")
    shared_mesh.cli("retry", name)
    assert shared_mesh.json("wait", name)["branch"] == f"idkmesh/{name}"


@pytest.mark.parametrize("answer", ["--yes", None])
def test_the_demo_catches_a_false_claim_and_cleans_up(mesh, answer):
    scratch = mesh.folder / "tmp"
    scratch.mkdir()
    if answer:
        d = mesh.json("demo", answer, env={"TMPDIR": str(scratch)})
        assert [run["connection"] for run in d["runs"]] == ["tester", "cheap", "strong", "strong"]
        assert [run["verification"]["verdict"] == "passed" for run in d["runs"][1:]] == [False, False, True]
        assert d["runs"][2]["verification"]["acceptance"][0]["failed"] == 1
        assert d["state"] == "approved"
    else:
        # When no sandbox works, the demo runs its own scripts without one.
        broken = mesh.folder / "bin" / "bwrap"
        broken.parent.mkdir()
        broken.write_text("#!/bin/sh\nexit 1\n")
        broken.chmod(0o755)
        done = mesh.cli("demo", env={"TMPDIR": str(scratch), "IDKMESH_BWRAP": str(broken)})
        assert "scripted" in done.stdout and "Approved" in done.stdout and "without one" in done.stderr
    assert list(scratch.iterdir()) == []
