"""Messages as HTML. Only code spans and fenced blocks are marked up, and everything else stays text."""

import re

from markupsafe import Markup, escape

from idkmesh.domain.text import escape_controls
from idkmesh.presentation.advice import for_pages

_CODE = re.compile(
    r"\n?^[ \t]*(?P<fence>`{3,})[^`\n]*\n(?P<block>.*?)(?:\n[ \t]*(?P=fence)`*[ \t]*$\n?|\Z)"
    r"|(?<!`)(?P<ticks>`+)(?P<span>[^`]+)(?P=ticks)(?!`)",
    re.DOTALL | re.MULTILINE,
)
# How `policy.lifecycle.lease` begins an agent's question, which may itself begin with a fence.
_LEAD = re.compile(r"\A([^\n`]*:) (?=`{3,}[^`\n]*\n)")


def quoted(text: str) -> Markup:
    """An agent's or a person's words, which are never reworded."""
    text, parts, end = _LEAD.sub("\\1\n", escape_controls(text)), [], 0
    for found in _CODE.finditer(text):
        tag = '<code class="block">' if found["fence"] else "<code>"
        parts += [
            escape(text[end : found.start()]),
            tag,
            escape(found["block"] or found["span"] or ""),
            "</code>",
        ]
        end = found.end()
    return Markup("".join((*parts, escape(text[end:]))))


def prose(text: str) -> Markup:
    """One of idkmesh's own messages, with its advice worded for the pages."""
    return quoted(for_pages(text))
