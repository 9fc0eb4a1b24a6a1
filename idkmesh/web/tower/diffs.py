"""Indexing a patch by file and byte range, so that a page reads only the lines that it shows."""

import codecs
import re
import zlib
from base64 import b85decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

PIECE_ROWS = 300
PIECE_BYTES = 128 * 1024
LONGEST_ROW = 4000
CONTEXT_STEP, MOST_CONTEXT = 20, 2000
_GIT_CONTEXT = 3
# Enough lines of a binary delta to hold its compression tables and the two sizes after them.
_DELTA_LINES = 12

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
    may_go_on: bool = False
    """Whether this is the file's last piece, and unchanged lines may follow it."""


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
    version: str = ""
    """Differs when the file's new content or mode differs."""
    binary_blocks: list[list[bytes]] = field(default_factory=list)
    """The first lines of a binary file's two blocks. One makes the new content, and the other the old."""

    @property
    def sizes(self) -> list[int]:
        """The bytes of a binary file before and after the change, for each side on which the file exists."""
        sizes = [_size_after(block) for block in reversed(self.binary_blocks)]
        return {"added": sizes[1:], "deleted": sizes[:1]}.get(self.status, sizes)


class Gap(NamedTuple):
    """Unchanged lines that a diff leaves out, by their new numbers. `last` is None up to the end of the file."""

    first: int
    last: int | None
    shift: int
    """A line's old number minus its new number."""

    def offers(self) -> list[tuple[str, int, int]]:
        """The ways to show these lines: the words, the first line and the count."""
        below = (f"↓ {CONTEXT_STEP} lines", self.first, CONTEXT_STEP)
        if self.last is None:
            return [below, ("Show the rest", self.first, MOST_CONTEXT)]
        size = min(self.last - self.first + 1, MOST_CONTEXT)
        whole = (f"Show {size:,} line{'s' * (size > 1)}", self.first, size)
        above = (f"↑ {CONTEXT_STEP} lines", self.last - CONTEXT_STEP + 1, CONTEXT_STEP)
        return (
            [whole] if size <= CONTEXT_STEP else [below, above, whole] if self.first > 1 else [above, whole]
        )


class Row(NamedTuple):
    """One displayed line of a diff. `left_out` counts the characters cut from a long line."""

    kind: Literal["added", "deleted", "kept", "hunk", "remark"]
    old: int | None
    new: int | None
    text: str
    left_out: int = 0
    crlf: bool = False
    gap: Gap | None = None


def _size_after(block: list[bytes]) -> int:
    """The size of the content that a block of a binary patch makes."""
    kind, _, size = block[0].partition(b" ")
    if kind == b"literal":
        return int(size)
    # A delta begins with the size of its source and of its result, each in groups of 7 bits, lowest first.
    start = zlib.decompressobj().decompress(b"".join(b85decode(line[1:]) for line in block[1:]), 20)
    result = re.findall(rb"[\x80-\xff]*[\x00-\x7f]", start)[1:2]
    return sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(b"".join(result)))


def _unquoted_path(raw: bytes) -> str:
    if raw.startswith(b'"'):
        raw = codecs.escape_decode(raw[1:-1])[0]
    return raw.decode(errors="backslashreplace")


def _read_header(file: File, line: bytes) -> None:
    kind, _, value = line.rpartition(b" ")
    if line.startswith((b"literal ", b"delta ")):
        file.binary_blocks.append([line])
    elif file.binary_blocks:
        if len(file.binary_blocks[-1]) < _DELTA_LINES:
            file.binary_blocks[-1].append(line)
    elif line.startswith(b"index "):
        file.version += line.partition(b"..")[2][:7].decode()
    elif line.startswith(b"rename from "):
        file.status, file.old_path = "renamed", _unquoted_path(line.removeprefix(b"rename from "))
    elif line.startswith(b"rename to "):
        file.path = _unquoted_path(line.removeprefix(b"rename to "))
    elif kind == b"deleted file mode":
        file.status = "deleted"
    elif kind == b"new file mode":
        file.status = "added"
    elif kind == b"new mode":
        file.version += value.decode()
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
    piece, end, old, new, kept = None, 0, 0, 0, 0
    with patch.open("rb") as lines:
        for line in lines:
            start, end, mark = end, end + len(line), line[0]
            if line.startswith(b"diff --git "):
                files.append(file := _begin_file(line[:-1]))
                piece, old, new = None, 1, 1
                continue
            hunk = _HUNK.match(line) if mark == _HUNK_MARK else None
            if not piece and not hunk:
                _read_header(file, line[:-1])
                continue
            if not piece or piece.rows >= PIECE_ROWS or start - piece.start >= PIECE_BYTES:
                if piece:
                    piece.may_go_on = False
                file.pieces.append(piece := Piece(len(file.pieces), start, end, old, new))
            kept = kept + 1 if mark == _KEPT else 0
            piece.end, piece.rows, piece.may_go_on = end, piece.rows + 1, kept >= _GIT_CONTEXT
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
            gap = Gap(new, int(hunk[2]) - 1, old - new) if int(hunk[2]) > new else None
            old, new = int(hunk[1]), int(hunk[2])
            yield Row("hunk", None, None, whole[:200], gap=gap)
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
    if piece.may_go_on:
        yield Row("hunk", None, None, "", gap=Gap(new, None, old - new))


def rows_in_gap(lines: Sequence[str], gap: Gap, start: int, count: int) -> list[Row]:
    """Rows for `count` lines of the gap from `start` on, with a row for what is left of the gap on each side."""
    last, start = min(gap.last or len(lines), len(lines)), max(start, gap.first)
    end = min(start + min(count, MOST_CONTEXT) - 1, last)
    rows = [
        Row("kept", number + gap.shift, number, text[:LONGEST_ROW], max(len(text) - LONGEST_ROW, 0))
        for number, text in enumerate(lines[start - 1 : end], start)
    ]
    before = [Row("hunk", None, None, "", gap=gap._replace(last=start - 1))] if start > gap.first else []
    after = [Row("hunk", None, None, "", gap=gap._replace(first=end + 1))] if end < last else []
    return [*before, *rows, *after]
