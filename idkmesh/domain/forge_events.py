"""What a forge reports about a delegation's pull request. These are not decisions, so they need no role."""

from typing import Annotated, Literal

from pydantic import Field

from idkmesh.domain.hosted import Merge, PullRequest
from idkmesh.domain.model import Commit, Model
from idkmesh.domain.signed import Message, Submission


class Pushed(Model):
    """Someone other than idkmesh pushed a new head commit to the pull request."""

    kind: Literal["pushed"] = "pushed"
    before: Commit
    pull_request: PullRequest
    submission: Submission | None = None
    fault: str = Field(default="", description="Why there is no submission.")


class CiFailed(Model):
    """A CI job fails on the head and not on the base."""

    kind: Literal["ci_failed"] = "ci_failed"
    head: Commit
    report: str


class Closed(Model):
    """The pull request was closed without a merge, or the issue was closed before a pull request existed."""

    kind: Literal["closed"] = "closed"
    by: str


class Merged(Model):
    """The pull request was merged."""

    kind: Literal["merged"] = "merged"
    merge: Merge


ForgeEvent = Pushed | CiFailed | Closed | Merged


class ForgeMessage(Message):
    """A forge event, as the poller signs it and sends it to the workflow."""

    purpose = "news"
    fact: Annotated[ForgeEvent, Field(discriminator="kind")]
