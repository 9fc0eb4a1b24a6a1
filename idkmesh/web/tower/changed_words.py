"""Finds the words that changed between a deleted line and the added line that replaces it."""

import re
import time
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise

from idkmesh.web.tower.diffs import Row

Spans = list[tuple[int, int]]

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
# Matching takes quadratic time in the worst case.
_MOST_WORDS = 400
_LOOK_AHEAD = 4
_LEAST_SHARED = 0.5


def changed_words(rows: Sequence[Row], deadline: float) -> dict[int, Spans]:
    """The changed ranges of characters, by the row's index. The search stops at `deadline`, a `thread_time`."""
    found: dict[int, Spans] = {}
    lines = (index for index, row in enumerate(rows) if row.kind != "remark")
    blocks = [(kind, list(block)) for kind, block in groupby(lines, lambda index: rows[index].kind)]
    for (kind, deleted), (next_kind, added) in pairwise(blocks):
        for old in deleted if (kind, next_kind) == ("deleted", "added") else ():
            if time.thread_time() > deadline:
                return found
            # Lines are paired in order. Where more were added than deleted, the most similar of the next few wins.
            is_one_to_one = len(added) == deleted[-1] - old + 1
            trials = [
                (*_compared(rows[old].text, rows[new].text), new)
                for new in added[: 1 if is_one_to_one else _LOOK_AHEAD]
            ]
            shared, left, right, new = max(trials, key=lambda trial: trial[0], default=(0, [], [], 0))
            if shared >= _LEAST_SHARED:
                found[old], found[new] = left, right
                del added[: added.index(new) + 1]
    return found


def _compared(old: str, new: str) -> tuple[float, Spans, Spans]:
    """How much of the shorter line both lines share, from 0 to 1, and the ranges of each that the other lacks."""
    a, b = _WORD.findall(old), _WORD.findall(new)
    if max(len(a), len(b)) > _MOST_WORDS:
        return 0, [], []
    at_a, at_b = ([0, *accumulate(map(len, words))] for words in (a, b))
    shared, left, right = 0, Spans(), Spans()
    for kind, i, j, k, m in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if kind == "equal":
            shared += len(old[at_a[i] : at_a[j]].strip())
        else:
            _add(left, old, at_a[i], at_a[j])
            _add(right, new, at_b[k], at_b[m])
    shorter, longer = sorted((len(old.strip()), len(new.strip())))
    return shared / max(shorter, longer / 2, 1), left, right


def _add(spans: Spans, text: str, start: int, end: int) -> None:
    """Add a range. Ranges with only a space between them are joined, which is easier to read."""
    if start < end:
        spans.append((spans.pop()[0] if spans and text[spans[-1][1] : start] == " " else start, end))
