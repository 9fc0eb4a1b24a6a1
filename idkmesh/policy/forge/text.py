"""Handling untrusted text, from users and agents, that is read from a forge or posted there.

Quoted text is set as code, where a forge links nothing. An invisible character also breaks up mentions,
commands and closing keywords, because other bots read comments as plain text, and a squash merge can turn a
description into a commit message.
"""

import re

from idkmesh.domain.hosted import Hosted, Terms

_JOINER = "\u2060"
_KEYWORD = r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)"
_GAP = r"[\s:*_\[(<]*+"
_REFERENCE = (
    r"(?:(?:[\w./-]{1,300})?[#!]|G[HL]-|(?<=\[)(?:issue|work_item):(?:[\w./-]{1,300}/)?"
    r"|https?://\S{1,300}/(?:issues|issues/incident|pulls?|work_items)/)\d"
)
# Gitea also reopens issues. GitLab has more keywords, and allows the word "issue" before the number.
_CLOSING = re.compile(rf"(?:{_KEYWORD}|\breopen(?:s|ed)?)(?={_GAP}{_REFERENCE})", re.I)
_CLOSING_ANYWHERE = re.compile(
    rf"({_KEYWORD}|\b(?:closing|fixing|resolving|(?:implement|reopen)(?:s|ed|ing)?))"
    rf"(:? ++issues?)?(?={_GAP}{_REFERENCE})",
    re.I,
)
_QUICK_ACTION = re.compile(r"^/(?=\w)", re.M)
_ACTIVE = re.compile(r"@(?=\w)|/(?=idkmesh\b(?![./]))|<(?=!--)", re.I)
# Control characters, and those that reorder or hide text.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_CODE_OR_HIDDEN = re.compile(
    r"(^ {0,3}(`{3,}(?!.{0,200}?`)|~{3,})(?s:.*?)(?:^ {0,3}\2|\Z)|`[^`\n]*`)|<!--(?s:.*?)(?:-->|\Z)", re.M
)


def visible(markdown: str) -> str:
    """Remove HTML comments, because the person who dispatched the issue did not see them."""
    return _CODE_OR_HIDDEN.sub(lambda found: found[1] or "", markdown.replace("\0", ""))


def closing_nothing(words: str, hosted: Hosted | None = None) -> str:
    """Reword a title or commit message so that it closes no issue: "Fix #12" becomes "Fix issue #12"."""
    if not hosted or hosted.terms.not_closing == Terms().not_closing:
        return _CLOSING.sub(r"\g<0> issue", words)
    return _CLOSING_ANYWHERE.sub(rf"\1 {hosted.terms.not_closing}", words)


def without_quick_actions(text: str) -> str:
    """Break up each line such as `/close`, which GitLab would run with the rights of whoever posts it."""
    return _QUICK_ACTION.sub(f"/{_JOINER}", text)


def closes(body: str, repository: str, issue: int) -> bool:
    """Whether a pull request's description has a closing keyword for that issue."""
    name = re.escape(repository)
    reference = rf"(?:(?:{name})?#|GH-|https?://\S{{1,300}}/{name}/(?:-/)?issues/){issue}\b"
    return re.search(rf"{_KEYWORD}:?\s+{reference}", visible(body), re.I) is not None


def _defused(text: str) -> str:
    text = _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)
    text = _CLOSING_ANYWHERE.sub(rf"\1{_JOINER}\2", without_quick_actions(text))
    return _ACTIVE.sub(rf"\g<0>{_JOINER}", text)


def span(text: str, limit: int = 300) -> str:
    """Untrusted text as inline code on one line."""
    words = _defused(" ".join(text[: limit * 4].split()).replace("`", "'"))
    return f"`{words[:limit]}{'…' * (len(words) > limit)}`" if words else ""


def block(text: str, limit: int, language: str = "text") -> str:
    """Untrusted text as a code block of at most `limit` characters, with a note if it was cut."""
    whole = _defused(text[: limit + 1].replace("\r\n", "\n"))
    shown = re.sub("`{20}", rf"\g<0>{_JOINER}", whole)[:limit]
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
    note = "\n\n**This is cut short.**" if len(text) > limit or len(shown) == limit else ""
    return f"{fence}{language}\n{shown.rstrip()}\n{fence}{note}"
