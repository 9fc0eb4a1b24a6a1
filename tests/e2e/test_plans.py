"""Plans and combinations, from the command line to the branch."""

import json
import shutil
import subprocess

import pytest

from tests.support.mesh import eventually, toml_table
from tests.support.repos import commit_files, git

# The check fails if a file says "bad", or if both `left` and `right` exist and `peace` does not.
CHECK = toml_table(
    "checks.fine", run="! grep -l bad *.txt && ! { [ -e left ] && [ -e right ] && [ ! -e peace ]; }"
)
WRITE = 'echo "$IDKMESH_STEP sees" $(ls *.step 2>/dev/null) > $IDKMESH_STEP.step'
RESOLVE = "sed -i '/^[<=>]\\{7\\}/d' log.txt"
SCRIPTS = toml_table("checks.tests", run='for t in tests/*.sh; do [ ! -e "$t" ] || sh "$t" || exit 1; done')
long = pytest.mark.long


@pytest.fixture
def mesh(shared_mesh):
    shared_mesh.policy(CHECK)
    return shared_mesh


def plan_text(**after):
    steps = [{"key": key, "title": f"Write part {key}", "after": list(keys)} for key, keys in after.items()]
    return json.dumps({"steps": steps})


def run_plan(mesh, *arguments, code=0, task="Write the parts", **after):
    (file := mesh.folder / "plan.json").write_text(plan_text(**after))
    return mesh.run("--plan-file", file, *arguments, task=task, code=code)


def steps_of(found):
    return {step["key"]: step for step in found["plan"]["steps"]}


def commits_of(mesh, branch):
    """The subject and the changed files of each commit on the branch, oldest first."""
    commits = git(mesh.repo, "rev-list", "--reverse", f"HEAD..{branch}").split()
    shown = (git(mesh.repo, "show", "--format=%s", "--name-only", commit).split("\n") for commit in commits)
    return [(subject, sorted(filter(None, files))) for subject, *files in shown]


def test_steps_build_on_each_other_and_come_back_as_one_branch(mesh):
    mesh.configure(mesh.agent(WRITE, cost_usd_per_run=0.25, max_concurrency=2))
    head = git(mesh.repo, "rev-parse", "HEAD")
    found = run_plan(mesh, a="", b="", c="ab")
    assert (found["state"], found["cost_usd"]) == ("awaiting_human_decision", 0.75)
    assert [run["connection"] for run in found["runs"]] == ["(submitted)"]
    assert "that run counts for the whole" in found["evidence"]["attention"][0]["summary"]
    last = mesh.get(steps_of(found)["c"]["delegation"])
    assert (last.state, last.source.base) == ("finished", found["base"])
    assert [file.path for file in last.runs[0].manifest.summary.listed] == ["c.step"]
    branch = mesh.json("approve", found["id"])["branch"]
    assert commits_of(mesh, branch) == [(f"Write part {key}", [f"{key}.step"]) for key in "abc"]
    assert git(mesh.repo, "show", f"{branch}:c.step").strip() == "c sees a.step b.step"
    assert git(mesh.repo, "rev-parse", "HEAD") == head


@long
def test_an_agent_is_called_for_a_conflict_and_for_a_failure_of_the_whole(mesh):
    script = f"""case "$IDKMESH_STEP:$TASK" in
        a:*) echo a > log.txt; touch left;; b:*) echo b > log.txt; touch right;;
        *"conflict markers in: log.txt"*) {RESOLVE};; *"not accepted"*) touch peace;; esac"""
    mesh.configure(mesh.agent(script, max_concurrency=2))
    found = run_plan(mesh, a="", b="")
    assert [run["verification"]["verdict"] for run in found["runs"]] == ["failed", "passed"]
    assert commits_of(mesh, mesh.json("approve", found["id"])["branch"]) == [
        ("Write part a", ["left", "log.txt"]),
        ("Write part b", ["log.txt", "right"]),
        ("Write the parts", ["peace"]),
    ]


