"""Following delegations: commands, reviews, pushes, CI and merges come in, and the status goes out."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from idkmesh.connectors.github import agent_pull_requests
from idkmesh.connectors.github.errors import Unavailable
from idkmesh.connectors.github.remote import Remote
from idkmesh.domain import forge_events
from idkmesh.domain.codes import FailureCode, Impasse
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.forge_items import CiResult, Comment, Issue, Pull, PullReview
from idkmesh.domain.hosted import Merge
from idkmesh.domain.signed import Action, Submission
from idkmesh.domain.states import ENDED_STATES, State
from idkmesh.execution.bases import share_base
from idkmesh.policy.forge import triggers
from idkmesh.policy.forge.marker import Marker
from idkmesh.policy.process import pull_requests
from idkmesh.service.decisions import Wish
from idkmesh.service.forge import projection, sources
from idkmesh.service.forge.relay import relay, send_forge_event
from idkmesh.service.forge.sync import RepoSync
from idkmesh.service.installation import Installation
from idkmesh.store import issues
from idkmesh.store.rows import stamp

# An ended delegation is looked at for this long, in case GitHub has not had its last word.
_AFTERMATH = timedelta(days=1)


def followed(installation: Installation) -> list[issues.Followed]:
    with installation.ledger.database.reading() as connection:
        return issues.followed(connection, stamp(datetime.now(UTC) - _AFTERMATH))


async def observe_once(sync: RepoSync, only: Collection[str] | None = None) -> None:
    """One pass over the repository's delegations, or over those in `only`. Signals need a control worker."""
    async with sync.locked():
        rows = {row.issue: row for row in followed(sync.installation) if row.repository == sync.repo.url}
        cursor = sync.cursor
        cursor.settled = {row.id: row.head for row in rows.values() if cursor.settled.get(row.id) == row.head}
        for row in rows.values():
            if row.id not in cursor.settled and (only is None or row.id in only):
                await sync.recent()
                with sync.isolate_errors(row.issue):
                    d = await _observe(sync, sync.installation.ledger.get(row.id), row.issue)
                    if d.state in ENDED_STATES:
                        cursor.settled[d.id] = sync.installation.ledger.head(d.id) or ""


def _listens(d: Delegation) -> bool:
    return d.state not in ENDED_STATES and not pull_requests.needs_publishing(d)


async def _observe(sync: RepoSync, d: Delegation, number: int) -> Delegation:
    issue = await sync.find(number)
    thread = issue and await sync.thread(issue)
    marker, said = (thread.marker, list(thread.comments)) if thread else (Marker(), [])
    listed = await sync.issue(d.publication.pull_request.number) if d.publication else None
    if listed and _listens(d):
        d = d if d.merge else await _follow_pull(sync, d, listed)
        said += await sync.repo.comments(listed) if _listens(d) else []
    elif not (issue and issue.is_open) and _listens(d) and not d.cancelling:
        d = await send_forge_event(
            sync, d, forge_events.Closed(by=await _closer(sync, number) if issue else "github")
        )
    d = await _follow_commands(sync, d, said, marker)
    if listed and listed.is_open and not pull_requests.needs_publishing(d):
        if d.state in (State.REJECTED, State.CANCELLED) and marker.claimed:
            await sync.repo.amend_pull(listed.number, state="closed")
        elif _listens(d):
            await projection.describe_pull(sync, d, listed)
    if thread and not (marker.claimed and sync.is_anothers(marker)):
        await projection.show(sync, thread, marker, d)
    return d


async def _closer(sync: RepoSync, number: int) -> str:
    closings = [event for event in await sync.repo.events(number) if event.event == "closed"]
    return f"github:{closings[-1].actor.lower()}" if closings else "github"


async def _follow_commands(
    sync: RepoSync, d: Delegation, said: Sequence[Comment], shown: Marker
) -> Delegation:
    async def wish_of(act: triggers.Trigger) -> Wish:
        command = act.command()
        triggers.require_seen(act, command, d, shown)
        return Wish(
            command.action,
            subject=command.options.get("--subject"),
            text=command.text or None,
            override="--override" in command.options,
            stopped="--stopped" in command.options,
            refresh_policy="--refresh-policy" in command.options,
        )

    for act in triggers.commands_among(sorted(said, key=lambda comment: comment.id), d):
        if _listens(d):
            d = await relay(sync, d, act, partial(wish_of, act))
    return d


