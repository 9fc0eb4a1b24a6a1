"""A person's own edits, moving bases, batches, races and the review queue."""

import json
import subprocess

from idkmesh.service.delegations.groups import racers_of
from idkmesh.store.summaries import summaries
from tests.support.mesh import CHECK, FIX, TASK, eventually
from tests.support.model_server import ModelServer
from tests.support.models import ASK, model_table
from tests.support.repos import commit_files, git

OWN_FILE = "echo done > $IDKMESH_RUN.txt"


def batch_file(mesh, count):
    file = mesh.folder / "tasks.jsonl"
    file.write_text("".join(json.dumps({"title": f"Add note {number}"}) + "\n" for number in range(count)))
    return file


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_person_finishes_a_candidate_by_hand_and_no_agent_runs(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("echo nearly > value.txt; echo mine > agent.txt"))
    shared_mesh.policy(CHECK + "[limits]\nmax_attempts = 1")
    name, tree = shared_mesh.run(code=3)["id"], shared_mesh.folder / "by hand"
    shared_mesh.cli("checkout", name, tree)
    (tree / "value.txt").write_text("still not\n")
    assert "uncommitted" in shared_mesh.cli("submit", name, cwd=tree, code=2).stderr
    assert (
        shared_mesh.json("submit", name, "--include-dirty", cwd=tree, code=3)["reason"]
        == "verification_failed"
    )

    mine = commit_files(tree, {"value.txt": "right\n"})
    d = shared_mesh.json("submit", name, mine)
    assert [run["connection"] for run in d["runs"]] == ["small", "(submitted)", "(submitted)"]
    branch = shared_mesh.json("approve", name, "--subject", d["subject"])["branch"]
    assert git(shared_mesh.repo, "rev-parse", branch) == mine
    assert git(shared_mesh.repo, "show", f"{branch}:agent.txt") == "mine"


def test_a_checkpoint_can_be_checked_out(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("echo half > half.txt; await_cue never"))
    name = shared_mesh.start()
    shared_mesh.working(name)
    shared_mesh.cli("cancel", name)
    shared_mesh.wait_until_idle(name)
    shared_mesh.cli("checkout", name, shared_mesh.folder / "half")
    assert (shared_mesh.folder / "half" / "half.txt").read_text() == "half\n"


def test_refresh_calls_an_agent_only_on_a_conflict(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"grep -q '<<<<<<<' value.txt && touch resolved.txt; {FIX}"))
    name = shared_mesh.run()["id"]
    assert "already" in shared_mesh.cli("refresh", name).stderr
    moved = commit_files(shared_mesh.repo, {"other.txt": "new\n"})
    d = shared_mesh.json("refresh", name)
    assert (d["base"], [run["connection"] for run in d["runs"]]) == (moved, ["small", "(submitted)"])

    moved = commit_files(shared_mesh.repo, {"value.txt": "conflicting\n"})
    d = shared_mesh.json("refresh", name)
    assert [run["connection"] for run in d["runs"]] == ["small", "(submitted)", "small"]
    branch = shared_mesh.json("approve", name, "--subject", d["subject"])["branch"]
    assert git(shared_mesh.repo, "rev-parse", f"{branch}^") == moved
    assert git(shared_mesh.repo, "diff", "--name-only", "HEAD", branch).split() == [
        "resolved.txt",
        "value.txt",
    ]


def test_a_task_builds_on_anothers_approved_result(shared_mesh):
    shared_mesh.configure(
        shared_mesh.agent(
            f'case "$TASK" in *copy*) git log -1 && cp value.txt copy.txt;; *) {FIX};; esac',
            max_concurrency=1,
        )
    )
    first = shared_mesh.run()["id"]
    second = shared_mesh.start("--after", first, task="Add a copy")
    assert shared_mesh.until(second, lambda d: d.admission).admission.hold
    doomed = shared_mesh.run("--again")["id"]
    orphan = shared_mesh.start("--after", doomed, task="Add a copy")
    shared_mesh.cli("reject", doomed)
    assert shared_mesh.wait_until_idle(orphan).reason == "predecessor_closed"
    under = shared_mesh.json("approve", first)["branch"]
    shared_mesh.cli("wait", second)
    assert "already" in shared_mesh.cli("refresh", second).stderr
    commit_files(shared_mesh.repo, {"other.txt": "the base moved\n"})
    assert "not merged yet" in shared_mesh.cli("refresh", second, code=1).stderr
    branch = shared_mesh.json("approve", second)["branch"]
    assert git(shared_mesh.repo, "rev-parse", f"{branch}^") == git(shared_mesh.repo, "rev-parse", under)
    assert git(shared_mesh.repo, "show", f"{branch}:copy.txt") == "right"


