"""A second ref for delegations that ended a while ago, which an idle job neither fetches nor replays.

The ledger ref keeps an index of the archive by issue. A job loads an issue's delegations before it reads that issue.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import Refused
from idkmesh.domain.model import Model
from idkmesh.service.github_actions import ref_files
from idkmesh.service.github_actions.ref import Ref
from idkmesh.store.entries import is_one_history
from idkmesh.store.ledger_ref.records import Record

ARCHIVE_REF = "refs/idkmesh/archive"
INDEX_PATH = "archived"
# Daily budgets and the posting of a final status both need the delegations of the last day.
_KEPT_FOR = timedelta(days=1, hours=1)
# Adding to the archive means fetching it, so wait until this many delegations are due.
_BATCH = 20

log = logging.getLogger(__name__)


class ArchiveIndex(Model):
    """The archive's folders for each issue. The issue whose delegation was archived last comes last."""

    folders: dict[int, tuple[str, ...]] = {}

    def adding(self, added: Iterable[tuple[int, str]]) -> "ArchiveIndex":
        folders = dict(self.folders)
        for issue, folder in added:
            folders[issue] = tuple(dict.fromkeys((*folders.pop(issue, ()), folder)))
        return ArchiveIndex(folders=folders)


def _family(d: Delegation) -> set[str]:
    """The names of the delegation, and of the delegations and groups that it depends on."""
    request = d.request
    return {name for name in (d.id, request.group, request.after, request.works_for) if name}


def due(records: Sequence[Record]) -> list[Record]:
    """The records to archive now: those that ended long enough ago, and that no other delegation still needs."""
    cutoff, every = datetime.now(UTC) - _KEPT_FOR, [record.delegation for record in records]
    needed = {name for d in every if not d.has_ended or d.since > cutoff for name in _family(d)}
    old = [record for record in records if needed.isdisjoint(_family(record.delegation))]
    return old if len(old) >= _BATCH else []


class Archive:
    """The archive ref. It is fetched on first use."""

    def __init__(self, ledger_ref: Ref) -> None:
        self._ledger_ref, self._ref, self._is_open = ledger_ref, ledger_ref.sibling(ARCHIVE_REF), False

    async def ref(self) -> Ref:
        if not self._is_open:
            await self._ref.read()
            await self._ref.open()
            self._is_open = True
        return self._ref

    async def records(self, folders: Collection[str]) -> list[Record]:
        found = await ref_files.records(await self.ref(), folders) if folders else []
        if len(found) < len(folders):
            log.warning("%s lacks %d ended delegations.", ARCHIVE_REF, len(folders) - len(found))
        return found

    async def add(self, folders: Collection[str], retry_seconds: float) -> set[str]:
        """Copy these folders of the ledger ref to the archive and push it. Returns the copied paths."""
        ref = await self.ref()
        paths = {path for path in self._ledger_ref.paths if path.partition("/")[0] in folders}
        await ref.copy_from(self._ledger_ref, paths)
        if not await ref.write(0, retry_seconds):
            raise Refused(f"Another job wrote to {ARCHIVE_REF}.", FailureCode.CONFLICT)
        return paths


def merged(*sources: Iterable[Record]) -> list[Record]:
    """Each delegation once, oldest first. A job that died while archiving leaves a delegation on both refs."""
    found: dict[str, Record] = {}
    for record in (record for source in sources for record in source):
        known = found.setdefault(record.key, record)
        if len(record.entries) > len(known.entries) and is_one_history(known.entries, record.entries):
            found[record.key] = record
    return sorted(found.values(), key=lambda record: record.entries[0].at)
