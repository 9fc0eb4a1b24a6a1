"""Acceptance tests: tests of the task that the implementing agent never sees.

These models hold only paths and digests. The contents are in the artifact store.
"""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from idkmesh.domain.model import Digest, Model

MAX_FILES = 20
MAX_FILE_BYTES = 256 * 1024
MAX_PATH_BYTES = 400

Author = Literal["person", "model"]


def checked_path(path: str) -> str:
    """Returns `path` if a checkout can hold a file there. Raises `ValueError` otherwise."""
    parts = PurePosixPath(path).parts
    if not parts or path != "/".join(parts) or ".." in parts or not path.isprintable() or "\\" in path:
        raise ValueError('give a path from the root of the repository, such as "tests/test_login.py"')
    if ".git" in map(str.lower, parts):
        raise ValueError("a test cannot be inside .git")
    if len(path.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > 255 for part in parts):
        raise ValueError(f"the path is too long; the limit is {MAX_PATH_BYTES} bytes, and 255 for each name")
    return path


class AcceptanceFile(Model):
    """A new file of acceptance tests: its path in the checkout, and the artifact that holds its contents."""

    path: Annotated[str, AfterValidator(checked_path)]
    digest: Digest


class AcceptanceTests(Model):
    """The test files that one author wrote for a task."""

    author: Author
    files: tuple[AcceptanceFile, ...] = Field(min_length=1, max_length=MAX_FILES)
    connection: str | None = Field(default=None, description="The connection of the model that wrote them.")
    summary: str | None = Field(
        default=None, description="The final message of the model that wrote the tests."
    )


class AcceptanceJob(Model):
    """What the verifier needs to run a delegation's acceptance tests."""

    sets: tuple[AcceptanceTests, ...]
    task: str = Field(default="", description="A test may use only names that the task or the base gives.")
    struck: tuple[str, ...] = Field(default=(), description="Files, tests or cases that a person struck.")
    shown: tuple[str, ...] = Field(default=(), description="Cases that the implementer was told about.")


class AcceptanceFailure(Model):
    """A test function that fails for the candidate, with one of its failing cases."""

    test: str = Field(description="The name that `strike` takes to strike all of its cases.")
    case: str
    cases_failing: int = 1
    source: str = ""
    shown_source: str = Field(default="", description="The part of the source that the implementer is told.")
    output: str = Field(default="", description="For people only: the candidate may have written it.")


class UncountedTest(Model):
    """A file, test or case that does not count, and why."""

    test: str
    why: str


class AcceptanceResult(Model):
    """A candidate's results on one author's acceptance tests. The numbers count cases, and the lists are truncated."""

    author: Author
    required: int = Field(default=0, description="How many cases fail on the base.")
    guards: int = Field(
        default=0, description="How many cases must pass too, but are not known to fail on the base."
    )
    failed: int = 0
    independent: int = Field(default=0, description="Required, passing, and never shown to the implementer.")
    failures: tuple[AcceptanceFailure, ...] = ()
    uncounted: tuple[UncountedTest, ...] = ()
    uncounted_total: int = 0
    shown: tuple[str, ...] = Field(default=(), description="The tests and cases that the feedback reveals.")
    passing_files: tuple[AcceptanceFile, ...] = Field(
        default=(), description="What `add-tests` adds: the files, less the tests that do not count."
    )


def covers(name: str, test: str) -> bool:
    """Whether `name` names `test`, or the file, class or function that holds it.

    `name` need not include the file's path.
    """
    return re.search(rf"(^|::){re.escape(name)}($|::|\[|/)", test) is not None
