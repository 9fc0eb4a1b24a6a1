"""Publishes a candidate on a forge as a branch, a commit status and a pull request.

An attempt can be interrupted at any point, so each step is safe to repeat.
"""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from idkmesh.activities.control import ControlActivities
from idkmesh.connectors.ensure_base import ensure_base
from idkmesh.connectors.forge import large_files
from idkmesh.connectors.forge.candidates import starting_branch
from idkmesh.connectors.forge.clone import Clone, WorkflowRefused
from idkmesh.connectors.forge.errors import MalformedReply, Unavailable, is_temporary
from idkmesh.connectors.forge.lookup import forge_of
from idkmesh.connectors.forge.protocol import Forge
from idkmesh.domain import events as e
from idkmesh.domain.codes import BlockReason, FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.hosted import Publication, PullRequest, Push
from idkmesh.domain.run import Run
from idkmesh.domain.states import State
from idkmesh.execution.bundles import load_bundle
from idkmesh.execution.git import Mirror, publishing
from idkmesh.policy.commit_message import proposed_message
from idkmesh.policy.forge.text import closing_nothing
from idkmesh.policy.lifecycle.pull_requests import needs_publishing, unfinished_push
from idkmesh.presentation import forge_report
from idkmesh.store.transaction import LedgerTransaction

_SHORTEST_PAUSE = timedelta(seconds=0.5)
_LONGEST_PAUSE = timedelta(minutes=5)

log = logging.getLogger(__name__)


class _BaseOutdated(Refused):
    """The change cannot be pushed on its present base, but can be once it is moved."""


async def publish(control: ControlActivities, d: Delegation) -> datetime | None:
    """Publish the candidate, or block the delegation with the reason. After a temporary error, return when to retry."""
    assert d.source.hosted
    events: list[e.Event]
    try:
        registry = control.registry.last_valid()
        publisher = _Publisher(control, d, forge_of(registry.host, registry.drivers, d.source.hosted))
        if arrived := await publisher.earlier_push():
            await control.transact(lambda tx: _record(tx, d, e.Published(publication=arrived)))
            return datetime.now(UTC)
        published = await publisher.publish()
    except IdkmeshError as error:
        # A malformed reply is likely to repeat, and waiting would hide it from the people who can fix it.
        if is_temporary(error) and not isinstance(error, MalformedReply):
            log.warning("%s is not published yet: %s", d.id, error)
            return _retry_time(d, error)
        reason = (
            BlockReason.BASE_OUTDATED if isinstance(error, _BaseOutdated) else BlockReason.BRANCH_NOT_MADE
        )
        events = [e.Blocked(reason=reason, detail=f"It could not be published: {error}")]
    else:
        events = [e.Published(publication=published)]
        if d.approval and published.candidate == publisher.commit:
            pull = published.pull_request
            events.append(e.BranchCreated(branch=pull.branch, commit=pull.head_sha))
    await control.transact(lambda tx: _record(tx, d, *events))
    return None