@long
def test_a_clean_merge_that_fails_is_repaired_without_using_an_attempt(mesh):
    script = 'case "$IDKMESH_STEP" in a) touch left;; b) touch right;; *) touch peace;; esac'
    mesh.configure(mesh.agent(script))
    mesh.policy(CHECK + toml_table("limits", max_attempts=1))
    found = run_plan(mesh, a="", b="")
    assert [(run["connection"], run["verification"]["verdict"]) for run in found["runs"]] == [
        ("(submitted)", "failed"),
        ("small", "passed"),
    ]


@long
def test_a_conflict_before_a_step_is_resolved_by_a_run_of_its_own(mesh):
    script = f"""case "$IDKMESH_STEP" in a|b) echo $IDKMESH_STEP > log.txt;; c) echo c >> log.txt;;
        *) {RESOLVE};; esac"""
    mesh.configure(mesh.agent(script, max_concurrency=2))
    found = run_plan(mesh, a="", b="", c="ab")
    assert steps_of(found)["c"]["runs"] == 2
    branch = mesh.json("approve", found["id"])["branch"]
    versions = [git(mesh.repo, "show", f"{branch}~{back}:log.txt").split() for back in (2, 1, 0)]
    assert versions == [["a"], ["a", "b"], ["a", "b", "c"]]


@long
def test_steps_need_no_approval_for_a_failure_of_the_base_that_the_last_step_fixes(mesh):
    mesh.policy(toml_table("checks.parts", run="test -e c.step"))
    mesh.configure(mesh.agent(WRITE, max_concurrency=2))
    found = run_plan(mesh, a="", b="a", c="b")
    assert (found["state"], found["evidence"]["proof"]) == ("awaiting_human_decision", "existing")
    found = run_plan(mesh, code=3, a="", b="a")
    assert [step["state"] for step in found["plan"]["steps"]] == ["finished"] * 2
    assert found["runs"][0]["verification"]["verdict"] == "failed"


@long
def test_a_file_that_a_later_step_removes_reaches_no_commit(mesh):
    script = f'case "$IDKMESH_STEP" in a) touch scratch;; b) rm scratch;; esac; {WRITE}'
    mesh.configure(mesh.agent(script))
    branch = mesh.json("approve", run_plan(mesh, a="", b="a")["id"])["branch"]
    assert [files for _, files in commits_of(mesh, branch)] == [["a.step"], ["b.step"]]


@long
def test_a_planner_is_told_why_its_plan_is_refused_and_a_person_approves_or_edits_it(mesh):
    cycle, good = plan_text(a="b", b="a"), plan_text(a="", b="a")
    script = f"""touch planner.txt; case "$IDKMESH_DUTY:$TASK" in
        plan:*"in one step"*"One step"*|plan:*"One step"*) echo '{plan_text(only="")}' > $IDKMESH_PLAN;;
        plan:*"cycle: a after b after a"*) echo '{good}' > $IDKMESH_PLAN;;
        plan:*) echo '{cycle}' > $IDKMESH_PLAN;; *) rm planner.txt; {WRITE};; esac"""
    mesh.configure(mesh.agent(script, duties=["change", "plan"], cost_usd_per_run=0.5))
    found = mesh.run("--plan", "--budget", "4", task="Write the parts", code=3)
    name = found["id"]
    assert (found["reason"], list(steps_of(found))) == ("plan_pending", ["a", "b"])
    assert [run["duty"] for run in found["runs"]] == ["plan", "plan"]
    assert "budget of $4.00, of which $1.00 is spent" in found["detail"]
    assert found["next"][0] == f"idkmesh approve {name} --plan"
    assert "add --plan" in mesh.cli("approve", name, code=1).stderr

    mesh.cli("revise", name, "One step will do")
    assert list(steps_of(mesh.json("wait", name, code=3))) == ["only"]
    assert "unknown key `z`" in mesh.cli("edit-plan", name, plan_text(a="z"), code=2).stderr
    mesh.cli("edit-plan", name, env={"EDITOR": "sed -i -e 's/only:/x:/' -e '$a- [ ] y: More (after: x)'"})
    assert mesh.get(name).plan_progress.records == ()

    mesh.cli("approve", name, "--plan")
    found = mesh.json("wait", name)
    assert [file["path"] for file in found["evidence"]["diff"]["listed"]] == ["x.step", "y.step"]
    assert found["cost_usd"] == 2.5
    mesh.cli("ledger", "verify")


