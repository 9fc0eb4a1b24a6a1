"""The parts of GitHub's replies that we read.

Times are GitHub's own text, in whole seconds of UTC. They sort, and are only ever compared with each other.
"""

from typing import Annotated

from pydantic import AliasPath, BeforeValidator, ConfigDict, Field

from idkmesh.domain.hosted import PullRequest
from idkmesh.domain.model import Commit, Model

Text = Annotated[str, BeforeValidator(lambda value: value or "")]
Login = Annotated[str, BeforeValidator(lambda user: user["login"] if user else "ghost")]
RepositoryName = Annotated[str | None, BeforeValidator(lambda repo: repo and repo["full_name"].lower())]


class Reply(Model):
    model_config = ConfigDict(extra="ignore")


class Label(Reply):
    name: str


class Issue(Reply):
    """GitHub lists pull requests as issues too."""

    number: int
    title: str
    body: Text = ""
    state: str
    labels: tuple[Label, ...] = ()
    comments: int = 0
    created_at: str
    updated_at: str
    pull_request: dict[str, object] | None = None

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(label.name for label in self.labels)


class Comment(Reply):
    id: int
    user: Login
    body: Text = ""
    created_at: str
    updated_at: str


class IssueEvent(Reply):
    id: int
    event: str
    actor: Login
    created_at: str
    label: Label | None = None


class IssueText(Reply):
    """An issue's text, when that was last changed, and what would close the issue."""

    title: str
    body: Text = ""
    edited_at: str
    open_pull_requests: tuple[int, ...]


class Pull(Reply):
    number: int
    html_url: str
    body: Text = ""
    state: str
    merged_at: str | None = None
    merged_by: Login = "ghost"
    merge_commit_sha: str | None = None
    head_sha: Commit = Field(validation_alias=AliasPath("head", "sha"))
    head_ref: str = Field(validation_alias=AliasPath("head", "ref"))
    head_repository: RepositoryName = Field(default=None, validation_alias=AliasPath("head", "repo"))
    base_ref: str = Field(validation_alias=AliasPath("base", "ref"))
    base_repository: RepositoryName = Field(validation_alias=AliasPath("base", "repo"))

    def reference(self) -> PullRequest:
        return PullRequest(
            repository=self.base_repository or "",
            number=self.number,
            head_sha=self.head_sha,
            url=self.html_url,
            branch=self.head_ref,
            head_repository=self.head_repository,
        )


class PullReview(Reply):
    id: int
    user: Login
    state: str
    body: Text = ""
    commit_id: str | None = None


class LineComment(Reply):
    pull_request_review_id: int | None = None
    path: str
    line: int | None = None
    body: Text = ""


class CiResult(Model):
    """A commit status or a check run."""

    name: str
    state: str
    summary: Text = ""
