"""`Forge` for GitLab."""

from collections.abc import Mapping
from functools import cached_property
from urllib.parse import quote, urlsplit

from idkmesh.connectors.forge.downloads import NotDownloaded, download
from idkmesh.connectors.forge.errors import Rejected, Unavailable
from idkmesh.connectors.forge.protocol import BeforeWrite
from idkmesh.connectors.forge.rest import unless
from idkmesh.connectors.forge.rest_forge import Location, RestForge
from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.connectors.gitlab import notes, permissions, replies, uploads
from idkmesh.connectors.gitlab.pipelines import Pipelines
from idkmesh.connectors.gitlab.tracker import GitLabTracker
from idkmesh.domain.forge_items import (
    MAX_LOG_BYTES,
    CiDetails,
    CiResult,
    Comment,
    Issue,
    IssueEvent,
    LineComment,
    Pull,
    PullReview,
    Purpose,
)
from idkmesh.domain.work import Author
from idkmesh.execution.host import Host

_MAX_TITLE = 255
_fork_names: dict[tuple[str, int], str | None] = {}
"""Each fork's name, by API and id. A list of merge requests gives only ids, and is read at every poll."""


class GitLabForge(RestForge):
    """A GitLab project's git access, merge requests, reviews and CI."""

    tracker: GitLabTracker

    def __init__(
        self, host: Host, driver: ForgeSettings, name: str, before_write: BeforeWrite | None
    ) -> None:
        super().__init__(host, driver, name, before_write)
        self.tracker, self._before_write = GitLabTracker(self), before_write

    async def look_up(self, id_or_name: int | str) -> Location:
        project = await self.server.get(replies.Project, f"projects/{quote(str(id_or_name), safe='')}")
        return Location(id=project.id, name=project.path_with_namespace.lower())

    def path_of(self, location: Location) -> str:
        return f"projects/{location.id}"

    def _project(self, name: str) -> "GitLabForge":
        is_ours = name.lower() == self.name
        return self if is_ours else GitLabForge(self.host, self.driver, name.lower(), self._before_write)

    async def author(self) -> Author:
        """The account's name, and the address that it has chosen for commits."""
        user, server = await self.server.get(replies.Account, "user"), urlsplit(self.driver.web_url).hostname
        email = user.commit_email or f"{user.id}-{user.username}@users.noreply.{server}"
        return Author(name=user.name or user.username, email=email)

    async def missing_permissions(self, purposes: tuple[Purpose, ...]) -> list[str]:
        return await permissions.missing_permissions(self, self._project(self.push_repository), purposes)

    def upload_url(self, address: str) -> str | None:
        path = uploads.upload_path(address, self.driver.web_url)
        return path and f"{self.url}/{path}"

    async def download_upload(self, url: str, limit: int) -> bytes:
        return await self._download(f"{(await self.location()).id}{url.removeprefix(self.url)}", limit)

    async def _download(self, path: str, limit: int, *, keep_end: bool = False) -> bytes:
        """Download a file from under /projects. GitLab may redirect to its object storage, which gets no token."""
        return await download(
            f"{self.driver.api_url}/projects/{path}",
            lambda url: url.startswith(("https://", f"{self.driver.api_url}/")),
            limit,
            credentials={"Authorization": f"Bearer {await self.session.token()}"},
            keep_end=keep_end,
        )

    def pull_ref(self, number: int) -> str:
        return f"refs/merge-requests/{number}/head"

    async def _item(self, request: replies.MergeRequest, *, use_cache: bool = False) -> Pull:
        if not request.sha:
            raise Unavailable(f"GitLab is still preparing merge request !{request.iid}.")
        if (source := request.source_project_id) in (None, request.target_project_id):
            return request.item(request.sha, self.name if source else None, self.name)
        assert source
        if not use_cache or (self.driver.api_url, source) not in _fork_names:
            fork = await unless((404,), self.look_up(source))
            _fork_names[self.driver.api_url, source] = fork.name if fork else None
        return request.item(request.sha, _fork_names[self.driver.api_url, source], self.name)

    async def pull(self, number: int) -> Pull:
        return await self._item(await self.api.get(replies.MergeRequest, f"merge_requests/{number}"))

    async def open_pulls(self, *, first_page: bool = False) -> list[Pull]:
        found: list[Pull] = []
        async for page in self.api.pages(replies.MergeRequest, "merge_requests", state="opened"):
            found += [await self._item(each, use_cache=True) for each in page if each.sha]
            if first_page:
                break
        return found

    async def pull_from(self, repository: str, branch: str) -> Pull | None:
        source = await self._project(repository).location()
        listed = await self.api.get_all(replies.MergeRequest, "merge_requests", source_branch=branch)
        found = next((each for each in listed if each.source_project_id == source.id), None)
        return await self._item(found) if found else None

    async def create_pull(
        self, repository: str, branch: str, *, base: str, title: str, body: str, draft: bool
    ) -> Pull:
        fields = {
            "source_branch": branch,
            "target_branch": base,
            "target_project_id": (await self.location()).id,
            "title": f"{'Draft: ' * draft}{title}"[:_MAX_TITLE],
            "description": notes.postable(body),
        }
        api = self._project(repository).api
        try:
            made = await api.write_and_parse(replies.MergeRequest, "POST", "merge_requests", **fields)
        except Rejected as refusal:
            if refusal.status == 409:
                raise Unavailable("GitLab already has a merge request from that branch.") from None
            raise
        return await self._item(made)

    async def retarget_pull(self, number: int, base: str) -> None:
        await self.api.write("PUT", f"merge_requests/{number}", target_branch=base)

    async def describe_pull(self, number: int, body: str) -> None:
        await unless(
            (403,), self.api.write("PUT", f"merge_requests/{number}", description=notes.postable(body))
        )

    async def close_pull(self, number: int) -> None:
        await unless((403,), self.api.write("PUT", f"merge_requests/{number}", state_event="close"))

    async def pull_overview(self, number: int, recent: Mapping[int, Issue]) -> Issue:
        return (await self.api.get(replies.MergeRequest, f"merge_requests/{number}")).overview()

    async def pull_comments(self, overview: Issue) -> list[Comment]:
        return await self.tracker.comments(overview)

    async def pull_events(self, number: int) -> list[IssueEvent]:
        return await self.tracker.events(number, "merge_requests")

    async def reviews(self, number: int) -> list[PullReview]:
        listed = await self.tracker.notes(number, "merge_requests")
        if not notes.verdicts_among(listed):
            return []
        return notes.reviews_in(
            listed, await self.api.get_all(replies.Version, f"merge_requests/{number}/versions")
        )

    async def line_comments(self, number: int) -> list[LineComment]:
        return notes.line_comments_in(await self.tracker.notes(number, "merge_requests"))

    @cached_property
    def _pipelines(self) -> list[Pipelines]:
        """This project's pipelines, followed by those of the connection's fork if it has one."""
        return [
            Pipelines(self._project(name).api)
            for name in dict.fromkeys((self.name, self.push_repository.lower()))
        ]

    async def set_status(self, commit: str, status: CiResult, link: str) -> None:
        """Post in the project that runs the commit's CI, or else in the project that has the commit on a branch."""
        for project in self._pipelines:
            if pipelines := await project.of(commit):
                return await project.post(commit, pipelines, status, link)
        try:
            await self._pipelines[-1].post(commit, [], status, link)
        except Rejected as refusal:
            if refusal.status != 404 or len(self._pipelines) == 1:
                raise
            await self._pipelines[0].post(commit, [], status, link)

    async def statuses(self, commit: str) -> list[CiResult]:
        listed = [await project.statuses(commit, await project.of(commit)) for project in self._pipelines]
        return list({each.name: each.item() for statuses in reversed(listed) for each in statuses}.values())

    async def ci_results(self, commit: str) -> list[CiResult]:
        return [result for project in self._pipelines for result in await project.results(commit)]

    async def ci_details(self, failure: CiResult) -> CiDetails:
        if not failure.job:
            return CiDetails()
        try:
            log = await self._download(f"{failure.job}/trace", MAX_LOG_BYTES, keep_end=True)
        except NotDownloaded as refusal:
            if refusal.status == 429 or refusal.status >= 500:
                raise Unavailable(f"GitLab did not send a job's log: {refusal}. Try again later.") from None
            return CiDetails()  # The log is erased, or only for members with a higher role.
        return CiDetails(log=log.decode(errors="replace"))
