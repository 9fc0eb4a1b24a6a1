"""Jules starts from a branch and cannot be given a commit, so each run gets a branch that stands still."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from idkmesh.connectors.forge.candidates import starting_branch
from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.github import agent_pull_requests
from idkmesh.connectors.github.forge import GitHubForge
from idkmesh.connectors.protocol import Driver
from idkmesh.connectors.work import commit_on_base
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.jobs import Dispatch
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.host import Host

# Nobody has approved these files, and a push would run the repository's CI on them with its secrets.
_MESSAGE = "Work in progress, for Jules to go on from [skip ci]"
_WORKFLOWS = ".github/workflows/"

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingBranch:
    host: Host
    drivers: Mapping[str, Driver]
    dispatch: Dispatch

    @property
    def name(self) -> str:
        return starting_branch(self.dispatch.id)

    async def repo(self) -> GitHubForge:
        return await agent_pull_requests.repository_of(self.host, self.drivers, self.dispatch.source)

    async def commit(self) -> str:
        """The base, or one commit on it with the files that the run goes on from. The same on any host."""
        source, earlier = self.dispatch.source, self.dispatch.start_from
        if not earlier:
            return source.base
        files = await load_bundle(self.host, source, earlier)
        return await commit_on_base(self.host, self.dispatch, files, _MESSAGE) or source.base

    async def pin(self, repo: GitHubForge) -> None:
        source, commit = self.dispatch.source, await self.commit()
        mirror = self.host.mirror(source)
        changes = await mirror.changes(source.base, commit) if commit != source.base else []
        if workflow := next((each.path for each in changes if each.path.startswith(_WORKFLOWS)), None):
            raise Refused(
                f"The earlier work changes {workflow}, which GitHub would run if it were pushed for Jules. "
                "Let another connection go on from it."
            )
        if not source.hosted:
            # This fails for a base that the user has not pushed, so it stays on their machine.
            await _twice(lambda: agent_pull_requests.pin_branch(repo, self.name, source.base))
        is_there = not source.hosted and commit == source.base
        if not is_there and not await _twice(lambda: Clone(repo).push(mirror, commit, repo.name, self.name)):
            words = f"The branch {self.name} of {repo.url} points at another commit. Delete it, then retry."
            raise Refused(words, FailureCode.CONFLICT)

    async def tip(self) -> str:
        return await Clone(await self.repo()).fetch_branch(self.name)

    async def remove(self) -> None:
        try:
            await Clone(await self.repo()).delete_branch(self.name)
        except IdkmeshError as error:
            log.warning("The branch %s may be left on GitHub: %s", self.name, error)


async def _twice(write: Callable[[], Awaitable[Result]]) -> Result:
    """These writes can be repeated, so one lost reply need not cost a run."""
    try:
        return await write()
    except Unavailable:
        return await write()
