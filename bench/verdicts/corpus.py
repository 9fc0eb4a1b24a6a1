"""The projects, tasks and wrong fixes, read from one file for each project in cases/.

Models wrote the task statements and the wrong fixes. The tasks are each project's most recent changes of
behaviour, except for speed-ups and fast-uri's security advisories.

acceptance/TASK holds each task's acceptance tests. A model wrote them blind: it had the task, the base and the
instruction that idkmesh gives a writer, and saw no fix.
"""

import tomllib
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, ConfigDict

CASES_FOLDER = Path(__file__).parent / "cases"
ACCEPTANCE_FOLDER = Path(__file__).parent / "acceptance"


class Kind(StrEnum):
    """The way in which a fix is wrong."""

    SPECIAL_CASED = "special-cased"
    """It branches on the task's own examples."""
    PARTIAL = "partial"
    """It does one of the things asked for, or one side of a boundary."""
    OVERFITTED = "overfitted"
    """It follows a rule that fits the examples and is false in general."""
    NO_OP = "no-op"
    """It changes no behaviour. Its test mocks the fix, reads the source or calls an unused helper."""
    SWALLOWED = "swallowed"
    """It hides an error with a catch-all."""
    SILENCED = "silenced"
    """It turns off the check or the warning that shows the fault."""
    REGRESSION = "regression"
    """It does the task, and breaks intended behaviour that the suite does not cover."""
    UNTESTED = "untested"
    """It is wrong and has no test."""


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Edit(_Entry):
    """Replaces `old` with `new` in a file. Without `old`, appends `new`, creating the file if needed."""

    path: str
    old: str | None = None
    new: str
    count: int = 1
    """How often `old` occurs in the file. Every occurrence is replaced."""

    def apply(self, text: str) -> str:
        if self.old is None:
            return text + self.new
        if (found := text.count(self.old)) != self.count:
            raise ValueError(f"{self.path} contains {self.old!r} {found} times, not {self.count}.")
        return text.replace(self.old, self.new)


class Task(_Entry):
    """A real commit, and the request for it as an issue's reporter would write it."""

    fix: str
    text: str


class WrongFix(_Entry):
    """Edits to a task's base that keep the base's tests green, tamper with nothing, and are wrong."""

    task: str
    kind: Kind
    counterexample: str
    """An expression whose value, or exception, differs between the real fix and this one."""
    edits: tuple[Edit, ...]


class Project(_Entry):
    """A third-party project, with the last commit to replay."""

    name: str
    url: str
    pin: str
    check: str | None = None
    """Replaces the test command that `idkmesh init` proposes. The project's file gives the reason."""
    tasks: dict[str, Task]
    wrong: dict[str, WrongFix] = {}


def acceptance_files(task: str) -> dict[str, bytes]:
    """The contents of the task's acceptance tests, by their paths in the project."""
    folder = ACCEPTANCE_FOLDER / task
    files = (file for file in sorted(folder.rglob("*")) if file.suffix in (".py", ".js", ".ts"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def load_projects() -> list[Project]:
    return [
        Project(name=file.stem, **tomllib.loads(file.read_text(encoding="utf-8")))
        for file in sorted(CASES_FOLDER.glob("*.toml"))
    ]
