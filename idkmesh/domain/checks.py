"""A `[checks.NAME]` table of idkmesh.toml."""

import re
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from idkmesh.domain.model import Model, Seconds, ShellLine


def _inside_the_checkout(pattern: str) -> str:
    path = PurePosixPath(pattern)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in pattern:
        raise ValueError('name a file or glob inside the repository, such as "reports/*.xml"')
    return str(path)


@lru_cache(maxsize=4096)  # Cached, because the policy is parsed at every step of a delegation.
def _valid_pattern(pattern: str) -> str:
    if set(pattern).isdisjoint("![\\"):
        return pattern  # Only those characters can make a pattern invalid, and pathspec is slow to import.
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([pattern, pattern.lower()])
    except (ValueError, re.error):
        raise ValueError('write a pattern as in .gitignore, such as "docs/**" or "*.md"') from None
    return pattern


PathPatterns = tuple[Annotated[str, AfterValidator(_valid_pattern)], ...]


class Check(Model):
    """A command that must pass on a candidate, such as the project's tests."""

    run: ShellLine
    junit: Annotated[str, AfterValidator(_inside_the_checkout)] | None = None
    paths: PathPatterns = Field(default=(), description="Run only for a change that touches one of these.")
    timeout: Seconds = 30 * 60
    shards: int = Field(
        default=1, ge=1, le=64, strict=True, description="Split the tests into this many runs, side by side."
    )
    lint: bool = Field(
        default=False,
        description="A lint, format or type check. It is skipped if it fails or cannot run on the base.",
    )


class ShardTrial(Model):
    """How a check on the base ran as shards, compared with a whole run."""

    check: str
    shards: int
    is_configured: bool
    tree: str
    seconds: float = 0
    whole_seconds: float = 0
    problem: str = ""
    """Why the check cannot be split. Empty if every test ended as in the whole run."""


class BreakTrial(Model):
    """Whether the checks noticed a source file that was broken on purpose."""

    file: str
    outcome: Literal["failed", "failed_for_others", "passed", "unknown"]
    """`failed_for_others` means that the checks failed only once every source file was broken."""
    detail: str = ""
    """What failed or, for an unknown outcome, why there is no answer."""
    seconds: float = 0


HOW_TO_ADD_A_CHECK = (
    'Add `[checks.tests]` with `run = "COMMAND"` to idkmesh.toml. '
    "With no such file, `idkmesh init` writes one"
)