def test_the_first_verified_racer_wins_and_the_others_are_cancelled(shared_mesh):
    quick_but_wrong = shared_mesh.agent("echo nearly > value.txt", "a")
    shared_mesh.configure(
        quick_but_wrong,
        shared_mesh.agent(f"sleep 1; {FIX}", "b"),
        shared_mesh.agent("await_cue never", "c"),
        shared_mesh.agent(FIX, "d", family="b"),
    )
    assert "different families" in shared_mesh.cli("run", TASK, "--race", "4", code=2).stderr
    d = shared_mesh.run("--race", "3")
    assert (d["runs"][0]["connection"], d["state"]) == ("b", "awaiting_human_decision")
    # A blocked racer is already idle, so the command returns without waiting for its cancellation.
    racers = {
        each.request.connection: each
        for each in racers_of(shared_mesh.installation.ledger, shared_mesh.get(d["id"]))
    }
    shared_mesh.until(racers["a"].id, lambda d: not d.is_open)
    states = [row["state"] for row in summaries(shared_mesh.installation.ledger.database, group=d["group"])]
    assert sorted(states) == ["awaiting_human_decision", "cancelled", "cancelled"]
    assert shared_mesh.agents() == []
    assert shared_mesh.run("--race", "3")["id"] == d["id"]


def test_approving_an_unverified_racer_stops_its_rivals_whatever_the_roles_say(shared_mesh):
    shared_mesh.configure(
        shared_mesh.agent("echo nearly > value.txt", "a"), shared_mesh.agent("await_cue never", "b")
    )
    shared_mesh.policy(CHECK + '[limits]\nmax_attempts = 1\n[roles]\ndispatcher = ["owner"]')
    first = shared_mesh.get(shared_mesh.start("--race", "2"))
    racers = {each.request.connection: each.id for each in racers_of(shared_mesh.installation.ledger, first)}
    shared_mesh.wait_until_idle(racers["a"])
    shared_mesh.working(racers["b"])
    shared_mesh.cli("approve", racers["a"], "--override", "Near enough")
    assert shared_mesh.wait_until_idle(racers["b"]).state == "cancelled"
    assert shared_mesh.get(racers["a"]).won_race and shared_mesh.agents() == []


def test_retries_after_a_budget_increase_respect_the_review_cap(shared_mesh):
    first_fails = f'case "$TASK" in *"note 0"*earlier*) ;; *"note 0"*) exit 1;; esac; {FIX}'
    shared_mesh.configure(shared_mesh.agent(first_fails, cost_usd_per_run=1, max_concurrency=1))
    batch = ("run", "--batch", batch_file(shared_mesh, 2), "--json")
    shared_mesh.cli(*batch, "--budget", "2", code=3)
    retried, verified = lines_of(shared_mesh.cli(*batch, "--budget", "9", "--max-unreviewed", "1", code=3))
    assert (retried["state"], len(retried["runs"])) == ("queued", 1)
    shared_mesh.cli("reject", verified["id"])
    assert shared_mesh.wait_until_idle(retried["id"]).state == "awaiting_human_decision"


