"""The fields that we read from GitHub's replies, and their conversion to the forge-neutral models."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, AwareDatetime, BeforeValidator, ConfigDict, Field

from idkmesh.domain import forge_items as items
from idkmesh.domain.model import Commit, Model

# GitHub's API sends null in place of a deleted user. Its website shows such a user under this name.
_DELETED_USER = "ghost"
_EVENTS: dict[str, Literal["labeled", "renamed", "closed"]] = {
    "labeled": "labeled",
    "renamed": "renamed",
    "closed": "closed",
}
_VERDICTS: dict[str, Literal["approved", "changes_requested", "dismissed"]] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "DISMISSED": "dismissed",
}

Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]


class Reply(Model):
    """A part of a reply. Fields that it does not declare are ignored."""

    model_config = ConfigDict(extra="ignore")


class User(Reply):
    """A user or a bot."""

    login: str
    id: int | None = Field(default=None, validation_alias=AliasChoices("id", "databaseId"))


def _login(user: User | None) -> str:
    return user.login if user else _DELETED_USER


class Label(Reply):
    """A label of a repository or an issue."""

    name: str


class Issue(Reply):
    """An issue. GitHub also lists each pull request as an issue with a `pull_request` field."""

    number: int
    title: str
    body: Text = ""
    state: str
    labels: tuple[Label, ...] = ()
    comments: int = 0
    created_at: str
    updated_at: str
    pull_request: dict[str, object] | None = None

    def item(self) -> items.Issue:
        return items.Issue(
            **self.model_dump(include={"number", "title", "body", "created_at", "updated_at"}),
            is_open=self.state == "open",
            labels=tuple(label.name for label in self.labels),
            comment_count=self.comments,
            is_pull_request=self.pull_request is not None,
        )


class Comment(Reply):
    """A comment on an issue or on a pull request's conversation."""

    id: int
    user: User | None
    body: Text = ""
    created_at: str
    updated_at: str

    def item(self) -> items.Comment:
        return items.Comment(**self.model_dump(exclude={"user"}), user=_login(self.user))


class IssueEvent(Reply):
    """An entry of `/issues/N/events`."""

    id: int
    event: str
    actor: User | None
    created_at: str
    label: Label | None = None

    def item(self) -> items.IssueEvent | None:
        if not (kind := _EVENTS.get(self.event)):
            return None
        label = self.label.name if self.label else ""
        return items.IssueEvent(
            id=self.id, kind=kind, actor=_login(self.actor), created_at=self.created_at, label=label
        )


class _Rename(Reply):
    created_at: str = Field(alias="createdAt")


class _ClosingPull(Reply):
    number: int
    state: str


class IssueText(Reply):
    """The issue in the answer to the GraphQL query `ISSUE_TEXT`."""

    title: str
    body: Text = ""
    edited_at: Text = Field(alias="lastEditedAt")
    renames: list[_Rename] = Field(validation_alias=AliasPath("timelineItems", "nodes"))
    pulls: list[_ClosingPull | None] = Field(
        validation_alias=AliasPath("closedByPullRequestsReferences", "nodes")
    )

    def item(self) -> items.IssueText:
        return items.IssueText(
            title=self.title,
            body=self.body,
            edited_at=max([self.edited_at, *(rename.created_at for rename in self.renames)]),
            open_pull_requests=tuple(pull.number for pull in self.pulls if pull and pull.state == "OPEN"),
        )


class _QueryError(Reply):
    message: str = "no reason given"


class QueryResult(Reply):
    """The envelope of a GraphQL answer."""

    data: Any = None
    errors: list[_QueryError] | None = None


class _Repository(Reply):
    full_name: str


class _Head(Reply):
    sha: Commit
    ref: str
    repo: _Repository | None = None


class _Base(Reply):
    ref: str
    repo: _Repository | None


class Pull(Reply):
    """A pull request. In a list, GitHub leaves out `merged_by`."""

    number: int
    html_url: str
    body: Text = ""
    state: str
    merged_at: str | None = None
    merged_by: User | None = None
    merge_commit_sha: str | None = None
    head: _Head
    base: _Base

    def item(self) -> items.Pull:
        return items.Pull(
            number=self.number,
            url=self.html_url,
            body=self.body,
            state="merged" if self.merged_at else "open" if self.state == "open" else "closed",
            merged_by=_login(self.merged_by) if self.merged_at else "",
            merge_commit=self.merge_commit_sha if self.merged_at else None,
            head_sha=self.head.sha,
            head_branch=self.head.ref,
            head_repository=self.head.repo.full_name.lower() if self.head.repo else None,
            base_branch=self.base.ref,
            base_repository=self.base.repo.full_name.lower() if self.base.repo else "",
        )


class Review(Reply):
    """A pull request review."""

    id: int
    user: User | None
    state: str
    body: Text = ""
    commit_id: str | None = None
    submitted_at: Text = ""

    def item(self) -> items.PullReview | None:
        if not (verdict := _VERDICTS.get(self.state)):
            return None
        return items.PullReview(
            **self.model_dump(include={"id", "body", "submitted_at"}),
            user=_login(self.user),
            verdict=verdict,
            commit=self.commit_id,
        )


class LineComment(Reply):
    """A review comment on a line of the diff."""

    pull_request_review_id: int | None = None
    path: str
    line: int | None = None
    start_line: int | None = None
    side: Text = ""
    diff_hunk: Text = ""
    """The hunk as far as the last line that the comment is about."""
    body: Text = ""

    def item(self) -> items.LineComment:
        marks = (" ", "-" if self.side == "LEFT" else "+")
        lines = [line[1:] for line in self.diff_hunk.split("\n") if line.startswith(marks)]
        return items.LineComment(
            **self.model_dump(include={"path", "line", "start_line", "body"}),
            review_id=self.pull_request_review_id,
            code=tuple(lines[(self.start_line or self.line) - self.line - 1 :] if self.line else ()),
        )


class Permission(Reply):
    """A user's access to a repository. `permission` gives the role "maintain" as "write", and "triage" as "read"."""

    permission: str
    role_name: Text = ""

    def access(self) -> items.RepositoryPermission:
        if self.role_name == "triage":
            return items.RepositoryPermission.TRIAGE
        return (
            items.RepositoryPermission.WRITE
            if self.permission in ("admin", "write")
            else items.RepositoryPermission.NONE
        )


class Addresses(Reply):
    """The id and the addresses in a repository's own description."""

    id: int = 0
    full_name: Text = ""
    clone_url: Text = ""
    ssh_url: Text = ""
    html_url: Text = ""


class App(Reply):
    """The GitHub App that we authenticate as."""

    slug: str


class Installation(Reply):
    """The App's installation on a repository."""

    id: int
    app_slug: str


class InstallationToken(Reply):
    """A token for an installation, which lasts an hour."""

    token: str
    expires_at: AwareDatetime
