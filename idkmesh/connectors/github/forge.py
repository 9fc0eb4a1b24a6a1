"""`Forge` for GitHub."""

from contextlib import suppress
from urllib.parse import quote, urlsplit

from idkmesh.connectors.forge.errors import Rejected, Unavailable
from idkmesh.connectors.forge.location import LocatedForge, Location
from idkmesh.connectors.forge.protocol import BeforeWrite
from idkmesh.connectors.forge.pulls_as_issues import PullsAsIssues
from idkmesh.connectors.github import addresses, ci, permissions, replies, uploads
from idkmesh.connectors.github.api import RepositoryApi
from idkmesh.connectors.github.client import client_for, parse
from idkmesh.connectors.github.settings import GitHubSettings
from idkmesh.connectors.github.tracker import GitHubTracker
from idkmesh.domain.forge_items import (
    CiDetails,
    CiResult,
    LineComment,
    Pull,
    PullReview,
    Purpose,
)
from idkmesh.domain.model import canonical, digest_of
from idkmesh.domain.work import Author
from idkmesh.execution.host import Host


class GitHubForge(PullsAsIssues, LocatedForge):
    """A GitHub repository's git access, pull requests, reviews and CI."""

    driver: GitHubSettings
    tracker: GitHubTracker

    def __init__(
        self, host: Host, driver: GitHubSettings, name: str, before_write: BeforeWrite | None
    ) -> None:
        self.host, self.driver, self.name = host, driver, name
        self.client = client_for(host.home, driver, name)
        self._api = RepositoryApi(self.client, self, before_write)
        self.tracker = GitHubTracker(self._api, self.url)

    @property
    def requests_sent(self) -> int:
        return self.client.sent

    def prune_cache(self) -> None:
        self.client.prune_cache()

    async def look_up(self, id_or_name: int | str) -> Location:
        self.client.location = self.stored_location()
        known_id = id_or_name if isinstance(id_or_name, int) else None
        found = await addresses.locate(self.client, self.present_name(self.name), known_id)
        self.client.location = found if found.id else None
        return found

    def git_url(self, name: str) -> str:
        return addresses.git_url(self.client, self.driver, self.present_name(name))

    async def refresh_git_url(self, name: str) -> None:
        self.forget_location()
        await self.location()
        await addresses.fetch(self.client, self.present_name(name))

    async def git_credentials(self) -> tuple[str, str]:
        if chosen := self.stored_location():
            with suppress(Unavailable):  # Git can work while the API is down or its quota is spent.
                await self.location()
            if self.stored_location() != chosen:
                raise Unavailable(f"{self.url} has been renamed. Try again.")
        return "x-access-token", await self.client.token()

    async def author(self) -> Author:
        user = await self.client.user()
        if not user.id:
            with suppress(Rejected):
                url = f"/users/{quote(user.login)}"
                user = parse(f"GET {url}", replies.User, (await self.client.get(url)).body)
        mailbox = f"{user.id}+{user.login}" if user.id else user.login
        return Author(
            name=user.login, email=f"{mailbox}@users.noreply.{urlsplit(self.driver.web_url).hostname}"
        )

    async def missing_permissions(self, purposes: tuple[Purpose, ...]) -> list[str]:
        return await permissions.missing_permissions(self._api, purposes)

    def upload_url(self, address: str) -> str | None:
        return address if uploads.is_upload(address, self.driver.web_url) else None

    async def download_upload(self, url: str, limit: int) -> bytes:
        return await uploads.download_upload(
            self.client, self.driver.web_url, await self._api.name(), url, limit
        )

    def forget_credentials(self) -> None:
        self.client.forget_token()

    def pull_ref(self, number: int) -> str:
        return f"refs/pull/{number}/head"

    async def create_branch(self, name: str, commit: str) -> None:
        await self._api.write("POST", "git/refs", ref=f"refs/heads/{name}", sha=commit)

    async def pull(self, number: int) -> Pull:
        return self._pull(await self._api.get(replies.Pull, f"pulls/{number}"))

    def _pull(self, reply: replies.Pull) -> Pull:
        pull = reply.item()
        head = pull.head_repository and self.ledger_name(pull.head_repository)
        return pull.model_copy(
            update={"head_repository": head, "base_repository": self.ledger_name(pull.base_repository)}
        )

    async def _head(self, repository: str, branch: str) -> str:
        await self.location()
        return f"{self.present_name(repository).partition('/')[0]}:{branch}"

    async def open_pulls(self, *, first_page: bool = False) -> list[Pull]:
        if first_page:
            listed = await self._api.get(list[replies.Pull], "pulls?state=open&per_page=100")
        else:
            listed = await self._api.get_all(replies.Pull, "pulls?state=open")
        return list(map(self._pull, listed))

    async def pull_from(self, repository: str, branch: str) -> Pull | None:
        head = quote(await self._head(repository, branch), safe="")
        found = await self._api.get_all(replies.Pull, f"pulls?state=all&head={head}")
        return self._pull(found[0]) if found else None

    async def create_pull(
        self, repository: str, branch: str, *, base: str, title: str, body: str, draft: bool
    ) -> Pull:
        fields = {
            "head": await self._head(repository, branch),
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
        return self._pull(made)

    async def retarget_pull(self, number: int, base: str) -> None:
        await self._api.write("PATCH", f"pulls/{number}", base=base)

    async def describe_pull(self, number: int, body: str) -> None:
        await self._edit_if_allowed(number, body=body)

    async def close_pull(self, number: int) -> None:
        await self._edit_if_allowed(number, state="closed")

    async def _edit_if_allowed(self, number: int, **fields: str) -> None:
        """Edit a pull request. If GitHub refuses, the same edit is not sent again for an hour."""
        feature = f"pull {number} {digest_of(canonical(fields))}"
        await self._api.if_supported(feature, lambda: self._api.write("PATCH", f"pulls/{number}", **fields))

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
        return await ci.statuses(self._api, commit)

    async def ci_results(self, commit: str) -> list[CiResult]:
        return [*await self.statuses(commit), *await ci.checks(self._api, commit)]

    async def ci_details(self, failure: CiResult) -> CiDetails:
        return await ci.details(self._api, failure)
