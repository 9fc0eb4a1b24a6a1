"""The ledger's git ref, its lock and backups, on a real bare repository and with no Temporal."""

import asyncio
import subprocess
from itertools import count

import pytest

from idkmesh.domain import events as e
from idkmesh.domain import observation as o
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.operator import Ceilings
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.lifecycle import before_run, lease
from idkmesh.service.github_actions import backup, ref_files
from idkmesh.service.github_actions.ledger_lock import LedgerLock
from idkmesh.service.github_actions.ref import REF, Ref
from idkmesh.service.installation import Installation
from idkmesh.store import capacity
from idkmesh.store.audit import audit
from idkmesh.store.home import Home
from idkmesh.store.ledger_ref.key import LedgerKey, new_secret
from tests.support.lifecycle import NOW, PERSON, created, profile
from tests.support.repos import git

QUOTED = "words of the log"


class LedgerRemote:
    """A bare repository that holds the ledger's ref, and fresh installations that use it."""

    def __init__(self, folder):
        self.folder, self.bare, self.secret, self._numbers = (
            folder,
            folder / "bare.git",
            new_secret(),
            count(),
        )
        git(folder, "init", "-q", "--bare", self.bare)

    def installation(self):
        return Installation(Home(self.folder / f"home-{next(self._numbers)}"))

    def ref(self, secret=None, online=backup._as_the_user):
        (folder := self.folder / f"copy-{next(self._numbers)}").mkdir()
        return Ref(folder, LedgerKey(secret or self.secret, ""), f"file://{self.bare}", online)

    async def job(self, **options):
        """Start a job. Returns its installation and lock, or None if another job holds the lock."""
        installation = self.installation()
        lock = LedgerLock(self.ref(**options), installation, installation.home.root / "memo")
        if not await lock.take(0):
            return None
        await lock.restore(lambda d: True)
        return installation, lock

    async def ids(self):
        await (ref := self.ref()).read()
        await ref.open()
        return [record.delegation.id for record in await ref_files.records(ref)]

    def commit(self, tree, message, *parents):
        named = (part for parent in parents for part in ("-p", parent))
        return git(self.bare, "commit-tree", tree, *named, "-m", message)


@pytest.fixture
def remote(tmp_path, monkeypatch):
    made = LedgerRemote(tmp_path)
    monkeypatch.setenv("IDKMESH_KEY", made.secret)
    return made


def start_run(installation, name="task"):
    installation.ledger.create(name, created(name))
    with installation.ledger.transaction(name) as change:
        before_run.route(change, Ceilings(), PERSON)
        before_run.admit(
            change,
            [profile("small")],
            before_run.admission_context_of(change.delegation, Ceilings(), AdmissionContext()),
        )
        before_run.dispatch(change, installation.artifacts.put(b"the instruction"), ())


def fail_run(installation, name="task"):
    (file := installation.home.root / "log").write_text(QUOTED)
    log = installation.artifacts.attest(file, kind="log", producer=name, revision="0" * 40)
    with installation.ledger.transaction(name) as change:
        failure = o.Failed(code="agent_failed", detail=QUOTED, output=QUOTED)
        lease.fail(change, change.delegation.runs[0], failure, o.Remains(artifacts=(log,)), [])
    return log.digest


def note(installation, why):
    with installation.ledger.transaction("task") as change:
        change.add(e.Ignored(kind="note", why=why))


async def test_one_of_racing_jobs_gets_the_ledger_and_the_next_finds_its_slot_taken(remote):
    (winner,) = filter(None, await asyncio.gather(remote.job(), remote.job(), remote.job()))
    start_run(winner[0])
    await winner[1].release()
    installation, _ = await remote.job()
    assert installation.ledger.entries("task") == winner[0].ledger.entries("task")
    with installation.ledger.database.reading() as connection:
        assert capacity.loads(connection, ["small"], NOW)["small"].held == 1
    with pytest.raises(Refused):
        await winner[1].save()


async def test_a_job_whose_lock_expired_cannot_write(remote, monkeypatch):
    expired, its_lock = await remote.job()
    start_run(expired, "first")
    await its_lock.save()
    assert await remote.job() is None
    with monkeypatch.context() as later:
        later.setattr(Ref, "is_locked_by_another", False)
        assert await remote.job()
    start_run(expired, "second")
    with pytest.raises(Refused, match="ledger lock expired"):
        await its_lock.save()
    assert await remote.ids() == ["first"]


