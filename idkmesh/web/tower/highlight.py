"""Syntax highlighting for diffs.

Each line is lexed separately. A hunk can begin inside a string or comment, so a lexer that kept its state
between lines could show real code as a comment.
"""

import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String, _TokenType

from idkmesh.domain.text import escape_controls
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


def _coloured(lexer: Lexer, text: str) -> str:
    tokens = [(_class_of(token), part.replace("\n", "")) for token, part in lexer.get_tokens(text)]
    # Some lexers drop or rewrite characters. The line is then shown uncoloured, so that it stays exact.
    if "".join(part for _, part in tokens) != text:
        return escape(text)
    return "".join(f'<i class="{name}">{escape(part)}</i>' if name else escape(part) for name, part in tokens)


def highlighted(path: str, rows: Iterable[Row]) -> Iterator[tuple[Row, Markup]]:
    language = _LANGUAGES.get(PurePosixPath(path).name.lower().rpartition(".")[2])
    lexer = _lexer(language) if language else None
    deadline = time.thread_time() + SECONDS_A_PIECE
    for row in rows:
        text, is_code = escape_controls(row.text), bool(row.old or row.new)
        if lexer and is_code and len(text) <= LONGEST_COLOURED and time.thread_time() < deadline:
            yield row, Markup(_coloured(lexer, text))
        else:
            yield row, escape(text)
