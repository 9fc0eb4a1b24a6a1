"""The types and helpers that each language's detection rules share."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.stated import Stated

REPORTS_FOLDER = "${IDKMESH_REPORTS:-/tmp}"
"""The folder for test reports. The verifier sets the variable; the default is for agents and people."""

ABOUT_PER_TEST_RESULTS = "idkmesh gets each test's result from this runner with no more settings."
ABOUT_JUNIT = "The JUnit report goes to IDKMESH_REPORTS, outside the checkout, where idkmesh reads it."
ABOUT_EXIT_CODE_ONLY = "This gives only an exit code, so the evidence cannot name tests."

_MAX_DEPTH = 2
_TESTS = {"test", "tests", "testing", "__tests__"}

SIDE_FOLDERS = frozenset({
    "bench", "benches", "benchmark", "benchmarks", "demo", "demos", "doc", "docs", "example", "examples",
    "fixtures", "fuzz", "node_modules", "sample", "samples", "site-packages", "template", "templates",
    "testdata", "third_party", "vendor", "website",
})  # fmt: skip
"""Folders that hold examples, docs or other people's code, and so are not searched for projects or tests."""


def in_folder(folder: str, line: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')} && {line}" if folder else line


def pattern_for(path: str) -> str:
    """A `setup_inputs` pattern that matches this path. Glob characters in the path are replaced by `?`."""
    return re.sub(r"[*?\[\\]|^[!#]", "?", path)


def copied_patterns(paths: Iterable[str]) -> list[str]:
    """`setup_inputs` patterns for local packages that setup installs by copying, so that a change reruns setup."""
    plain = (pattern_for(posixpath.normpath(path)) for path in paths if path and path.isprintable())
    return [path if path.endswith((".whl", ".gz", ".tgz", ".zip")) else f"{path}/**" for path in plain]


def is_in_side_folder(path: str) -> bool:
    return any(name in SIDE_FOLDERS or name.startswith(".") for name in path.split("/")[:-1])


def project_folders(files: Files, *manifests: str) -> list[str]:
    """The folders that contain one of the manifests, and so may be projects. The root is the empty string."""
    found = (path.split("/")[:-1] for path in files.named(*manifests) if not is_in_side_folder(path))
    return sorted({"/".join(parts) for parts in found if len(parts) <= _MAX_DEPTH and not _TESTS & {*parts}})


@dataclass(frozen=True)
class Context:
    """What detection knows about the machine and the repository, besides the files."""

    has: Callable[[str], bool]
    """Whether a program is on PATH."""
    pip_has_own_index: bool = False
    has_version_tag: bool = False
    stated: tuple[Stated, ...] = ()
    """The commands that the project's CI and tools run in its folder."""


@dataclass(frozen=True)
class Command:
    """A command that becomes a check. `about` becomes its comment in idkmesh.toml."""

    run: str
    about: str
    folder: str = ""
    junit: str = ""
    lint: str = ""
    """For a lint, format or type check: the tool's name."""


@dataclass(frozen=True)
class ProjectPlan:
    """The setup, build and checks for one project. Commands and paths are relative to the project's folder."""

    kind: str
    setup: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    build: tuple[str, ...] = ()
    checks: tuple[Command, ...] = ()
    lints: tuple[Command, ...] = ()
    covers: frozenset[str] = frozenset()
    """Subfolders that have their own manifest but need no plan, because these commands cover them."""
    programs: tuple[str, ...] = ()
    """The programs that the commands need on PATH."""
