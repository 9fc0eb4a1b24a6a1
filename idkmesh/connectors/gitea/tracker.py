"""`IssueTracker` for Gitea."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.forge.protocol import IssueTracker
from idkmesh.connectors.forge.rest import RestApi, unless
from idkmesh.connectors.forge.rest_forge import RestForge
from idkmesh.connectors.gitea import replies
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.forge_items import Comment, Issue, IssueEvent, IssueText, RepositoryPermission

# Gitea lists issues in the order of their creation, so an issue that changes while we read the pages can be missed.
# The next poll finds that issue, because each poll also asks for this much time before the last one.
_OVERLAP = timedelta(minutes=1)

T = TypeVar("T")


async def unpaged(api: RestApi, shape: type[T], path: str) -> list[T]:
    """A list that Gitea sends whole, or as null if it is empty."""
    list_or_null: Any = list[shape] | None  # type: ignore[valid-type]
    return await api.get(list_or_null, path) or []


class GiteaTracker(IssueTracker):
    """A Gitea repository's issues. Its calls also work on pull requests, which share their numbers."""

    def __init__(self, forge: RestForge) -> None:
        self._forge, self._api, self._server = forge, forge.api, forge.server

    def issue_url(self, number: int) -> str:
        forge = self._forge
        return forge.driver.terms.issue_url(
            f"{forge.driver.web_url}/{forge.present_name(forge.name)}", number
        )

    async def own_login(self) -> str:
        session = self._forge.session
        session.login = session.login or (await self._server.get(replies.User, "user")).login
        return session.login

    async def access(self, login: str) -> RepositoryPermission:
        user = quote(login, safe="")
        try:
            whole = await unless(
                (404,), self._api.get(replies.Permission, f"collaborators/{user}/permission")
            )
        except Rejected as refusal:
            if refusal.status != 403:
                raise
            raise IdkmeshError(
                f"Gitea tells a user's role only to a repository's administrators. Make "
                f"{await self.own_login()} an administrator of {self._forge.name}.",
                FailureCode.AUTHORIZATION_ERROR,
            ) from None
        if not whole or whole.may_write:
            return RepositoryPermission.WRITE if whole else RepositoryPermission.NONE
        for team in await self._teams_with_a_role():
            if await unless((403, 404), self._server.raw("GET", f"teams/{team.id}/members/{user}")):
                return team.access()
        return RepositoryPermission.NONE

    async def _teams_with_a_role(self) -> list[replies.Team]:
        """The teams whose rights the permission endpoint leaves out, those that may write to the code first."""
        # The status is 405 for a repository that no organisation owns.
        teams = await unless((403, 404, 405), self._api.get(list[replies.Team], "teams")) or []
        ranks = (RepositoryPermission.WRITE, RepositoryPermission.TRIAGE)
        return [team for rank in ranks for team in teams if team.access() is rank and not team.may_write]

    async def hidden_teams(self) -> list[str]:
        """The teams whose members should have a role, but whom the token may not see."""
        return [
            team.name
            for team in await self._teams_with_a_role()
            if not await unless((403, 404), self._server.raw("GET", f"teams/{team.id}/members"))
        ]

    async def recent(self, since: str | None = None) -> list[Issue]:
        """Without `since`, these are the newest issues, because Gitea cannot sort by the time of the last update."""
        if since is None:
            listed = await self._api.get(list[replies.Issue], "issues", state="all", limit=50)
        else:
            after = {"since": (datetime.fromisoformat(since) - _OVERLAP).isoformat()} if since else {}
            listed = await self._api.get_all(replies.Issue, "issues", state="all", **after)
        return sorted((each.item() for each in listed), key=lambda issue: issue.updated_at, reverse=True)

    async def open_issues(self, label: str | None = None) -> list[Issue]:
        # Gitea's own filter ignores a name that no label has, and misses issues if two labels have the name.
        listed = await self._api.get_all(replies.Issue, "issues", state="open", type="issues")
        issues = sorted({each.number: each.item() for each in listed}.items())
        return [each for _, each in issues if not label or label.lower() in map(str.lower, each.labels)]

    async def issue(self, number: int) -> Issue:
        return (await self._api.get(replies.Issue, f"issues/{number}")).item()

    async def issue_text(self, number: int) -> IssueText | None:
        """The API has no edit times. The website has them, but takes no token, so the repository must be public."""
        # Read the text first, so that the history includes every edit that the text has.
        issue, location, edited_at = await self.issue(number), await self._forge.location(), None
        url = f"{self._forge.driver.web_url}/{location.name}/issues/{number}/content-history/list"
        with suppress(Rejected, ValidationError):
            reply = await self._forge.session.request("GET", url, {"comment_id": 0})
            edited_at = replies.History.model_validate_json(reply.content).edited_at()
        if edited_at is None:
            return None
        timeline = await self._timeline(number)
        return IssueText(
            title=issue.title,
            body=issue.body,
            edited_at=max(
                [edited_at, *(each.created_at for each in timeline if each.type == "change_title")]
            ),
            open_pull_requests=tuple(filter(None, (each.closing_pull(location.id) for each in timeline))),
        )

    async def _timeline(self, number: int) -> list[replies.TimelineEntry]:
        """The whole timeline, which Gitea sends if no page is named. Its pages do not say whether another follows."""
        return await unpaged(self._api, replies.TimelineEntry, f"issues/{number}/timeline")

    async def events(self, number: int) -> list[IssueEvent]:
        return [event for each in await self._timeline(number) if (event := each.item())]

    async def comments(self, issue: Issue) -> list[Comment]:
        listed = await unpaged(self._api, replies.Comment, f"issues/{issue.number}/comments")
        return [each.item() for each in listed]

    async def write_comment(
        self, issue: Issue, thread: list[Comment], old: Comment | None, body: str
    ) -> Issue:
        if old:  # The edit of a comment leaves the issue's `updated_at` as it is.
            await self._api.write("PATCH", f"issues/comments/{old.id}", body=body)
            return issue
        new = await self._api.write_and_parse(
            replies.Comment, "POST", f"issues/{issue.number}/comments", body=body
        )
        return issue.model_copy(update={"updated_at": new.updated_at, "comment_count": len(thread) + 1})

    async def labels(self) -> list[str]:
        """The repository's labels, and those of its organisation, which its issues can also have."""
        owner = (await self._forge.location()).name.partition("/")[0]
        shared = await unless((403, 404), self._server.get_all(replies.Label, f"orgs/{owner}/labels"))
        return [each.name for each in (*await self._api.get_all(replies.Label, "labels"), *(shared or ()))]

    async def create_label(self, name: str, color: str, description: str) -> bool:
        if name in await self.labels():  # Gitea would create a second label of that name.
            return False
        await self._api.write("POST", "labels", name=name, color=f"#{color}", description=description)
        return True

    async def add_labels(self, number: int, names: Sequence[str]) -> bool:
        """Gitea ignores a name that no label has, so this checks the labels that the issue has afterwards."""
        path = f"issues/{number}/labels"
        present = await self._api.write_and_parse(list[replies.Label], "POST", path, labels=list(names))
        return {*names} <= {each.name for each in present}

    async def remove_label(self, number: int, name: str) -> None:
        for each in await unpaged(self._api, replies.Label, path := f"issues/{number}/labels"):
            if each.name.lower() == name.lower():
                await unless((404, 422), self._api.write("DELETE", f"{path}/{each.id}"))
