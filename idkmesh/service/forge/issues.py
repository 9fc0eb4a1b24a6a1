"""Issues that a person names on the command line, whose text is taken as it is now."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from idkmesh.connectors.forge import lookup
from idkmesh.connectors.forge.driver import forge_connections
from idkmesh.connectors.forge.errors import Rejected
from idkmesh.connectors.forge.settings import NESTED_REPOSITORY
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused, UsageError
from idkmesh.domain.forge_items import Issue
from idkmesh.domain.request import Request
from idkmesh.execution.git import Repository
from idkmesh.policy.forge import labels
from idkmesh.service.delegations import acceptance_files, groups, submit
from idkmesh.service.forge import post_status, sources
from idkmesh.service.forge.images import with_images
from idkmesh.service.forge.intake import require_unclaimed
from idkmesh.service.forge.sync import RepoSync, Thread
from idkmesh.service.installation import Installation
from idkmesh.store import issues

_NUMBER = r"([1-9]\d{0,8})"


async def sync_for(installation: Installation, folder: Path, name: str | None = None) -> RepoSync:
    """Create the `RepoSync` for the repository `name`, given as OWNER/NAME or a URL.

    Without `name`, use the git remote of `folder`, or else the only repository that is configured for polling.
    """
    drivers = forge_connections(installation.registry.drivers)
    if not drivers:
        raise UsageError(
            f"There is no connection to a forge in {installation.home.config_file}. Add one, such as "
            '[connections.github] with `driver = "github"` and `secret = "env:GITHUB_TOKEN"`. '
            "For Gitea, Forgejo or GitLab, see docs/forges.md."
        )
    watched = [(connection, each) for connection, driver in drivers.items() for each in driver.repositories]
    found: list[tuple[str, str]] = []
    if name and re.fullmatch(NESTED_REPOSITORY, name):
        found = [
            (key, name.lower()) for key, each in drivers.items() if re.fullmatch(each.name_pattern, name)
        ]
    elif name:
        found = await lookup.match_urls(installation.registry.host, [name], drivers)
    else:
        with suppress(UsageError):
            found = await lookup.match_remotes(installation.registry.host, folder, drivers)
            # Inside a repository, a bare number must not refer to another watched repository.
            watched = [each for each in watched if each in found]
        found = found or watched * (len(watched) == 1)
    if not found:
        hosts = ", ".join(driver.web_url for driver in drivers.values())
        what = f"{name[:200]} is not" if name else "This folder has no git remote that is"
        raise UsageError(f"{what} a repository on {hosts}. Give OWNER/NAME or a whole URL.")
    return RepoSync.of(installation, *next((each for each in found if each in watched), found[0]))


@dataclass(frozen=True)
class NamedIssue:
    """An issue, and the request that would delegate it."""

    sync: RepoSync
    thread: Thread
    request: Request


async def _named(sync: RepoSync, issue: Issue, connection: str | None) -> NamedIssue:
    thread = await sync.thread(issue)
    work, pinned = await sync.work(thread), await sync.pinned_source()
    since = issue.updated_at, max((comment.id for comment in thread.comments), default=0)
    request = sources.request_of(sync.installation, work, pinned, since=since, connection=connection)
    return NamedIssue(sync, thread, request)


async def one(
    installation: Installation, folder: Path, text: str, connection: str | None = None
) -> NamedIssue:
    """Look up the issue that `text` names, as a number, OWNER/NAME#NUMBER or a URL."""
    found = re.fullmatch(rf"({NESTED_REPOSITORY}(?=#))?#?{_NUMBER}", text.strip()) or re.fullmatch(
        rf"(https?://\S+)/(?:issues|work_items|pulls?)/{_NUMBER}/?(?:[?#]\S*)?", text.strip()
    )
    if not found:
        raise UsageError("--issue takes a number, OWNER/NAME#NUMBER or an issue's URL.")
    sync = await sync_for(installation, folder, found[1])
    issue = await sync.tracker.issue(int(found[2]))
    if issue.is_pull_request:
        raise UsageError(f"{sync.forge.name}#{issue.number} is a pull request. Name an issue.")
    return await _named(sync, issue, connection)


