"""The part of `Forge` that is the same on every forge where a pull request is also an issue."""

from collections.abc import Mapping

from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain.forge_items import Comment, Issue, IssueEvent


class PullsAsIssues(Forge):
    """Reads a pull request's summary, comments and events from the issue tracker."""

    async def pull_overview(self, number: int, recent: Mapping[int, Issue]) -> Issue:
        return recent.get(number) or await self.tracker.issue(number)

    async def pull_comments(self, overview: Issue) -> list[Comment]:
        return await self.tracker.comments(overview)

    async def pull_events(self, number: int) -> list[IssueEvent]:
        return await self.tracker.events(number)
