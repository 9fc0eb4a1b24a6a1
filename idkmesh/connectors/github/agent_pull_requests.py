"""What a hosted agent needs of GitHub: its repository, a branch to start from, and proof of its pull request.

Each may be repeated. `errors.Unavailable` means "later"; any other `IdkmeshError` is a definite answer.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from idkmesh.connectors.github import addresses
from idkmesh.connectors.github.driver import github_connections
from idkmesh.connectors.github.errors import Rejected
from idkmesh.connectors.github.remote import Remote
from idkmesh.connectors.github.repo import Repo
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.candidate import Attestation, CandidateReference
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.forge_items import Pull
from idkmesh.domain.work import Source
from idkmesh.execution.bundles import store_bundle
from idkmesh.execution.git import Repository
from idkmesh.execution.host import Host


async def remotes_of(host: Host, folder: Path, drivers: Mapping[str, Driver]) -> list[tuple[str, str]]:
    """The connection and OWNER/NAME of each git remote that is on GitHub, `origin` first."""
    git = (await Repository.find(folder)).git
    listed = (await git("config", "--get-regexp", r"^remote\..*\.url$", ok=(0, 1))).decode(errors="replace")
    remotes = sorted(listed.splitlines(), key=lambda line: not line.startswith("remote.origin.url "))
    return await named_by(host, [line.partition(" ")[2] for line in remotes], drivers)


async def named_by(host: Host, urls: list[str], drivers: Mapping[str, Driver]) -> list[tuple[str, str]]:
    """The connection and OWNER/NAME of each. GitHub is asked only if none is plainly on its host."""
    pairs = [(url, *each) for url in urls for each in github_connections(drivers).items()]
    plain = [(its, name) for url, its, driver in pairs if (name := addresses.plain_name(driver, url))]
    return plain or [
        (its, name)
        for url, its, driver in pairs
        if (name := await addresses.confirmed_name(host, driver, url) or driver.name_in(url))
    ]


async def repository_of(host: Host, drivers: Mapping[str, Driver], source: Source) -> Repo:
    """An issue's own repository or, for a local task, the one that its git remote names. See `Repo.name`."""
    connections, hosted = github_connections(drivers), source.hosted
    if hosted and hosted.connection not in connections:
        raise UsageError(f"The GitHub connection `{hosted.connection}` is gone from config.toml. Restore it.")
    found = (
        [(hosted.connection, hosted.name)]
        if hosted
        else await remotes_of(host, Path(source.repository), drivers)
    )
    if not found:
        raise Refused(
            f"{source.repository} has no git remote on a host that a `github` connection serves.",
            FailureCode.SOURCE_NOT_CONNECTED,
        )
    return connections[found[0][0]].repo(host, found[0][1])


def starting_branch(dispatch: str) -> str:
    return f"idkmesh-start/{dispatch}"


async def pin_branch(repo: Repo, branch: str, commit: str) -> None:
    """Point a new branch at a commit that GitHub already has. Unpushed or uncommitted work never leaves."""
    try:
        await repo.create_branch(branch, commit)
    except Rejected as refusal:
        if refusal.is_unserved:
            return await Remote(repo).branch_at(commit, branch)
        if refusal.status != 422:
            raise
        if "already exists" not in refusal.said:
            words = (
                f"{repo.url} does not have the commit {commit[:12]} ({refusal.said}). Push it, then retry."
            )
            raise Refused(words, FailureCode.SOURCE_NOT_CONNECTED) from None
        if await Remote(repo).fetch_branch(branch) != commit:
            words = f"The branch {branch} of {repo.url} points at another commit. Delete it, then retry."
            raise Refused(words, FailureCode.CONFLICT) from None


async def unpin_branch(repo: Repo, branch: str) -> None:
    """GitHub closes any pull request that is still aimed at it."""
    await Remote(repo).delete_branch(branch)


async def confirm_pull_request(
    repo: Repo, source: Source, url: str, *, producer: str, bases: Collection[str] = ()
) -> tuple[CandidateReference, Attestation]:
    """The candidate that a provider's URL hints at. It may be aimed at the source's branch, or at `bases`."""
    hint = re.fullmatch(rf"(\S+/{re.escape(repo.name)})/pull/(\d{{1,9}})/?", url.strip(), re.I)
    if not hint or not (
        hint[1].lower() == repo.url or await addresses.confirmed_name(repo.host, repo.driver, hint[1])
    ):
        raise _refusal(f"{url[:200]!a} is not a pull request of {repo.url}")
    try:
        pull = await repo.pull(int(hint[2]))
    except Rejected as refusal:
        if refusal.status == 404:
            raise _refusal(f"{repo.url} has no pull request {hint[2]}") from None
        raise
    if pull.state != "open" or pull.base_ref not in (source.branch, *bases):
        raise _refusal(f"Pull request {pull.number} is {pull.state}, and aimed at {pull.base_ref}")
    remote = Remote(repo)
    await remote.fetch_pull(pull.number, pull.head_sha)
    if await remote.merge_base(pull.head_sha, pull.base_ref) != source.base:
        raise _refusal(f"Pull request {pull.number} does not start from the base {source.base[:12]}")
    return await candidate_of(repo, source, pull, producer)


async def candidate_of(
    repo: Repo, source: Source, pull: Pull, producer: str
) -> tuple[CandidateReference, Attestation]:
    """A fetched head as a bundle on the source's base, which is all that the verifier reads."""
    await Remote(repo).copy(pull.head_sha, source.base, repo.host.mirror(source))
    bundle, attested = await store_bundle(repo.host, source, pull.head_sha, producer)
    return bundle.model_copy(update={"type": "pull_request", "pull_request": pull.reference()}), attested


def _refusal(fault: str) -> Refused:
    return Refused(f"{fault}, so it is not taken as the result.", FailureCode.RESULT_NORMALIZATION_ERROR)