async def with_acceptance(named: NamedIssue, folder: Path, files: list[Path]) -> NamedIssue:
    """Add acceptance tests from the work tree that `folder` is in."""
    contents = acceptance_files.read_files((await Repository.find(folder)).root, files)
    pinned = await (await named.sync.pinned_source()).with_acceptance(
        named.sync.installation.artifacts, contents
    )
    return replace(named, request=named.request.model_copy(update={"acceptance": pinned.acceptance}))


async def labelled(sync: RepoSync, label: str, connection: str | None) -> list[NamedIssue]:
    if not label.strip() or not (listed := await sync.tracker.open_issues(label)):
        raise Refused(f"{sync.forge.name} has no open issue with that label.", FailureCode.NOT_FOUND)
    return [await _named(sync, issue, connection) for issue in listed]


async def _require_free(named: NamedIssue, *, again: bool) -> None:
    sync, issue, text = named.sync, named.thread.issue, None
    if not issue.is_open:
        raise Refused(f"{sync.forge.name}#{issue.number} is closed. Reopen it first.", FailureCode.CONFLICT)
    # Go on if the forge refuses this query. Its result only serves a check for duplicate work, which is optional when
    # a person chose the issue. Ask even with `again`, because a driver refuses a confidential issue here.
    with suppress(Rejected):
        text = await sync.issue_text(issue)
    require_unclaimed(sync, named.thread, None if again else text)


async def _with_images(named: NamedIssue) -> NamedIssue:
    texts = [named.thread.issue.body, *(each.body for each in await named.sync.remarks(named.thread))]
    work = await with_images(named.sync.forge, named.request.work, texts)
    return replace(named, request=named.request.model_copy(update={"work": work}))


async def delegate(named: NamedIssue, *, key: str | None, again: bool) -> tuple[Delegation, bool]:
    sync = named.sync
    d = sync.delegation(named.thread.issue.number)
    if d and not d.has_ended and not (again or key):
        return d, False
    named = await _with_images(named)
    if not sync.installation.ledger.by_key(submit.key_for(named.request, key, again)):
        await _require_free(named, again=again)
    pinned = await sync.pinned_source()
    await sources.import_base(sync.forge, pinned.source)
    return await submit.submit(sync.installation, named.request, pinned, key=key, again=again)


async def delegate_all(
    found: list[NamedIssue], label: str, limits: groups.BatchLimits, *, again: bool
) -> tuple[list[Delegation], list[str]]:
    """Add the issues to the label's batch, which has one budget. Also returns why any was left out."""
    sync, requests, left_out = found[0].sync, [], []
    batch = groups.name_for("batch", [sync.forge.project, label.lower(), again and secrets.token_hex()])
    for named in found:
        if (d := sync.delegation(named.thread.issue.number)) and d.request.batch == batch:
            requests.append(d.request)
            continue
        try:
            await _require_free(named, again=again)
            requests.append((await _with_images(named)).request)
        except Refused as refusal:
            left_out.append(f"#{named.thread.issue.number} is left out: {refusal}")
    if not requests:
        raise Refused("\n".join(left_out), FailureCode.CONFLICT)
    pinned = await sync.pinned_source()
    await sources.import_base(sync.forge, pinned.source)
    return await groups.submit_batch(sync.installation, requests, pinned, limits, batch=batch), left_out


async def sync_labels(sync: RepoSync) -> dict[str, list[object]]:
    """Create the missing labels, and rewrite each issue's labels and status comment from the ledger."""
    tracker, installation = sync.tracker, sync.installation
    agents = (each.driver for each in installation.registry.profiles if each.kind == "agent")
    styles = {
        name: labels.style_of(name) for name in (*labels.FIXED, *sorted(map(labels.for_driver, agents)))
    }
    styles[sync.driver.label] = labels.DISPATCH_STYLE
    present = set(map(str.lower, await tracker.labels()))
    made = [
        name
        for name in styles
        if name.lower() not in present and await tracker.create_label(name, *styles[name])
    ]
    with installation.ledger.database.reading() as connection:
        delegated = {row.issue for row in issues.followed(connection, "") if row.repository == sync.forge.url}
    shown: list[object] = []
    async with sync.locked():
        listed = {issue.number: issue for issue in await tracker.open_issues()}
        for number in sorted({*listed, *delegated}):
            if issue := listed.get(number) or await sync.find(number):
                thread = await sync.thread(issue)
                if (number in delegated or thread.status) and not sync.is_foreign(thread.marker):
                    shown += [number] * await post_status.show(sync, thread, thread.marker)
    return {"created": list(made), "issues": shown}
