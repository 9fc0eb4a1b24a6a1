"""Extracts the author's own prose from an issue's Markdown."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_CODE_SPAN_OR_COMMENT = re.compile(r"(`[^`\n]{1,200}`)|<!--.*?(?:-->|\Z)", re.S)
_MARKUP = re.compile(
    r"<(pre|code)\b.*?(?:</\1>|\Z)|</?(?:img|a|br|p|div|span|details|summary|b|i|sub|table|t[rdh])\b[^<>]*>"
    r"|!\[[^\[\]]*\]|(?<=\])\([^()\s]*\)|https?://[^\s/]*",
    re.S,
)
_TRACE_LINE = re.compile(
    r"""\s*(?:at\ [\w$.<>/@\\:-]+(?:\ ?\(|:\d)|File\ ".*",\ line\ \d|Traceback\ \(most|Caused\ by:\ \w+\.
    |\#\d+\ +(?:0x|/)|goroutine\ \d+\ \[|from\ \S+:\d+:in\ |\d+:\ +\w+::|\S+\.go:\d+\ \+0x
    |\[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d)""",
    re.X,
)
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_]{1,100}\1:?|[^\W\d][\w -]{1,30}:")


class Block(NamedTuple):
    """A heading, list item or paragraph of an issue, as plain text."""

    # A caption is a line that acts as a heading: all bold, or a few words and a colon.
    kind: Literal["heading", "caption", "item", "prose"]
    text: str


def blocks_of(markdown: str) -> Iterator[Block]:
    """The prose blocks of an issue, without code blocks, comments, images, link targets, stack traces and log
    lines.
    """
    if not markdown.strip():
        return
    depth = 0
    in_heading = False
    for token in _parser().parse(markdown):
        if token.type.startswith("list_item"):
            depth += token.nesting
        elif token.type.startswith("heading"):
            in_heading = token.nesting > 0
        elif token.type in ("inline", "html_block"):
            text = _MARKUP.sub(" ", _CODE_SPAN_OR_COMMENT.sub(lambda found: found[1] or "", token.content))
            if in_heading:
                yield Block("heading", text)
            else:
                yield from _paragraph(text, "item" if depth else "prose")


def _paragraph(text: str, kind: Literal["item", "prose"]) -> Iterator[Block]:
    lines: list[str] = []
    in_trace = False
    for line in text.splitlines():
        # Python prints each frame's source, indented, under the frame.
        in_trace = bool(_TRACE_LINE.match(line)) or (in_trace and line.startswith((" ", "\t")))
        if in_trace:
            continue
        if kind == "prose" and not lines and _BOLD_LINE.fullmatch(line.strip()):
            yield Block("caption", line.strip("*_: "))
        elif line.strip():
            lines.append(line.strip())
    if lines:
        yield Block(kind, "\n".join(lines))


@cache
def _parser() -> "MarkdownIt":
    # Imported late: a one-line task never needs the parser, and the import is a third of the router's
    # start-up.
    from markdown_it import MarkdownIt

    # Disable the slow rules, for inline markup and link definitions. Routing does not use them.
    return MarkdownIt("commonmark", {"maxNesting": 100}).disable(["inline", "text_join", "reference"])
