"""Issues, comments, pull requests, reviews and CI results, in the form that every forge driver returns.

Times come from the forge's clock as `2027-01-31T12:00:00Z`: UTC in whole seconds, so they sort as text.
Two equal times say nothing about which event came first.
"""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal

from idkmesh.domain.hosted import PullRequest
from idkmesh.domain.model import Commit, Model

MAX_LOG_BYTES = 2 * 1024**2

Purpose = Literal["report", "publish", "read_ci"]
"""What idkmesh needs permissions for: labels and the status comment, pull requests, or noticing failed CI."""


def forge_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


class RepositoryPermission(StrEnum):
    """What a user may do in a repository. Read access counts as none, since anyone can read a public one."""

    WRITE = "write"
    TRIAGE = "triage"
    NONE = "none"


class Issue(Model):
    """An issue, or the title, description and comment count of a pull request."""

    number: int
    title: str
    body: str = ""
    is_open: bool
    labels: tuple[str, ...] = ()
    comment_count: int = 0
    created_at: str
    updated_at: str
    is_pull_request: bool = False


class Comment(Model):
    """A comment on an issue or pull request. A later comment has a higher id."""

    id: int
    user: str
    body: str = ""
    created_at: str
    updated_at: str

    @property
    def is_edited(self) -> bool:
        return self.updated_at != self.created_at


class IssueEvent(Model):
    """An entry in an issue's history. A later event has a higher id."""

    id: int
    kind: Literal["labeled", "renamed", "closed"]
    actor: str
    created_at: str
    label: str = ""


class IssueText(Model):
    """An issue's text, the time of its last edit, and the open pull requests that would close the issue."""

    title: str
    body: str = ""
    edited_at: str
    """Empty if the text was never edited."""
    open_pull_requests: tuple[int, ...]


class Pull(Model):
    """The current state of a pull request."""

    number: int
    url: str
    body: str = ""
    state: Literal["open", "closed", "merged"]
    merged_by: str = ""
    merge_commit: str | None = None
    head_sha: Commit
    head_branch: str
    head_repository: str | None
    """None if the fork was deleted."""
    base_branch: str
    base_repository: str

    def reference(self) -> PullRequest:
        return PullRequest(
            repository=self.base_repository,
            number=self.number,
            head_sha=self.head_sha,
            url=self.url,
            branch=self.head_branch,
            head_repository=self.head_repository,
        )


class PullReview(Model):
    """A review that approves or requests changes, or that did so and was dismissed."""

    id: int
    user: str
    verdict: Literal["approved", "changes_requested", "dismissed"]
    body: str = ""
    commit: str | None = None
    """None if the forge does not say which commit was reviewed. Such a review does not count as a decision."""
    submitted_at: str = ""


class LineComment(Model):
    """A review's comment on one line of the diff."""

    review_id: int | None = None
    path: str
    line: int | None = None
    start_line: int | None = None
    body: str = ""
    code: tuple[str, ...] = ()
    """The lines that the comment is about, if the forge gives them."""


class CiResult(Model):
    """The result of one CI job on a commit."""

    name: str
    state: Literal["success", "failure", "other"]
    """`other` is a job that is still running, or was skipped or cancelled."""
    summary: str = ""
    reported_at: str = ""
    job: str = ""
    """The driver's own name for this run of the job, by which it finds the job's details."""


class Annotation(Model):
    """An error message that a CI job reported apart from its log. `path` is empty if it is about no file."""

    path: str = ""
    line: int | None = None
    message: str


class CiDetails(Model):
    """What a failed CI job said. None of it is trusted."""

    annotations: tuple[Annotation, ...] = ()
    log: str = ""
    """The raw log, or its last `MAX_LOG_BYTES`."""
