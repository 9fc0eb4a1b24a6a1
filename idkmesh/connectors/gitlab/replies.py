"""The fields that idkmesh reads from GitLab's replies."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime

from idkmesh.connectors.forge.replies import Reply, Text, Time, in_utc
from idkmesh.domain import forge_items as items
from idkmesh.domain.model import Commit

REPORTER, DEVELOPER = 20, 30


def whole_seconds(time: datetime) -> str:
    return in_utc(time.isoformat())


class User(Reply):
    """A user, as other objects name one."""

    id: int
    username: str


def login_of(user: User | None) -> str:
    """The user's login, or an empty string for a deleted account."""
    return user.username if user else ""


class Account(User):
    """The token's own user."""

    name: Text = ""
    commit_email: Text = ""
    is_admin: bool = False


class Token(Reply):
    """An access token's description of itself."""

    scopes: tuple[str, ...]


class Member(Reply):
    """A user's highest role in a project, whether direct or through a group."""

    access_level: int
    state: str = "active"
    membership_state: str = "active"

    @property
    def level(self) -> int:
        """The role's level, or zero if the user is blocked or the membership still awaits approval."""
        return self.access_level if self.state == self.membership_state == "active" else 0


class Project(Reply):
    """A project, which is GitLab's word for a repository with its issues."""

    id: int
    path_with_namespace: str
    archived: bool = False
    issues_enabled: bool = True
    merge_requests_enabled: bool = True


class Label(Reply):
    """A label of the project, or of a group above it."""

    name: str


class Issuable(Reply):
    """What issues and merge requests have in common. `iid` is the number within the project."""

    iid: int
    title: str
    description: Text = ""
    state: Literal["opened", "closed", "merged", "locked"]
    """A merge request is `locked` while GitLab merges it."""
    labels: tuple[str, ...] = ()
    user_notes_count: int = 0
    created_at: Time
    updated_at: Time

    @property
    def is_open(self) -> bool:
        return self.state in ("opened", "locked")

    def overview(self) -> items.Issue:
        return items.Issue(
            number=self.iid,
            title=self.title,
            body=self.description,
            is_open=self.is_open,
            labels=self.labels,
            comment_count=self.user_notes_count,
            created_at=self.created_at,
            updated_at=self.updated_at,
            is_pull_request=isinstance(self, MergeRequest),
        )


class Issue(Issuable):
    """An issue. One that was moved to another project stays behind, closed."""

    confidential: bool = False
    moved_to_id: int | None = None


class MergeRequest(Issuable):
    """A merge request. `sha` is its head, which GitLab may fill in only after its creation."""

    web_url: str
    sha: Commit | None = None
    source_branch: str
    target_branch: str
    source_project_id: int | None = None
    target_project_id: int
    merge_user: User | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None

    def item(self, head: str, head_repository: str | None, base_repository: str) -> items.Pull:
        is_merged = self.state == "merged"
        return items.Pull(
            number=self.iid,
            url=self.web_url,
            body=self.description,
            state="open" if self.is_open else "merged" if is_merged else "closed",
            merged_by=login_of(self.merge_user) if is_merged else "",
            merge_commit=(self.merge_commit_sha or self.squash_commit_sha) if is_merged else None,
            head_sha=head,
            head_branch=self.source_branch,
            head_repository=head_repository,
            base_branch=self.target_branch,
            base_repository=base_repository,
        )


class Version(Reply):
    """A head that a merge request has had, and when GitLab recorded it."""

    head_commit_sha: str | None = None
    created_at: AwareDatetime


class Line(Reply):
    """A line of a diff. A removed line has only its old number."""

    new_line: int | None = None
    old_line: int | None = None


class LineRange(Reply):
    """The lines of a comment that covers several."""

    start: Line = Line()


class Position(Line):
    """The place in the diff that a note is about."""

    new_path: Text = ""
    old_path: Text = ""
    line_range: LineRange | None = None


class Note(Reply):
    """A person's comment or, with `system`, GitLab's own record of a change."""

    id: int
    author: User
    body: Text = ""
    created_at: AwareDatetime
    updated_at: AwareDatetime
    system: bool
    internal: bool | None = None
    confidential: bool | None = None
    """The earlier name of `internal`."""
    resolved: bool | None = None
    position: Position | None = None

    @property
    def is_public_comment(self) -> bool:
        return not (self.system or self.internal or self.confidential)

    def item(self) -> items.Comment:
        # The two times of an unedited note can be milliseconds apart, and so fall into different seconds.
        is_edited = self.updated_at - self.created_at >= timedelta(seconds=0.5)
        return items.Comment(
            id=self.id,
            user=self.author.username,
            body=self.body,
            created_at=whole_seconds(self.created_at),
            updated_at=whole_seconds(self.updated_at if is_edited else self.created_at),
        )


class Event(Reply):
    """A change of a label or of the state. `label` is null once that label is deleted."""

    id: int
    user: User | None = None
    created_at: Time
    action: Text = ""
    label: Label | None = None
    state: Text = ""

    def item(self) -> items.IssueEvent | None:
        label = self.label.name if self.label and self.action == "add" else ""
        if not label and self.state != "closed":
            return None
        return items.IssueEvent(
            id=self.id,
            kind="labeled" if label else "closed",
            actor=login_of(self.user),
            created_at=self.created_at,
            label=label,
        )


class Pipeline(Reply):
    """One run of CI. Its `source` is `external` if it holds only statuses that were posted through the API."""

    id: int
    project_id: int
    sha: str
    ref: str
    status: str
    source: Text = ""


class Status(Reply):
    """A job, or a status that was posted through the API. GitLab lists both kinds as commit statuses."""

    id: int
    name: str
    status: str
    allow_failure: bool = False
    description: Text = ""
    created_at: Time = ""
    failure_reason: Text = ""
    downstream_pipeline: Pipeline | None = None
    """The pipeline that a trigger job started."""

    @property
    def has_failed(self) -> bool:
        return self.status == "failed" and not self.allow_failure

    def item(self) -> items.CiResult:
        return items.CiResult(
            name=self.name,
            state="failure" if self.has_failed else "success" if self.status == "success" else "other",
            summary=self.description,
            reported_at=self.created_at,
        )


class GitCommit(Reply):
    """A commit's parents."""

    parent_ids: tuple[str, ...]
