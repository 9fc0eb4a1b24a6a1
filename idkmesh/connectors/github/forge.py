"""`Forge` for GitHub."""

from collections.abc import Mapping
from urllib.parse import quote

from idkmesh.connectors.forge.errors import Rejected, Unavailable
from idkmesh.connectors.forge.protocol import BeforeWrite, Forge
from idkmesh.connectors.github import addresses, replies
from idkmesh.connectors.github.api import RepositoryApi
from idkmesh.connectors.github.client import client_for
from idkmesh.connectors.github.settings import GitHubSettings
from idkmesh.connectors.github.tracker import GitHubTracker
from idkmesh.domain.forge_items import CiResult, Comment, Issue, IssueEvent, LineComment, Pull, PullReview
from idkmesh.domain.model import canonical, digest_of
from idkmesh.execution.host import Host


def _head(repository: str, branch: str) -> str:
    return f"{repository.partition('/')[0]}:{branch}"


class GitHubForge(Forge):
    """A GitHub repository's git access, pull requests, reviews and CI."""

    driver: GitHubSettings
    tracker: GitHubTracker

    def __init__(
        self, host: Host, driver: GitHubSettings, name: str, before_write: BeforeWrite | None
    ) -> None:
        self.host, self.driver, self.name = host, driver, name
        self.client = client_for(host.home, driver, name)
        self._api = RepositoryApi(self.client, name, before_write)
        self.tracker = GitHubTracker(self._api, self.url)

    @property
    def requests_sent(self) -> int:
        return self.client.sent

    def prune_cache(self) -> None:
        self.client.prune_cache()

    def git_url(self, name: str) -> str:
        return addresses.git_url(self.client, self.driver, name)

    async def refresh_git_url(self, name: str) -> None:
        await addresses.fetch(self.client, name)

    async def git_credentials(self) -> tuple[str, str]:
        return "x-access-token", await self.client.token()

    def forget_credentials(self) -> None:
        self.client.forget_token()

    def pull_ref(self, number: int) -> str:
        return f"refs/pull/{number}/head"

    async def create_branch(self, name: str, commit: str) -> None:
        await self._api.write("POST", "git/refs", ref=f"refs/heads/{name}", sha=commit)

    async def pull(self, number: int) -> Pull:
        return (await self._api.get(replies.Pull, f"pulls/{number}")).item()

    async def open_pulls(self, *, first_page: bool = False) -> list[Pull]:
        if first_page:
            listed = await self._api.get(list[replies.Pull], "pulls?state=open&per_page=100")
        else:
            listed = await self._api.get_all(replies.Pull, "pulls?state=open")
        return [each.item() for each in listed]

    async def pull_from(self, repository: str, branch: str) -> Pull | None:
        head = quote(_head(repository, branch), safe="")
        found = await self._api.get_all(replies.Pull, f"pulls?state=all&head={head}")
        return found[0].item() if found else None

    async def create_pull(
        self, repository: str, branch: str, *, base: str, title: str, body: str, draft: bool
    ) -> Pull:
        fields = {
            "head": _head(repository, branch),
            "base": base,
            "title": title,
            "body": body,
            "draft": draft,
        }
        try:
            made = await self._api.write_and_parse(
                replies.Pull, "POST", "pulls", **fields, maintainer_can_modify=False
            )
        except Rejected as refusal:
            if "already exists" in refusal.reason:
                raise Unavailable("GitHub does not list the pull request yet.") from None
            raise
        return made.item()

    async def retarget_pull(self, number: int, base: str) -> None:
        await self._api.write("PATCH", f"pulls/{number}", base=base)

    async def describe_pull(self, number: int, body: str) -> None:
        await self._edit_if_allowed(number, body=body)

    async def close_pull(self, number: int) -> None:
        await self._edit_if_allowed(number, state="closed")

    async def _edit_if_allowed(self, number: int, **fields: str) -> None:
        """Edit a pull request. If GitHub refuses, this process does not send the same edit again."""
        feature = f"pull {number} {digest_of(canonical(fields))}"
        await self._api.if_supported(feature, lambda: self._api.write("PATCH", f"pulls/{number}", **fields))

    async def pull_overview(self, number: int, recent: Mapping[int, Issue]) -> Issue:
        return recent.get(number) or await self.tracker.issue(number)

    async def pull_comments(self, overview: Issue) -> list[Comment]:
        return await self.tracker.comments(overview)

    async def pull_events(self, number: int) -> list[IssueEvent]:
        return await self.tracker.events(number)

    async def reviews(self, number: int) -> list[PullReview]:
        listed = await self._api.get_all(replies.Review, f"pulls/{number}/reviews")
        return [review for each in listed if (review := each.item())]

    async def line_comments(self, number: int) -> list[LineComment]:
        listed = await self._api.if_supported(
            f"lines {number}", lambda: self._api.get_all(replies.LineComment, f"pulls/{number}/comments")
        )
        return [each.item() for each in listed or ()]

    async def set_status(self, commit: str, status: CiResult, link: str) -> None:
        fields = {"state": status.state, "context": status.name, "description": status.summary}
        await self._api.write("POST", f"statuses/{commit}", **fields, target_url=link)

    async def statuses(self, commit: str) -> list[CiResult]:
        return (
            await self._api.get(replies.CombinedStatus, f"commits/{commit}/status?per_page=100")
        ).results()

    async def ci_results(self, commit: str) -> list[CiResult]:
        statuses = await self.statuses(commit)
        runs = await self._api.if_supported(
            "checks", lambda: self._api.get(replies.CheckRuns, f"commits/{commit}/check-runs?per_page=100")
        )
        return [*statuses, *(runs.results() if runs else ())]
