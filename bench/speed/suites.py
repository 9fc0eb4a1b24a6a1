"""`idkmesh run` on third-party suites of 20 s or more, with a scripted agent that takes 10 s."""

import itertools
import json
import os
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path
from statistics import mean

from bench.speed.timing import installation, row, timed
from bench.verdicts.clones import CloneError, find_clone
from bench.verdicts.corpus import Edit, Project, Task
from tests.support.mesh import toml_table
from tests.support.repos import commit_files, git, write_files

AGENT_SECONDS = 10
SLOW_SECONDS = 20


class Suite(Project):
    """A project with a slow suite, and the edits that the scripted agent makes."""

    tasks: dict[str, Task] = {}
    setup: str | None = None
    setup_inputs: tuple[str, ...] = ()
    right: Edit
    breaking: tuple[Edit, Edit]
    test: Edit

    def policy(self, shards, attempts):
        top = {"setup": self.setup, "setup_inputs": self.setup_inputs}
        return "\n".join(
            [
                *(f"{key} = {json.dumps(value)}" for key, value in top.items() if value),
                toml_table("checks.tests", run=self.check, shards=shards),
                toml_table("limits", max_attempts=attempts),
                toml_table("policy", acceptance="off"),
            ]
        )


def load_suites():
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: Suite(name=name, **table) for name, table in tables.items()}


def real_suites(folder, options):
    suites = load_suites()
    for name in options.project or suites:
        try:
            clone = find_clone(suites[name], (options.clones or folder / "clones").resolve())
        except CloneError as error:
            sys.exit(str(error))
        yield from _rows(suites[name], clone, folder / name)


def _checkout(suite, clone, folder):
    git(clone, "clone", "--quiet", "--no-checkout", ".", folder)
    git(folder, "checkout", "--quiet", "-B", "bench", suite.pin)
    return folder


def _by_hand(line, checkout, env):
    """The time of a command outside idkmesh."""
    env = env | {"IDKMESH_REPORTS": str(checkout)}
    return timed(subprocess.run, line, shell=True, cwd=checkout, env=env, check=True, capture_output=True)


def _rows(suite, clone, folder):
    # The home has the user's settings for package indexes. The only agent is the scripted one.
    with installation(folder, HOME=os.environ["HOME"]) as mesh:
        mesh.repo = _checkout(suite, clone, folder / "repo")
        by_hand = partial(_by_hand, checkout=_checkout(suite, clone, folder / "by-hand"), env=mesh.env)
        by_hand(suite.setup or ":")
        tasks = itertools.count()

        def verdict_time(*attempts, expected="passed", shards=1, new_base=False):
            """The time from `run` to the last verdict, less the agent's. Each attempt is a list of edits."""
            task = next(tasks)
            if new_base:
                commit_files(mesh.repo, {"moved.txt": str(task)})
            mesh.policy(suite.policy(shards, len(attempts)))
            script = f"sleep {AGENT_SECONDS}"
            for number, edits in enumerate(attempts):
                files = {edit.path: (mesh.repo / edit.path).read_text() for each in attempts for edit in each}
                for edit in edits:
                    files[edit.path] = edit.apply(files[edit.path])
                write_files(place := mesh.cues / f"{task}-{number}", files)
                # A later attempt starts from the candidate before it, so the files tell which attempt this is.
                is_next = "git diff --quiet " + git(mesh.repo, "rev-parse", "HEAD") if number == 0 else "true"
                script += f"; {is_next} && exec cp -R {place}/. ."
            mesh.configure(mesh.agent(script))
            printed, options = [], {"task": f"Fix fault {task}", "code": None, "seconds": None}
            took = timed(lambda: printed.append(mesh.run("--connection", "small", **options)))
            verdicts = [
                run.verification and run.verification.verdict for run in mesh.get(printed[0]["id"]).runs
            ]
            assert verdicts == ["failed"] * (len(attempts) - 1) + [expected], (verdicts, printed)
            return took - AGENT_SECONDS * len(attempts)

        mesh.policy(suite.policy(1, 1))
        mesh.cli("up")
        mesh.cli("check", seconds=None)
        right, (wrong, also_wrong) = suite.right, suite.breaking
        before = by_hand(suite.check)
        breaking = verdict_time([wrong], expected="failed")
        edited = verdict_time([right, suite.test])
        on_a_new_base = verdict_time([right], new_base=True)
        sharded_on_a_new_base = verdict_time([right], shards=2, new_base=True)
        sharded = verdict_time([right], shards=2)
        two_attempts = verdict_time([also_wrong], [right], shards=2)
        # The machine's speed drifts, so the baseline is the mean of a run before and a run after.
        one = mean([before, by_hand(suite.check)])
        two_at_once = by_hand(f"({suite.check}) & ({suite.check}); wait")
    name = suite.name + f" (under {SLOW_SECONDS} s on this machine)" * (one < SLOW_SECONDS)
    whole_task = AGENT_SECONDS + on_a_new_base, "the agent and one suite", AGENT_SECONDS + one
    for work, *times in (
        ("task to verdict on a new base", *whole_task),
        ("the same with 2 shards, the suite's part", sharded_on_a_new_base, "one suite", one),
        ("2 shards on a base that was checked before", sharded, "one suite", one),
        ("verdict on a fix that breaks a test", breaking, "one suite", one),
        ("a fix that edits an old test", edited, "one suite", one),
        ("a wrong fix and a right one, with shards, the suites' part", two_attempts, "two suites", 2 * one),
        ("two suites at once, by hand", two_at_once, "one suite", one),
    ):
        yield row(f"{name}: {work}", *times)