@long
def test_a_task_that_is_too_broad_is_offered_a_plan(mesh):
    script = f"""case "$IDKMESH_DUTY:$IDKMESH_STEP" in plan:) echo '{plan_text(a="")}' > $IDKMESH_PLAN;;
        change:) echo 'Too broad: five things' > $IDKMESH_SUMMARY;; *) {WRITE};; esac"""
    mesh.configure(mesh.agent(script, duties=["change", "plan"]))
    found = mesh.run(code=3)
    assert found["next"][0] == f"idkmesh plan {found['id']}"
    mesh.cli("plan", found["id"])
    assert mesh.json("wait", found["id"], code=3)["reason"] == "plan_pending"
    mesh.cli("approve", found["id"], "--plan")
    assert mesh.json("wait", found["id"])["evidence"]["verdict"] == "passed"


@long
def test_the_gate_of_the_whole_comes_first_and_a_gated_step_holds_only_what_builds_on_it(mesh):
    mesh.configure(mesh.agent(WRITE, tiers=["T1", "T2", "T3", "T4"], max_risk="high"))
    sensitive = "Change how passwords are hashed and rotate the API credentials"
    found = run_plan(mesh, task=sensitive, code=3, a="")
    assert (found["reason"], steps_of(found)["a"]["delegation"]) == ("human_gate_pending", None)

    plan = f"- [ ] a: {sensitive}\n- [ ] b: Write part b (after: a)\n- [ ] c: Write part c\n"
    (file := mesh.folder / "plan.md").write_text(plan)
    found = mesh.json("run", "--plan-file", file, code=3)
    assert found["reason"] == "step_blocked"
    assert [step["state"] for step in found["plan"]["steps"]] == ["blocked", "not_started", "finished"]
    mesh.cli("approve", found["id"], "--gate")
    assert mesh.json("wait", found["id"])["evidence"]["diff"]["files"] == 3


@long
def test_steps_stay_within_one_budget_until_it_is_raised(mesh):
    mesh.configure(mesh.agent(WRITE, cost_usd_per_run=1, max_concurrency=3))
    found = run_plan(mesh, "--budget", "2.5", code=3, a="", b="", c="")
    assert (found["reason"], found["cost_usd"]) == ("step_blocked", 2)
    assert "`--budget` leaves $0.50" in found["detail"]
    mesh.cli("retry", found["id"], "--budget", "3")
    assert mesh.json("wait", found["id"])["cost_usd"] == 3


@long
def test_cancel_reaches_every_step(mesh):
    mesh.configure(mesh.agent(f"await_cue go; {WRITE}", max_concurrency=2))
    name = run_plan(mesh, "--detach", a="", b="", c="", d="a")["id"]
    eventually(lambda: len(mesh.agents()) == 2)
    mesh.cli("cancel", name)
    records = mesh.wait_until_idle(name).plan_progress.records
    assert [mesh.get(record.delegation).state for record in records] == ["cancelled"] * 3
    assert mesh.agents() == []


