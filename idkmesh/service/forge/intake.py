"""From an act on an issue to a delegation. It reads what is there now, and relies on no webhook."""

from collections.abc import Collection

from idkmesh.domain.codes import FailureCode, Role
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import Ignored
from idkmesh.domain.forge_items import Issue, IssueText
from idkmesh.domain.states import ENDED_STATES
from idkmesh.policy.authority import denial, github_user
from idkmesh.policy.forge import status, triggers
from idkmesh.policy.forge.commands import RUN
from idkmesh.service import submit
from idkmesh.service.forge import projection, sources
from idkmesh.service.forge.sync import RepoSync, Thread
from idkmesh.store.issues import taken_by


async def intake_once(
    sync: RepoSync, numbers: Collection[int] | None = None, *, dispatch: bool = True
) -> None:
    """Preview and dispatch the issues that have changed since the last pass, or just those in `numbers`."""
    async with sync.locked():
        if numbers is not None:
            for number in numbers:
                with sync.isolate_errors(number):
                    await _attend(sync, await sync.repo.issue(number), is_new=True, dispatch=dispatch)
            return
        cursor, label, recent = sync.cursor, sync.repo.driver.label, dict(await sync.recent())
        if cursor.label != label:
            recent = {issue.number: issue for issue in await sync.repo.open_issues(label)} | recent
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
                    or await _attend(sync, issue, is_new=issue.created_at > began, dispatch=dispatch)
                ):
                    done[unfinished.pop()] = issue.fingerprint() if issue else ""
        if dispatch:
            cursor.label, cursor.began, cursor.reached = label, began, sync.newest
            cursor.done, cursor.unfinished = done, unfinished


async def _attend(sync: RepoSync, issue: Issue, *, is_new: bool, dispatch: bool) -> bool:
    """False if an answer is still to be written."""
    if issue.pull_request is not None or not issue.is_open:
        return True
    sync.repo.unchanged_since(issue)
    thread, driver, ledger = await sync.thread(issue), sync.repo.driver, sync.installation.ledger
    marker = thread.marker
    if marker.claimed and sync.is_anothers(marker):
        return True
    is_labelled = dispatch and triggers.has_label(issue, driver.label)
    events = await sync.repo.events(issue.number) if is_labelled else []
    for act in triggers.dispatching_acts(events, thread.comments, driver.label, marker) if dispatch else ():
        if not ledger.by_key(f"{sync.repo.project}:{act.key}"):
            try:
                await _dispatch(sync, thread, act)
            except (Refused, UsageError) as refusal:
                note = status.refusal_note(act.by, str(refusal))
                marker = marker.answering(act.key).model_copy(update={"refusal": note})
    if marker != thread.marker:
        return await projection.show(sync, thread, marker)
    is_previewed = thread.status or (is_new and driver.preview)
    if is_previewed and not marker.delegation and not sync.delegation(issue.number):
        await projection.show(sync, thread, marker)
    # The label can be listed before its event is.
    return not is_labelled or triggers.last_applied(events, driver.label) is not None


def _require_ended_before(sync: RepoSync, earlier: Delegation, act: triggers.Trigger) -> None:
    """The refusal is stored, since `earlier` may end before the status comment has it."""
    if act.key in earlier.nonces:
        raise taken_by(earlier.id)
    if earlier.state not in ENDED_STATES:
        with sync.installation.ledger.change(earlier.id) as change:
            change.add(Ignored(kind=RUN, why="it has the issue", nonce=act.key, excerpt=f"by {act.by}"))
        raise taken_by(earlier.id)


def require_unclaimed(sync: RepoSync, thread: Thread, wording: IssueText | None) -> None:
    if (d := sync.delegation(thread.issue.number)) and d.state not in ENDED_STATES:
        raise taken_by(d.id)
    if thread.marker.claimed and sync.is_anothers(thread.marker):
        words = "Another installation has this issue. If that is gone, delete its status comment."
        raise Refused(words, FailureCode.CONFLICT)
    if wording and wording.open_pull_requests:
        words = (
            f"Pull request #{wording.open_pull_requests[0]} is open for this issue. Close or unlink it first."
        )
        raise Refused(words, FailureCode.CONFLICT)


async def _dispatch(sync: RepoSync, thread: Thread, act: triggers.Trigger) -> None:
    installation, actor = sync.installation, await sync.actor(act.by, act.key)
    if why := denial(github_user(actor), (Role.DISPATCHER,)):
        raise Refused(why)
    if earlier := sync.delegation(thread.issue.number):
        _require_ended_before(sync, earlier, act)
    connection, frozen = act.command().options.get("--connection"), await sync.frozen()
    if why := denial(github_user(actor), (Role.DISPATCHER,), frozen.policy):
        raise Refused(f"{why}; see [roles] in idkmesh.toml")
    if connection and connection not in installation.live_registry.last_valid().drivers:
        raise Refused("there is no connection of that name")
    wording = await sync.wording(thread.issue, act)
    require_unclaimed(sync, thread, wording)
    triggers.require_unchanged(act, wording, await sync.remarks(thread, act))
    work = await sync.work(thread, wording, act)
    since = triggers.moment_of(act, thread.comments, earlier)
    request = sources.request_of(installation, work, frozen, since=since, connection=connection)
    await sources.import_base(sync.repo, frozen.source)
    await submit.submit_all(installation, {f"{sync.repo.project}:{act.key}": request}, frozen, actor)
