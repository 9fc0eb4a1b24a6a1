"""A commit's CI on GitLab, where every job and every posted status belongs to a pipeline."""

from idkmesh.connectors.forge.rest import RestApi, unless
from idkmesh.connectors.gitlab.replies import GitCommit, MergeRequest, Pipeline, Status
from idkmesh.domain.forge_items import CiResult

# Any other reason, such as a lost runner or spent CI minutes, is no fault of the code.
_CAUSED_BY_CODE = ("script_failure", "job_execution_timeout", "unknown_failure", "")
# `policy/forge/ci.py` starts no run for a failure whose summary has these words.
_SYSTEM_FAILURE = "Job failed (system failure)"
# GitLab allows child pipelines to nest this deep.
_MAX_DEPTH = 2


class Pipelines:
    """The pipelines of one project. A merge request from a fork can have pipelines in both projects."""

    def __init__(self, api: RestApi) -> None:
        self._api = api

    async def of(self, commit: str) -> list[Pipeline]:
        """The pipelines that test `commit`, alone or merged into a merge request's target, oldest first."""
        found = await self._list(sha=commit)
        path = f"repository/commits/{commit}/merge_requests"
        for request in await unless((404,), self._api.get_all(MergeRequest, path)) or ():
            if request.is_open and request.sha == commit:
                for merged in (await self._list(ref=f"refs/merge-requests/{request.iid}/merge"))[:1]:
                    made = await unless((404,), self._api.get(GitCommit, f"repository/commits/{merged.sha}"))
                    found += [merged] if made and commit in made.parent_ids[1:] else []
        return sorted(found, key=lambda pipeline: pipeline.id)

    async def _list(self, **query: str) -> list[Pipeline]:
        """The newest pipelines that match, newest first. A project whose CI is turned off answers with 403."""
        return await unless((403,), self._api.get(list[Pipeline], "pipelines", per_page=100, **query)) or []

    async def statuses(self, commit: str, pipelines: list[Pipeline]) -> list[Status]:
        """The latest job or posted status of each name. A retried job has a higher id."""
        listed: list[Status] = []
        for sha in {commit, *(pipeline.sha for pipeline in pipelines)}:
            path = f"repository/commits/{sha}/statuses"
            listed += await unless((404,), self._api.get_all(Status, path)) or ()
        return list({each.name: each for each in sorted(listed, key=lambda each: each.id)}.values())

    async def results(self, commit: str) -> list[CiResult]:
        """Each result, with the reason for a job's failure. Read from the jobs, and not from a pipeline's own state."""
        pipelines = await self.of(commit)
        statuses = await self.statuses(commit, pipelines)
        jobs: dict[int, list[CiResult]] = {}
        if any(each.has_failed for each in statuses):
            for pipeline in pipelines:
                jobs |= await self._failed_jobs(pipeline)
        return [result for each in statuses for result in jobs.get(each.id) or [each.item()]]

    async def _failed_jobs(self, pipeline: Pipeline, depth: int = 0) -> dict[int, list[CiResult]]:
        """The failures by job id. A trigger job stands for the failed jobs of its child pipeline."""
        found, path = {}, f"pipelines/{pipeline.id}"
        for job in await self._api.get_all(Status, f"{path}/jobs", scope="failed"):
            if job.has_failed:
                why = job.failure_reason.replace("_", " ")
                summary = why if job.failure_reason in _CAUSED_BY_CODE else f"{_SYSTEM_FAILURE}: {why}"
                facts = {"job": f"{pipeline.project_id}/jobs/{job.id}", "summary": summary}
                found[job.id] = [job.item().model_copy(update=facts)]
        for trigger in await self._api.get_all(Status, f"{path}/bridges", scope="failed"):
            child = trigger.downstream_pipeline
            if (
                trigger.has_failed
                and child
                and child.project_id == pipeline.project_id
                and depth < _MAX_DEPTH
            ):
                found[trigger.id] = [
                    each.model_copy(update={"name": f"{trigger.name}: {each.name}"})
                    for failures in (await self._failed_jobs(child, depth + 1)).values()
                    for each in failures
                ]
        return found

    async def post(self, commit: str, pipelines: list[Pipeline], status: CiResult, link: str) -> None:
        """Add a status to the newest of the commit's `pipelines` that runs jobs.

        A merge request shows only its newest pipeline. A status that started a pipeline of its own would therefore
        hide a failed one, and let the merge through.
        """
        target = max(pipelines, key=lambda each: (each.source != "external", each.id), default=None)
        place: dict[str, object] = {}
        if target:
            commit, place = target.sha, {"pipeline_id": target.id, "ref": target.ref}
            if status.state == "success" and await self._never_ran(target):
                return
        state = "success" if status.state == "success" else "failed"
        fields = {"state": state, "name": status.name, "description": status.summary, "target_url": link}
        await self._api.write("POST", f"statuses/{commit}", **fields, **place)

    async def _never_ran(self, pipeline: Pipeline) -> bool:
        """Whether the pipeline was skipped, or failed before it had a job. One green status would make it green."""
        if pipeline.status != "failed":
            return pipeline.status == "skipped"
        path = f"repository/commits/{pipeline.sha}/statuses"
        return not await self._api.get(list[Status], path, pipeline_id=pipeline.id)
