"""Finds the projects in a repository, and joins their plans into one proposal."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from idkmesh.service.onboarding import go, make, node, python, rust
from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.plan import Context, ProjectPlan, in_folder, pattern_for, project_folders

MAX_PROJECTS = 20


@dataclass(frozen=True)
class Ecosystem:
    """A language's rules: the files that mark a project, and the function that plans its commands."""

    name: str
    manifests: tuple[str, ...]
    plan: Callable[[Files, Context], ProjectPlan]
    needs_manifest: bool = True


ECOSYSTEMS = (
    Ecosystem("python", python.PROJECT_MARKERS, python.plan, needs_manifest=False),
    Ecosystem("node", ("package.json",), node.plan),
    Ecosystem("rust", ("Cargo.toml",), rust.plan),
    Ecosystem("go", ("go.mod",), go.plan),
)


@dataclass(frozen=True)
class ProposedCheck:
    """A check to write to idkmesh.toml. `about` becomes its comment."""

    name: str
    run: str
    about: str


@dataclass(frozen=True)
class Proposal:
    """The setup, build and checks that `init` proposes for a whole repository."""

    projects: tuple[str, ...]
    setup: str
    setup_inputs: tuple[str, ...]
    build: str
    checks: tuple[ProposedCheck, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Project:
    ecosystem: str
    folder: str
    plan: ProjectPlan


def detect(files: Files, context: Context) -> Proposal:
    found = [project for ecosystem in ECOSYSTEMS for project in _projects(ecosystem, files, context)]
    tested = [project for project in found if project.plan.checks]
    projects = (tested or _without_tests(found, files))[:MAX_PROJECTS]
    notes = [f"{path} could not be read, so it was left out." for path in sorted(files.unreadable)]
    if len(tested) > MAX_PROJECTS:
        notes.append(f"Only the first {MAX_PROJECTS} projects have a check. Add the others by hand.")
    needed = dict.fromkeys(program for project in projects for program in project.plan.programs)
    notes += [f"`{name}` is not on PATH. Install it." for name in needed if not context.has(name)]
    return Proposal(
        projects=tuple(each.plan.kind + (f" in {each.folder}" if each.folder else "") for each in projects),
        setup=_joined((project.folder, project.plan.setup) for project in projects),
        setup_inputs=tuple(dict.fromkeys(_inputs(projects))),
        build=_joined((project.folder, project.plan.build) for project in projects),
        checks=tuple(_checks(projects)),
        notes=tuple(notes),
    )


def _projects(ecosystem: Ecosystem, files: Files, context: Context) -> Iterator[_Project]:
    folders = project_folders(files, *ecosystem.manifests)
    covered: set[str] = set()
    for folder in dict.fromkeys(folders if ecosystem.needs_manifest else ["", *folders]):
        if folder not in covered:
            plan = ecosystem.plan(files.under(folder), context)
            covered.update(posixpath.join(folder, inner) for inner in plan.covers)
            if plan.checks or folder in folders:
                yield _Project(ecosystem.name, folder, plan)


def _without_tests(found: Sequence[_Project], files: Files) -> list[_Project]:
    """The projects to propose when no known runner has tests: the top-level ones, and `make test` if it exists."""
    at_the_top = [project for project in found if not project.folder]
    fallback = make.plan(files, in_virtualenv=any(each.ecosystem == "python" for each in at_the_top))
    return [*at_the_top, _Project("make", "", fallback)] if fallback else at_the_top


def _joined(parts: Iterable[tuple[str, Sequence[str]]]) -> str:
    lines = [(folder, in_folder(folder, " && ".join(steps))) for folder, steps in parts if steps]
    return " && ".join(f"({line})" if folder and len(lines) > 1 else line for folder, line in lines)


def _inputs(projects: Iterable[_Project]) -> Iterator[str]:
    for project in projects:
        for pattern in project.plan.inputs:
            path = posixpath.normpath(posixpath.join(pattern_for(project.folder), pattern))
            if not path.startswith(("../", "/")):
                yield path


def _checks(projects: Sequence[_Project]) -> Iterator[ProposedCheck]:
    commands = [(project, command) for project in projects for command in project.plan.checks]
    taken: set[str] = set()
    for number, (project, command) in enumerate(commands, 1):
        folder = posixpath.join(project.folder, command.folder).rstrip("/")
        name = "-".join([project.ecosystem, *re.findall(r"[A-Za-z0-9]+", folder)])[:56]
        name = "tests" if len(commands) == 1 else f"{name}_{number}" if name in taken else name
        taken.add(name)
        yield ProposedCheck(name, in_folder(folder, command.run), command.about)
