"""The GitHub operations for a hosted agent: find its repository, create its starting branch, check its pull request.

Each function is safe to repeat. `Unavailable` means "try later"; any other `IdkmeshError` is final.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from idkmesh.connectors.forge.candidates import candidate_of
from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.forge.lookup import forge_of, match_remotes
from idkmesh.connectors.github import addresses
from idkmesh.connectors.github.driver import github_connections
from idkmesh.connectors.github.forge import GitHubForge
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused
from idkmesh.domain.work import Source
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.host import Host


async def repository_of(host: Host, drivers: Mapping[str, Driver], source: Source) -> GitHubForge:
    """An issue's own repository or, for a local task, the GitHub repository that its git remote names."""
    connections = github_connections(drivers)
    if source.hosted:
        if isinstance(forge := forge_of(host, drivers, source.hosted), GitHubForge):
            return forge
    elif found := await match_remotes(host, Path(source.repository), connections):
        return connections[found[0][0]].forge(host, found[0][1])
    raise Refused(
        f"{source.repository} has no git remote on a host that a `github` connection serves.",
        FailureCode.SOURCE_NOT_CONNECTED,
    )


async def pin_branch(repo: GitHubForge, branch: str, commit: str) -> None:
    """Point a new branch at a commit that GitHub already has. Unpushed work is never uploaded."""
    try:
        await repo.create_branch(branch, commit)
    except Rejected as refusal:
        if refusal.is_unsupported:
            return await Clone(repo).branch_at(commit, branch)
        if refusal.status != 422:
            raise
        if "already exists" not in refusal.reason:
            message = (
                f"{repo.url} does not have the commit {commit[:12]} ({refusal.reason}). Push it, then retry."
            )
            raise Refused(message, FailureCode.SOURCE_NOT_CONNECTED) from None
        if await Clone(repo).fetch_branch(branch) != commit:
            message = f"The branch {branch} of {repo.url} points at another commit. Delete it, then retry."
            raise Refused(message, FailureCode.CONFLICT) from None


async def confirm_pull_request(
    repo: GitHubForge,
    source: Source,
    url: str,
    *,
    producer: str,
    bases: Collection[str] = (),
    limits: ChangeLimits | None = None,
) -> tuple[CandidateReference, Attestation]:
    """Check the pull request that an agent reported, and store its head as a candidate.

    The pull request must be open, be in this repository, start from the task's base commit, and target either the
    task's branch or a branch in `bases`.
    """
    names = (repo.name, repo.present_name(repo.name))
    parts = re.fullmatch(
        rf"(\S+/(?:{'|'.join(map(re.escape, names))}))/pull/(\d{{1,9}})/?", url.strip(), re.I
    )
    if not parts or not (
        parts[1].lower() in (f"{repo.driver.web_url}/{name}" for name in names)
        or await addresses.confirmed_name(repo.host, repo.driver, parts[1])
    ):
        raise _refusal(f"{url[:200]!a} is not a pull request of {repo.url}")
    try:
        pull = await repo.pull(int(parts[2]))
    except Rejected as refusal:
        if refusal.status == 404:
            raise _refusal(f"{repo.url} has no pull request {parts[2]}") from None
        raise
    if pull.state != "open" or pull.base_branch not in (source.branch, *bases):
        raise _refusal(f"Pull request {pull.number} is {pull.state}, and aimed at {pull.base_branch}")
    clone = Clone(repo)
    await clone.fetch_pull(pull.number, pull.head_sha)
    if await clone.merge_base(pull.head_sha, pull.base_branch) != source.base:
        raise _refusal(f"Pull request {pull.number} does not start from the base {source.base[:12]}")
    await (limits or ChangeLimits()).check_commit(clone.repository.git, source.base, pull.head_sha)
    return await candidate_of(repo, source, pull, producer)


def _refusal(fault: str) -> Refused:
    return Refused(f"{fault}, so it is not taken as the result.", FailureCode.RESULT_NORMALIZATION_ERROR)
