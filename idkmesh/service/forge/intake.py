"""Starting a delegation from a label or `/idkmesh run`. It reads the current state, and needs no webhook."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Ignored
from idkmesh.domain.forge_items import Issue, IssueText, forge_time
from idkmesh.domain.plans import PlanRequest
from idkmesh.policy.authority import denial, forge_user
from idkmesh.policy.forge import triggers
from idkmesh.policy.forge.acceptance_blocks import acceptance_blocks
from idkmesh.policy.forge.commands import RUN
from idkmesh.presentation import forge_status
from idkmesh.service.delegations import acceptance_files, submit
from idkmesh.service.forge import post_status, sources
from idkmesh.service.forge.images import with_images
from idkmesh.service.forge.sync import RepoSync, Thread
from idkmesh.store.issues import taken_by

# How far this machine's clock may be ahead of the forge's.
_CLOCK_SKEW = timedelta(hours=1)


async def intake_once(
    sync: RepoSync, numbers: Collection[int] | None = None, *, dispatch: bool = True
) -> None:
    """Preview and dispatch the issues that have changed since the last pass, or just those in `numbers`."""
    async with sync.locked():
        if numbers is not None:
            for number in numbers:
                with sync.isolate_errors(number):
                    await _process(sync, await sync.tracker.issue(number), is_new=True, dispatch=dispatch)
            return
        cursor, label, recent = sync.cursor, sync.driver.label, dict(await sync.recent())
        if cursor.label != label:
            recent = {issue.number: issue for issue in await sync.tracker.open_issues(label)} | recent
            cursor.done = {}
        began = sync.newest if cursor.began is None else cursor.began
        done, unfinished = {}, []
        for number in sorted({*recent, *cursor.unfinished}):
            unfinished.append(number)
            with sync.isolate_errors(number):
                issue = recent.get(number) or await sync.find(number)
                if (
                    not issue
                    or cursor.done.get(number) == issue.fingerprint()
                    or await _process(sync, issue, is_new=issue.created_at > began, dispatch=dispatch)
                ):
                    unfinished.pop()
                    if issue and not _may_hide_a_label(sync, issue):
                        done[number] = issue.fingerprint()
        if dispatch:
            cursor.label, cursor.began, cursor.reached = label, began, sync.newest
            cursor.done, cursor.unfinished = done, unfinished


def _may_hide_a_label(sync: RepoSync, issue: Issue) -> bool:
    """Whether the label could have been removed and applied again without the issue appearing to have changed.

    `updated_at` misses further changes within the same second or, on GitLab, within a minute. Each poll therefore
    rereads the issue's events until a later update in the repository, or the clock, shows that this time is over.
    """
    now = max(sync.newest, forge_time(datetime.now(UTC) - _CLOCK_SKEW))
    is_recent = issue.updated_at >= sync.driver.earliest_update_for(now)
    return issue.is_open and is_recent and triggers.has_label(issue, sync.driver.label)


async def _process(sync: RepoSync, issue: Issue, *, is_new: bool, dispatch: bool) -> bool:
    """Dispatch or preview one issue. False if the next pass must process it again."""
    if issue.is_pull_request:
        return True
    sync.note_text(issue)
    if not issue.is_open:
        return True
    thread, driver, ledger = await sync.thread(issue), sync.driver, sync.installation.ledger
    marker = thread.marker
    if marker.claimed and sync.is_foreign(marker):
        return True
    is_labelled = dispatch and triggers.has_label(issue, driver.label)
    events = await sync.tracker.events(issue.number) if is_labelled else []
    for trigger in (
        triggers.dispatch_triggers(driver.driver, events, thread.comments, driver.label, marker)
        if dispatch
        else ()
    ):
        if not ledger.by_key(f"{sync.forge.project}:{trigger.key}"):
            try:
                await _dispatch(sync, thread, trigger)
            except (Refused, UsageError) as refusal:
                note = forge_status.refusal_note(trigger.by, str(refusal))
                marker = marker.answering(trigger.key).model_copy(update={"refusal": note})
    if marker != thread.marker:
        return await post_status.show(sync, thread, marker)
    is_previewed = thread.status or (is_new and driver.preview)
    if is_previewed and not marker.delegation and not sync.delegation(issue.number):
        await post_status.show(sync, thread, marker)
    # Process the issue again on the next poll if it has the label but its history does not show the labelling yet,
    # which can lag behind.
    return not is_labelled or triggers.last_applied(events, driver.label) is not None


async def _require_ended_before(sync: RepoSync, earlier: Delegation, trigger: triggers.Trigger) -> None:
    """Refuse to start a new delegation while the issue's `earlier` one is open.

    The refusal is recorded, so that the same label event or comment does not start one after `earlier` ends.
    """
    if trigger.key in earlier.nonces:
        raise taken_by(earlier.id)
    if not earlier.has_ended:
        why = "this issue already has an open delegation"
        refusal = Ignored(kind=RUN, why=why, nonce=trigger.key, excerpt=f"by {trigger.by}")
        await sync.installation.ledger.commit(earlier.id, lambda change: change.add(refusal))
        raise taken_by(earlier.id)


def require_unclaimed(sync: RepoSync, thread: Thread, text: IssueText | None) -> None:
    if (d := sync.delegation(thread.issue.number)) and not d.has_ended:
        raise taken_by(d.id)
    if thread.marker.claimed and sync.is_foreign(thread.marker):
        message = (
            "Another installation has this issue. If that installation is gone, delete its status comment."
        )
        raise Refused(message, FailureCode.CONFLICT)
    if text and text.open_pull_requests:
        pull = sync.driver.terms.pull_name(text.open_pull_requests[0])
        raise Refused(f"{pull} is open for this issue. Close or unlink it first.", FailureCode.CONFLICT)


async def _dispatch(sync: RepoSync, thread: Thread, trigger: triggers.Trigger) -> None:
    installation, actor = sync.installation, await sync.actor(trigger.by, trigger.key)
    if why := denial(forge_user(actor), (Role.DISPATCHER,)):
        raise Refused(why)
    if earlier := sync.delegation(thread.issue.number):
        await _require_ended_before(sync, earlier, trigger)
    cursor = sync.cursor
    was_polled = cursor.label == sync.driver.label and thread.issue.number not in cursor.unfinished
    if sync.driver.renames_labels_in_history and was_polled and cursor.reached:
        triggers.require_not_renamed(trigger, cursor.reached)
    connection, pinned = trigger.command().options.get("--connection"), await sync.pinned_source()
    if why := denial(forge_user(actor), (Role.DISPATCHER,), pinned.policy):
        raise Refused(f"{why}; see [roles] in idkmesh.toml")
    if connection and connection not in installation.live_registry.last_valid().drivers:
        raise Refused("there is no connection of that name")
    text = await sync.issue_text(thread.issue, trigger)
    require_unclaimed(sync, thread, text)
    remarks = await sync.remarks(thread, trigger)
    triggers.require_unchanged(trigger, text, remarks)
    work = await sync.work(thread, text, trigger)
    work = await with_images(sync.forge, work, [text.body, *(each.body for each in remarks)])
    work = work.model_copy(update={"is_question": "--ask" in trigger.command().options})
    since = triggers.start_of(trigger, thread.comments, earlier)
    hidden = acceptance_files.by_path(acceptance_blocks(trigger.text))
    pinned = await pinned.with_acceptance(installation.artifacts, hidden)
    request = sources.request_of(installation, work, pinned, since=since, connection=connection)
    if "--plan" in trigger.command().options:
        if work.is_question:
            raise Refused("--plan cannot go with --ask")
        request = request.model_copy(update={"plan": PlanRequest()})
    await sources.import_base(sync.forge, pinned.source)
    await submit.submit_all(installation, {f"{sync.forge.project}:{trigger.key}": request}, pinned, actor)
