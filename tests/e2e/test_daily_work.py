"""A person's own edits, moving bases, batches, races and the review queue."""

import json
import subprocess

from idkmesh.service.delegations.groups import racers_of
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


def test_a_person_finishes_a_candidate_by_hand_and_no_agent_runs(warm):
    warm.configure(warm.agent("echo nearly > value.txt; echo mine > agent.txt"))
    warm.policy(CHECK + "[limits]\nmax_attempts = 1")
    name, tree = warm.run(code=3)["id"], warm.folder / "by hand"
    warm.cli("checkout", name, tree)
    (tree / "value.txt").write_text("still not\n")
    assert "uncommitted" in warm.cli("submit", name, cwd=tree, code=2).stderr
    assert warm.json("submit", name, "--include-dirty", cwd=tree, code=3)["reason"] == "verification_failed"

    mine = commit_files(tree, {"value.txt": "right\n"})
    d = warm.json("submit", name, mine)
    assert [run["connection"] for run in d["runs"]] == ["small", "(submitted)", "(submitted)"]
    branch = warm.json("approve", name, "--subject", d["subject"])["branch"]
    assert git(warm.repo, "rev-parse", branch) == mine
    assert git(warm.repo, "show", f"{branch}:agent.txt") == "mine"


def test_a_checkpoint_can_be_checked_out(warm):
    warm.configure(warm.agent("echo half > half.txt; await_cue never"))
    name = warm.start()
    warm.working(name)
    warm.cli("cancel", name)
    warm.at_rest(name)
    warm.cli("checkout", name, warm.folder / "half")
    assert (warm.folder / "half" / "half.txt").read_text() == "half\n"


def test_refresh_calls_an_agent_only_on_a_conflict(warm):
    warm.configure(warm.agent(f"grep -q '<<<<<<<' value.txt && touch resolved.txt; {FIX}"))
    name = warm.run()["id"]
    assert "already" in warm.cli("refresh", name).stderr
    moved = commit_files(warm.repo, {"other.txt": "new\n"})
    d = warm.json("refresh", name)
    assert (d["base"], [run["connection"] for run in d["runs"]]) == (moved, ["small", "(submitted)"])

    moved = commit_files(warm.repo, {"value.txt": "conflicting\n"})
    d = warm.json("refresh", name)
    assert [run["connection"] for run in d["runs"]] == ["small", "(submitted)", "small"]
    branch = warm.json("approve", name, "--subject", d["subject"])["branch"]
    assert git(warm.repo, "rev-parse", f"{branch}^") == moved
    assert git(warm.repo, "diff", "--name-only", "HEAD", branch).split() == ["resolved.txt", "value.txt"]


def test_a_task_builds_on_anothers_approved_result(warm):
    warm.configure(
        warm.agent(
            f'case "$TASK" in *copy*) git log -1 && cp value.txt copy.txt;; *) {FIX};; esac',
            max_concurrency=1,
        )
    )
    first = warm.run()["id"]
    second = warm.start("--after", first, task="Add a copy")
    assert warm.until(second, lambda d: d.admission).admission.hold
    doomed = warm.run("--again")["id"]
    orphan = warm.start("--after", doomed, task="Add a copy")
    warm.cli("reject", doomed)
    assert warm.at_rest(orphan).reason == "predecessor_closed"
    under = warm.json("approve", first)["branch"]
    warm.cli("wait", second)
    assert "already" in warm.cli("refresh", second).stderr
    commit_files(warm.repo, {"other.txt": "the base moved\n"})
    assert "not merged yet" in warm.cli("refresh", second, code=1).stderr
    branch = warm.json("approve", second)["branch"]
    assert git(warm.repo, "rev-parse", f"{branch}^") == git(warm.repo, "rev-parse", under)
    assert git(warm.repo, "show", f"{branch}:copy.txt") == "right"


def test_the_first_verified_racer_wins_and_the_others_are_cancelled(warm):
    quick_but_wrong = warm.agent("echo nearly > value.txt", "a")
    warm.configure(
        quick_but_wrong,
        warm.agent(f"sleep 1; {FIX}", "b"),
        warm.agent("await_cue never", "c"),
        warm.agent(FIX, "d", family="b"),
    )
    assert "different families" in warm.cli("run", TASK, "--race", "4", code=2).stderr
    d = warm.run("--race", "3")
    assert (d["runs"][0]["connection"], d["state"]) == ("b", "awaiting_human_decision")
    # A blocked racer is already idle, so the command returns without waiting for its cancellation.
    racers = {
        each.request.connection: each for each in racers_of(warm.installation.ledger, warm.get(d["id"]))
    }
    warm.until(racers["a"].id, lambda d: not d.is_open)
    states = [row["state"] for row in warm.installation.ledger.summaries(group=d["group"])]
    assert sorted(states) == ["awaiting_human_decision", "cancelled", "cancelled"]
    assert warm.agents() == []
    assert warm.run("--race", "3")["id"] == d["id"]


