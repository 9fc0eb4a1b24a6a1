"""Finds git conflict markers that a change adds."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from idkmesh.policy.verdicts.file_roles import CODE

# Git puts a label after these markers. Without a label, the line is an underline or a table row.
_LABELLED = re.compile(r"(?:<{7}|>{7}) +\S.*|\|{7} +[^\s|][^|]*")
_DIVIDER = "======="
_TITLE = re.compile(r"\w[\w '-]*:?")
_NOT_PROSE = (*CODE, ".json", ".toml", ".yaml", ".yml", ".css")


def added_conflict_markers(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    """The first new marker of each file. One that the file had already, or that only moved, is not new."""
    old, new = ({path: list(_markers(path, text)) for path, text in each.items()} for each in (before, after))
    more = Counter(line for markers in new.values() for _, line in markers)
    more -= Counter(line for markers in old.values() for _, line in markers)
    for path, markers in new.items():
        had = {line for _, line in old.get(path, ())}
        if number := next((number for number, line in markers if line in more and line not in had), None):
            yield f"{path}:{number}"


def _markers(path: str, text: str) -> Iterator[tuple[int, str]]:
    if "\0" in text or not any(sign * 7 in text for sign in "<|=>"):
        return
    lines = ["", *(line.rstrip() for line in text.split("\n")), "", ""]
    for number, line in enumerate(lines):
        if line == _DIVIDER and path.endswith(_NOT_PROSE):
            # A docstring or a comment may have headings too.
            overlined = lines[number + 2] == _DIVIDER
            if not _TITLE.fullmatch(lines[number + 1 if overlined else number - 1]):
                yield number, line
        elif _LABELLED.fullmatch(line):
            yield number, line
