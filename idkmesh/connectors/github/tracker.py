"""`IssueTracker` for GitHub."""

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from idkmesh.connectors.forge.errors import MalformedReply, Rejected
from idkmesh.connectors.forge.protocol import IssueTracker
from idkmesh.connectors.github import replies
from idkmesh.connectors.github.api import RepositoryApi
from idkmesh.connectors.github.client import GITHUB, Page, parse
from idkmesh.connectors.models.loose_json import at
from idkmesh.domain.forge_items import Comment, Issue, IssueEvent, IssueText, RepositoryPermission

ISSUE_TEXT = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) {
    title body lastEditedAt
    timelineItems(itemTypes: [RENAMED_TITLE_EVENT], last: 1) {
      nodes { ... on RenamedTitleEvent { createdAt } }
    }
    closedByPullRequestsReferences(first: 20) { nodes { number state } }
  } }
}"""


def _comments_version(issue: Issue) -> str:
    """A cache key that changes whenever the issue's comments do, so that unchanged comments need no request."""
    return f"{issue.updated_at} {issue.comment_count}"


class GitHubTracker(IssueTracker):
    """A GitHub repository's issues. Its calls also work on pull requests, which share their numbers."""

    def __init__(self, api: RepositoryApi, web_url: str) -> None:
        self._api, self._client, self._web_url = api, api.client, web_url

    def issue_url(self, number: int) -> str:
        return f"{self._web_url}/issues/{number}"

    async def own_login(self) -> str:
        return await self._client.login()

    async def access(self, login: str) -> RepositoryPermission:
        try:
            return (
                await self._api.get(replies.Permission, f"collaborators/{quote(login)}/permission")
            ).access()
        except Rejected as refusal:
            if refusal.status == 404:
                return RepositoryPermission.NONE
            raise

    async def recent(self, since: str | None = None) -> list[Issue]:
        found: list[Issue] = []
        url: str | None = await self._api.url("issues?state=all&sort=updated&direction=desc&per_page=50")
        while url:
            page = await self._client.get(url)
            found += (each.item() for each in parse(f"GET {url}", list[replies.Issue], page.body))
            url = page.next_url if since is not None and found and found[-1].updated_at >= since else None
        return found

    async def open_issues(self, label: str | None = None) -> list[Issue]:
        path = "issues?direction=asc" + (f"&labels={quote(label, safe='')}" if label else "")
        return [
            each.item() for each in await self._api.get_all(replies.Issue, path) if each.pull_request is None
        ]

    async def issue(self, number: int) -> Issue:
        issue = await self._api.get(replies.Issue, f"issues/{number}")
        if issue.number != number:
            raise Rejected(GITHUB, f"for issue {number}", 410, "it was moved to another repository")
        return issue.item()

    async def issue_text(self, number: int) -> IssueText | None:
        """Fetch the text and its edit time through GraphQL. None if the server or token does not offer GraphQL."""
        (owner, _, name), data = (await self._api.name()).partition("/"), None
        with suppress(Rejected):
            data = await self._api.if_supported(
                "graphql", lambda: self._client.query(ISSUE_TEXT, owner=owner, name=name, number=number)
            )
        issue = at(data, "repository", "issue")
        return parse("a GraphQL query", replies.IssueText, issue).item() if issue else None

    async def events(self, number: int) -> list[IssueEvent]:
        listed = await self._api.get_all(replies.IssueEvent, f"issues/{number}/events")
        return [event for each in listed if (event := each.item())]

    async def comments(self, issue: Issue) -> list[Comment]:
        path = f"issues/{issue.number}/comments"
        url = await self._api.list_url(path)
        if not issue.comment_count and not self._client.cached(url):
            return []
        try:
            listed = await self._api.get_all(replies.Comment, path, _comments_version(issue))
        except MalformedReply:
            self._client.cache(url, Page([]))  # Ask again on the next call.
            raise
        return [each.item() for each in listed]

    async def write_comment(
        self, issue: Issue, thread: list[Comment], old: Comment | None, body: str
    ) -> Issue:
        url = await self._api.list_url(path := f"issues/{issue.number}/comments")
        # Put an empty entry in the cache before writing. If the reply to the write is lost, the entry makes
        # `comments` ask GitHub even while the issue still reports zero comments.
        self._client.cache(url, Page([]))
        verb, path = ("PATCH", f"issues/comments/{old.id}") if old else ("POST", path)
        new = (await self._api.write_and_parse(replies.Comment, verb, path, body=body)).item()
        thread = [new if each == old else each for each in thread] if old else [*thread, new]
        issue = issue.model_copy(update={"updated_at": new.updated_at, "comment_count": len(thread)})
        if len(thread) < 100:
            listed = [each.model_dump() | {"user": {"login": each.user}} for each in thread]
            self._client.cache(url, Page(listed, version=_comments_version(issue)))
        return issue

    async def labels(self) -> list[str]:
        listed = await self._api.if_supported("labels", lambda: self._api.get_all(replies.Label, "labels"))
        return [label.name for label in listed or ()]

    async def create_label(self, name: str, color: str, description: str) -> bool:
        return await self._write_unless(
            (422,), "POST", "labels", name=name, color=color, description=description
        )

    async def add_labels(self, number: int, names: Sequence[str]) -> bool:
        """Add labels. Returns False if GitHub refuses, as it may when the repository lacks one of them."""
        return await self._write_unless((404, 422), "POST", f"issues/{number}/labels", labels=list(names))

    async def remove_label(self, number: int, name: str) -> None:
        await self._write_unless((404,), "DELETE", f"issues/{number}/labels/{quote(name, safe='')}")

    async def _write_unless(self, statuses: tuple[int, ...], verb: str, path: str, **content: object) -> bool:
        """Send a write request. Returns False, instead of raising, if GitHub refuses with one of `statuses`."""
        try:
            await self._api.write(verb, path, **content)
        except Rejected as refusal:
            if refusal.status not in statuses:
                raise
            return False
        return True
