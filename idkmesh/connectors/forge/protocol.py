"""What a forge driver implements: `Forge` for code and pull requests, and `IssueTracker` for issues.

Both are bound to one repository. A method raises `Unavailable` if the call may work later, in which case a
write may have taken effect. Any other `IdkmeshError` is a definite refusal. No method retries a write.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from idkmesh.domain.model import digest_of

if TYPE_CHECKING:
    from pathlib import Path

    from idkmesh.connectors.forge.settings import ForgeSettings
    from idkmesh.domain.forge_items import (
        Access,
        CiResult,
        Comment,
        Issue,
        IssueEvent,
        IssueText,
        LineComment,
        Pull,
        PullReview,
    )
    from idkmesh.execution.host import Host

BeforeWrite = Callable[[], Awaitable[None]]


class Forge(Protocol):
    """One repository's git access, pull requests, reviews and CI. Subclass it to inherit the properties."""

    host: Host
    driver: ForgeSettings
    tracker: IssueTracker
    name: str
    """OWNER/NAME, in lower case."""

    @property
    def url(self) -> str:
        return f"{self.driver.web_url}/{self.name}"

    @property
    def project(self) -> str:
        """The repository's id in the ledger."""
        return digest_of(self.url.encode())[-16:]

    @property
    def folder(self) -> Path:
        """Holds the clone and the poller's cursor. It can be deleted without loss."""
        return self.host.home.folder(self.driver.driver) / self.project

    @property
    def push_repository(self) -> str:
        """Where new branches go: the connection's fork, or the repository itself."""
        owner, _, name = self.name.partition("/")
        return f"{self.driver.fork or owner}/{name}"

    @property
    def requests_sent(self) -> int:
        """How many API requests this process has sent with the connection's credential."""

    def prune_cache(self) -> None:
        """Delete old cached replies. The poller calls this once after it starts."""

    def git_url(self, name: str) -> str:
        """The last known git address of the repository OWNER/NAME on this forge."""

    async def refresh_git_url(self, name: str) -> None:
        """Ask the API for that address. Called after git has failed at the known one."""

    async def git_credentials(self) -> tuple[str, str]:
        """The user name and password for git and LFS over HTTP."""

    def forget_credentials(self) -> None:
        """Git was refused, so read the secret again on the next call."""

    def pull_ref(self, number: int) -> str:
        """The ref at which the forge keeps a pull request's head. The ref may lag behind a push."""

    async def pull(self, number: int) -> Pull: ...

    async def open_pulls(self, *, first_page: bool = False) -> list[Pull]:
        """Newest first."""

    async def pull_from(self, repository: str, branch: str) -> Pull | None:
        """The newest pull request from that branch, open or not."""

    async def create_pull(
        self, repository: str, branch: str, *, base: str, title: str, body: str, draft: bool
    ) -> Pull:
        """Raises `Unavailable` if the branch already has one, which `pull_from` will find later."""

    async def retarget_pull(self, number: int, base: str) -> None: ...

    async def describe_pull(self, number: int, body: str) -> None:
        """Replace the description. Does nothing if the forge does not allow that."""

    async def close_pull(self, number: int) -> None:
        """Does nothing if the forge does not allow that."""

    async def pull_overview(self, number: int, recent: Mapping[int, Issue]) -> Issue:
        """`recent` is the tracker's latest listing, which saves a request if it includes pull requests."""

    async def pull_comments(self, overview: Issue) -> list[Comment]: ...

    async def pull_events(self, number: int) -> list[IssueEvent]: ...

    async def reviews(self, number: int) -> list[PullReview]:
        """Oldest first, without the reviews that only comment."""

    async def line_comments(self, number: int) -> list[LineComment]: ...

    async def set_status(self, commit: str, status: CiResult, link: str) -> None: ...

    async def statuses(self, commit: str) -> list[CiResult]:
        """The latest commit status of each name, including the one that `set_status` wrote."""

    async def ci_results(self, commit: str) -> list[CiResult]:
        """The commit statuses, and the results that the forge's own CI reports in another way."""


class IssueTracker(Protocol):
    """One repository's issues, comments, labels and permissions."""

    def issue_url(self, number: int) -> str: ...

    async def own_login(self) -> str:
        """The user under whose name our comments appear."""

    async def access(self, login: str) -> Access:
        """What that user may do in the repository now."""

    async def recent(self, since: str | None = None) -> list[Issue]:
        """The issues updated last, open or not: one page, or all back to and including the time `since`."""

    async def open_issues(self, label: str | None = None) -> list[Issue]:
        """Oldest first, without pull requests. A label that does not exist matches no issue."""

    async def issue(self, number: int) -> Issue:
        """Fails with the code `not_found` if the issue was deleted or moved."""

    async def issue_text(self, number: int) -> IssueText | None:
        """None if the forge does not report when an issue's text was edited."""

    async def events(self, number: int) -> list[IssueEvent]:
        """Oldest first."""

    async def comments(self, issue: Issue) -> list[Comment]:
        """Oldest first, without system notes and without comments that some readers cannot see."""

    async def write_comment(
        self, issue: Issue, thread: list[Comment], old: Comment | None, body: str
    ) -> Issue:
        """Edit `old`, or add a comment to `thread`. Returns the issue as it is after the write."""

    async def labels(self) -> list[str]: ...

    async def create_label(self, name: str, color: str, description: str) -> bool:
        """False if the label already exists."""

    async def add_labels(self, number: int, names: Sequence[str]) -> bool:
        """False if the forge wants `create_label` to be called for them first."""

    async def remove_label(self, number: int, name: str) -> None:
        """Does nothing if the issue lacks the label."""
