"""A delegation as the command line, the API and the pages show it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.evidence import counted
from idkmesh.domain.merging import MergePreview
from idkmesh.domain.progress import CheckProgress
from idkmesh.domain.run import Run
from idkmesh.policy.commit_message import proposed_message
from idkmesh.presentation import plans
from idkmesh.presentation.evidence import evidence_of
from idkmesh.presentation.next_commands import next_commands
from idkmesh.service.installation import Installation
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home

_FIELDS = {
    "id",
    "state",
    "reason",
    "detail",
    "route",
    "admission",
    "baseline",
    "approval",
    "created_at",
}
_MESSAGE_FIELDS = {"number", "by", "text", "run", "delivered_at"}
_RUN_INTERNALS = {
    "profile",
    "dispatch",
    "overdue",
    "conversation",
    "made_way",
    "notes",
    "is_set_aside",
    "verifier_outages",
    "told_failing",
    "was_not_told",
    "usage_at_checkpoint",
    "review_order",
    "review_cost_usd",
}


async def refreshed(installation: Installation, d: Delegation) -> tuple[Delegation, MergePreview | None]:
    """Update the delegation from the user's branches, and preview what merging its candidate would do."""
    if not d.candidate_run or d.has_ended:
        return d, None
    from idkmesh.service.delegations import merges

    if installation.is_multi_host:
        from idkmesh.service.delegations.branches import create_pending_branch

        d = await create_pending_branch(installation, d)
    d = await merges.notice_merge(installation, d)
    return d, None if d.has_ended else await merges.preview_merge(installation, d)


def as_json(
    d: Delegation, merge: MergePreview | None = None, progress: Sequence[CheckProgress] = ()
) -> dict[str, Any]:
    merge = merge or MergePreview()
    return d.model_dump(mode="json", include=_FIELDS) | {
        "title": d.request.work.title,
        "repository": d.source.repository,
        "base": d.source.base,
        "issue": d.request.work.issue,
        "answer": d.answer,
        "attachments": [each.model_dump(mode="json") for each in d.request.work.attachments],
        "messages": [each.model_dump(mode="json", include=_MESSAGE_FIELDS) for each in d.messages],
        "pull_request": d.publication and d.publication.pull_request.model_dump(mode="json"),
        "merged_as_verified": d.merged_as_verified if d.merge else None,
        "group": d.request.group,
        "after": d.request.after,
        "writer": d.writer and d.writer.delegation,
        "plan": (plan := plans.plan_of(d)) and plan.model_dump(mode="json"),
        "step": d.request.step and {"of": d.request.step.whole, "key": d.request.step.key},
        "combines": [part.key for part in plans.combined(d)],
        "clashes": [list(clash) for clash in plans.clashes_of(d)],
        "handed_to": d.handed_to,
        "subject": d.subject,
        "evidence_digest": d.evidence,
        "cost_usd": d.cost_usd,
        "merges_cleanly": merge.is_clean,
        "merge_brings": merge.extra and merge.extra.model_dump(mode="json"),
        "base_dropped": merge.base_dropped,
        "branch": None if merge.deleted_branch else d.branch,
        "deleted_branch": merge.deleted_branch,
        "commit_message": d.candidate_run and proposed_message(d, d.candidate_run),
        "runs": [
            run.model_dump(mode="json", exclude=_RUN_INTERNALS)
            | {"resumes": run.resumed_run}
            | {"duty": run.duty, "cost_usd": d.cost_of(run)}
            for run in (*d.writer_runs, *d.runs)
        ],
        "progress": [each.model_dump(mode="json") for each in progress],
        "evidence": evidence_of(d).model_dump(mode="json"),
        "next": [command for command, _ in next_commands(d, merge)],
    }


def numbered_run(d: Delegation, number: int) -> Run:
    if not 1 <= number <= len(d.runs):
        raise UsageError(
            f"{d.id} has {counted(len(d.runs), 'run')}, so there is no run {number}. See `idkmesh show {d.id}`."
        )
    return d.runs[number - 1]


def diff_file(artifacts: Artifacts, d: Delegation, number: int | None = None) -> tuple[Run, Path]:
    run = d.candidate_run if number is None else numbered_run(d, number)
    if not run or not run.manifest:
        raise Refused(f"{run.id if run else d.id} has no candidate. See `idkmesh show {d.id}`.")
    return run, artifacts.path(run.manifest.artifact("diff").digest)


def log_file(artifacts: Artifacts, home: Home, run: Run) -> Path:
    """The path of a finished run's stored log, or of a live run's growing log. The file may not exist."""
    stored = next((artifact for artifact in run.artifacts if artifact.kind == "log"), None)
    if stored:
        return artifacts.path(stored.digest)
    return home.run_folder(run.dispatch.id) / "log"
