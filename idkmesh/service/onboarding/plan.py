"""What detection proposes for one project, and what it knows of the machine."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from idkmesh.service.onboarding.files import Files

REPORTS_FOLDER = "${IDKMESH_REPORTS:-/tmp}"
"""The verifier sets it. An agent or a person runs the same line without it."""

NEEDS_NO_SETTINGS = "idkmesh gets each test's result from this runner with no more settings."
ONLY_AN_EXIT_CODE = "This gives only an exit code, so the evidence cannot name tests."

_MAX_DEPTH = 2
_TESTS = {"test", "tests", "testing", "__tests__"}

SIDE_FOLDERS = frozenset({
    "bench", "benches", "benchmark", "benchmarks", "demo", "demos", "doc", "docs", "example", "examples",
    "fixtures", "fuzz", "node_modules", "sample", "samples", "site-packages", "template", "templates",
    "testdata", "third_party", "vendor", "website",
})  # fmt: skip
"""What these hold is not the project itself."""


def in_folder(folder: str, line: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')} && {line}" if folder else line


def literally(path: str) -> str:
    """The pattern of `setup_inputs` for this path."""
    return re.sub(r"[*?\[\\]|^[!#]", "?", path)


def copies(paths: Iterable[str]) -> list[str]:
    """Patterns for what setup installs by copying. As inputs, a change to them runs setup again."""
    plain = (literally(posixpath.normpath(path)) for path in paths if path and path.isprintable())
    return [path if path.endswith((".whl", ".gz", ".tgz", ".zip")) else f"{path}/**" for path in plain]


def is_aside(path: str) -> bool:
    return any(name in SIDE_FOLDERS or name.startswith(".") for name in path.split("/")[:-1])


def project_folders(files: Files, *manifests: str) -> list[str]:
    """The folders that may be projects by their manifests. The top is ""."""
    found = (path.split("/")[:-1] for path in files.named(*manifests) if not is_aside(path))
    return sorted({"/".join(parts) for parts in found if len(parts) <= _MAX_DEPTH and not _TESTS & {*parts}})


@dataclass(frozen=True)
class Context:
    has: Callable[[str], bool]
    """Whether a program is on PATH."""
    pip_has_own_index: bool = False
    has_version_tag: bool = False


@dataclass(frozen=True)
class Command:
    """What becomes a check."""

    run: str
    about: str
    folder: str = ""


@dataclass(frozen=True)
class ProjectPlan:
    """Commands and paths start from the project's own folder."""

    kind: str
    setup: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    build: tuple[str, ...] = ()
    checks: tuple[Command, ...] = ()
    covers: frozenset[str] = frozenset()
    """Folders with a manifest of their own that these commands see to."""
    programs: tuple[str, ...] = ()
    """What the commands need on PATH."""
