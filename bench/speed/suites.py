"""`idkmesh run` on third-party suites of 20 s or more, with a scripted agent that takes 10 s."""

import itertools
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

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


def _by_hand(suite, checkout, env):
    """The time of one run of the suite in a fresh checkout, outside idkmesh."""
    options = {"shell": True, "cwd": checkout, "env": env, "check": True, "capture_output": True}
    subprocess.run(suite.setup or ":", **options)
    return timed(subprocess.run, suite.check, **options)


def _rows(suite, clone, folder):
    # The home has the user's settings for package indexes. The only agent is the scripted one.
    with installation(folder, HOME=os.environ["HOME"]) as mesh:
        mesh.repo = _checkout(suite, clone, folder / "repo")
        one = _by_hand(suite, _checkout(suite, clone, folder / "by-hand"), mesh.env)
        name = suite.name + f" (under {SLOW_SECONDS} s on this machine)" * (one < SLOW_SECONDS)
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
            printed = []
            took = timed(
                lambda: printed.append(mesh.run("--connection", "small", task=f"Fix fault {task}", code=None))
            )
            verdicts = [
                run.verification and run.verification.verdict for run in mesh.get(printed[0]["id"]).runs
            ]
            assert verdicts == ["failed"] * (len(attempts) - 1) + [expected], (verdicts, printed)
            return took - AGENT_SECONDS * len(attempts)

        mesh.policy(suite.policy(1, 1))
        mesh.cli("up")
        subprocess.run(
            [sys.executable, "-m", "idkmesh", "check"],
            cwd=mesh.repo,
            env=mesh.env,
            check=True,
            capture_output=True,
        )
        right, (wrong, also_wrong) = suite.right, suite.breaking
        ours = AGENT_SECONDS + verdict_time([right], new_base=True)
        yield row(
            f"{name}: task to verdict on a new base", ours, "the agent and one suite", AGENT_SECONDS + one
        )
        ours = verdict_time([right], shards=2, new_base=True)
        yield row(f"{name}: the same with 2 shards, the suite's part", ours, "one suite", one)
        ours = verdict_time([wrong], expected="failed")
        yield row(f"{name}: verdict on a fix that breaks a test", ours, "one suite", one)
        ours = verdict_time([right, suite.test])
        yield row(f"{name}: a fix that edits an old test", ours, "one suite", one)
        ours = verdict_time([also_wrong], [right], shards=2)
        yield row(
            f"{name}: a wrong fix and a right one, with shards, the suites' part", ours, "two suites", 2 * one
        )