def _retry_time(d: Delegation, error: IdkmeshError) -> datetime:
    """When to try again: at the end of a rate limit, or else after a pause that grows the longer publishing takes."""
    if isinstance(error, Unavailable) and error.until:
        return error.until
    now = datetime.now(UTC)
    return now + min(max((now - d.since) / 2, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _record(tx: LedgerTransaction, read: Delegation, *events: e.Event) -> None:
    """Add the events, unless the delegation has changed since the copy in `read` was loaded."""
    current = tx.delegation
    if (current.state, current.subject, current.publication) == (read.state, read.subject, read.publication):
        for event in events:
            tx.add(event)


class _Publisher:
    """One attempt to bring the pull request in line with the current candidate."""

    def __init__(self, control: ControlActivities, d: Delegation, forge: Forge) -> None:
        assert d.candidate_run and d.candidate_run.candidate and d.source.branch
        self._control, self._d, self._forge = control, d, forge
        self._run: Run = d.candidate_run
        self._candidate, self._target = d.candidate_run.candidate, d.source.branch
        self._mirror: Mirror = forge.host.mirror(d.source)
        self.commit, self._is_repeat = self._candidate.commit, False

    async def earlier_push(self) -> Publication | None:
        """The pull request's real state, if an interrupted push of an earlier candidate did arrive."""
        push, known = unfinished_push(self._d), self._d.publication
        if not push or not known or push.candidate == self.commit or not known.pull_request.head_repository:
            return None
        if await Clone(self._forge).tip_in(known.pull_request.head_repository, push.branch) != push.head:
            return None
        pull = known.pull_request.model_copy(update={"head_sha": push.head})
        return Publication(pull_request=pull, candidate=push.candidate)

    async def publish(self) -> Publication:
        known, tried, commit = self._d.publication, self._d.publishing, self.commit
        verdict = self._run.verification and self._run.verification.verdict
        if known and known.candidate == commit:
            pull = known.pull_request
            if known.verdict != verdict:
                await self._set_status(await self._record_intent(pull.branch, pull.head_sha))
        elif known:
            pull = await self._update(known)
        elif self._candidate.pull_request:
            pull = await self._adopt(self._candidate.pull_request)
        elif tried and (found := await self._forge.pull_from(self._forge.push_repository, tried.branch)):
            # An earlier attempt opened this pull request. The poller will notice any later push to it, or its closing.
            pull = found.reference().model_copy(update={"head_sha": tried.head})
            if self._forge.driver.fork and tried.candidate == commit:
                await self._set_status(await self._record_intent(tried.branch, tried.head))
            commit, verdict = tried.candidate, verdict if tried.candidate == commit else None
        else:
            pull = await self._open()
        if not known:
            await self._delete_starting_branches()
        return Publication(pull_request=pull, candidate=commit, verdict=verdict)

    async def _record_intent(self, branch: str, head: str) -> str:
        """Record the push before making it.

        If the same push is already recorded, this attempt is a repeat, and must check what reached the forge.
        """
        push = Push(branch=branch, head=head, candidate=self.commit)
        self._is_repeat = self._d.publishing == push
        if not self._is_repeat:
            await self._control.transact(lambda tx: tx.add(e.PublicationStarted(push=push)))
        return head

    async def _require_still_due(self) -> None:
        """Stop publishing if a decision arrived during a transfer.

        This reads the ledger, because Temporal reports a cancellation only at the next heartbeat, which may
        be too late.
        """
        current = await self._control.read()
        if not needs_publishing(current) or current.subject != self._d.subject:
            raise Unavailable("A decision has interrupted publishing.")

    async def _push(self, parent: str, name: str, branch: str) -> str:
        source, clone = self._run.source, Clone(self._forge)
        await ensure_base(self._control.registry.last_valid(), source)
        if parent == source.base and not await clone.repository.reaches(
            await clone.fetch_branch(self._target), parent
        ):
            raise Refused(
                f"its base {parent[:12]} is no longer in {self._target}, so a push would bring back dropped commits. "
                f"`idkmesh refresh {self._d.id}` moves the change to the current base.",
                FailureCode.CONFLICT,
            )
        commit = await load_bundle(self._forge.host, source, self._candidate)
        head = await publishing.on_top_of(
            self._mirror, commit, source.base, parent, self._reworded, source.author
        )
        await self._record_intent(branch, head)
        await large_files.upload(self._forge, self._mirror, source.base, head, name)
        await self._require_still_due()
        try:
            is_pushed = await clone.push(self._mirror, head, name, branch)
        except WorkflowRefused as refusal:
            if await clone.fetch_branch(self._target) == source.base:
                raise Refused(f"{refusal} Grant that permission, then retry.", refusal.code) from None
            remedy = (
                f"{self._target} has moved on, so `refresh` can move the change there and verify it again."
            )
            raise _BaseOutdated(f"{refusal} {remedy}", refusal.code) from None
        if not is_pushed:
            raise Refused(
                f"somebody has pushed to {branch}, and their commits are kept.", FailureCode.CONFLICT
            )
        return head

    def _reworded(self, message: str) -> str:
        """The message to push: the approver's, or else the candidate's without any closing keyword."""
        proposed, landing = proposed_message(self._d, self._run), self._d.landing
        is_approvers = landing and proposed == landing.message
        return proposed if is_approvers else closing_nothing(message, self._d.source.hosted)

    async def _set_status(self, head: str) -> None:
        status = forge_report.commit_status(self._run, self._d.approval)
        forge, issue = self._forge, self._d.request.work.issue
        assert issue
        posted = await forge.statuses(head) if self._is_repeat else []
        if not any(each.model_copy(update={"reported_at": ""}) == status for each in posted):
            await forge.set_status(head, status, forge.tracker.issue_url(issue))

    async def _open(self) -> PullRequest:
        d, forge, tried = self._d, self._forge, self._d.publishing
        branch = tried.branch if tried else d.default_branch
        if d.wanted_branch not in (branch, d.default_branch):
            # A push to an existing branch could merge the change, so a name that a person chose must be new.
            if await Clone(forge).tip_in(forge.push_repository, branch := d.wanted_branch):
                raise Refused(
                    f"the branch {branch} exists. Approve it with another branch name.", FailureCode.CONFLICT
                )
        elif tried and tried.candidate != self.commit:
            branch = f"idkmesh/{self._run.id}"  # The first branch may hold an earlier candidate.
        head = await self._push(self._run.source.base, forge.push_repository, branch)
        if not forge.driver.fork:
            await self._set_status(head)
        await self._require_still_due()
        made = await forge.create_pull(
            forge.push_repository,
            branch,
            base=self._target,
            title=forge_report.pull_title(d),
            body=forge_report.pull_section(d, head),
            draft=d.state is not State.APPROVED,
        )
        if forge.driver.fork:
            # Gitea takes a status for a fork's commit only once a pull request has that commit.
            await self._set_status(head)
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
        await self._set_status(head)
        return pull.model_copy(update={"head_sha": head})

    async def _delete_starting_branches(self) -> None:
        """Delete the temporary branches that hosted agents started from.

        Deleting a branch also closes the agent's earlier pull requests that target it.
        """
        for run in self._d.runs:
            if (work := run.candidate or run.checkpoint) and work.pull_request and run.handle:
                with suppress(IdkmeshError):
                    await Clone(self._forge).delete_branch(starting_branch(run.dispatch.id))

    async def _adopt(self, pull: PullRequest) -> PullRequest:
        """Retarget a hosted agent's pull request, which targets the temporary branch that it started from."""
        await self._set_status(await self._record_intent(pull.branch, pull.head_sha))
        current = await self._forge.pull(pull.number)
        if current.state == "open" and current.base_branch != self._target:
            await self._forge.retarget_pull(pull.number, self._target)
        return pull
