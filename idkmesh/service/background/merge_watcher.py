"""Noticing that a person has merged an approved branch in a local repository."""

from contextlib import suppress
from pathlib import Path

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.states import State
from idkmesh.execution.git import Repository
from idkmesh.service.delegations import merges
from idkmesh.service.installation import Installation
from idkmesh.store.summaries import summaries


class MergeWatcher:
    """Checks an approved delegation for a merge whenever a branch of its repository has moved."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._tips_seen: dict[str, dict[str, str]] = {}

    async def notice_merges(self) -> None:
        ledger, seen = self._installation.ledger, {}
        tips: dict[str, dict[str, str]] = {}
        for row in summaries(ledger.database, [State.APPROVED]):
            if not Path(folder := row["repository"]).is_absolute():
                continue  # The repository is on a forge, whose poller reports merges.
            if folder not in tips:
                tips[folder] = {}
                with suppress(IdkmeshError, OSError):
                    tips[folder] = await (await Repository.find(Path(folder))).branch_tips()
            seen[row["id"]] = tips[folder]
            if self._tips_seen.get(row["id"]) != tips[folder]:
                await merges.notice_merge(self._installation, ledger.get(row["id"]))
        self._tips_seen = seen
