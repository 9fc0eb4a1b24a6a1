"""Finds acceptance tests in an `/idkmesh run` comment: fenced code blocks that name a path."""

import re

_PATH = r"((?:[\w.@+-]*/)*[\w@+-][\w.@+-]*\.[A-Za-z]\w*)"
# For example `tests/test_a.py`, `python tests/test_a.py`, `py:tests/test_a.py` or `python title="tests/test_a.py"`.
_AFTER_THE_FENCE = re.compile(rf"(?:^|[\s:=])[\"']?{_PATH}[\"']?(?:\s|$)")
_ALONE_ON_A_LINE = re.compile(rf"(?:#+|//)?\s*(?:(?:file|path): *)?[`*]*{_PATH}:?[`*]*:?", re.I)
_FOR_TESTS = re.compile("test|spec|check|accept", re.I)


def acceptance_blocks(comment: str) -> list[tuple[str, str]]:
    """Each block's path and text. A block that names no path is only a remark.

    The path follows the opening fence. A test's path may also stand alone on the line before the block, or in
    a comment on the block's first line.
    """
    from markdown_it import MarkdownIt

    lines, blocks = re.split(r"\r\n?|\n", comment), []
    for token in MarkdownIt("commonmark").parse(comment):
        # A quoted block is somebody else's text.
        if token.type != "fence" or not token.map or lines[token.map[0]].lstrip().startswith(">"):
            continue
        before = next((line for line in reversed(lines[: token.map[0]]) if line.strip()), "")
        nearby = (
            _ALONE_ON_A_LINE.fullmatch(line.strip()[:500]) for line in (before, token.content.split("\n")[0])
        )
        found = _AFTER_THE_FENCE.search(token.info[:500]) or next(
            (each for each in nearby if each and _FOR_TESTS.search(each[1])), None
        )
        if found:
            blocks.append((found[1], token.content))
    return blocks
