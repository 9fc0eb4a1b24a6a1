"""Following delegations on a forge: read commands, reviews, pushes, CI and merges, then post the status."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from idkmesh.connectors.forge.candidates import candidate_of
from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import is_temporary
from idkmesh.domain import forge_events
from idkmesh.domain.codes import Action, BlockReason, FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.events import Ignored
from idkmesh.domain.forge_items import Comment, Issue, IssueEvent, Pull, PullReview
from idkmesh.domain.hosted import Merge, user_name
from idkmesh.domain.signed import Submission
from idkmesh.domain.states import State
from idkmesh.execution.base_sharing import share_base
from idkmesh.policy.forge import ci, triggers
from idkmesh.policy.forge.marker import Marker
from idkmesh.policy.lifecycle import pull_requests
from idkmesh.service.delegations.decisions import DecisionRequest
from idkmesh.service.forge import post_status, sources
from idkmesh.service.forge.relay import relay, send_forge_event
from idkmesh.service.forge.sync import RepoSync
from idkmesh.store import issues
from idkmesh.store.ledger import Ledger
from idkmesh.store.rows import stamp
from idkmesh.store.transaction import LedgerTransaction

# Keep polling an ended delegation for this long, so that its final status gets posted.
_FOLLOW_ENDED_FOR = timedelta(days=1)


def followed(ledger: Ledger) -> list[issues.Followed]:
    with ledger.database.reading() as connection:
        return issues.followed(connection, stamp(datetime.now(UTC) - _FOLLOW_ENDED_FOR))


async def observe_once(sync: RepoSync, only: Collection[str] | None = None) -> None:
    """Poll the forge once for the repository's delegations, or for those in `only`.

    What is found is sent to the workflows as signals, so a control worker must be running.
    """
    async with sync.locked():
        rows = {
            row.issue: row for row in followed(sync.installation.ledger) if row.repository == sync.forge.url
        }
        cursor = sync.cursor
        cursor.settled = {row.id: row.head for row in rows.values() if cursor.settled.get(row.id) == row.head}
        for row in rows.values():
            if row.id not in cursor.settled and (only is None or row.id in only):
                await sync.recent()
                with sync.isolate_errors(row.issue):
                    d = await _observe(sync, sync.installation.ledger.get(row.id), row.issue)
                    if d.has_ended:
                        cursor.settled[d.id] = sync.installation.ledger.head(d.id) or ""


def _takes_input(d: Delegation) -> bool:
    """Whether to read comments and reviews now. They wait while the pull request is about to be updated."""
    return not d.has_ended and not pull_requests.needs_publishing(d)


async def _observe(sync: RepoSync, d: Delegation, number: int) -> Delegation:
    issue = await sync.find(number)
    thread = issue and await sync.thread(issue)
    marker, comments = (thread.marker, list(thread.comments)) if thread else (Marker(), [])
    overview = (
        await sync.forge.pull_overview(d.publication.pull_request.number, await sync.recent())
        if d.publication
        else None
    )
    if overview and _takes_input(d):
        d = d if d.merge else await _follow_pull(sync, d, overview)
        comments += await sync.forge.pull_comments(overview) if _takes_input(d) else []
    elif not (issue and issue.is_open) and _takes_input(d) and not d.cancelling:
        d = await send_forge_event(sync, d, _closed(sync, await sync.tracker.events(number) if issue else []))
    d = await _follow_commands(sync, d, comments, marker)
    if overview and overview.is_open and not pull_requests.needs_publishing(d):
        if d.has_ended and d.state in (State.REJECTED, State.CANCELLED) and marker.claimed:
            await sync.forge.close_pull(overview.number)
        elif _takes_input(d):
            await post_status.describe_pull(sync, d, overview)
    if thread and not (marker.claimed and sync.is_foreign(marker)):
        await post_status.show(sync, thread, marker, d)
    return d


def _closed(sync: RepoSync, events: Sequence[IssueEvent]) -> forge_events.Closed:
    """Build the `Closed` event. It names the last user who closed the item, or the forge if no user is recorded."""
    forge, closers = sync.driver.driver, [event.actor for event in events if event.kind == "closed"]
    return forge_events.Closed(by=user_name(forge, closers[-1]) if closers else forge)


async def _follow_commands(
    sync: RepoSync, d: Delegation, comments: Sequence[Comment], shown: Marker
) -> Delegation:
    async def request_of(trigger: triggers.Trigger) -> DecisionRequest:
        command = trigger.command()
        triggers.require_seen(trigger, command, d, shown)
        return DecisionRequest.from_command(
            command.verb, command.options, command.text or None, command.options.get("--subject")
        )

    for trigger in triggers.commands_among(sorted(comments, key=lambda comment: comment.id), d):
        if _takes_input(d):
            d = await relay(sync, d, trigger, partial(request_of, trigger))
    return d


async def _follow_pull(sync: RepoSync, d: Delegation, overview: Issue) -> Delegation:
    assert d.publication
    known = d.publication.pull_request
    # Compare heads and not `updated_at`, which a push or review in the same second leaves unchanged.
    if not overview.is_open or await sync.listed_head(known.number) != known.head_sha:
        pull = await sync.forge.pull(known.number)
        if pull.state == "merged":
            by, commit = user_name(sync.driver.driver, pull.merged_by), pull.merge_commit or pull.head_sha
            merge = Merge(by=by, branch=pull.base_branch, head=pull.head_sha, commit=commit)
            return await send_forge_event(sync, d, forge_events.Merged(merge=merge))
        if pull.state != "open":
            return (
                d
                if d.cancelling
                else await send_forge_event(sync, d, _closed(sync, await sync.forge.pull_events(pull.number)))
            )
        if pull.head_sha != known.head_sha and pull_requests.is_idle(d):
            pushed = await _read_push(sync, d, pull)
            return await send_forge_event(sync, d, pushed) if pushed else d
    if not pull_requests.is_idle(d):
        return d
    for trigger, action, reviews in triggers.unanswered_reviews(await sync.forge.reviews(known.number), d):
        if pull_requests.is_idle(d):
            d = await relay(sync, d, trigger, partial(_request_of_review, sync, d, action, reviews))
    return await _follow_ci(sync, d, known.head_sha)


async def _request_of_review(
    sync: RepoSync, d: Delegation, action: Action, reviews: Sequence[PullReview]
) -> DecisionRequest:
    assert d.publication
    pull = d.publication.pull_request
    if not reviews[-1].commit:
        if action is Action.APPROVE and d.approval:
            raise Refused("the change is approved already")
        # The reason gives no command to copy, because idkmesh breaks up commands in the text that it posts.
        raise Refused("the forge does not say which commit it is about; comment with a command instead")
    if reviews[-1].commit != pull.head_sha or (
        action is Action.APPROVE and not pull_requests.head_is_current_candidate(d)
    ):
        raise Refused("it is about another commit than the present candidate")
    if action is Action.APPROVE:
        # With several candidates, check that the review came after the current one's verdict. With only one, the
        # reviewer cannot have been looking at an older candidate.
        if sum(run.candidate is not None for run in d.runs) > 1:
            triggers.require_reviewed_after_verdict(reviews[-1], await sync.forge.statuses(pull.head_sha))
        return DecisionRequest(action, subject=d.subject)
    return DecisionRequest(
        action,
        subject=d.subject,
        text=triggers.revision_from(reviews, await sync.forge.line_comments(pull.number)),
    )


async def _read_push(sync: RepoSync, d: Delegation, pull: Pull) -> forge_events.Pushed | None:
    """Fetch a person's push. None if we pushed the head, or if the forge's API lags behind its git server."""
    assert d.publication
    forge, clone = sync.forge, Clone(sync.forge)
    if d.publishing and (d.publishing.head, d.reason) == (pull.head_sha, BlockReason.BRANCH_NOT_MADE):
        return None
    if (push := pull_requests.unfinished_push(d)) and push.head == pull.head_sha:
        return None
    pushed = partial(
        forge_events.Pushed, before=d.publication.pull_request.head_sha, pull_request=pull.reference()
    )
    try:
        ours = (forge.name, forge.push_repository.lower())
        tip = pull.head_repository in ours and await clone.tip_in(str(pull.head_repository), pull.head_branch)
        if tip and tip != pull.head_sha:
            return None
        await clone.fetch_pull(pull.number, pull.head_sha)
        # Commits merged in from the target branch become the new base, so they are not part of the diff.
        if not (base := await clone.merge_base(pull.head_sha, pull.base_branch)):
            raise Refused(f"It shares no history with {pull.base_branch}.", FailureCode.CONFLICT)
        source = d.source.model_copy(update={"base": base})
        await sources.import_base(forge, source)
        await share_base(forge.host, source)
        work, _ = await candidate_of(forge, source, pull, forge.driver.driver)
    except IdkmeshError as error:
        if is_temporary(error):
            raise
        return pushed(
            fault=f"The new head {pull.head_sha[:12]} cannot be verified. {error} Push again, or reject."
        )
    return pushed(submission=Submission(base=base, work=work))


async def _follow_ci(sync: RepoSync, d: Delegation, head: str) -> Delegation:
    """Start a run for the new failures that code can fix, and tell people about each of the others once."""
    forge, key = sync.forge, f"{sync.driver.driver}:ci:{head[:40]}"
    if not pull_requests.reacts_to_ci(d) or key in d.nonces:
        return d
    key_of = partial(ci.key_of, sync.driver.driver, head)
    failed = [each for each in ci.newly_failed(await forge.ci_results(head)) if key_of(each) not in d.nonces]
    base = await forge.ci_results(d.source.base) if failed else []
    fixable = []
    for failure in ci.newly_failed(failed, base)[: ci.MAX_FAILURES]:
        details = await forge.ci_details(failure)
        if why := ci.why_code_cannot_fix(failure, details, base):
            why = f"no run was started, since {why}; `revise` asks for one"
            note = Ignored(kind="ci_failed", why=why, nonce=key_of(failure), excerpt=failure.name[:200])
            await sync.installation.ledger.commit(d.id, partial(LedgerTransaction.add, event=note))
            d = sync.installation.ledger.get(d.id)
        else:
            fixable.append((failure, details))
    if not fixable:
        return d
    return await send_forge_event(sync, d, forge_events.CiFailed(head=head, report=ci.report(fixable)), key)
