"""`ledger push` and `ledger import`: the ledger ref as a backup, using the user's own git credentials."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, Refused, UsageError
from idkmesh.execution.git import Repository
from idkmesh.execution.git.process import Git, GitFailed, environment
from idkmesh.service.github_actions import ref_files
from idkmesh.service.github_actions.archive import INDEX_PATH, Archive, merged
from idkmesh.service.github_actions.fetch_bases import import_bases
from idkmesh.service.github_actions.ref import REF, Ref
from idkmesh.service.github_actions.scaffold import Checkout, key_for
from idkmesh.service.installation import Installation
from idkmesh.store.entries import is_one_history
from idkmesh.store.home import Home
from idkmesh.store.ledger_ref.key import VARIABLE
from idkmesh.store.ledger_ref.records import Record
from idkmesh.store.summaries import summaries

_RETRY_SECONDS = 2
_USER_SETTINGS = ("GIT_SSL_", "GIT_SSH", "GIT_ASKPASS", "GIT_CONFIG_")


@dataclass
class Transfer:
    """The result of a push or import, by delegation."""

    moved: list[str] = field(default_factory=list)
    unchanged: int = 0
    diverged: list[str] = field(default_factory=list)
    """The two sides have conflicting histories for these, so neither was changed."""
    notes: list[str] = field(default_factory=list)


async def _as_the_user(git: Git, *arguments: str) -> str:
    user_git = Git(git.folder, environment(_USER_SETTINGS)).with_env(GIT_DIR=git.folder)
    try:
        return await user_git.with_config(f"core.hooksPath={os.devnull}", "gc.auto=0").text(*arguments)
    except GitFailed as error:
        said = re.sub(r"://[^/@\s]*@", "://", error.detail)
        message = f"git did not get through ({said}). Give a remote's name or a URL that `git push` reaches."
        raise IdkmeshError(message, FailureCode.TOOL_FAILURE) from None


async def _checkout(folder: Path) -> Checkout | None:
    with suppress(UsageError):
        return await Checkout.of(await Repository.find(folder))
    return None


@asynccontextmanager
async def _opened(
    home: Home, checkout: Checkout | None, remote: str, notes: list[str] | None = None
) -> AsyncIterator[Ref]:
    """Open a local copy of the remote's ledger ref. If `notes` is given, create a missing key and add a note."""
    key, file, is_new = key_for(home, checkout, may_make=notes is not None)
    if is_new and notes is not None:
        notes.append(f"A new key is in {file}. Keep a copy elsewhere: the backup cannot be read without it.")
    url = checkout.remotes.get(remote, remote) if checkout else remote
    with suppress(OSError, ValueError):  # Make a local path absolute, since git runs in another folder.
        url = str(((checkout.root if checkout and url != remote else Path()) / url).resolve(strict=True))
    with TemporaryDirectory(dir=home.folder("scratch")) as folder:
        ref = Ref(Path(folder), key, url, _as_the_user)
        await ref.read()
        await ref.open()
        yield ref


async def _with_archive(ref: Ref) -> list[Ref]:
    return [ref, await Archive(ref).ref()] if INDEX_PATH in ref.paths else [ref]


async def _records(refs: list[Ref]) -> list[Record]:
    return merged(*[await ref_files.records(ref) for ref in refs])


async def push(installation: Installation, folder: Path, remote: str, *, everything: bool) -> Transfer:
    ledger, done, checkout = installation.ledger, Transfer(), await _checkout(folder)
    if not (checkout or everything):
        raise UsageError(
            "This folder is in no repository. Change to one, or give --all to push the delegations of all."
        )
    rows = [
        row
        for row in summaries(ledger.database, with_children=True)
        if everything or (checkout and checkout.has(row["repository"]))
    ]
    busy = Refused(f"A job is using {REF}. Try again when it has ended.", FailureCode.CONFLICT)
    async with _opened(installation.home, checkout, remote, done.notes) as ref:
        if ref.is_locked_by_another:
            raise busy
        there, changed = (
            {record.key: record.entries for record in await _records(await _with_archive(ref))},
            [],
        )
        for row in reversed(rows):
            record = Record.of(ledger, row["id"])
            if not is_one_history(theirs := there.get(record.key, ()), record.entries):
                done.diverged.append(row["id"])
            elif len(record.entries) > len(theirs):
                changed.append(record)
                done.moved.append(row["id"])
            else:
                done.unchanged += 1
        await ref_files.put(ref, changed, installation.artifacts)
        if changed and not await ref.write(0, _RETRY_SECONDS):
            raise busy
    return done


async def pull(installation: Installation, folder: Path, remote: str) -> Transfer:
    ledger, done = installation.ledger, Transfer()
    async with _opened(installation.home, await _checkout(folder), remote) as ref:
        if not ref.seal:
            raise Refused(
                f"That repository has no {REF} that was written with this key. Set {VARIABLE} to the right one.",
                FailureCode.NOT_FOUND,
            )
        records = await _records(refs := await _with_archive(ref))
        for each in refs:
            await ref_files.take_artifacts(each, records, installation.artifacts)
    unended = [record.delegation for record in records if not record.delegation.has_ended]
    if faults := await import_bases(installation, unended):
        first = next(iter(faults.values()))
        done.notes.append(
            f"{len(faults)} delegations can be read, but cannot continue here until you import again. {first}"
        )
    adds_open_work = any(not ledger.has(d.id) or ledger.get(d.id).seq < d.seq for d in unended)
    if adds_open_work and not ledger.is_draining():
        ledger.set_draining(True)
        done.notes.append(
            "Some delegations have not ended, so nothing is dispatched here for now. Once nothing else works on them, "
            "run `idkmesh drain --off`."
        )
    for record in records:
        try:
            is_new = record.restore(ledger, installation.artifacts)
            done.moved += [record.delegation.id] * is_new
            done.unchanged += not is_new
        except Refused:
            done.diverged.append(record.entries[0].delegation)
    return done
