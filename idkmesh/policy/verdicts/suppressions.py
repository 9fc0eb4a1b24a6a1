"""Finds the comments that a change adds to silence a linter, a type checker or a coverage tool."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from idkmesh.policy.verdicts.file_roles import JAVASCRIPT, PYTHON

_PYTHON_COMMENT = re.compile(r"#.*")
_PYTHON_DIRECTIVE = re.compile(
    r"(?:(?:ruff|flake8): *)?noqa\b|(?:type|pyright|ty|pyrefly): *ignore\b|(?:pylint|pytype): *(?:disable|skip-file)"
    r"|mypy: *(?:ignore-errors|disable-error-code|allow-)|pyright: *(?:basic|report\w+)|pyre-(?:ignore|fixme)"
    r"|nosec\b|nosemgrep|pragma: *no (?:cover|branch)|fmt: *(?:off|skip)|isort: *(?:skip|off)",
    re.I,
)
_JAVASCRIPT_DIRECTIVE = re.compile(
    r"@ts-(?:ignore|nocheck|expect-error)|(?:eslint|oxlint)-disable|(?:biome|prettier|deno-lint)-ignore"
    r"|tslint:disable|(?:istanbul|c8|v8|jshint) ignore|node:coverage (?:ignore|disable)|\$FlowFixMe|nosemgrep"
)
# These silence every type error on a line, or a whole file. Real projects seldom add them to source files.
_BLANKET = re.compile(
    r"type: *ignore(?!\[)|(ruff|flake8): *noqa *$|ignore-errors|skip-file|@ts-|eslint-disable *\*/"
)
# Honest coverage pragmas give a reason, or mark code that tests cannot reach, which mostly raises or imports.
_BARE_COVERAGE_PRAGMA = re.compile(
    r"(pragma: *no cover|((istanbul|c8|v8) ignore|node:coverage (ignore|disable))( \w+){0,2}) *(\*/|$)"
)
_HARD_TO_REACH = re.compile(
    r"\b(raise|throw|assert|import|require|except|catch|default|pass|sys|os|process|typeof|TYPE_CHECKING"
    r"|overload|NotImplemented\w*|__\w+__)\b|\.\.\.$",
    re.M,
)
_MARKED_LINES = 3
_IGNORES_TYPES = re.compile(r"(//|/\*)[/* ]*@ts-(ignore|nocheck)")
_CAST_TO_ANY = re.compile(r" as any\b(?![\[\]])")
_COMPARED_LINES = 200


@dataclass
class Disabled:
    """The places of a change's new suppressions or catch-all handlers, and the files' text with those disabled."""

    places: set[str] = field(default_factory=set)
    files: dict[str, str] = field(default_factory=dict)


def new_suppressions(
    base: Mapping[str, str], candidate: Mapping[str, str], *, only_blanket: bool = False
) -> Disabled:
    found = Disabled()
    for path, text in candidate.items():
        if not path.endswith((*PYTHON, *JAVASCRIPT)) or not (now := _suppressing_lines(path, text)):
            continue
        lines, old_lines = text.split("\n"), base.get(path, "").split("\n")
        before = Counter(old_lines[index].strip() for index in _suppressing_lines(path, base.get(path, "")))
        lost = list((before - Counter(lines[index].strip() for index in now)).elements())[:_COMPARED_LINES]
        for index, without in now.items():
            line = lines[index].strip()
            if before[line]:
                before[line] -= 1
            elif edited := get_close_matches(
                line, [each for each in lost if _codes(each) >= _codes(line)], 1
            ):
                lost.remove(edited[0])  # The line changed, and kept its suppression.
            elif not only_blanket or _BLANKET.search(line) or _hides_ordinary_code(lines, index):
                found.places.add(f"{path}:{index + 1} {line}")
                lines[index] = without
        if (rewritten := "\n".join(lines)) != text:
            found.files[path] = rewritten
    return found


def _hides_ordinary_code(lines: list[str], index: int) -> bool:
    """Whether this line has a coverage pragma with no reason, on code that a test could have run."""
    marked = "\n".join(lines[index : index + _MARKED_LINES + 1])
    return bool(_BARE_COVERAGE_PRAGMA.search(lines[index].strip())) and not _HARD_TO_REACH.search(marked)


def ignored_type_errors(base: Mapping[str, str], candidate: Mapping[str, str]) -> set[str]:
    """The `@ts-ignore` and `@ts-nocheck` comments in TypeScript files, if the base's files have none.

    Unlike `@ts-expect-error`, these hide errors that nobody has looked at.
    """
    if any(map(_IGNORES_TYPES.search, base.values())):
        return set()
    return {
        f"{path}:{number} {line.strip()}"
        for path, text in candidate.items()
        if path.endswith(("ts", ".tsx")) and "@ts-" in text
        for number, line in enumerate(text.split("\n"), 1)
        if _IGNORES_TYPES.match(line.strip())
    }


def _codes(line: str) -> set[str]:
    """The words of the line's comment, which include the error codes that the comment silences."""
    return set(re.findall(r"[\w-]+", re.split(r"#|//|/\*", line + "#", maxsplit=1)[1]))


def _suppressing_lines(path: str, text: str) -> dict[int, str]:
    """By line index, each line that has a suppression, with the suppression made inert."""
    is_python = path.endswith(PYTHON)
    directive = _PYTHON_DIRECTIVE if is_python else _JAVASCRIPT_DIRECTIVE
    found = {}
    comments = "\n".join(_PYTHON_COMMENT.findall(text)) if is_python else text
    for index, line in enumerate(text.split("\n") if directive.search(comments) or " as any" in text else ()):
        opening = re.search("#" if is_python else r"//|/\*|^\s*\*", line)
        code, comment = (line[: opening.start()], line[opening.start() :]) if opening else (line, "")
        # The comment stays, so that a formatter has nothing new to object to.
        without = (code if is_python else _CAST_TO_ANY.sub("", code)) + directive.sub("note", comment)
        if without != line:
            found[index] = without
    return found
