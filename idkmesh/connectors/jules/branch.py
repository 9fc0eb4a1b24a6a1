"""Jules starts from a branch and cannot be given a commit, so each run gets its own branch, which never moves."""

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

# The commit message has `[skip ci]` because nobody has approved these files. Without it, the push would run CI on
# them with the repository's secrets.
_MESSAGE = "Work in progress, for Jules to go on from [skip ci]"
_WORKFLOWS = ".github/workflows/"

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingBranch:
    """The branch on GitHub from which one run's session starts."""

    host: Host
    drivers: Mapping[str, Driver]
    dispatch: Dispatch

    @property
    def name(self) -> str:
        return starting_branch(self.dispatch.id)

    async def repo(self) -> GitHubForge:
        return await agent_pull_requests.repository_of(self.host, self.drivers, self.dispatch.source)

    async def commit(self) -> str:
        """The commit to start from: the base, or a commit on top of it with an earlier run's files.

        Every host computes the same commit id.
        """
        source, earlier = self.dispatch.source, self.dispatch.start_from
        if not earlier:
            return source.base
        files = await load_bundle(self.host, source, earlier)
        return await commit_on_base(self.host, self.dispatch, files, _MESSAGE) or source.base

    async def pin(self, repo: GitHubForge) -> None:
        """Create the branch on GitHub at `commit()`."""
        source, commit = self.dispatch.source, await self.commit()
        mirror = self.host.mirror(source)
        changes = await mirror.changes(source.base, commit) if commit != source.base else []
        if workflow := next((each.path for each in changes if each.path.startswith(_WORKFLOWS)), None):
            raise Refused(
                f"The earlier work changes {workflow}, which GitHub would run if it were pushed for Jules. "
                "Let another connection go on from it."
            )
        if not source.hosted:
            # Create the branch through the API, not with a push. That fails for a base that the user has not
            # pushed, so unpublished commits stay on the user's machine.
            await _retry_once(lambda: agent_pull_requests.pin_branch(repo, self.name, source.base))
        is_pinned = not source.hosted and commit == source.base
        if not is_pinned and not await _retry_once(
            lambda: Clone(repo).push(mirror, commit, repo.name, self.name)
        ):
            message = f"The branch {self.name} of {repo.url} points at another commit. Delete it, then retry."
            raise Refused(message, FailureCode.CONFLICT)

    async def tip(self) -> str:
        return await Clone(await self.repo()).fetch_branch(self.name)

    async def remove(self) -> None:
        try:
            await Clone(await self.repo()).delete_branch(self.name)
        except IdkmeshError as error:
            log.warning("The branch %s may be left on GitHub: %s", self.name, error)


async def _retry_once(write: Callable[[], Awaitable[Result]]) -> Result:
    """Retry an idempotent write once, so that one lost reply does not fail the run."""
    try:
        return await write()
    except Unavailable:
        return await write()
