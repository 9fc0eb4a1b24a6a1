"""What a forge driver implements: `Forge` for code and pull requests, and `IssueTracker` for issues.

Both are bound to one repository. A method raises `Unavailable` if the call may work later, in which case a
write may have taken effect. Any other `IdkmeshError` is a definite refusal. No method retries a write.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from idkmesh.domain.forge_items import CiDetails
from idkmesh.domain.model import digest_of

if TYPE_CHECKING:
    from pathlib import Path

    from idkmesh.connectors.forge.settings import ForgeSettings
    from idkmesh.domain.forge_items import (
        CiResult,
        Comment,
        Issue,
        IssueEvent,
        IssueText,
        LineComment,
        Pull,
        PullReview,
        Purpose,
        RepositoryPermission,
    )
    from idkmesh.domain.work import Author
    from idkmesh.execution.host import Host

BeforeWrite = Callable[[], Awaitable[None]]


class Forge(Protocol):
    """One repository's git access, pull requests, reviews and CI. Subclass it to inherit the properties."""

    host: Host
    driver: ForgeSettings
    tracker: IssueTracker
    name: str
    """OWNER/NAME, in lower case. On a forge with nested groups, OWNER can contain slashes."""

    @property
    def url(self) -> str:
        return f"{self.driver.web_url}/{self.name}"

    @property
    def project(self) -> str:
        """The repository's id in the ledger."""
        return digest_of(self.url.encode())[-16:]

    @property
    def folder(self) -> Path:
        """The local folder for the clone and the record of polling progress. It can be deleted without loss."""
        return self.host.home.folder(self.driver.driver) / self.project

    @property
    def push_repository(self) -> str:
        """Where new branches go: the connection's fork, or the repository itself."""
        owner, _, name = self.name.rpartition("/")
        return f"{self.driver.fork or owner}/{name}"

    @property
    def requests_sent(self) -> int:
        """How many API requests this process has sent with the connection's credential."""

    def prune_cache(self) -> None:
        """Delete old cached replies. The poller calls this once after it starts."""

    async def repository_id(self) -> int | None:
        """The forge's id of the repository, which a rename or transfer does not change."""
        return None

    def remember_id(self, repository_id: int) -> None:
        """Follow the repository with that id, unless one is followed already."""
        return

    async def author(self) -> Author | None:
        """The name and address by which the forge attributes a commit to the connection's account."""
        return None

    async def missing_permissions(self, purposes: tuple[Purpose, ...]) -> list[str]:
        """Each API permission that the credential lacks for those purposes, such as "write access to issues".

        It must change nothing. The caller tests access with git itself.
        """
        return []

    def upload_url(self, address: str) -> str | None:
        """The whole URL, if an image with that address in an issue was uploaded to the forge. Sends no request."""
        return None

    async def download_upload(self, url: str, limit: int) -> bytes:
        """Download a result of `upload_url`. Raises `NotDownloaded`, also for more than `limit` bytes."""
        return b""

    def git_url(self, name: str) -> str:
        """The last known git address of the repository OWNER/NAME on this forge."""

    async def refresh_git_url(self, name: str) -> None:
        """Ask the API for the repository's current git address. Called after git has failed at the known address."""

    async def git_credentials(self) -> tuple[str, str]:
        """The user name and password for git and LFS over HTTP."""

    def forget_credentials(self) -> None:
        """Drop the cached credentials after the forge refused them, so that the next call reads the secret again."""

    def pull_ref(self, number: int) -> str:
        """The ref at which the forge keeps a pull request's head. The ref may lag behind a push."""

    async def pull(self, number: int) -> Pull: ...

    async def open_pulls(self, *, first_page: bool = False) -> list[Pull]:
        """The open pull requests, newest first."""

    async def pull_from(self, repository: str, branch: str) -> Pull | None:
        """The newest pull request from that branch, open or not."""

    async def create_pull(
        self, repository: str, branch: str, *, base: str, title: str, body: str, draft: bool
    ) -> Pull:
        """Open a pull request.

        Raises `Unavailable` if the branch already has one. A later call of `pull_from` will find it.
        """

    async def retarget_pull(self, number: int, base: str) -> None: ...

    async def describe_pull(self, number: int, body: str) -> None:
        """Replace the description. Does nothing if the forge does not allow that."""

    async def close_pull(self, number: int) -> None:
        """Close the pull request. Does nothing if the forge does not allow that."""

    async def pull_overview(self, number: int, recent: Mapping[int, Issue]) -> Issue:
        """The pull request's summary, in the form of an `Issue`.

        `recent` holds the recently updated issues by number. If the pull request is among them, no request is
        needed.
        """

    async def pull_comments(self, overview: Issue) -> list[Comment]: ...

    async def pull_events(self, number: int) -> list[IssueEvent]: ...

    async def reviews(self, number: int) -> list[PullReview]:
        """The pull request's reviews, oldest first, without the reviews that only comment."""

    async def line_comments(self, number: int) -> list[LineComment]: ...

    async def set_status(self, commit: str, status: CiResult, link: str) -> None: ...

    async def statuses(self, commit: str) -> list[CiResult]:
        """The latest commit status of each name, including the one that `set_status` wrote."""

    async def ci_results(self, commit: str) -> list[CiResult]:
        """The commit statuses, and the results that the forge's own CI reports in another way."""

    async def ci_details(self, failure: CiResult) -> CiDetails:
        """The annotations and log of a failed job, as far as the credential may read them."""
        return CiDetails()


class IssueTracker(Protocol):
    """One repository's issues, comments, labels and permissions."""

    def issue_url(self, number: int) -> str: ...

    async def own_login(self) -> str:
        """The user under whose name our comments appear."""

    async def access(self, login: str) -> RepositoryPermission:
        """What that user may do in the repository now."""

    async def recent(self, since: str | None = None) -> list[Issue]:
        """The most recently updated issues, open or closed: one page, or all those updated at or after `since`."""

    async def open_issues(self, label: str | None = None) -> list[Issue]:
        """The open issues, oldest first, without pull requests. A label that does not exist matches no issue."""

    async def issue(self, number: int) -> Issue:
        """Fails with the code `not_found` if the issue was deleted or moved."""

    async def issue_text(self, number: int) -> IssueText | None:
        """The issue's text and the time of its last edit, or None if the forge does not report edit times."""

    async def events(self, number: int) -> list[IssueEvent]:
        """The issue's history, such as labels being applied, oldest first."""

    async def comments(self, issue: Issue) -> list[Comment]:
        """The issue's comments, oldest first, without system notes or comments that some readers cannot see."""

    async def write_comment(
        self, issue: Issue, thread: list[Comment], old: Comment | None, body: str
    ) -> Issue:
        """Edit the comment `old`, or add a comment if `old` is None. Returns the issue as it is after the write.

        `thread` is the list of the issue's comments before the write.
        """

    async def labels(self) -> list[str]: ...

    async def create_label(self, name: str, color: str, description: str) -> bool:
        """Create a label in the repository. Returns False if the label already exists."""

    async def add_labels(self, number: int, names: Sequence[str]) -> bool:
        """Add labels to an issue. Returns False if the forge requires `create_label` to be called for them first."""

    async def remove_label(self, number: int, name: str) -> None:
        """Remove a label from an issue. Does nothing if the issue lacks the label."""
