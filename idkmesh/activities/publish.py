"""A candidate becomes a branch, a commit status and a pull request. Each step may have been done already."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from idkmesh.activities.control import Control
from idkmesh.connectors.forge import large_files
from idkmesh.connectors.forge.candidates import starting_branch
from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.connectors.forge.lookup import forge_of
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain import events as e
from idkmesh.domain.codes import FailureCode, Impasse
from idkmesh.domain.delegation import Delegation, Run
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.hosted import Publication, PullRequest, Push
from idkmesh.domain.position import Position
from idkmesh.domain.states import State
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git import Mirror, publishing
from idkmesh.policy.forge import report
from idkmesh.policy.forge.text import closing_nothing
from idkmesh.store.ledger import Change

_PAUSES = (timedelta(seconds=0.5), timedelta(minutes=5))


async def publish(control: Control, d: Delegation) -> Position:
    assert d.source.hosted
    try:
        registry = control.registry.last_valid()
        publisher = _Publisher(control, d, forge_of(registry.host, registry.drivers, d.source.hosted))
        published = await publisher.publish()
    except Unavailable as outage:
        # The workflow waits on a timer of Temporal's, and reads its mail meanwhile.
        now, d = datetime.now(UTC), await control.read()
        later = outage.until or now + min(max((now - d.since) / 2, _PAUSES[0]), _PAUSES[1])
        return control.position(d).model_copy(update={"not_before": later})
    except IdkmeshError as error:
        blocked = e.Blocked(reason=Impasse.BRANCH_NOT_MADE, detail=f"It could not be published: {error}")
        return await control.advance(lambda change: _record(change, d, blocked))
    events: list[e.Event] = [e.Published(publication=published)]
    if d.approval and published.candidate == publisher.commit:
        pull = published.pull_request
        events.append(e.BranchCreated(branch=pull.branch, commit=pull.head_sha))
    return await control.advance(lambda change: _record(change, d, *events))


def _record(change: Change, read: Delegation, *events: e.Event) -> None:
    now = change.delegation
    if (now.state, now.subject, now.publication) == (read.state, read.subject, read.publication):
        for event in events:
            change.add(event)


class _Publisher:
    def __init__(self, control: Control, d: Delegation, forge: Forge) -> None:
        assert d.current and d.current.candidate and d.source.branch
        self._control, self._d, self._forge = control, d, forge
        self._run: Run = d.current
        self._candidate, self._target = d.current.candidate, d.source.branch
        self._mirror: Mirror = forge.host.mirror(d.source)
        self.commit, self._is_repeat = self._candidate.commit, False

    async def publish(self) -> Publication:
        known, tried, commit = self._d.publication, self._d.publishing, self.commit
        verdict = self._run.verification and self._run.verification.verdict
        if known and known.candidate == commit:
            pull = known.pull_request
            if known.verdict != verdict:
                await self._mark(await self._intend(pull.branch, pull.head_sha))
        elif known:
            pull = await self._update(known)
        elif self._candidate.pull_request:
            pull = await self._adopt(self._candidate.pull_request)
        elif tried and (found := await self._forge.pull_from(self._forge.push_repository, tried.branch)):
            # People may have pushed to it, or closed it, since its reply was lost. Both are news for later.
            pull = found.reference().model_copy(update={"head_sha": tried.head})
            commit, verdict = tried.candidate, verdict if tried.candidate == commit else None
        else:
            pull = await self._open()
        if not known:
            await self._unpin()
        return Publication(pull_request=pull, candidate=commit, verdict=verdict)

    async def _intend(self, branch: str, head: str) -> str:
        """With the intent on record, only a repeat has to ask the forge what is there already."""
        push = Push(branch=branch, head=head, candidate=self.commit)
        self._is_repeat = self._d.publishing == push
        if not self._is_repeat:
            await self._control.change(lambda change: change.add(e.PublicationStarted(push=push)))
        return head

    async def _push(self, parent: str, name: str, branch: str) -> str:
        source, clone = self._run.source, Clone(self._forge)
        commit = await load_bundle(self._forge.host, source, self._candidate)
        head = await publishing.on_top_of(self._mirror, commit, source.base, parent, closing_nothing)
        await self._intend(branch, head)
        await large_files.upload(self._forge, self._mirror, source.base, head, name)
        if not await clone.push(self._mirror, head, name, branch):
            raise Refused(
                f"somebody has pushed to {branch}, and their commits are kept.", FailureCode.CONFLICT
            )
        await self._mark(head)
        return head

    async def _mark(self, head: str) -> None:
        status = report.commit_status(self._run)
        forge, issue = self._forge, self._d.request.work.issue
        assert issue
        posted = await forge.statuses(head) if self._is_repeat else []
        if not any(each.model_copy(update={"reported_at": ""}) == status for each in posted):
            await forge.set_status(
                head, status, forge.driver.tracker(forge.host, forge.name).issue_url(issue)
            )

    async def _open(self) -> PullRequest:
        d, forge, tried = self._d, self._forge, self._d.publishing
        branch = tried.branch if tried else f"idkmesh/{d.id}"
        if tried and tried.candidate != self.commit:
            branch = f"idkmesh/{self._run.id}"  # The first may hold an earlier candidate, and we never force.
        head = await self._push(self._run.source.base, forge.push_repository, branch)
        made = await forge.create_pull(
            forge.push_repository,
            branch,
            base=self._target,
            title=report.pull_title(d),
            body=report.pull_section(d, head),
            draft=d.state is not State.APPROVED,
        )
        return made.reference().model_copy(update={"head_sha": head})

    async def _update(self, known: Publication) -> PullRequest:
        pull = known.pull_request
        if not known.candidate or not pull.head_repository:
            message = f"pull request {pull.number} has a head that cannot be read, or its fork is deleted."
            raise Refused(message, FailureCode.CONFLICT)
        if not await self._mirror.objects.sizes([pull.head_sha]):
            clone = Clone(self._forge)
            await clone.fetch_pull(pull.number, pull.head_sha)
            await clone.copy(pull.head_sha, self._run.source.base, self._mirror)
        head = await self._push(pull.head_sha, pull.head_repository, pull.branch)
        return pull.model_copy(update={"head_sha": head})

    async def _unpin(self) -> None:
        """Also closes a provider's earlier pull requests, which are still aimed at where they began."""
        for run in self._d.runs:
            if (work := run.candidate or run.checkpoint) and work.pull_request and run.handle:
                with suppress(IdkmeshError):
                    await Clone(self._forge).delete_branch(starting_branch(run.dispatch.id))

    async def _adopt(self, pull: PullRequest) -> PullRequest:
        """A provider aims its pull request at the branch that it began on, where a merge would be lost."""
        await self._mark(await self._intend(pull.branch, pull.head_sha))
        now = await self._forge.pull(pull.number)
        if now.state == "open" and now.base_branch != self._target:
            await self._forge.retarget_pull(pull.number, self._target)
        return pull
