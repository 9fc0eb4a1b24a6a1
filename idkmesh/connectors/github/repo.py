"""One repository's API."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from idkmesh.connectors.github.client import Page, client_for
from idkmesh.connectors.github.driver import GitHubDriver
from idkmesh.connectors.github.errors import Rejected
from idkmesh.domain.forge_items import (
    CiResult,
    Comment,
    Issue,
    IssueEvent,
    IssueText,
    LineComment,
    Pull,
    PullReview,
)
from idkmesh.domain.model import canonical, digest_of
from idkmesh.execution.host import Host

WORDING = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) {
    title body lastEditedAt
    timelineItems(itemTypes: [RENAMED_TITLE_EVENT], last: 1) {
      nodes { ... on RenamedTitleEvent { createdAt } }
    }
    closedByPullRequestsReferences(first: 20) { nodes { number state } }
  } }
}"""


class Repo:
    def __init__(self, host: Host, driver: GitHubDriver, name: str) -> None:
        self.host, self.driver, self.name = host, driver, name
        self.client = client_for(host.home, driver, name)
        self.url = f"{driver.web_url}/{name}"
        self.project = digest_of(self.url.encode())[-16:]
        self.folder = host.home.folder("github") / self.project
        self._api = f"/repos/{name}"

    async def _all(self, path: str) -> list[Any]:
        return await self.client.get_all(f"{self._api}/{path}{'&' if '?' in path else '?'}per_page=100")

    async def _write(self, verb: str, path: str, **content: object) -> Any:
        return await self.client.write(verb, f"{self._api}/{path}", content or None)

    async def _if_served(self, feature: str, call: Callable[[], Awaitable[Any]]) -> Any:
        """None where an older server, a gateway or the token's permissions leave it out."""
        if (key := f"{self.name} {feature}") not in self.client.refused:
            try:
                return await call()
            except Rejected as refusal:
                if not refusal.is_unserved:
                    raise
                self.client.refused.add(key)
        return None

    async def recent(self, since: str | None = None) -> list[Issue]:
        """The issues and pull requests that changed last: one page, or as many as reach back to `since`."""
        page = await self.client.get(f"{self._api}/issues?state=all&sort=updated&direction=desc&per_page=50")
        found = list(page.body)
        while since is not None and page.following and found[-1]["updated_at"] >= since:
            page = await self.client.get(page.following)
            found += page.body
        return list(map(Issue.model_validate, found))

    async def open_issues(self, label: str | None = None) -> list[Issue]:
        """Oldest first."""
        listed = await self._all(
            f"issues?direction=asc{f'&labels={quote(label, safe=str())}' if label else ''}"
        )
        return [issue for issue in map(Issue.model_validate, listed) if issue.pull_request is None]

    async def issue(self, number: int) -> Issue:
        reply = (await self.client.get(f"{self._api}/issues/{number}")).body
        if reply["number"] != number:
            raise Rejected(f"for issue {number}", 410, "it was moved to another repository")
        return Issue.model_validate(reply)

    def unchanged_since(self, issue: Issue) -> str:
        """Takes note of its text. Returns the earliest `updated_at` from which we have seen no other."""
        key, text = (
            f"text of {self._api}/issues/{issue.number}",
            digest_of(canonical([issue.title, issue.body])),
        )
        if not (known := self.client.stored(key)) or known.body != text:
            self.client.store(key, known := Page(text, stamp=issue.updated_at))
        return known.stamp or issue.updated_at

    async def open_pulls(self, *, newest: bool = False) -> list[Pull]:
        url = f"{self._api}/pulls?state=open&per_page=100"
        listed = (await self.client.get(url)).body if newest else await self.client.get_all(url)
        return list(map(Pull.model_validate, listed))

    async def wording(self, number: int) -> IssueText | None:
        """None if GraphQL does not tell."""
        (owner, _, name), found = self.name.partition("/"), None
        with suppress(Rejected):
            found = await self._if_served(
                "graphql", lambda: self.client.query(WORDING, owner=owner, name=name, number=number)
            )
        if not (issue := found and found["repository"] and found["repository"]["issue"]):
            return None
        edits = [
            issue["lastEditedAt"] or "",
            *(each["createdAt"] for each in issue["timelineItems"]["nodes"]),
        ]
        pulls = filter(None, issue["closedByPullRequestsReferences"]["nodes"])
        return IssueText(
            title=issue["title"],
            body=issue["body"],
            edited_at=max(edits),
            open_pull_requests=tuple(pull["number"] for pull in pulls if pull["state"] == "OPEN"),
        )

    async def events(self, number: int) -> list[IssueEvent]:
        return list(map(IssueEvent.model_validate, await self._all(f"issues/{number}/events")))

    def _thread(self, issue: Issue) -> tuple[str, str]:
        """Its comments' URL, and a stamp that holds for as long as they are unchanged."""
        return (
            f"{self._api}/issues/{issue.number}/comments?per_page=100",
            f"{issue.updated_at} {issue.comments}",
        )

    async def comments(self, issue: Issue) -> list[Comment]:
        url, stamp = self._thread(issue)
        listed = await self.client.get_all(url, stamp) if issue.comments or self.client.stored(url) else []
        return list(map(Comment.model_validate, listed))

    async def write_comment(
        self, issue: Issue, thread: list[Comment], old: Comment | None, body: str
    ) -> Issue:
        """Edits `old`, or adds a comment. Returns the issue as that leaves it."""
        # Whatever the issue then says, a lost reply makes the next look read the thread.
        self.client.store(self._thread(issue)[0], Page([]))
        where = ("PATCH", f"issues/comments/{old.id}") if old else ("POST", f"issues/{issue.number}/comments")
        new = Comment.model_validate(await self._write(*where, body=body))
        thread = [new if each == old else each for each in thread] if old else [*thread, new]
        issue = issue.model_copy(update={"updated_at": new.updated_at, "comments": len(thread)})
        if len(thread) < 100:
            url, stamp = self._thread(issue)
            listed = [each.model_dump() | {"user": {"login": each.user}} for each in thread]
            self.client.store(url, Page(listed, stamp=stamp))
        return issue

    async def permission(self, login: str) -> str:
        """admin, write, triage, read or none."""
        try:
            reply = (await self.client.get(f"{self._api}/collaborators/{quote(login)}/permission")).body
        except Rejected as refusal:
            if refusal.status == 404:
                return "none"
            raise
        return "triage" if reply.get("role_name") == "triage" else str(reply["permission"])

    async def labels(self) -> list[str]:
        return [label["name"] for label in await self._if_served("labels", lambda: self._all("labels")) or ()]

    async def create_label(self, name: str, color: str, description: str) -> bool:
        """False if it is there already."""
        try:
            await self._write("POST", "labels", name=name, color=color, description=description)
        except Rejected as refusal:
            if refusal.status != 422:
                raise
            return False
        return True

    async def add_labels(self, number: int, names: list[str]) -> None:
        await self._write("POST", f"issues/{number}/labels", labels=names)

    async def remove_label(self, number: int, name: str) -> None:
        try:
            await self._write("DELETE", f"issues/{number}/labels/{quote(name, safe='')}")
        except Rejected as refusal:
            if refusal.status != 404:
                raise

    async def create_branch(self, name: str, commit: str) -> None:
        await self._write("POST", "git/refs", ref=f"refs/heads/{name}", sha=commit)

    async def pull(self, number: int) -> Pull:
        return Pull.model_validate((await self.client.get(f"{self._api}/pulls/{number}")).body)

    async def pull_from(self, head: str) -> Pull | None:
        """The newest one from OWNER:BRANCH, also if it is closed."""
        found = await self._all(f"pulls?state=all&head={quote(head, safe='')}")
        return Pull.model_validate(found[0]) if found else None

    async def create_pull(self, *, head: str, base: str, title: str, body: str, draft: bool) -> Pull:
        fields = {"head": head, "base": base, "title": title, "body": body, "draft": draft}
        return Pull.model_validate(await self._write("POST", "pulls", **fields, maintainer_can_modify=False))

    async def edit_pull(self, number: int, **fields: str) -> Pull:
        return Pull.model_validate(await self._write("PATCH", f"pulls/{number}", **fields))

    async def amend_pull(self, number: int, **fields: str) -> None:
        """For an edit that nothing depends on. One that is refused is not sent again."""
        feature = f"pull {number} {digest_of(canonical(fields))}"
        await self._if_served(feature, lambda: self.edit_pull(number, **fields))

    async def reviews(self, number: int) -> list[PullReview]:
        return list(map(PullReview.model_validate, await self._all(f"pulls/{number}/reviews")))

    async def line_comments(self, number: int) -> list[LineComment]:
        listed = await self._if_served(f"lines {number}", lambda: self._all(f"pulls/{number}/comments"))
        return list(map(LineComment.model_validate, listed or ()))

    async def set_status(self, commit: str, status: CiResult, link: str) -> None:
        fields = {"state": status.state, "context": status.name, "description": status.summary}
        await self._write("POST", f"statuses/{commit}", **fields, target_url=link)

    async def statuses(self, commit: str) -> list[CiResult]:
        reply = (await self.client.get(f"{self._api}/commits/{commit}/status?per_page=100")).body
        return [
            CiResult(name=s["context"], state=s["state"], summary=s.get("description"))
            for s in reply["statuses"]
        ]

    async def check_runs(self, commit: str) -> list[CiResult]:
        url = f"{self._api}/commits/{commit}/check-runs?per_page=100"
        page = await self._if_served("checks", lambda: self.client.get(url))
        return [
            CiResult(
                name=run["name"],
                state=run.get("conclusion") or "pending",
                summary=(run.get("output") or {}).get("summary"),
            )
            for run in (page.body["check_runs"] if page else ())
        ]