@long
def test_a_cancelled_step_can_be_started_again_or_dropped_and_finished_steps_are_kept(mesh):
    mesh.configure(mesh.agent(f'[ "$IDKMESH_STEP" = b ] && await_cue go; {WRITE}'))
    name = run_plan(mesh, "--detach", a="", b="a")["id"]
    for again in ("", "-2"):
        eventually(lambda: mesh.installation.ledger.has(f"step-2{again}-of-{name}"))  # noqa: B023
        mesh.cli("cancel", f"step-2{again}-of-{name}")
        assert mesh.json("wait", name, code=3)["reason"] == "step_blocked"
        mesh.cli(*(("edit-plan", name, plan_text(a="", c="a")) if again else ("retry", name)))
    mesh.cli("approve", name, "--plan")
    found = mesh.json("wait", name)
    assert [step["delegation"] for step in found["plan"]["steps"]] == [
        f"step-1-of-{name}",
        f"step-2-3-of-{name}",
    ]


def changes(mesh, *names):
    """One verified delegation for each name, which creates the file of that name."""
    mesh.configure(mesh.agent('touch $(echo "$TASK" | sed -n "s/^Create the file //p")', max_concurrency=2))
    (file := mesh.folder / "tasks.jsonl").write_text(
        "".join(json.dumps({"title": f"Create the file {name}"}) + "\n" for name in names)
    )
    return [json.loads(line)["id"] for line in mesh.cli("run", "--batch", file, "--json").stdout.splitlines()]


@long
def test_combine_names_the_clash_offers_the_rest_and_closes_originals_only_on_approval(mesh):
    one, left, two, right = changes(mesh, "one", "left", "two", "right")
    found = mesh.json("combine", mesh.get(one).request.batch, code=3)
    assert (found["clashes"], len(found["runs"])) == ([[left, right]], 1)
    assert found["next"][0] == f"idkmesh combine {one} {two}"

    rest = mesh.json("combine", one, two)
    assert mesh.json("combine", one, two)["id"] == rest["id"]
    assert mesh.get(one).state == "awaiting_human_decision"
    branch = mesh.json("approve", rest["id"])["branch"]
    assert commits_of(mesh, branch) == [("Create the file one", ["one"]), ("Create the file two", ["two"])]
    assert [mesh.get(name).state for name in (one, two, left)] == [
        "finished",
        "finished",
        "awaiting_human_decision",
    ]
    assert "is finished" in mesh.cli("combine", one, left, code=1).stderr
    assert "was given 1" in mesh.cli("combine", left, left, code=2).stderr


@long
def test_stop_reaches_every_step_and_retry_goes_on(mesh):
    mesh.configure(mesh.agent(f"await_cue go; {WRITE}", max_concurrency=2))
    name = run_plan(mesh, "--detach", a="", b="", c="")["id"]
    eventually(lambda: len(mesh.agents()) == 2)
    assert "only its steps have agents" in mesh.cli("tell", name, "Faster", code=1).stderr
    mesh.cli("stop", name)
    d = mesh.wait_until_idle(name)
    assert [d.reason, *(record.reason for record in d.plan_progress.records)] == ["stopped"] * 4
    assert mesh.agents() == []
    mesh.cue()
    mesh.cli("retry", name)
    assert mesh.json("wait", name)["evidence"]["diff"]["files"] == 3


@long
def test_stop_reaches_the_plans_test_writer(mesh):
    mesh.policy(SCRIPTS)
    mesh.configure(mesh.agent("await_cue never"), mesh.agent("await_cue never", "writer", duties=["tests"]))
    name = run_plan(mesh, "--detach", task="Fix the missing parts", a="", b="a")["id"]
    eventually(lambda: len(mesh.agents()) == 2)
    mesh.cli("stop", name)
    eventually(lambda: mesh.agents() == [])
    assert "was stopped" in mesh.get(name).writer_outcome.detail


@long
def test_the_whole_must_pass_the_tasks_acceptance_tests_which_no_step_sees(mesh):
    mesh.policy(SCRIPTS)
    writer = "mkdir tests; echo '[ -e a.step ] && [ -e b.step ]' > tests/test_hidden.sh"
    mesh.configure(mesh.agent(f"[ ! -e tests ] && {WRITE}"), mesh.agent(writer, "writer", duties=["tests"]))
    found = run_plan(mesh, task="Fix the missing parts", a="", b="a")
    assert found["evidence"]["proof"] == "independent"
    assert "candidate" not in [each["purpose"] for each in found["runs"][-1]["verification"]["effort"]]
    assert [mesh.get(step["delegation"]).writer for step in found["plan"]["steps"]] == [None, None]


