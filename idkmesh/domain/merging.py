"""What merging a candidate would do to the user's repository as it is now. This is looked up, never stored."""

from collections.abc import Collection, Sequence

from pydantic import Field

from idkmesh.domain.evidence import NAME_BYTES, NAMES_LISTED, Names, clipped
from idkmesh.domain.model import Model


class ExtraCommits(Model):
    """Commits of the candidate's base that the checked-out branch lacks, and the files that they change."""

    summary: str
    commits: Names = Field(description="Short id and subject, newest first.")
    files: Names

    @classmethod
    def of(cls, summary: str, commits: Sequence[str], files: Collection[str]) -> "ExtraCommits":
        newest = tuple(clipped(commit, NAME_BYTES) for commit in commits[:NAMES_LISTED])
        return cls(summary=summary, commits=Names(count=len(commits), first=newest), files=Names.of(files))

    def lines(self) -> tuple[str, ...]:
        files = (f"Files: {', '.join(self.files.listed())}",) if self.files.count else ()
        return (*self.commits.listed(), *files)


class MergePreview(Model):
    """The facts about a merge that a person needs before deciding."""

    is_clean: bool | None = None
    """None when there is nothing to merge, or no way to tell."""
    extra: ExtraCommits | None = None
    base_dropped: str | None = None
    """Why approval is refused until the candidate is refreshed."""
    deleted_branch: str | None = None
    """The branch that the approval made, if it no longer exists."""
    is_unsigned: bool = False
    """The user's git configuration signs commits, but the branch's commit has no signature."""

    @property
    def needs_refresh(self) -> bool:
        return bool(self.base_dropped) or self.is_clean is False
