"""What GitHub says has happened to a delegation's pull request. These are facts, so no role is asked for."""

from typing import Annotated, Literal

from pydantic import Field

from idkmesh.domain.hosted import Merge, PullRequest
from idkmesh.domain.model import Commit, Model
from idkmesh.domain.signed import Message, Submission


class Pushed(Model):
    kind: Literal["pushed"] = "pushed"
    before: Commit
    pull_request: PullRequest
    submission: Submission | None = None
    fault: str = Field(default="", description="Why there is no submission.")


class CiFailed(Model):
    kind: Literal["ci_failed"] = "ci_failed"
    head: Commit
    report: str


class Closed(Model):
    """The pull request or, while there is none, the issue."""

    kind: Literal["closed"] = "closed"
    by: str


class Merged(Model):
    kind: Literal["merged"] = "merged"
    merge: Merge


ForgeEvent = Pushed | CiFailed | Closed | Merged


class ForgeMessage(Message):
    purpose = "news"
    fact: Annotated[ForgeEvent, Field(discriminator="kind")]