def test_a_batch_keeps_one_budget_and_tries_every_task_before_any_retry(shared_mesh):
    first_fails = f'case "$TASK" in *"note 0"*earlier*) ;; *"note 0"*) exit 1;; esac; {FIX}'
    shared_mesh.configure(shared_mesh.agent(first_fails, cost_usd_per_run=1, max_concurrency=1))
    batch = batch_file(shared_mesh, 3)
    done = lines_of(shared_mesh.cli("run", "--batch", batch, "--budget", "3", "--json", code=3))
    assert [(d["reason"], d["cost_usd"]) for d in done] == [
        ("project_spend_exceeded", 1),
        (None, 1),
        (None, 1),
    ]

    commit_files(shared_mesh.repo, {"other.txt": "the base moved\n"})
    assert (
        "Spent $3.00 of $3.00" in shared_mesh.cli("run", "--batch", batch_file(shared_mesh, 4), code=3).stdout
    )
    batch = batch_file(shared_mesh, 3)
    again = lines_of(shared_mesh.cli("run", "--batch", batch, "--budget", "4", "--json"))
    assert [(d["id"], d["cost_usd"]) for d in again] == [
        (d["id"], cost) for d, cost in zip(done, (2, 1, 1), strict=True)
    ]


def test_a_metered_batch_runs_side_by_side_and_stops_within_its_budget(shared_mesh):
    with ModelServer() as server:
        agent = shared_mesh.agent(f"{ASK} await_cue go; ask; {FIX}", model="llm", max_concurrency=3)
        shared_mesh.configure(agent, model_table(shared_mesh, server, "openai-compatible"))
        batch = batch_file(shared_mesh, 10)
        shared_mesh.cli("run", "--batch", batch, "--budget", "0.08", "--detach")
        eventually(lambda: len(shared_mesh.agents()) == 3)
        shared_mesh.cue()
        done = lines_of(shared_mesh.cli("run", "--batch", batch, "--json", code=3))
    assert (len(server.turns), round(sum(d["cost_usd"] for d in done), 6)) == (8, 0.08)
    assert {d["reason"] for d in done} == {None, "project_spend_exceeded"}


def test_unreviewed_candidates_pause_a_batch_and_review_moves_it_on(mesh):
    mesh.configure(mesh.agent(f"{FIX}; {OWN_FILE}"))
    done = lines_of(
        mesh.cli("run", "--batch", batch_file(mesh, 4), "--max-unreviewed", "2", "--json", code=3)
    )
    assert sorted(d["state"] for d in done) == ["awaiting_human_decision"] * 2 + ["queued"] * 2
    assert mesh.run()["state"] == "awaiting_human_decision"
    mesh.run(task="Rotate the production signing keys", code=3)
    wanted = [row["wanted"] for row in mesh.json("list", "--needs-me")]
    assert wanted == ["Approve, revise or reject"] * 3 + ["Open a gate"]

    review = mesh.spawn("review", stdin=subprocess.PIPE)
    shown = review.communicate("x\na\nr\ns\nq\n")[0]
    assert "+right" in shown and "PASSED" in shown and "decided on 2 of 4" in shown and "\x1b" not in shown
    states = sorted(mesh.wait_until_idle(d["id"]).state for d in done)
    assert states == ["approved", "awaiting_human_decision", "awaiting_human_decision", "rejected"]


def test_a_task_that_joins_a_batch_behind_a_waiting_retry_is_started(shared_mesh):
    shared_mesh.configure(
        shared_mesh.agent(f'case "$TASK" in *"note 0"*) await_cue go; exit 1;; esac; {FIX}')
    )
    ledger = shared_mesh.installation.ledger

    def grown_to(count):
        shared_mesh.cli("run", "--batch", batch_file(shared_mesh, count), "--max-unreviewed", "1", "--detach")
        return shared_mesh.until(ledger.ids()[-1], lambda d: d.admission).id

    failing = shared_mesh.working(grown_to(1)).id
    verified = grown_to(2)
    shared_mesh.cue()
    shared_mesh.wait_until_idle(verified)
    shared_mesh.until(failing, lambda d: d.admission.hold)
    late = grown_to(3)
    shared_mesh.cli("approve", verified)
    assert shared_mesh.wait_until_idle(late).state == "awaiting_human_decision"


def test_ids_complete_in_a_shell(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.start()
    words = {
        "_IDKMESH_COMPLETE": "complete_bash",
        "COMP_WORDS": f"idkmesh show {name[:-1]}",
        "COMP_CWORD": "2",
    }
    assert shared_mesh.cli(env=words).stdout.split() == [name]
