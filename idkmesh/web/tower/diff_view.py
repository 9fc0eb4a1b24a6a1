"""The diff that a page shows: a run's whole change, or the difference between two runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation, Run
from idkmesh.domain.errors import Refused
from idkmesh.presentation.runs import number_of
from idkmesh.service.delegations import comparisons, views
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
