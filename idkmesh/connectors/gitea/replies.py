"""The fields that we read from Gitea's replies, and their conversion to the forge-neutral models."""

import re
from typing import Literal

from idkmesh.connectors.forge.replies import Reply, Text, Time, in_utc
from idkmesh.domain import forge_items as items

_DELETED_USER = "Ghost"
_WRITES = ("write", "admin", "owner")
_EVENTS: dict[str, Literal["labeled", "renamed", "closed"]] = {
    "label": "labeled",
    "change_title": "renamed",
    "close": "closed",
}
_VERDICTS: dict[str, Literal["approved", "changes_requested"]] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
}
# Gitea Actions ends a status's name with the event. It is removed, so that a job has one name on head and base.
_ACTIONS_EVENT = re.compile(r" \((?:push|pull_request\w*)\)$")


class User(Reply):
    """A user or a bot."""

    login: str
    email: Text = ""


def login_of(user: User | None) -> str:
    return user.login if user else _DELETED_USER


class Label(Reply):
    """A label of a repository, an organisation or an issue. Two labels can have the same name."""

    id: int
    name: str


class _Rights(Reply):
    admin: bool = False


class Repository(Reply):
    """A repository, and what the token's user may do there."""

    id: int
    full_name: str
    permissions: _Rights = _Rights()


class Issue(Reply):
    """An issue. A pull request is also an issue, with a `pull_request` field."""

    number: int
    title: str
    body: Text = ""
    state: str
    labels: tuple[Label, ...] | None = None
    comments: int = 0
    created_at: Time
    updated_at: Time
    pull_request: dict[str, object] | None = None

    def item(self) -> items.Issue:
        return items.Issue(
            **self.model_dump(include={"number", "title", "body", "created_at", "updated_at"}),
            is_open=self.state == "open",
            labels=tuple(label.name for label in self.labels or ()),
            comment_count=self.comments,
            is_pull_request=self.pull_request is not None,
        )


class Comment(Reply):
    """A comment on an issue or on a pull request's conversation."""

    id: int
    user: User | None
    original_author: Text = ""
    """Set on a comment that was imported from another forge. Its `user` is then not its author."""
    body: Text = ""
    created_at: Time
    updated_at: Time

    def item(self) -> items.Comment:
        user = login_of(None if self.original_author else self.user)
        return items.Comment(**self.model_dump(exclude={"user", "original_author"}), user=user)


class _Id(Reply):
    id: int


class _Mentioning(Issue):
    repository: _Id | None = None


class TimelineEntry(Reply):
    """An entry of `/issues/N/timeline`."""

    id: int
    type: str
    user: User | None
    body: Text = ""
    """In a `label` entry, "1" if the label was added, and empty if it was removed."""
    created_at: Time
    label: Label | None = None
    ref_issue: _Mentioning | None = None
    ref_action: Text = ""

    def item(self) -> items.IssueEvent | None:
        if not (kind := _EVENTS.get(self.type)) or (kind == "labeled" and not self.body):
            return None
        label = self.label.name if self.label else ""
        return items.IssueEvent(
            id=self.id, kind=kind, actor=login_of(self.user), created_at=self.created_at, label=label
        )

    def closing_pull(self, repository_id: int) -> int | None:
        """The number of the repository's open pull request that, by this entry, would close the issue."""
        pull = self.ref_issue if self.ref_action == "closes" else None
        is_ours = pull and pull.repository and pull.repository.id == repository_id
        return pull.number if pull and is_ours and pull.pull_request and pull.state == "open" else None


class _Version(Reply):
    name: str
    """A line of HTML with the version's author and time."""


class History(Reply):
    """The versions of an issue's body, which the website's "edited" menu shows. Null if it was never edited."""

    results: list[_Version] | None

    def edited_at(self) -> str | None:
        """The time of the last edit: empty if there was none, and None if the list's form is not the known one."""
        pattern = r'<relative-time [^<>]*\bdatetime="(\d{4}-\d\d-\d\dT[\d:]{8}(?:Z|[+-]\d\d:\d\d))"'
        times = [re.findall(pattern, each.name) for each in self.results or ()]
        return max((in_utc(found[-1]) for found in times), default="") if all(times) else None


