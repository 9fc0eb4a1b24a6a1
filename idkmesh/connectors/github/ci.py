"""Reading a commit's CI results from GitHub: commit statuses, check runs, and the jobs of GitHub Actions."""

from contextlib import suppress
from urllib.parse import urlsplit

from pydantic import AliasPath, Field

from idkmesh.connectors.forge.downloads import NotDownloaded, download
from idkmesh.connectors.forge.errors import MalformedReply, Rejected
from idkmesh.connectors.github.api import RepositoryApi
from idkmesh.connectors.github.client import Redirected
from idkmesh.connectors.github.replies import Reply, Text
from idkmesh.domain.forge_items import MAX_LOG_BYTES, Annotation, CiDetails, CiResult

_FAILED = ("failure", "error", "timed_out")


def _result(name: str, state: str, summary: str = "", **more: str) -> CiResult:
    kind = "failure" if state in _FAILED else "success" if state == "success" else "other"
    return CiResult.model_validate({"name": name, "state": kind, "summary": summary or state, **more})


class _Status(Reply):
    context: str
    state: str
    description: Text = ""
    created_at: Text = ""


class _CheckRun(Reply):
    id: int = 0
    name: str
    conclusion: Text = ""
    title: Text = Field(default="", validation_alias=AliasPath("output", "title"))
    summary: Text = Field(default="", validation_alias=AliasPath("output", "summary"))
    app: Text = Field(default="", validation_alias=AliasPath("app", "slug"))

    def result(self) -> CiResult:
        # A job of GitHub Actions has the same id as its check run.
        job = f"{'jobs' if self.app == 'github-actions' else 'checks'}/{self.id}" if self.id else ""
        summary = "\n".join(filter(None, (self.title, self.summary)))
        return _result(self.name, self.conclusion or "pending", summary, job=job)


class _WorkflowRun(Reply):
    id: int
    workflow_id: int
    event: str
    status: Text = ""
    updated_at: str


class _Job(Reply):
    id: int
    name: str
    conclusion: Text = ""


class _Annotation(Reply):
    path: Text = ""
    start_line: int | None = None
    annotation_level: Text = ""
    message: Text = ""


async def statuses(api: RepositoryApi, commit: str) -> list[CiResult]:
    listed = await api.get_all(_Status, f"commits/{commit}/status", key="statuses")
    return [
        _result(each.context, each.state, each.description, reported_at=each.created_at) for each in listed
    ]


async def checks(api: RepositoryApi, commit: str) -> list[CiResult]:
    """The check runs or, if the token may not read those, as a fine-grained token may not, the jobs of Actions."""
    runs = await api.if_supported(
        "checks", lambda: api.get_all(_CheckRun, f"commits/{commit}/check-runs", key="check_runs")
    )
    if runs is not None:
        return [run.result() for run in runs]
    return await api.if_supported("actions", lambda: _actions_jobs(api, commit)) or []


async def _actions_jobs(api: RepositoryApi, commit: str) -> list[CiResult]:
    listed = await api.get_all(_WorkflowRun, f"actions/runs?head_sha={commit}", key="workflow_runs")
    latest = {(run.workflow_id, run.event): run for run in sorted(listed, key=lambda run: run.id)}
    results = []
    for run in latest.values():
        version = run.updated_at if run.status == "completed" else None
        for job in await api.get_all(_Job, f"actions/runs/{run.id}/jobs", version, key="jobs"):
            results.append(_result(job.name, job.conclusion or "pending", job=f"jobs/{job.id}"))
    return results


async def details(api: RepositoryApi, failure: CiResult) -> CiDetails:
    kind, _, number = failure.job.partition("/")
    listed: list[_Annotation] = []
    if number:
        with suppress(Rejected, MalformedReply):
            listed = await api.get(list[_Annotation], f"check-runs/{number}/annotations?per_page=100")
    return CiDetails(
        annotations=tuple(
            # Actions gives the path ".github" for a message that is about no file.
            Annotation(
                path="" if each.path == ".github" else each.path, line=each.start_line, message=each.message
            )
            for each in listed
            if each.annotation_level == "failure"
        ),
        log=await _log(api, number) if kind == "jobs" else "",
    )


async def _log(api: RepositoryApi, job: str) -> str:
    """The end of the job's log. Empty if the log has expired, or the token may not read it."""

    def may_visit(url: str) -> bool:
        # The API names a signed address on a storage service, whose host varies. It gets no token.
        return url.startswith("https://") or urlsplit(url)[:2] == urlsplit(api.client.base_url)[:2]

    with suppress(Rejected, NotDownloaded):
        try:
            return (await api.client.text("GET", await api.url(f"actions/jobs/{job}/logs")))[-MAX_LOG_BYTES:]
        except Redirected as moved:
            log = await download(moved.location, may_visit, MAX_LOG_BYTES, keep_end=True)
            return log.decode(errors="replace")
    return ""