def test_approving_an_unverified_racer_stops_its_rivals_whatever_the_roles_say(warm):
    warm.configure(warm.agent("echo nearly > value.txt", "a"), warm.agent("await_cue never", "b"))
    warm.policy(CHECK + '[limits]\nmax_attempts = 1\n[roles]\ndispatcher = ["owner"]')
    first = warm.get(warm.start("--race", "2"))
    racers = {each.request.connection: each.id for each in racers_of(warm.installation.ledger, first)}
    warm.at_rest(racers["a"])
    warm.working(racers["b"])
    warm.cli("approve", racers["a"], "--override", "Near enough")
    assert warm.at_rest(racers["b"]).state == "cancelled"
    assert warm.get(racers["a"]).won_race and warm.agents() == []


def test_retries_after_a_budget_increase_respect_the_review_cap(warm):
    first_fails = f'case "$TASK" in *"note 0"*earlier*) ;; *"note 0"*) exit 1;; esac; {FIX}'
    warm.configure(warm.agent(first_fails, cost_usd_per_run=1, max_concurrency=1))
    batch = ("run", "--batch", batch_file(warm, 2), "--json")
    warm.cli(*batch, "--budget", "2", code=3)
    retried, verified = lines_of(warm.cli(*batch, "--budget", "9", "--max-unreviewed", "1", code=3))
    assert (retried["state"], len(retried["runs"])) == ("queued", 1)
    warm.cli("reject", verified["id"])
    assert warm.at_rest(retried["id"]).state == "awaiting_human_decision"


def test_a_batch_keeps_one_budget_and_tries_every_task_before_any_retry(warm):
    first_fails = f'case "$TASK" in *"note 0"*earlier*) ;; *"note 0"*) exit 1;; esac; {FIX}'
    warm.configure(warm.agent(first_fails, cost_usd_per_run=1, max_concurrency=1))
    batch = batch_file(warm, 3)
    done = lines_of(warm.cli("run", "--batch", batch, "--budget", "3", "--json", code=3))
    assert [(d["reason"], d["cost_usd"]) for d in done] == [
        ("project_spend_exceeded", 1),
        (None, 1),
        (None, 1),
    ]

    commit_files(warm.repo, {"other.txt": "the base moved\n"})
    assert "Spent $3.00 of $3.00" in warm.cli("run", "--batch", batch_file(warm, 4), code=3).stdout
    batch = batch_file(warm, 3)
    again = lines_of(warm.cli("run", "--batch", batch, "--budget", "4", "--json"))
    assert [(d["id"], d["cost_usd"]) for d in again] == [
        (d["id"], cost) for d, cost in zip(done, (2, 1, 1), strict=True)
    ]


def test_a_metered_batch_runs_side_by_side_and_stops_within_its_budget(warm):
    with ModelServer() as server:
        agent = warm.agent(f"{ASK} await_cue go; ask; {FIX}", model="llm", max_concurrency=3)
        warm.configure(agent, model_table(warm, server, "openai-compatible"))
        batch = batch_file(warm, 10)
        warm.cli("run", "--batch", batch, "--budget", "0.08", "--detach")
        eventually(lambda: len(warm.agents()) == 3)
        warm.cue()
        done = lines_of(warm.cli("run", "--batch", batch, "--json", code=3))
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
    states = sorted(mesh.at_rest(d["id"]).state for d in done)
    assert states == ["approved", "awaiting_human_decision", "awaiting_human_decision", "rejected"]


def test_a_task_that_joins_a_batch_behind_a_waiting_retry_is_started(warm):
    warm.configure(warm.agent(f'case "$TASK" in *"note 0"*) await_cue go; exit 1;; esac; {FIX}'))
    ledger = warm.installation.ledger

    def grown_to(count):
        warm.cli("run", "--batch", batch_file(warm, count), "--max-unreviewed", "1", "--detach")
        return warm.until(ledger.ids()[-1], lambda d: d.admission).id

    failing = warm.working(grown_to(1)).id
    verified = grown_to(2)
    warm.cue()
    warm.at_rest(verified)
    warm.until(failing, lambda d: d.admission.hold)
    late = grown_to(3)
    warm.cli("approve", verified)
    assert warm.at_rest(late).state == "awaiting_human_decision"


def test_ids_complete_in_a_shell(warm):
    warm.configure(warm.agent(FIX))
    name = warm.start()
    words = {
        "_IDKMESH_COMPLETE": "complete_bash",
        "COMP_WORDS": f"idkmesh show {name[:-1]}",
        "COMP_CWORD": "2",
    }
    assert warm.cli(env=words).stdout.split() == [name]