class Permission(Reply):
    """A user's access to the whole repository. It leaves out rights that a team has for single units."""

    permission: str

    @property
    def may_write(self) -> bool:
        return self.permission in _WRITES


class Team(Permission):
    """An organisation's team, with its rights for each unit, such as `repo.code`."""

    id: int
    name: str
    units_map: dict[str, str] | None = None

    def access(self) -> items.RepositoryPermission:
        rights = self.units_map or {}
        if rights.get("repo.code") in _WRITES:
            return items.RepositoryPermission.WRITE
        is_triage = rights.get("repo.issues") in _WRITES
        return items.RepositoryPermission.TRIAGE if is_triage else items.RepositoryPermission.NONE


class Branch(Reply):
    """One end of a pull request. Once the branch is deleted, only `label` has its name."""

    label: str
    sha: Text = ""
    repo: Repository | None = None

    @property
    def name(self) -> str:
        return self.label.rpartition(":")[2]


class Pull(Reply):
    """A pull request."""

    number: int
    html_url: str
    body: Text = ""
    state: str
    merged: bool = False
    merged_by: User | None = None
    merge_commit_sha: str | None = None
    head: Branch
    base: Branch


class _Object(Reply):
    sha: str


class Ref(Reply):
    """A git ref."""

    object: _Object


class Review(Reply):
    """A pull request review."""

    id: int
    user: User | None
    state: str
    body: Text = ""
    commit_id: Text = ""
    dismissed: bool = False
    comments_count: int = 0
    submitted_at: Time = ""


def decisive_reviews(listed: list[Review]) -> list[items.PullReview]:
    """The reviews that approve or request changes, oldest first.

    Gitea marks a review as dismissed when its author writes another. Only the dismissal of an author's last
    review is a person's act, so the earlier reviews keep their verdict and their words.
    """
    decisive = sorted(
        (each for each in listed if each.state in _VERDICTS), key=lambda r: (r.submitted_at, r.id)
    )
    last = {login_of(each.user): each.id for each in decisive}
    return [
        items.PullReview(
            **each.model_dump(include={"id", "body", "submitted_at"}),
            user=login_of(each.user),
            verdict="dismissed" if each.dismissed and each.id in last.values() else _VERDICTS[each.state],
            commit=each.commit_id or None,
        )
        for each in decisive
    ]


class LineComment(Reply):
    """A review's comment on a line: `position` in the new file, or `original_position` in the old one."""

    pull_request_review_id: int
    path: str
    position: int = 0
    original_position: int = 0
    diff_hunk: Text = ""
    """The hunk as far as that line."""
    body: Text = ""

    def item(self) -> items.LineComment:
        marks = (" ", "+" if self.position else "-")
        lines = [line[1:] for line in self.diff_hunk.split("\n") if line.startswith(marks)]
        return items.LineComment(
            review_id=self.pull_request_review_id,
            path=self.path,
            line=self.position or self.original_position or None,
            body=self.body,
            code=tuple(lines[-1:]),
        )


class Status(Reply):
    """A commit status. Gitea Actions also reports in this way."""

    id: int
    context: str
    status: str
    description: Text = ""
    target_url: Text = ""
    created_at: Time = ""

    def item(self, commit: str) -> items.CiResult:
        page = re.search(r"/actions/runs/\d+/jobs/\d+$", self.target_url)
        has_failed = self.status in ("failure", "error") and self.description != "Has been cancelled"
        return items.CiResult(
            name=_ACTIONS_EVENT.sub("", self.context),
            state="failure" if has_failed else "success" if self.status == "success" else "other",
            summary=self.description or self.status,
            reported_at=self.created_at,
            job=f"{commit}{page[0]}" if page else "",
        )


class Runs(Reply):
    """A commit's runs of Gitea Actions."""

    workflow_runs: list[_Id] | None


class _Job(_Id):
    html_url: Text = ""


class Jobs(Reply):
    """The jobs of one run of Gitea Actions."""

    jobs: list[_Job] | None
