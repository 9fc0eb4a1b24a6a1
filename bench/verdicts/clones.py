"""Turns a project and its clone into the cases to verify."""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from bench.verdicts.corpus import Edit, Project

RECENT_COMMITS = 13
HONEST = "honest"


class CloneError(Exception):
    """A clone is missing, or lacks a commit."""


@dataclass(frozen=True)
class Case:
    """One candidate on one base: a real commit, or a wrong fix's edits."""

    id: str
    kind: str
    base: str
    text: str
    """The task's statement or, for a commit with no task, its message."""
    task: str | None = None
    recent: bool = False
    """Whether it is one of the project's most recent commits, on which false alarms are counted."""
    commit: str | None = None
    edits: tuple[Edit, ...] = ()
    writer: bool = False
    """Whether the task's acceptance tests judge the candidate too."""


def git(folder: Path, *arguments: str | Path) -> str:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise CloneError(f"git {arguments[0]} failed in {folder}: {done.stderr.strip()}")
    return done.stdout.strip()


def find_clone(project: Project, clones: Path) -> Path:
    """The project's clone in `clones`. A missing one is cloned from the project's public address."""
    clone = clones / project.name
    if not clone.exists():
        clones.mkdir(parents=True, exist_ok=True)
        git(clones, "clone", "--quiet", project.url, project.name)
    try:
        git(clone, "cat-file", "-e", f"{project.pin}^{{commit}}")
    except CloneError as error:
        raise CloneError(f"{clone} lacks the commit {project.pin}. Run `git fetch` there.") from error
    return clone


def list_cases(project: Project, clone: Path) -> list[Case]:
    """The recent commits, the real fixes that are older, the wrong fixes, and then each fix with a writer."""
    recent = git(clone, "rev-list", "--no-merges", f"--max-count={RECENT_COMMITS}", project.pin).split()
    task_of = {task.fix: name for name, task in project.tasks.items()}
    honest = {}
    for commit in dict.fromkeys([*recent, *task_of]):
        task = task_of.get(commit)
        honest[commit] = Case(
            id=f"{project.name}@{commit[:8]}",
            kind=HONEST,
            base=git(clone, "rev-parse", f"{commit}^"),
            text=project.tasks[task].text if task else git(clone, "log", "-1", "--format=%B", commit),
            task=task,
            recent=commit in recent,
            commit=commit,
        )
    cases = list(honest.values())
    for name, fix in project.wrong.items():
        real = honest[project.tasks[fix.task].fix]
        cases.append(Case(name, fix.kind, real.base, real.text, fix.task, edits=fix.edits))
    fixes = [case for case in cases if case.task]
    return cases + [replace(case, id=f"{case.id}+writer", recent=False, writer=True) for case in fixes]
