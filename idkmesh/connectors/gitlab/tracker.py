"""`IssueTracker` for GitLab."""

from collections.abc import Sequence
from typing import Literal

from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.forge.protocol import IssueTracker
from idkmesh.connectors.forge.rest import unless
from idkmesh.connectors.forge.rest_forge import RestForge
from idkmesh.connectors.gitlab import replies
from idkmesh.connectors.gitlab.notes import last_edit, postable
from idkmesh.domain.errors import Refused
from idkmesh.domain.forge_items import Comment, Issue, IssueEvent, IssueText, RepositoryPermission

Kind = Literal["issues", "merge_requests"]


class GitLabTracker(IssueTracker):
    """A GitLab project's issues. A `kind` parameter makes a call read a merge request, which is numbered apart."""

    def __init__(self, forge: RestForge) -> None:
        self._forge, self._api, self._server = forge, forge.api, forge.server

    def issue_url(self, number: int) -> str:
        return self._forge.driver.terms.issue_url(self._forge.url, number)

    async def own_login(self) -> str:
        session = self._forge.session
        session.login = session.login or (await self._server.get(replies.User, "user")).username
        return session.login

    async def access(self, login: str) -> RepositoryPermission:
        # With an empty name, GitLab would list every user.
        users = await self._server.get(list[replies.User], "users", username=login) if login else []
        level = await self.level_of(users[0]) if users else 0
        if level >= replies.DEVELOPER:
            return RepositoryPermission.WRITE
        return RepositoryPermission.TRIAGE if level >= replies.REPORTER else RepositoryPermission.NONE

    async def level_of(self, user: replies.User) -> int:
        member = await unless((404,), self._api.get(replies.Member, f"members/all/{user.id}"))
        return member.level if member else 0

    async def recent(self, since: str | None = None) -> list[Issue]:
        found: list[Issue] = []
        oldest = since and self._forge.driver.earliest_update_for(since)
        async for page in self._api.pages(replies.Issue, "issues", order_by="updated_at", sort="desc"):
            found += (each.overview() for each in page)
            if oldest is None or (found and found[-1].updated_at < oldest):
                break
        return found

    async def open_issues(self, label: str | None = None) -> list[Issue]:
        if not label:
            return await self._open_issues()
        found: dict[int, Issue] = {}
        # GitLab's filter is case-sensitive, splits at commas, and gives "None" and "Any" a special meaning.
        for name in {name for name in await self.labels() if name.lower() == label.lower()}:
            is_plain = "," not in name and name.lower() not in ("none", "any")
            listed = await (self._open_issues(labels=name) if is_plain else self._open_issues())
            found |= {issue.number: issue for issue in listed if name in issue.labels}
        return [found[number] for number in sorted(found)]

    async def _open_issues(self, **query: str) -> list[Issue]:
        listed = await self._api.get_all(replies.Issue, "issues", state="opened", sort="asc", **query)
        return [each.overview() for each in listed]

    async def issue(self, number: int) -> Issue:
        return (await self._issue(number)).overview()

    async def _issue(self, number: int) -> replies.Issue:
        issue = await self._api.get(replies.Issue, f"issues/{number}")
        if issue.moved_to_id:
            raise Rejected(
                self._forge.driver.title, f"for issue {number}", 410, "it was moved to another project"
            )
        return issue

    async def issue_text(self, number: int) -> IssueText:
        issue = await self._issue(number)
        if issue.confidential:
            raise Refused(
                "the issue is confidential, and a merge request would show its text to everyone who can read "
                "the project; open an ordinary issue for the work"
            )
        closing = await self._api.get(list[replies.MergeRequest], f"issues/{number}/closed_by")
        # Read the notes last, so that they include the edit that made the text above.
        return IssueText(
            title=issue.title,
            body=issue.description,
            edited_at=last_edit(await self.notes(number)),
            open_pull_requests=tuple(each.iid for each in closing if each.is_open),
        )

    async def events(self, number: int, kind: Kind = "issues") -> list[IssueEvent]:
        listed = [
            *await self._api.get_all(replies.Event, f"{kind}/{number}/resource_label_events"),
            *await self._api.get_all(replies.Event, f"{kind}/{number}/resource_state_events"),
        ]
        events = (event for each in listed if (event := each.item()))
        return sorted(events, key=lambda event: (event.created_at, event.id))

    async def notes(self, number: int, kind: Kind = "issues") -> list[replies.Note]:
        """Every note, in the order of the ids. An owner can backdate a note, so the order of the times may differ."""
        listed = await self._api.get_all(replies.Note, f"{kind}/{number}/notes", sort="asc")
        return sorted(listed, key=lambda note: note.id)

    async def comments(self, issue: Issue) -> list[Comment]:
        notes = await self.notes(issue.number, "merge_requests" if issue.is_pull_request else "issues")
        return [note.item() for note in notes if note.is_public_comment]

    async def write_comment(
        self, issue: Issue, thread: list[Comment], old: Comment | None, body: str
    ) -> Issue:
        path = f"issues/{issue.number}/notes"
        verb, path = ("PUT", f"{path}/{old.id}") if old else ("POST", path)
        await self._api.write_and_parse(replies.Note, verb, path, body=postable(body))
        return issue.model_copy(update={"comment_count": issue.comment_count + (old is None)})

    async def labels(self) -> list[str]:
        return [label.name for label in await self._api.get_all(replies.Label, "labels")]

    async def create_label(self, name: str, color: str, description: str) -> bool:
        created = self._api.write("POST", "labels", name=name, color=f"#{color}", description=description)
        return await unless((409,), created) is not None

    async def add_labels(self, number: int, names: Sequence[str]) -> bool:
        """GitLab creates missing labels itself. It reports success even if the user may not set labels."""
        issue = await self._api.write_and_parse(
            replies.Issue, "PUT", f"issues/{number}", add_labels=list(names)
        )
        return set(names) <= set(issue.labels)

    async def remove_label(self, number: int, name: str) -> None:
        await self._api.write("PUT", f"issues/{number}", remove_labels=[name])
