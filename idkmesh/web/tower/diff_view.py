"""The diff that a page shows: a run's whole change, or the difference between two runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.domain.run import Run
from idkmesh.presentation.runs import number_of, superseded
from idkmesh.service.delegations import comparisons, views
from idkmesh.service.delegations.watch import is_idle
from idkmesh.service.installation import Installation
from idkmesh.web.thread_offload import in_thread
from idkmesh.web.tower.diffs import PIECE_BYTES, PIECE_ROWS, File, Piece, Row, files_of, rows_of
from idkmesh.web.tower.highlight import highlighted


@dataclass(frozen=True)
class DiffView:
    """A diff, indexed for display. A page lists every file, and the browser fetches lines as the user scrolls."""

    run: Run
    number: int
    since: int
    """The run that the diff starts from, or 0 for the base."""
    caption: str
    patch: Path
    files: list[File]

    @classmethod
    async def of(
        cls, installation: Installation, d: Delegation, number: int | None, since: int
    ) -> "DiffView":
        if since:
            found = await comparisons.compare(installation, d, since, number)
            run, patch, caption = found.run, found.patch, found.caption
        else:
            run, patch = await in_thread(views.diff_file)(installation.artifacts, d, number)
            caption = f"The whole change of run {number_of(d, run)}."
        return cls(run, number_of(d, run), since, caption, patch, await in_thread(files_of)(patch))

    def file(self, index: int) -> File:
        if index >= len(self.files):
            raise Refused("The diff has no such file.", FailureCode.NOT_FOUND)
        return self.files[index]

    def pieces_from(self, file: int, number: int) -> list[tuple[int, Piece]]:
        """The piece and as many following pieces as one response holds, each with its file's index."""
        if number >= len(self.file(file).pieces):
            raise Refused("The diff has no such part.", FailureCode.NOT_FOUND)
        return self._fitting(file, number) or [(file, self.files[file].pieces[number])]

    def first_pieces(self) -> set[tuple[int, int]]:
        """The file index and number of the pieces that are in the page before the user scrolls."""
        return {(index, piece.number) for index, piece in self._fitting(0, 0)}

    def _fitting(self, file: int, number: int) -> list[tuple[int, Piece]]:
        found, rows, size = list[tuple[int, Piece]](), PIECE_ROWS, PIECE_BYTES
        for index in range(file, len(self.files)):
            for piece in self.files[index].pieces[number if index == file else 0 :]:
                rows, size = rows - piece.rows, size - (piece.end - piece.start)
                if rows < 0 or size < 0:
                    return found
                found.append((index, piece))
        return found

    def rows(self, index: int, piece: Piece) -> Iterator[tuple[Row, Markup]]:
        return self.highlighted(index, rows_of(self.patch, piece))

    def highlighted(self, index: int, rows: Iterable[Row]) -> Iterator[tuple[Row, Markup]]:
        return highlighted(self.files[index].path, rows)


class ShownDiff(NamedTuple):
    """The diff on a delegation's page, with what the page says about it."""

    change: DiffView | None = None
    damage: str | None = None
    """Why the diff that was asked for cannot be shown."""
    seen: int | None = None
    """The earlier run that the person saw last."""
    change_superseded: str | None = None


async def diff_to_show(
    installation: Installation, d: Delegation, person: str, since: int | None, run: int | None
) -> ShownDiff:
    """The diff that was asked for or, while a decision is open, what the person has not seen yet.

    If that diff cannot be made, the whole change is shown in its place.
    """
    # A new candidate has no diff until a moment after it is found.
    newest = next((each for each in (d.candidate_run, *reversed(d.runs)) if each and each.manifest), None)
    if not newest:
        return ShownDiff()
    present = number_of(d, newest)
    seen = await in_thread(comparisons.last_seen)(installation.home, installation.ledger, d, person)
    if since is None:
        since = seen if seen and not run and d.is_open and not d.approval else 0
    damage = None
    for number, start in dict.fromkeys(((run or present, since), (present, 0))):
        try:
            change = await DiffView.of(installation, d, number, 0 if start == number else start)
        except IdkmeshError as error:
            damage = str(error)
            continue
        # A page that follows work in progress also shows attempts that fail, which nobody reads.
        if is_idle(d) and change.run is d.candidate_run and change.since in (0, seen):
            await in_thread(comparisons.mark_seen)(installation.home, d, person, change.run)
        return ShownDiff(change, damage, seen, superseded(d, change.run))
    return ShownDiff(damage=damage)
