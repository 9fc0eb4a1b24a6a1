"""What the ledger stores about a delegation that came from an issue on a forge."""

from typing import NamedTuple

from pydantic import Field

from idkmesh.domain.codes import Role, Verdict
from idkmesh.domain.model import Commit, Model

# The driver assumed for old records that have no `forge` field. The value is stored, so do not change it.
ORIGINAL_FORGE = "github"


class Terms(NamedTuple):
    """How a forge names pull requests and issues, in text and in addresses."""

    pull: str = "Pull request #"
    issues_path: str = "issues"
    not_closing: str = "issue"
    """The words that, put between "Fix" and "#12", keep the forge from closing that issue."""

    def pull_name(self, number: int) -> str:
        return f"{self.pull}{number}"

    def issue_url(self, repository_url: str, number: int) -> str:
        return f"{repository_url}/{self.issues_path}/{number}"


def terms_of(forge: str) -> Terms:
    return Terms("Merge request !", "-/issues", "the issue") if forge == "gitlab" else Terms()


class Hosted(Model):
    """The forge repository of an issue. It need not be checked out anywhere."""

    connection: str
    name: str = Field(description="OWNER/NAME, in lower case.")
    forge: str = Field(default=ORIGINAL_FORGE, description="The connection's driver.")
    repository_id: int | None = Field(default=None, description="The forge's id, which survives a rename.")
    drafts: bool = Field(default=False, description="A verified candidate is published before approval.")
    since: str = Field(
        default="",
        description="When the work was requested, by the forge's clock. Older commands are ignored.",
    )
    last_comment: int = Field(
        default=0, description="Among comments of the second `since`, only those with a higher id count."
    )

    @property
    def terms(self) -> Terms:
        return terms_of(self.forge)


class Actor(Model):
    """A forge's user, with the roles that their permission gave them when they acted."""

    login: str = Field(max_length=100)
    forge: str = Field(default=ORIGINAL_FORGE, max_length=64, description="The connection's driver.")
    roles: tuple[Role, ...] = ()
    act: str = Field(default="", max_length=64, description="The key of the label event, comment or review.")


class PullRequest(Model):
    """A pull request, as the forge confirmed it."""

    repository: str
    number: int
    head_sha: Commit
    url: str
    branch: str
    head_repository: str | None = Field(description="None once that fork is deleted.")


class Publication(Model):
    """A delegation's pull request, and the candidate that is at its head."""

    pull_request: PullRequest
    candidate: Commit | None = Field(
        description="The candidate's commit, which has the same tree as the head. None if the head is unreadable."
    )
    verdict: Verdict | None = Field(
        default=None, description="The verdict that the head's commit status shows."
    )


class Merge(Model):
    """Who merged a pull request, at which head, and the commit that this made on the target branch."""

    by: str
    branch: str
    head: Commit
    commit: str


class Push(Model):
    """A push that is about to be made, recorded first so that a repeated attempt can recognise it."""

    branch: str
    head: Commit
    candidate: Commit


def user_name(forge: str, login: str) -> str:
    """How the ledger and `[roles]` name a forge's user."""
    return f"{forge}:{login.lower()}"


def is_user_name(name: str) -> bool:
    """Whether the name is a forge user's. The names of keys and API tokens contain no colon."""
    return ":" in name


def web_address(url: str) -> str:
    """A repository's address in the normal form that `Source.repository` has."""
    return url.lower().rstrip("/").removesuffix(".git")
