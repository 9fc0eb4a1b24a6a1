"""Indexing a patch by file and byte range, so that a page reads only the lines that it shows."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

PIECE_ROWS = 300
PIECE_BYTES = 128 * 1024
LONGEST_ROW = 4000

_HUNK = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)")
_ADDED, _DELETED, _KEPT, _HUNK_MARK, _NO_NEWLINE = b"+- @\\"
_MODES = {b"100755": "executable", b"120000": "symbolic link", b"160000": "submodule", b"100644": "regular"}


@dataclass
class Piece:
    """A byte range of the patch that is loaded at once. `old` and `new` are its first line numbers."""

    number: int
    start: int
    end: int
    old: int
    new: int
    rows: int = 0


@dataclass
class File:
    """One changed file of a patch."""

    path: str
    old_path: str | None = None
    status: str = "modified"
    notes: list[str] = field(default_factory=list)
    added: int = 0
    deleted: int = 0
    pieces: list[Piece] = field(default_factory=list)


class Row(NamedTuple):
    """One displayed line of a diff. `left_out` counts the characters cut from a long line."""

    kind: Literal["added", "deleted", "kept", "hunk", "remark"]
    old: int | None
    new: int | None
    text: str
    left_out: int = 0
    crlf: bool = False


def _unquoted_path(raw: bytes) -> str:
    if raw.startswith(b'"'):
        raw = codecs.escape_decode(raw[1:-1])[0]
    return raw.decode(errors="backslashreplace")


def _read_header(file: File, line: bytes) -> None:
    kind, _, value = line.rpartition(b" ")
    if line.startswith(b"rename from "):
        file.status, file.old_path = "renamed", _unquoted_path(line.removeprefix(b"rename from "))
    elif line.startswith(b"rename to "):
        file.path = _unquoted_path(line.removeprefix(b"rename to "))
    elif kind == b"deleted file mode":
        file.status = "deleted"
    elif kind == b"new file mode":
        file.status = "added"
    elif kind == b"new mode":
        file.notes.append(f"now {_MODES.get(value, value.decode())}")
    elif line == b"GIT binary patch":
        file.notes.append("binary")
    if line.startswith((b"new file mode ", b"index ")) and value in _MODES and value != b"100644":
        file.notes.append(_MODES[value])


def _begin_file(line: bytes) -> File:
    """Parse a `diff --git` line. It has the same path twice, except in a rename, whose paths follow."""
    names = line.removeprefix(b"diff --git ")
    second = names[len(names) // 2 + 1 :]
    return File(
        _unquoted_path(second).removeprefix("b/")
        if names.endswith(second) and second.count(b'"') != 1
        else ""
    )


@lru_cache(maxsize=8)
def files_of(patch: Path) -> list[File]:
    """Index a patch. The result is cached, since an artifact never changes."""
    files: list[File] = []
    piece, end, old, new = None, 0, 0, 0
    with patch.open("rb") as lines:
        for line in lines:
            start, end, mark = end, end + len(line), line[0]
            if line.startswith(b"diff --git "):
                files.append(file := _begin_file(line[:-1]))
                piece = None
                continue
            hunk = _HUNK.match(line) if mark == _HUNK_MARK else None
            if not piece and not hunk:
                _read_header(file, line[:-1])
                continue
            if not piece or piece.rows >= PIECE_ROWS or start - piece.start >= PIECE_BYTES:
                file.pieces.append(piece := Piece(len(file.pieces), start, end, old, new))
            piece.end, piece.rows = end, piece.rows + 1
            if hunk:
                old, new = int(hunk[1]), int(hunk[2])
            elif mark == _ADDED:
                new, file.added = new + 1, file.added + 1
            elif mark == _DELETED:
                old, file.deleted = old + 1, file.deleted + 1
            elif mark == _KEPT:
                old, new = old + 1, new + 1
    return files


def rows_of(patch: Path, piece: Piece) -> Iterator[Row]:
    old, new = piece.old, piece.new
    with patch.open("rb") as file:
        file.seek(piece.start)
        lines = file.read(piece.end - piece.start).removesuffix(b"\n").split(b"\n")
    for line in lines:
        whole = line.removesuffix(b"\r").decode(errors="backslashreplace")
        text, left_out = whole[1 : LONGEST_ROW + 1], max(len(whole) - 1 - LONGEST_ROW, 0)
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            yield Row("hunk", None, None, whole[:200])
        elif line[0] == _NO_NEWLINE:
            yield Row("remark", None, None, text.strip())
        elif line[0] == _ADDED:
            yield Row("added", None, new, text, left_out, line.endswith(b"\r"))
            new += 1
        elif line[0] == _DELETED:
            yield Row("deleted", old, None, text, left_out, line.endswith(b"\r"))
            old += 1
        else:
            yield Row("kept", old, new, text, left_out)
            old, new = old + 1, new + 1
