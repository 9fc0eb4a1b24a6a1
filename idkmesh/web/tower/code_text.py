"""Code as HTML in which every character can be seen, and nothing is drawn out of order."""

import re
from collections.abc import Callable
from functools import partial

from markupsafe import Markup, escape

# Characters that draw nothing, reorder text or pass for a plain space. One variation selector after a symbol or
# letter outside ASCII only chooses how an emoji is drawn, so it is left alone.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f\u2000-\u200f"
    "\u2028-\u202f\u205f-\u206f\u2800\u3164\ud800-\udfff\ufe00-\ufe0d\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
    "|(?<![\xa9-\ufdff\U0001f000-\U0001ffff])[\ufe0e\ufe0f]"
)
_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RIGHT_TO_LEFT = re.compile(f"{_LETTER}(?:[ ,.:!?'\\d\u200c\u200d-]{{0,20}}{_LETTER})*")


def spelled_out(text: str, start: int, end: int) -> str:
    """The range of the text as HTML, with each invisible character as its escape sequence in a `u` element."""
    html = ""
    for found in _INVISIBLE.finditer(text, start, end):
        html += f"{escape(text[start : found.start()])}<u>{ascii(found[0])[1:-1]}</u>"
        start = found.end()
    return f"{html}{escape(text[start:end])}"


def by_direction(text: str, start: int, end: int, as_html: Callable[[int, int], str]) -> str:
    """The range of the text, with each right-to-left phrase in a `bdi` element.

    The style sheet draws code strictly from left to right, so that Hebrew or Arabic cannot move the code around it.
    Inside a `bdi`, the phrase is drawn in its own direction.
    """
    html = ""
    for found in _RIGHT_TO_LEFT.finditer(text, start, end):
        html += f"{as_html(start, found.start())}<bdi>{as_html(*found.span())}</bdi>"
        start = found.end()
    return html + as_html(start, end)


def revealed(text: str) -> Markup:
    """One line of code, or a path."""
    return Markup(by_direction(text, 0, len(text), partial(spelled_out, text)))
