"""Finds the projects in a repository, and joins their plans into one proposal."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from idkmesh.service.onboarding import builds, make, node, python
from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.plan import Context, ProjectPlan, in_folder, pattern_for, project_folders
from idkmesh.service.onboarding.stated import Stated, stated_by_tools, stated_in_ci

MAX_PROJECTS = 20


@dataclass(frozen=True)
class Ecosystem:
    """A language's rules: the files that mark a project, and the function that plans its commands."""

    name: str
    manifests: tuple[str, ...]
    plan: Callable[[Files, Context], ProjectPlan]
    needs_manifest: bool = True
    runners: tuple[str, ...] = ()
    """For a tool that other languages' projects often hold as a side part: the programs that run its tests.

    If an earlier row has tests in the same folder or above it, this row counts only if CI runs one of them.
    """


ECOSYSTEMS = (
    Ecosystem("python", python.PROJECT_MARKERS, python.plan, needs_manifest=False),
    Ecosystem("node", ("package.json",), node.plan),
    Ecosystem("rust", ("Cargo.toml",), builds.rust),
    Ecosystem("go", ("go.mod",), builds.go),
    Ecosystem(
        "ruby",
        ("Gemfile", "Rakefile", "*.gemspec", ".rspec"),
        builds.ruby,
        runners=("rspec", "rake", "rails"),
    ),
    Ecosystem("php", ("composer.json", "phpunit*.xml*"), builds.php, runners=("phpunit", "pest")),
    Ecosystem("maven", ("pom.xml",), builds.maven, runners=("mvn", "mvnw")),
    Ecosystem("gradle", builds.GRADLE_FILES, builds.gradle, runners=("gradle", "gradlew")),
    Ecosystem("cmake", ("CMakeLists.txt",), builds.cmake, runners=("ctest",)),
    Ecosystem("meson", ("meson.build",), builds.meson, runners=("meson",)),
)
_SAME_TESTS = {"gradle": "maven", "meson": "cmake"}
"""A folder that has both build tools of a pair gets a check for only one."""
_VENDORED = re.compile(r"(?i)(^|/)(deps|extern(al)?|(3rd|third)-?party|subprojects|contrib)(/|$)")
_NO_TESTS = (
    "No tests were recognised, so no change can be verified yet. Add `[checks.tests]` with your test command to "
    "idkmesh.toml."
)


@dataclass(frozen=True)
class ProposedCheck:
    """A check to write to idkmesh.toml. `about` becomes its comment."""

    name: str
    run: str
    about: str
    junit: str = ""
    lint: bool = False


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
    found: list[_Project] = []
    in_ci = stated_in_ci(files)
    for ecosystem in ECOSYSTEMS:
        projects = list(_projects(ecosystem, files, context, in_ci))
        found += [each for each in projects if not _is_a_side_part(ecosystem, each.folder, found, in_ci)]
    tested = [project for project in found if project.plan.checks]
    projects = (tested or _without_tests(found, files))[:MAX_PROJECTS]
    notes = [f"{path} could not be read, so it was left out." for path in sorted(files.unreadable)]
    if len(tested) > MAX_PROJECTS:
        notes.append(f"Only the first {MAX_PROJECTS} projects have a check. Add the others by hand.")
    needed = dict.fromkeys(program for project in projects for program in project.plan.programs)
    notes += [f"`{name}` is not on PATH. Install it." for name in needed if not context.has(name)]
    checks = tuple(_checks(projects))
    notes += [] if checks else [_NO_TESTS]
    return Proposal(
        projects=tuple(each.plan.kind + (f" in {each.folder}" if each.folder else "") for each in projects),
        setup=_joined((project.folder, project.plan.setup) for project in projects),
        setup_inputs=tuple(dict.fromkeys(_inputs(projects))),
        build=_joined((project.folder, project.plan.build) for project in projects),
        checks=checks,
        notes=tuple(notes),
    )


def _is_a_side_part(
    ecosystem: Ecosystem, folder: str, earlier: Sequence[_Project], in_ci: Sequence[Stated]
) -> bool:
    if not ecosystem.runners:
        return False
    around = {each.ecosystem for each in earlier if each.plan.checks and each.folder in ("", folder)}
    is_run = any(posixpath.basename(each.words[0]) in ecosystem.runners for each in in_ci)
    return _SAME_TESTS.get(ecosystem.name) in around or (
        bool(around or _VENDORED.search(folder)) and not is_run
    )


def _projects(
    ecosystem: Ecosystem, files: Files, context: Context, in_ci: Sequence[Stated]
) -> Iterator[_Project]:
    folders = project_folders(files, *ecosystem.manifests)
    covered: set[str] = set()
    for folder in dict.fromkeys(folders if ecosystem.needs_manifest else ["", *folders]):
        if folder not in covered:
            inside = files.under(folder)
            stated = (each for each in (*in_ci, *stated_by_tools(inside)) if each.folder == folder)
            plan = ecosystem.plan(inside, replace(context, stated=tuple(stated)))
            covered.update(posixpath.join(folder, inner) for inner in plan.covers)
            if plan.checks or folder in folders:
                yield _Project(ecosystem.name, folder, plan)


def _without_tests(found: Sequence[_Project], files: Files) -> list[_Project]:
    """The projects to propose when no known runner has tests: the top-level ones, and `make test` if it exists."""
    side_tools = {each.name for each in ECOSYSTEMS if each.runners}
    at_the_top = [project for project in found if not project.folder and project.ecosystem not in side_tools]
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
    """The tests, and then the lint checks. With no tests there is no check, since lint alone verifies nothing."""
    tests = [(project, command) for project in projects for command in project.plan.checks]
    lints = [(project, command) for project in projects for command in project.plan.lints if tests]
    taken: set[str] = set()
    for number, (project, command) in enumerate([*tests, *lints], 1):
        folder = posixpath.join(project.folder, command.folder).rstrip("/")
        name = "-".join([command.lint or project.ecosystem, *re.findall(r"[A-Za-z0-9]+", folder)])[:56]
        name = "tests" if number == len(tests) == 1 else f"{name}_{number}" if name in taken else name
        taken.add(name)
        junit = command.junit and posixpath.join(pattern_for(folder), command.junit)
        yield ProposedCheck(name, in_folder(folder, command.run), command.about, junit, bool(command.lint))