async def _follow_pull(sync: RepoSync, d: Delegation, listed: Issue) -> Delegation:
    assert d.publication
    known = d.publication.pull_request
    # Its `updated_at` is no guide: whole seconds can hide a push or a review.
    if not listed.is_open or await sync.listed_head(known.number) != known.head_sha:
        pull = await sync.repo.pull(known.number)
        if pull.merged_at:
            by, commit = f"github:{pull.merged_by.lower()}", pull.merge_commit_sha or pull.head_sha
            merge = Merge(by=by, branch=pull.base_ref, head=pull.head_sha, commit=commit)
            return await send_forge_event(sync, d, forge_events.Merged(merge=merge))
        if pull.state != "open":
            return (
                d
                if d.cancelling
                else await send_forge_event(sync, d, forge_events.Closed(by=await _closer(sync, pull.number)))
            )
        if pull.head_sha != known.head_sha and pull_requests.is_idle(d):
            pushed = await _push_to(sync, d, pull)
            return await send_forge_event(sync, d, pushed) if pushed else d
    if not pull_requests.is_idle(d):
        return d
    for act, action, reviews in triggers.standing_reviews(await sync.repo.reviews(known.number), d):
        if pull_requests.is_idle(d):
            d = await relay(sync, d, act, partial(_wish_of_review, sync, d, action, reviews))
    return await _follow_ci(sync, d, known.head_sha)


async def _wish_of_review(
    sync: RepoSync, d: Delegation, action: Action, reviews: Sequence[PullReview]
) -> Wish:
    assert d.publication
    pull = d.publication.pull_request
    if reviews[-1].commit_id != pull.head_sha or (
        action is Action.APPROVE and not pull_requests.head_is_current_candidate(d)
    ):
        raise Refused("it is about another commit than the present candidate")
    if action is Action.APPROVE:
        return Wish(action, subject=d.subject)
    return Wish(
        action,
        subject=d.subject,
        text=triggers.revision_from(reviews, await sync.repo.line_comments(pull.number)),
    )


async def _push_to(sync: RepoSync, d: Delegation, pull: Pull) -> forge_events.Pushed | None:
    """None if the head is ours, or GitHub's API has not caught up with its own git."""
    assert d.publication
    repo, remote = sync.repo, Remote(sync.repo)
    if d.publishing and (d.publishing.head, d.reason) == (pull.head_sha, Impasse.BRANCH_NOT_MADE):
        return None
    pushed = partial(
        forge_events.Pushed, before=d.publication.pull_request.head_sha, pull_request=pull.reference()
    )
    try:
        ours = (repo.name, f"{repo.driver.fork}/{repo.name.partition('/')[2]}".lower())
        tip = pull.head_repository in ours and await remote.tip_in(str(pull.head_repository), pull.head_ref)
        if tip and tip != pull.head_sha:
            return None
        await remote.fetch_pull(pull.number, pull.head_sha)
        # What was merged in from the target branch is a newer base, and no part of the change.
        if not (base := await remote.merge_base(pull.head_sha, pull.base_ref)):
            raise Refused(f"It shares no history with {pull.base_ref}.", FailureCode.CONFLICT)
        source = d.source.model_copy(update={"base": base})
        await sources.import_base(repo, source)
        await share_base(repo.host, source)
        work, _ = await agent_pull_requests.candidate_of(repo, source, pull, "github")
    except Unavailable:
        raise
    except IdkmeshError as error:
        return pushed(
            fault=f"The new head {pull.head_sha[:12]} cannot be verified. {error} Push again, or reject."
        )
    return pushed(submission=Submission(base=base, work=work))


async def _follow_ci(sync: RepoSync, d: Delegation, head: str) -> Delegation:
    async def failures(commit: str) -> list[CiResult]:
        return triggers.failures_among(
            [*await sync.repo.statuses(commit), *await sync.repo.check_runs(commit)]
        )

    key = f"github:ci:{head[:40]}"
    if not pull_requests.reacts_to_ci(d) or key in d.nonces or not (red := await failures(head)):
        return d
    already = {each.name for each in await failures(d.source.base)}
    if new := [each for each in red if each.name not in already]:
        return await send_forge_event(
            sync, d, forge_events.CiFailed(head=head, report=triggers.ci_report(new)), key
        )
    return d
