"""`Forge` for Gitea."""

import re
from contextlib import suppress

from idkmesh.connectors.forge.downloads import NotDownloaded, download
from idkmesh.connectors.forge.errors import Rejected, Unavailable, parse_reply
from idkmesh.connectors.forge.location import Location
from idkmesh.connectors.forge.protocol import BeforeWrite
from idkmesh.connectors.forge.pulls_as_issues import PullsAsIssues
from idkmesh.connectors.forge.rest import unless
from idkmesh.connectors.forge.rest_forge import RestForge
from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.connectors.gitea import replies
from idkmesh.connectors.gitea.tracker import GiteaTracker, unpaged
from idkmesh.domain.forge_items import (
    MAX_LOG_BYTES,
    CiDetails,
    CiResult,
    LineComment,
    Pull,
    PullReview,
    Purpose,
)
from idkmesh.domain.work import Author
from idkmesh.execution.host import Host

_DRAFT = "WIP: "
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_WRITES = (("report", "labels", "write:issue"), ("publish", "pulls", "write:repository"))


class GiteaForge(PullsAsIssues, RestForge):
    """A Gitea repository's git access, pull requests, reviews and CI."""

    tracker: GiteaTracker

    def __init__(
        self, host: Host, driver: ForgeSettings, name: str, before_write: BeforeWrite | None
    ) -> None:
        super().__init__(host, driver, name, before_write)
        self.tracker = GiteaTracker(self)

    async def look_up(self, id_or_name: int | str) -> Location:
        path = f"repositories/{id_or_name}" if isinstance(id_or_name, int) else f"repos/{id_or_name}"
        found = await self.server.get(replies.Repository, path)
        return Location(id=found.id, name=found.full_name.lower())

    def path_of(self, location: Location) -> str:
        return f"repos/{location.name}"

    async def author(self) -> Author | None:
        user = await self.server.get(replies.User, "user")
        return Author(name=user.login, email=user.email) if user.email else None

    async def missing_permissions(self, purposes: tuple[Purpose, ...]) -> list[str]:
        missing = []
        if not (await self.api.get(replies.Repository, "")).permissions.admin:
            missing.append("the role administrator, without which Gitea does not tell people's roles")
        for purpose, path, scope in _WRITES:
            if purpose in purposes and not await self._may_post(path):
                missing.append(f"the scope {scope}, in a repository that is not archived")
        if not await unless((403,), self.server.raw("GET", "user")):
            missing.append("the scope read:user")
        return missing

    async def _may_post(self, path: str) -> bool:
        """Post an empty object, which creates nothing. Gitea checks the permission first, and then answers 422."""
        try:
            await self.api.raw("POST", path, content={})
        except Rejected as refusal:
            return refusal.status == 422
        return True

    def upload_url(self, address: str) -> str | None:
        site = self.driver.web_url
        found = re.fullmatch(
            rf"(?:{re.escape(site)})?/?(?:[\w.-]+/){{0,4}}attachments/({_UUID})", address, re.I
        )
        return found and f"{site}/attachments/{found[1]}"

    async def download_upload(self, url: str, limit: int) -> bytes:
        return await self._download(url, limit)

    async def _download(self, url: str, limit: int, *, keep_end: bool = False) -> bytes:
        """Gitea may redirect to its object storage, whose address it alone knows."""
        allowed = (f"{self.driver.web_url}/", f"{self.driver.api_url}/", "https://")
        token = {"Authorization": f"Bearer {await self.session.token()}"}
        return await download(
            url,
            lambda to: to.startswith(allowed) and "/user/login" not in to,
            limit,
            credentials=token,
            keep_end=keep_end,
        )

    def pull_ref(self, number: int) -> str:
        return f"refs/pull/{number}/head"

    def _item(self, pull: replies.Pull, head_sha: str = "") -> Pull:
        fields = {
            "number": pull.number,
            "url": pull.html_url,
            "body": pull.body,
            "state": "merged" if pull.merged else "open" if pull.state == "open" else "closed",
            "merged_by": replies.login_of(pull.merged_by) if pull.merged else "",
            "merge_commit": pull.merge_commit_sha if pull.merged else None,
            "head_sha": head_sha or pull.head.sha,
            "head_branch": pull.head.name,
            "head_repository": self.ledger_name(pull.head.repo.full_name) if pull.head.repo else None,
            "base_branch": pull.base.name,
            "base_repository": self.name,
        }
        return parse_reply(self.driver.title, f"GET pulls/{pull.number}", Pull, fields)

    async def pull(self, number: int) -> Pull:
        pull = await self.api.get(replies.Pull, f"pulls/{number}")
        # After a merge, `head.sha` follows later pushes to the branch. The pull request's ref keeps what was merged.
        path = f"git/{self.pull_ref(number)}"
        refs = await unless((404,), self.api.get(list[replies.Ref], path)) if pull.merged else None
        return self._item(pull, refs[0].object.sha if refs else "")

    async def open_pulls(self, *, first_page: bool = False) -> list[Pull]:
        if first_page:
            listed = await self.api.get(list[replies.Pull], "pulls", state="open", limit=50)
        else:
            listed = await self.api.get_all(replies.Pull, "pulls", state="open")
        return [self._item(each) for each in listed if each.head.sha]

    async def pull_from(self, repository: str, branch: str) -> Pull | None:
        """Gitea cannot filter by the head branch, so this searches the open pull requests, and then our closed ones.

        An open one may be by another account, if the connection's token has changed.
        """
        for query in ({"state": "open"}, {"state": "closed", "poster": await self.tracker.own_login()}):
            async for page in self.api.pages(replies.Pull, "pulls", **query):
                for each in (self._item(each) for each in page if each.head.name == branch):
                    if each.head_repository == repository.lower():
                        return each
        return None

    async def create_pull(
        self, repository: str, branch: str, *, base: str, title: str, body: str, draft: bool
    ) -> Pull:
        head = branch if repository.lower() == self.name else f"{repository.partition('/')[0]}:{branch}"
        fields = {"head": head, "base": base, "title": _DRAFT * draft + title, "body": body}
        if not (
            made := await unless((409,), self.api.write_and_parse(replies.Pull, "POST", "pulls", **fields))
        ):
            raise Unavailable(f"Gitea already has a pull request from {branch}.")
        return self._item(made)

    async def retarget_pull(self, number: int, base: str) -> None:
        await self.api.write("PATCH", f"pulls/{number}", base=base)

    async def describe_pull(self, number: int, body: str) -> None:
        await unless((403,), self.api.write("PATCH", f"pulls/{number}", body=body))

    async def close_pull(self, number: int) -> None:
        # The status is 412 if the pull request was merged meanwhile, or depends on an open issue.
        await unless((403, 412), self.api.write("PATCH", f"pulls/{number}", state="closed"))

    async def reviews(self, number: int) -> list[PullReview]:
        return replies.decisive_reviews(await self.api.get_all(replies.Review, f"pulls/{number}/reviews"))

    async def line_comments(self, number: int) -> list[LineComment]:
        reviews = await self.api.get_all(replies.Review, path := f"pulls/{number}/reviews")
        return [
            each.item()
            for review in reviews
            if review.comments_count and review.state == "REQUEST_CHANGES"
            for each in await unpaged(self.api, replies.LineComment, f"{path}/{review.id}/comments")
        ]

    async def set_status(self, commit: str, status: CiResult, link: str) -> None:
        fields = {"state": status.state, "context": status.name, "description": status.summary}
        await self.api.write("POST", f"statuses/{commit}", **fields, target_url=link)

    async def statuses(self, commit: str) -> list[CiResult]:
        # `highestindex` is the only order that is stable for statuses of the same second.
        request = self.api.get_all(replies.Status, f"commits/{commit}/statuses", sort="highestindex")
        listed = await unless((404,), request) or []  # A fork's commit arrives a moment after its push.
        latest = {each.context: each for each in sorted(listed, key=lambda status: status.id)}
        return [each.item(commit) for each in latest.values()]

    async def ci_results(self, commit: str) -> list[CiResult]:
        return await self.statuses(commit)

    async def ci_details(self, failure: CiResult) -> CiDetails:
        """The log of a job of Gitea Actions, unless it has expired or the token may not read it."""
        commit, _, page = failure.job.partition("/")
        with suppress(Rejected, NotDownloaded):
            if page:
                log = await self._download(await self._log_url(commit, page), MAX_LOG_BYTES, keep_end=True)
                return CiDetails(log=log.decode(errors="replace"))
        return CiDetails()

    async def _log_url(self, commit: str, page: str) -> str:
        """The API needs the job's id, and lists runs only for an owner. The website has a public repository's logs."""
        runs = await unless((403, 404), self.api.get(replies.Runs, "actions/runs", head_sha=commit, limit=50))
        for run in (runs and runs.workflow_runs) or ():
            for job in (await self.api.get(replies.Jobs, f"actions/runs/{run.id}/jobs")).jobs or ():
                if job.html_url.endswith(page):
                    return f"{await self._repository_url()}/actions/jobs/{job.id}/logs"
        return f"{self.driver.web_url}/{self.present_name(self.name)}/{page}/logs"
