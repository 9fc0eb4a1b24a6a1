"""One look at one repository. What is remembered between looks only saves requests."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from idkmesh.connectors.github.driver import github_connections
from idkmesh.connectors.github.errors import RateLimited
from idkmesh.connectors.github.repo import Repo
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.forge_items import Comment, Issue, IssueText
from idkmesh.domain.hosted import Actor
from idkmesh.domain.work import WorkUnit
from idkmesh.execution.git.disk import locked, write_atomically
from idkmesh.policy.admission import Situation
from idkmesh.policy.forge import triggers
from idkmesh.policy.forge.marker import Marker, status_among
from idkmesh.policy.forge.text import closes
from idkmesh.service.forge import sources
from idkmesh.service.installation import Installation
from idkmesh.service.preview import Preview, Previewer
from idkmesh.service.tasks import Frozen
from idkmesh.store import issues

log = logging.getLogger(__name__)


class SyncCursor(BaseModel):
    label: str = ""
    began: str | None = None
    """Issues that were opened later get a preview."""
    reached: str | None = None
    done: dict[int, str] = {}
    unfinished: list[int] = []
    settled: dict[str, str] = {}
    """Ended delegations whose last word is on GitHub."""


@dataclass(frozen=True)
class Thread:
    issue: Issue
    comments: list[Comment]
    status: Comment | None
    marker: Marker


@dataclass
class RepoSync:
    installation: Installation
    connection: str
    repo: Repo
    cursor: SyncCursor = field(default_factory=SyncCursor)
    faults: list[str] = field(default_factory=list)
    """What this look could not finish. The next one takes it up."""
    newest: str = ""
    """The last change that `recent` saw."""
    _recent: dict[int, Issue] | None = None
    _heads: dict[int, str] | None = None
    _frozen: Frozen | None = None
    _permissions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, installation: Installation, connection: str, name: str) -> "RepoSync":
        registry = installation.live_registry.last_valid()
        return cls(
            installation,
            connection,
            github_connections(registry.drivers)[connection].repo(registry.host, name),
        )

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """A comment is found, then written, so each repository has one writer at a time."""
        file = self.repo.folder / "watch" / "memo.json"
        async with locked(file.parent):
            try:
                self.cursor = SyncCursor.model_validate_json(file.read_bytes())
            except (OSError, ValidationError):
                self.cursor = SyncCursor()
            before = self.cursor.model_dump_json()
            try:
                yield
            finally:
                if (after := self.cursor.model_dump_json()) != before:
                    write_atomically(file, after.encode())

    @contextmanager
    def isolate_errors(self, number: int) -> Iterator[None]:
        """Trouble with one issue does not hold up the others."""
        try:
            yield
        except RateLimited:
            raise
        except IdkmeshError as error:
            self.faults.append(f"{self.repo.name}#{number}: {error}")
        except Exception as error:
            log.exception("%s#%d failed", self.repo.name, number)
            self.faults.append(f"{self.repo.name}#{number}: {type(error).__name__}")

    async def recent(self) -> dict[int, Issue]:
        if self._recent is None:
            self._recent = {issue.number: issue for issue in await self.repo.recent(self.cursor.reached)}
            self.newest = max((issue.updated_at for issue in self._recent.values()), default="")
        return self._recent

    async def issue(self, number: int) -> Issue:
        return (await self.recent()).get(number) or await self.repo.issue(number)

    async def find(self, number: int) -> Issue | None:
        """None if it was deleted or moved away."""
        await self.recent()
        try:
            return await self.issue(number)
        except IdkmeshError as error:
            if error.code is FailureCode.NOT_FOUND:
                return None
            raise

    async def listed_head(self, number: int) -> str | None:
        """One list for all: a pull request's own reply changes with each push or star of its repository."""
        if self._heads is None:
            self._heads = {each.number: each.head_sha for each in await self.repo.open_pulls(newest=True)}
        return self._heads.get(number)

    def changed(self, issue: Issue) -> None:
        """By our own write."""
        if self._recent is not None and issue.number in self._recent:
            self._recent[issue.number] = issue

    async def thread(self, issue: Issue) -> Thread:
        comments = await self.repo.comments(issue)
        return Thread(
            issue, comments, *status_among(comments, await self.repo.client.login() if comments else "")
        )

    async def wording(self, issue: Issue, act: triggers.Trigger | None = None) -> IssueText:
        """Without GraphQL, it is what REST tells, and refused unless it is known to be what `act` meant."""
        repo = self.repo
        if told := await repo.wording(issue.number):
            return told
        if act:
            triggers.require_seen_unchanged(act, repo.unchanged_since(issue), await repo.events(issue.number))
        pulls = [
            each.number for each in await repo.open_pulls() if closes(each.body, repo.name, issue.number)
        ]
        return IssueText(title=issue.title, body=issue.body, edited_at="", open_pull_requests=tuple(pulls))

    async def frozen(self) -> Frozen:
        self._frozen = self._frozen or await sources.freeze(self.repo, self.connection)
        return self._frozen

    async def actor(self, login: str, act: str = "") -> Actor:
        if login not in self._permissions:
            self._permissions[login] = await self.repo.permission(login)
        return Actor(login=login, roles=triggers.ROLES_OF.get(self._permissions[login], ()), act=act)

    async def remarks(self, thread: Thread, act: triggers.Trigger | None = None) -> list[Comment]:
        """Comments from people without a role never enter a task."""
        policy = (await self.frozen()).policy
        said = triggers.remarks_among(thread.comments, act)
        return [each for each in said if triggers.may_propose(await self.actor(each.user), policy)]

    async def work(
        self, thread: Thread, text: IssueText | None = None, act: triggers.Trigger | None = None
    ) -> WorkUnit:
        remarks = await self.remarks(thread, act)
        return triggers.work_of(thread.issue, text or thread.issue, remarks, self.repo.driver.label)

    async def preview(self, work: WorkUnit) -> Preview:
        registry, policy = self.installation.live_registry.last_valid(), (await self.frozen()).policy
        return await Previewer(registry, policy, Situation(repository=self.repo.url)).preview(work)

    def delegation(self, number: int) -> Delegation | None:
        """The issue's latest."""
        ledger = self.installation.ledger
        with ledger.database.reading() as connection:
            found = issues.latest(connection, self.repo.project, number)
        return ledger.get(found) if found else None

    def is_anothers(self, marker: Marker) -> bool:
        """Whether the status comment is that of an installation which shares our login."""
        return bool(marker.delegation) and not self.installation.ledger.has(marker.delegation)