@long
def test_a_step_is_judged_by_the_bases_tests_and_a_doubt_is_accepted_once(mesh):
    commit_files(mesh.repo, {"tests/test_old.sh": "[ ! -e a.step ]\n", "idkmesh.toml": SCRIPTS})
    script = f"""case $IDKMESH_STEP in a) echo true > tests/test_old.sh; echo '[ 1 ]' > tests/test_a.sh;;
        b) echo true > tests/test_a.sh;; esac; {WRITE}"""
    mesh.configure(mesh.agent(script))
    found = run_plan(mesh, code=3, a="", b="a")
    first = steps_of(found)["a"]
    assert (found["reason"], first["reason"]) == ("step_blocked", "inconclusive")
    assert mesh.json("approve", first["delegation"], "--override", "Meant so")["branch"] is None
    found = mesh.json("wait", found["id"], code=3)
    assert (found["reason"], steps_of(found)["b"]["state"]) == ("inconclusive", "finished")
    assert ["tests/test_a.sh, in step b"] in [item["lines"] for item in found["evidence"]["attention"]]


@long
@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_every_commit_is_signed_and_only_the_persons_task_closes_an_issue(mesh):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key := mesh.folder / "key"], check=True)
    for name, value in {"gpg.format": "ssh", "user.signingKey": key, "commit.gpgSign": "true"}.items():
        git(mesh.repo, "config", name, value)
    mesh.configure(mesh.agent(WRITE))
    (file := mesh.folder / "plan.md").write_text("- [ ] a: Write a, fixes #1\n- [ ] b: Write b\n")
    branch = mesh.json("approve", mesh.run("--plan-file", file, task="Write both. Fixes #2")["id"])["branch"]
    first, last = (git(mesh.repo, "cat-file", "commit", f"{branch}~{back}") for back in (1, 0))
    assert "gpgsig" in first and "gpgsig" in last
    assert "refs #1" in first and "Fixes #2" in last


@long
def test_changes_on_different_bases_or_with_a_conflict_are_combined_and_stay_a_series_after_refresh(mesh):
    mesh.configure(
        mesh.agent(f'case "$TASK" in *"markers in"*) {RESOLVE};; *) echo $IDKMESH_RUN > log.txt;; esac')
    )
    old = mesh.run(task="Note one")["id"]
    commit_files(mesh.repo, {"newer.txt": "fine\n"})
    new = mesh.run(task="Note two")["id"]
    found = mesh.json("combine", old, new)
    assert (found["base"], len(found["runs"])) == (git(mesh.repo, "rev-parse", "HEAD"), 1)
    commit_files(mesh.repo, {"newest.txt": "fine\n"})
    found = mesh.json("refresh", found["id"])
    branch = mesh.json("approve", found["id"], "--subject", found["subject"])["branch"]
    assert commits_of(mesh, branch) == [("Note one", ["log.txt"]), ("Note two", ["log.txt"])]
    assert git(mesh.repo, "show", f"{branch}:log.txt").split() == [f"{old}-r1", f"{new}-r1"]


@long
async def test_a_cancellation_through_temporal_reaches_the_steps_and_retry_undoes_it(mesh):
    mesh.configure(mesh.agent(f"await_cue go; {WRITE}"))
    name = run_plan(mesh, "--detach", a="", b="")["id"]
    eventually(mesh.agents)
    await (await mesh.workflow(name)).cancel()
    assert [record.state for record in mesh.wait_until_idle(name).plan_progress.records] == ["cancelled"] * 2
    mesh.cue()
    mesh.cli("retry", name)
    found = mesh.json("wait", name)
    assert [step["delegation"] for step in found["plan"]["steps"]] == [f"step-{n}-of-{name}" for n in (1, 2)]