async def test_a_push_whose_reply_is_lost_is_not_taken_for_a_rivals(remote):
    pushes = count()

    async def online(git, command, *arguments):
        said = await backup._as_the_user(git, command, *arguments)
        if command == "push" and next(pushes) % 2 == 0:
            raise IdkmeshError("lost", "provider_unavailable")
        return said

    installation, lock = await remote.job(online=online)
    start_run(installation)
    await lock.release()
    assert await remote.ids() == ["task"]


@pytest.mark.parametrize(
    "tampering",
    ["emptied", "seal copied", "old seal", "old seal merged", "other key", "no commit", "deleted"],
)
async def test_commits_that_the_key_did_not_sign_change_nothing_and_block_nothing(remote, tampering):
    installation, lock = await remote.job()
    await lock.release()
    installation, lock = await remote.job()
    old = git(remote.bare, "rev-parse", REF)
    start_run(installation, "first")
    await lock.save()
    empty, message = git(remote.bare, "rev-parse", f"{old}^{{tree}}"), ("log", "-1", "--format=%B")
    if tampering == "other key":
        forger, its_lock = await remote.job(secret=new_secret())
        start_run(forger, "forged")
        await its_lock.save()
    elif tampering == "old seal merged":
        git(
            remote.bare,
            "update-ref",
            REF,
            remote.commit(empty, git(remote.bare, *message, old), f"{old}^", REF),
        )
    elif tampering == "deleted":
        git(remote.bare, "update-ref", "-d", REF)
    elif tampering == "no commit":
        git(remote.bare, "update-ref", REF, empty)
    else:
        words = {"emptied": "Tidy up", "seal copied": git(remote.bare, *message, REF)}.get(tampering)
        git(
            remote.bare,
            "update-ref",
            REF,
            remote.commit(empty, words or git(remote.bare, *message, old), REF),
        )
    assert await remote.ids() == ([] if tampering in ("deleted", "no commit") else ["first"])
    start_run(installation, "second")
    await lock.release()
    assert (await remote.job())[0].ledger.ids() == ["first", "second"]


async def test_a_backup_has_no_log_and_nothing_readable_and_verifies_where_it_is_imported(remote):
    own, other = remote.installation(), remote.installation()
    start_run(own)
    log = fail_run(own)
    assert (await backup.push(own, remote.folder, str(remote.bare), everything=True)).moved == ["task"]
    everything = subprocess.check_output(
        ["git", "cat-file", "--batch", "--batch-all-objects"], cwd=remote.bare
    )
    assert not any(words.encode() in everything for words in (QUOTED, "task", "the instruction", "run."))
    assert len(git(remote.bare, "ls-tree", "-r", REF).splitlines()) == 2

    assert (await backup.pull(other, remote.folder, str(remote.bare))).moved == ["task"]
    assert (other.ledger.get("task"), other.ledger.is_draining()) == (own.ledger.get("task"), True)
    assert audit(other.ledger, other.artifacts).faults == []
    with pytest.raises(IdkmeshError, match="stay where they were made"):
        other.artifacts.path(log)
    other.artifacts.path(other.ledger.get("task").runs[0].dispatch.instruction).unlink()
    assert len(audit(other.ledger, other.artifacts).faults) == 1


async def test_backups_only_add_to_a_history(remote, monkeypatch):
    own, other, where = remote.installation(), remote.installation(), (remote.folder, str(remote.bare))
    start_run(own)
    await backup.push(own, *where, everything=True)
    await backup.pull(other, *where)
    fail_run(own)
    await backup.push(own, *where, everything=True)
    assert (await backup.push(other, *where, everything=True)).unchanged == 1
    assert (await backup.pull(other, *where)).moved == ["task"]
    assert audit(other.ledger, other.artifacts).faults == []

    note(own, "one")
    note(other, "another")
    await backup.push(own, *where, everything=True)
    assert (await backup.push(other, *where, everything=True)).diverged == ["task"]
    assert (await backup.pull(other, *where)).diverged == ["task"]

    await remote.job()
    with pytest.raises(Refused, match="A job is using"):
        await backup.push(own, *where, everything=True)
    monkeypatch.setenv("IDKMESH_KEY", new_secret())
    with pytest.raises(Refused, match="written with this key"):
        await backup.pull(other, *where)
