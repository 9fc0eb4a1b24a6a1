"""Writing the ledger's state to an issue's labels and status comment, and to a pull request's description."""

from collections.abc import Sequence
from contextlib import suppress

from idkmesh.connectors.forge.protocol import IssueTracker
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.events import DecisionRecorded, ForgeEventRecorded, Ignored
from idkmesh.domain.forge_items import Issue
from idkmesh.domain.states import State
from idkmesh.policy.forge import labels, triggers
from idkmesh.policy.forge.commands import RUN
from idkmesh.policy.forge.marker import Marker
from idkmesh.policy.lifecycle import pull_requests
from idkmesh.presentation import forge_report, forge_status
from idkmesh.service.delegations.views import diff_file
from idkmesh.service.forge.sync import RepoSync, Thread


async def show(sync: RepoSync, thread: Thread, marker: Marker, d: Delegation | None = None) -> bool:
    """Update the issue's labels and status comment.

    Returns False, and writes nothing, if the delegation is in a brief intermediate state, such as just created.
    """
    if not (d := d or sync.delegation(thread.issue.number)):
        await _show_preview(sync, thread, marker)
        return True
    unadmitted = d.state is State.QUEUED and not (d.admission and d.admission.waiting_for)
    if pull_requests.needs_publishing(d) or d.state is State.CREATED or unadmitted:
        return False
    offer, actor = triggers.offer_of(d), d.start.message.actor
    is_same = (marker.delegation, marker.offer) == (d.id, offer)
    marker = marker.answering(actor.act if actor else "").model_copy(
        update={
            "delegation": d.id,
            "claimed": not d.has_ended,
            "offer": offer,
            "offered_at": marker.offered_at if is_same else "",
            "refusal": marker.refusal if is_same or marker.refusal != thread.marker.refusal else "",
        }
    )
    wanted = []
    if d.route and d.admission:
        profiles = sync.installation.live_registry.last_valid().profiles
        wanted = labels.labels_for(d.route, d.admission, profiles, blocked=d.state is State.BLOCKED)
    await _write(
        sync,
        thread,
        wanted,
        marker,
        forge_status.status_comment(d, marker, _refused(sync, d), _diff(sync, d)),
    )
    return True


async def _show_preview(sync: RepoSync, thread: Thread, marker: Marker) -> None:
    marker = Marker(label=marker.label, comment=marker.comment, refusal=marker.refusal)
    routed, wanted = None, []
    # If idkmesh.toml is invalid, leave `routed` as None. The status comment then reports the invalid file.
    with suppress(UsageError):
        preview = await sync.preview(await sync.work(thread))
        routed = preview.route, preview.admission
        wanted = labels.labels_for(*routed, preview.connections, blocked=preview.blocked is not None)
    await _write(
        sync, thread, wanted, marker, forge_status.preview_comment(marker, sync.driver.label, routed)
    )


def _refused(sync: RepoSync, d: Delegation) -> list[Ignored]:
    """The commands and reviews that were refused since the last accepted one.

    Refused requests to start a delegation are left out, because the status comment's hidden data records them.
    """
    found: list[Ignored] = []
    for entry in reversed(sync.installation.ledger.entries(d.id)) if d.ignored else ():
        match event := entry.event():
            case DecisionRecorded() | ForgeEventRecorded():
                break
            case Ignored(nonce=str(nonce), is_final=True) if (
                nonce.startswith(f"{sync.driver.driver}:") and event.kind != RUN
            ):
                found.append(event)
    return found[::-1]


def _diff(sync: RepoSync, d: Delegation) -> str:
    if not forge_status.shows_diff(d):
        return ""
    with diff_file(sync.installation.artifacts, d)[1].open(
        encoding="utf-8", errors="replace", newline=""
    ) as diff:
        return diff.read(forge_report.MAX_CHARACTERS)


async def _write(sync: RepoSync, thread: Thread, wanted: Sequence[str], marker: Marker, text: str) -> None:
    tracker, issue = sync.tracker, thread.issue
    text = text.replace(str(sync.installation.home.root), "$IDKMESH_HOME")
    if wanted:
        missing, surplus = labels.changes(issue.labels, wanted)
        if missing:
            await _add_labels(tracker, issue.number, missing)
        for name in surplus:
            await tracker.remove_label(issue.number, name)
        names = (name for name in (*issue.labels, *missing) if name not in surplus)
        issue = issue.model_copy(update={"labels": tuple(names)})
    if not thread.status or (marker, text) != (thread.marker, thread.status.body.partition("\n\n")[2]):
        body = f"{marker.line()}\n\n{text}"
        issue = await tracker.write_comment(issue, thread.comments, thread.status, body)
        if not thread.status:
            await sync.learn_login(thread, issue, body)
    sync.update_cached(issue)


async def _add_labels(tracker: IssueTracker, number: int, names: list[str]) -> None:
    if await tracker.add_labels(number, names):
        return
    for name in names:
        await tracker.create_label(name, *labels.style_of(name))
    if not await tracker.add_labels(number, names):
        raise Refused(
            f"The labels {', '.join(names)} could not be applied. Check that the token may write to issues."
        )


async def describe_pull(sync: RepoSync, d: Delegation, overview: Issue) -> None:
    assert d.publication
    is_current = pull_requests.head_is_current_candidate(d)
    section = forge_report.pull_section(d, d.publication.pull_request.head_sha, is_current=is_current)
    if (body := forge_report.with_section(overview.body, section)) != overview.body:
        await sync.forge.describe_pull(overview.number, body)
