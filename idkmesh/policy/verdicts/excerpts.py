"""A short diff of one file. When the diff must be cut, changed and removed lines come first."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from idkmesh.domain.evidence import clipped, counted

EXCERPT_BYTES = 1500
_NOTE_BYTES = 120
_LINE_CHARACTERS = 160
_DIFFED_LINES = 3000
_PAIRED_LINES = 40
_SEARCHED_LINES = 30_000
_CHECKS = re.compile(r"(?i)assert|expect|should|raises|throws|t\.(Error|Fatal)")
_WEAKENS = re.compile(
    r"(?i)skip|xfail|\bonly\b|ignore|todo|\breturn\b|except|catch|mock|patch|^\s*(/\*|if\b)"
)


def excerpt(base: str, candidate: str) -> str:
    old, new = base.splitlines(), candidate.splitlines()
    start = max(_common_start(old, new) - 2, 0)
    old, new = old[start:], new[start:]
    end = max(_common_start(old[::-1], new[::-1]) - 2, 0)
    old, new = old[: len(old) - end], new[: len(new) - end]
    # difflib is quadratic at worst.
    if max(len(old), len(new)) > _DIFFED_LINES:
        return _most_important(_missing(old, new), _missing(new, old))
    lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]
    whole = "\n".join("…" if line.startswith("@@") else line for line in lines)
    if len(whole.encode(errors="replace")) <= EXCERPT_BYTES:
        return clipped(whole, EXCERPT_BYTES) or "(only its mode or line endings)"
    removed, added = ([line[1:] for line in lines if line[0] == sign] for sign in "-+")
    return _most_important(removed, added)


def removes_lines(base: str, candidate: str) -> bool:
    return bool(_missing(base.splitlines(), candidate.splitlines()))


def _common_start(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))


def _missing(lines: Sequence[str], others: Sequence[str], *, exactly: bool = True) -> list[str]:
    """The lines that `others` lacks, counting repeats. Without `exactly`, spaces and quotes do not count."""
    key = str if exactly else _without_layout
    left, found = Counter(map(key, others)), []
    for line in lines:
        left[key(line)] -= 1
        if left[key(line)] < 0:
            found.append(line)
    return found


def _without_layout(line: str) -> str:
    return "".join(line.split()).replace('"', "'").rstrip(";,")


def _most_important(removed: list[str], added: list[str]) -> str:
    shown: list[str] = []
    room = EXCERPT_BYTES - _NOTE_BYTES
    for group in _by_importance(removed, added):
        if (room := room - sum(len(line.encode(errors="replace")) + 1 for line in group)) < 0:
            break
        shown += group
    signs = Counter(line[0] for line in shown)
    note = (
        f"… cut: {counted(len(removed) - signs['-'], 'removed line')} and "
        f"{counted(len(added) - signs['+'], 'added line')} are not shown, and these are out of order"
    )
    return clipped("\n".join([*shown, note]), EXCERPT_BYTES)


def _by_importance(removed: list[str], added: list[str]) -> Iterator[list[str]]:
    """Removed lines, each with its replacement and assertions first; then added lines; then moved lines."""
    gone = sorted(_missing(removed, added, exactly=False), key=lambda line: not _CHECKS.search(line))
    fresh = _missing(added, removed, exactly=False)
    moved = _missing(removed, gone), _missing(added, fresh)
    for number, line in enumerate(gone):
        replacement = _replacement(line, fresh) if number < _PAIRED_LINES else None
        if replacement is None:
            yield [f"-{_window(line, 0)}"]
        else:
            fresh.remove(replacement)
            at = _common_start(line, replacement)
            yield [f"-{_window(line, at)}", f"+{_window(replacement, at)}"]
    for line in sorted(fresh, key=lambda line: not _WEAKENS.search(line)):
        if line.strip():
            yield [f"+{_window(line, 0)}"]
    yield from (
        [f"{sign}{_window(line, 0)}"] for sign, lines in zip("-+", moved, strict=True) for line in lines
    )


def _replacement(line: str, fresh: Sequence[str]) -> str | None:
    """The added line that shares the most with `line` at its start and end, if that is at least half of it."""
    bare = line.strip()

    def shared(other: str) -> int:
        other = other.strip()
        return _common_start(bare, other) + _common_start(bare[::-1], other[::-1])

    best = max(fresh[:_SEARCHED_LINES], key=shared, default=None)
    return best if best is not None and bare and 2 * shared(best) >= len(bare) else None


def _window(line: str, at: int) -> str:
    """The part of a long line around position `at`."""
    start = max(min(at - _LINE_CHARACTERS // 2, len(line) - _LINE_CHARACTERS), 0)
    end = start + _LINE_CHARACTERS
    return f"{'…' * (start > 0)}{line[start:end]}{'…' * (end < len(line))}"
