"""The state of one poll (a pass) of one repository. Data kept between passes only reduces API requests."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from idkmesh.connectors.forge.driver import forge_connections
from idkmesh.connectors.forge.errors import RateLimited
from idkmesh.connectors.forge.protocol import BeforeWrite, Forge, IssueTracker
from idkmesh.connectors.forge.settings import ForgeSettings
from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.forge_items import Comment, Issue, IssueText, RepositoryPermission
from idkmesh.domain.hosted import Actor
from idkmesh.domain.model import canonical, digest_of
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.forge import triggers
from idkmesh.policy.forge.marker import Marker, is_status, status_among
from idkmesh.policy.forge.text import closes
from idkmesh.policy.forge.triggers import Trigger
from idkmesh.service.delegations.preview import Preview, Previewer
from idkmesh.service.delegations.tasks import PinnedSource
from idkmesh.service.forge import sources
from idkmesh.service.installation import Installation
from idkmesh.store import issues
from idkmesh.util.disk import locked, read_words, write_atomically

log = logging.getLogger(__name__)


class SyncCursor(BaseModel):
    """How far the earlier passes over a repository got."""

    label: str = ""
    """The label that started delegations at the last pass. If it changes, all issues with the new label are read."""
    began: str | None = None
    """When polling began. Issues that were opened later get a preview."""
    reached: str | None = None
    """The latest `updated_at` that the last pass saw."""
    done: dict[int, str] = {}
    """The fingerprint of each issue that needs no further look until it changes."""
    unfinished: list[int] = []
    settled: dict[str, str] = {}
    """For each ended delegation whose final status has been posted, the digest of its last event at that time."""
    logins: list[str] = []
    """The accounts that the connection has acted as. Their status comments stay ours after a change of token."""


@dataclass(frozen=True)
class Thread:
    """An issue with its comments, our status comment among them, and the data hidden in that comment (`marker`)."""

    issue: Issue
    comments: list[Comment]
    status: Comment | None
    marker: Marker


@dataclass
class RepoSync:
    """One pass over one repository. It caches what it reads, so each pass needs a new one."""

    installation: Installation
    connection: str
    forge: Forge
    tracker: IssueTracker
    cursor: SyncCursor = field(default_factory=SyncCursor)
    faults: list[str] = field(default_factory=list)
    """What this pass could not finish. The next pass tries it again."""
    newest: str = ""
    """The latest `updated_at` in `recent`."""
    _has_asked_login_again: bool = False
    _recent: dict[int, Issue] | None = None
    _heads: dict[int, str] | None = None
    _pinned: PinnedSource | None = None
    _shown: dict[int, str] = field(default_factory=dict)
    _access: dict[str, RepositoryPermission] = field(default_factory=dict)

    @classmethod
    def of(
        cls, installation: Installation, connection: str, name: str, before_write: BeforeWrite | None = None
    ) -> "RepoSync":
        registry = installation.live_registry.last_valid()
        driver, host = forge_connections(registry.drivers)[connection], registry.host
        forge = driver.forge(host, name, before_write)
        return cls(installation, connection, forge, forge.tracker)

    @property
    def driver(self) -> ForgeSettings:
        return self.forge.driver

    @property
    def cursor_file(self) -> Path:
        return self.forge.folder / "watch" / "memo.json"

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Lock the repository, so that two passes cannot both post a status comment. Loads and saves the cursor."""
        async with locked(self.cursor_file.parent):
            try:
                self.cursor = SyncCursor.model_validate_json(self.cursor_file.read_bytes())
            except (OSError, ValidationError):
                self.cursor = SyncCursor()
            before = self.cursor.model_dump_json()
            try:
                yield
            finally:
                if (after := self.cursor.model_dump_json()) != before:
                    write_atomically(self.cursor_file, after.encode())

    @contextmanager
    def isolate_errors(self, number: int) -> Iterator[None]:
        """Record an error with one issue in `faults`, so that the pass goes on to the next issue."""
        try:
            yield
        except RateLimited:
            raise
        except IdkmeshError as error:
            self.faults.append(f"{self.forge.name}#{number}: {error}")
        except Exception as error:
            log.exception("%s#%d failed", self.forge.name, number)
            self.faults.append(f"{self.forge.name}#{number}: {type(error).__name__}")

    async def recent(self) -> dict[int, Issue]:
        if self._recent is None:
            self._recent = {issue.number: issue for issue in await self.tracker.recent(self.cursor.reached)}
            self.newest = max((issue.updated_at for issue in self._recent.values()), default="")
        return self._recent

    async def find(self, number: int) -> Issue | None:
        """None if the issue was deleted or moved to another repository."""
        recent = await self.recent()
        try:
            return recent.get(number) or await self.tracker.issue(number)
        except IdkmeshError as error:
            if error.code is FailureCode.NOT_FOUND:
                return None
            raise

    async def listed_head(self, number: int) -> str | None:
        """A pull request's head according to the list of open ones, which costs one request for them all."""
        if self._heads is None:
            self._heads = {
                each.number: each.head_sha for each in await self.forge.open_pulls(first_page=True)
            }
        return self._heads.get(number)

    def update_cached(self, issue: Issue) -> None:
        """Replace the cached issue after we changed it, so that the rest of the pass sees the change."""
        if self._recent is not None and issue.number in self._recent:
            self._recent[issue.number] = issue

    async def thread(self, issue: Issue) -> Thread:
        await self.installation.load_issue(issue.number)
        comments = await self.tracker.comments(issue)
        if comments:
            self._remember_login(await self.tracker.own_login())
        status, marker = status_among(comments, *self.cursor.logins)
        for comment in filter(is_status, comments):
            if not status and await self._is_ours_by_content(issue, comment):
                status, marker = status_among([comment], comment.user)
        if not status and any(map(is_status, comments)) and not self._has_asked_login_again:
            # Our account may have been renamed since its login was cached. Old comments then show the new login.
            self._has_asked_login_again = True
            self.forge.forget_credentials()
            return await self.thread(issue)
        self._shown[issue.number] = marker.delegation
        return Thread(issue, comments, status, marker)

    async def _is_ours_by_content(self, issue: Issue, comment: Comment) -> bool:
        """Whether an account that we do not know as ours shows the status of our delegation for this issue.

        Anyone can paste a status, so the author must be an App that the owner installed, or have write access.
        """
        if not self._delegation_named(status_among([comment], comment.user)[1].delegation, issue.number):
            return False
        return comment.user.endswith("[bot]") or Role.DISPATCHER in (await self.actor(comment.user)).roles

    def _remember_login(self, login: str) -> None:
        if login not in self.cursor.logins:
            self.cursor.logins = [*self.cursor.logins, login]

    async def learn_login(self, before: Thread, issue: Issue, body: str) -> None:
        """Remember under whose name the forge shows the comment that we have just added."""
        new = (each for each in await self.tracker.comments(issue) if each not in before.comments)
        if len(authors := {each.user for each in new if each.body.strip() == body.strip()}) == 1:
            self._remember_login(authors.pop())

    def note_text(self, issue: Issue) -> str:
        """Remember the issue's text. Returns the `updated_at` at which we first saw this text."""
        file, digest = (
            self.forge.folder / "texts" / str(issue.number),
            digest_of(canonical([issue.title, issue.body])),
        )
        if not issue.is_open:
            file.unlink(missing_ok=True)
        elif (noted := read_words(file))[:-1] == [digest]:
            return noted[-1]
        else:
            write_atomically(file, f"{digest} {issue.updated_at}".encode())
        return issue.updated_at

    async def issue_text(self, issue: Issue, trigger: Trigger | None = None) -> IssueText:
        """The issue's text and the time of its last edit.

        If the forge reports no edit times, raises `Refused` unless the text is known to be unchanged since the
        label or command in `trigger`.
        """
        if reported := await self.tracker.issue_text(issue.number):
            return reported
        if trigger:
            triggers.require_seen_unchanged(
                trigger, self.note_text(issue), await self.tracker.events(issue.number)
            )
        closing = (
            each for each in await self.forge.open_pulls() if closes(each.body, self.forge.name, issue.number)
        )
        pulls = tuple(each.number for each in closing)
        return IssueText(title=issue.title, body=issue.body, edited_at="", open_pull_requests=pulls)

    async def pinned_source(self) -> PinnedSource:
        self._pinned = self._pinned or await sources.pin_default_branch(self.forge, self.connection)
        return self._pinned

    async def actor(self, login: str, trigger_key: str = "") -> Actor:
        if login not in self._access:
            self._access[login] = await self.tracker.access(login)
        roles = triggers.ROLES_OF[self._access[login]]
        return Actor(login=login, forge=self.driver.driver, roles=roles, act=trigger_key)

    async def remarks(self, thread: Thread, trigger: Trigger | None = None) -> list[Comment]:
        """The comments that become part of the task. Comments from people without a role are left out."""
        policy = (await self.pinned_source()).policy
        remarks = triggers.remarks_among(thread.comments, trigger)
        return [each for each in remarks if triggers.may_propose(await self.actor(each.user), policy)]

    async def work(
        self, thread: Thread, text: IssueText | None = None, trigger: Trigger | None = None
    ) -> WorkUnit:
        remarks = await self.remarks(thread, trigger)
        return triggers.work_of(thread.issue, text or thread.issue, remarks, self.driver.label)

    async def preview(self, work: WorkUnit) -> Preview:
        registry, policy = self.installation.live_registry.last_valid(), (await self.pinned_source()).policy
        return await Previewer(registry, policy, AdmissionContext(repository=self.forge.url)).preview(work)

    def delegation(self, number: int) -> Delegation | None:
        """The issue's latest delegation, also if it began under a former name of the repository."""
        ledger = self.installation.ledger
        with ledger.database.reading() as connection:
            found = issues.latest(connection, self.forge.project, number)
        if (name := self._shown.get(number)) and name != found:
            shown = self._delegation_named(name, number)
            if shown and shown.source.project != self.forge.project and not (found and shown.has_ended):
                return shown
        return ledger.get(found) if found else None

    def _delegation_named(self, name: str, number: int) -> Delegation | None:
        ledger = self.installation.ledger
        d = ledger.get(name) if name and ledger.has(name) else None
        return d if d and d.source.hosted and d.request.work.issue == number else None

    def is_foreign(self, marker: Marker) -> bool:
        """Whether the status comment belongs to another installation that uses the same login."""
        return bool(marker.delegation) and not self.installation.ledger.has(marker.delegation)
