"""The part of a candidate's diff that one page holds. The browser fetches the rest as the user scrolls."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation, Run
from idkmesh.domain.errors import Refused
from idkmesh.service.delegations import views
from idkmesh.service.installation import Installation
from idkmesh.web.tower.diffs import PIECE_BYTES, PIECE_ROWS, File, Piece, Row, files_of, rows_of
from idkmesh.web.tower.highlight import highlighted

FILES_A_PAGE = 200


@dataclass(frozen=True)
class DiffView:
    """A candidate's diff, indexed for display."""

    run: Run
    number: int
    patch: Path
    files: list[File]

    @classmethod
    def of(cls, installation: Installation, d: Delegation, number: int | None) -> "DiffView":
        run, patch = views.diff_file(installation.artifacts, d, number)
        return cls(run, d.runs.index(run) + 1, patch, files_of(patch))

    def shown(self, first: int) -> list[tuple[int, File, int]]:
        """Each file with its index, and how many chunks of its diff are in the page before the user scrolls."""
        found, rows, size = [], PIECE_ROWS, PIECE_BYTES
        for number, file in enumerate(self.files[first : first + FILES_A_PAGE], first):
            at_once = 0
            for piece in file.pieces:
                rows, size = rows - piece.rows, size - (piece.end - piece.start)
                if rows < 0 or size < 0:
                    break
                at_once += 1
            found.append((number, file, at_once))
        return found

    def piece(self, file: int, number: int) -> tuple[File, Piece]:
        if file < len(self.files) and number < len(self.files[file].pieces):
            return self.files[file], self.files[file].pieces[number]
        raise Refused("The diff has no such part.", FailureCode.NOT_FOUND)

    def rows(self, file: File, piece: Piece) -> Iterator[tuple[Row, Markup]]:
        return highlighted(file.path, rows_of(self.patch, piece))
