"""Syntax highlighting for diffs.

Each line is lexed separately. A hunk can begin inside a string or comment, so a lexer that kept its state
between lines could show real code as a comment.
"""

import time
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String, _TokenType

from idkmesh.web.tower.changed_words import Spans, changed_words
from idkmesh.web.tower.code_text import by_direction, spelled_out
from idkmesh.web.tower.diffs import Row

# The text is untrusted and a slow regular expression holds the GIL, so length and time are limited.
LONGEST_COLOURED = 240
SECONDS_A_PIECE = 0.25

_EXTENSIONS = {
    "bash": "sh bash zsh", "c": "c h", "cpp": "cc cpp cxx hpp", "csharp": "cs", "css": "css", "scss": "scss",
    "docker": "dockerfile", "elixir": "ex exs", "go": "go", "haskell": "hs", "html": "html htm vue svelte",
    "ini": "ini cfg", "java": "java", "javascript": "js mjs cjs jsx", "json": "json jsonl", "kotlin": "kt",
    "lua": "lua", "make": "makefile mk", "php": "php", "protobuf": "proto", "python": "py pyi", "ruby": "rb",
    "rust": "rs", "scala": "scala", "sql": "sql", "swift": "swift", "terraform": "tf", "toml": "toml",
    "typescript": "ts tsx mts", "xml": "xml svg", "yaml": "yaml yml", "zig": "zig",
}  # fmt: skip
_LANGUAGES = {suffix: language for language, suffixes in _EXTENSIONS.items() for suffix in suffixes.split()}
_CLASSES = {
    Comment: "c", Keyword: "k", Operator.Word: "k", String: "s", Number: "n", Name.Builtin: "n",
    Name.Function: "f", Name.Class: "f", Name.Decorator: "f", Name.Tag: "k", Name.Attribute: "f",
}  # fmt: skip


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, startinline=True, stripnl=False)


@cache
def _class_of(token: _TokenType) -> str | None:
    return next((name for kind, name in _CLASSES.items() if token[: len(kind)] == kind), None)


def _tokens(lexer: Lexer | None, text: str) -> list[tuple[str | None, str]]:
    if not lexer:
        return [(None, text)]
    tokens = [(_class_of(token), part.replace("\n", "")) for token, part in lexer.get_tokens(text)]
    # Some lexers drop or rewrite characters. The line is then shown uncoloured, so that it stays exact.
    return tokens if "".join(part for _, part in tokens) == text else [(None, text)]


def _with_changes(text: str, start: int, end: int, changed: Spans) -> str:
    """The range of the text, with its changed words in `b` elements."""
    html = ""
    for first, last in changed:
        if (first := max(first, start)) < (last := min(last, end)):
            html += f"{spelled_out(text, start, first)}<b>{spelled_out(text, first, last)}</b>"
            start = last
    return html + spelled_out(text, start, end)


def _line(text: str, tokens: list[tuple[str | None, str]], changed: Spans) -> Markup:
    if not changed and text.isascii() and text.isprintable():  # Most lines need only their colours.
        return Markup(
            "".join(
                f'<i class="{name}">{escape(part)}</i>' if name else escape(part) for name, part in tokens
            )
        )
    parts, start = [], 0
    for name, part in tokens:
        html = by_direction(text, start, start + len(part), partial(_with_changes, text, changed=changed))
        parts.append(f'<i class="{name}">{html}</i>' if name else html)
        start += len(part)
    return Markup("".join(parts))


def highlighted(path: str, rows: Iterable[Row]) -> Iterator[tuple[Row, Markup]]:
    language = _LANGUAGES.get(PurePosixPath(path).name.lower().rpartition(".")[2])
    lexer, rows = _lexer(language) if language else None, list(rows)
    deadline = time.thread_time() + SECONDS_A_PIECE
    changed = changed_words(rows, deadline)
    for index, row in enumerate(rows):
        is_quick = len(row.text) <= LONGEST_COLOURED and time.thread_time() < deadline
        tokens = _tokens(lexer if is_quick and (row.old or row.new) else None, row.text)
        yield row, _line(row.text, tokens, changed.get(index, []))
