"""Acceptance tests: tests of the task that the implementing agent never sees.

These models hold only paths and digests. The contents are in the artifact store.
"""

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
    """A file that the base lacks: where it runs, and the artifact that holds its contents."""

    path: Annotated[str, AfterValidator(checked_path)]
    digest: Digest


class AcceptanceTests(Model):
    """The test files that one author wrote for a task."""

    author: Author
    files: tuple[AcceptanceFile, ...] = Field(min_length=1, max_length=MAX_FILES)
    connection: str | None = Field(default=None, description="The connection of the model that wrote them.")
    summary: str | None = Field(default=None, description="The closing words of that model.")


class AcceptanceJob(Model):
    """What the verifier needs to run a delegation's acceptance tests."""

    sets: tuple[AcceptanceTests, ...]
    task: str = Field(default="", description="A test may use only names that the task or the base gives.")
    struck: tuple[str, ...] = Field(default=(), description="Files, tests or cases that a person struck.")
    shown: tuple[str, ...] = Field(default=(), description="Cases that the implementer was told about.")
