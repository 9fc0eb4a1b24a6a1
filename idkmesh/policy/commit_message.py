"""Composes a candidate's commit message from the agent's words and the task.

Forges and git act on parts of a message, so the agent's words keep no trailer that speaks for a person, no
instruction to skip CI, and no closing keyword for an issue that the task does not close.
"""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.run import Run
from idkmesh.domain.work import WorkUnit
from idkmesh.policy.forge.text import closing_nothing

HOW_TO_WRITE = (
    "If you change files, begin your closing words with a commit message for the whole change, in a fenced block "
    "marked `commit`. Say what the change does and why, in the style and language that `git log` shows here."
)
MAX_CHARACTERS = 4000
_SUBJECT_WIDTH = 72
_LONGEST_SUBJECT = 120
_MAX_CLOSED = 20

_REFERENCE = r"(?:(?:[\w.-]{1,100}(?:/[\w.-]{1,100}){0,5})?[#!]|GH-|https?://\S{1,300}?/(?:issues|pulls?|work_items)/)\d+"
# The keywords that close an issue on any forge. Some forges also take the word "issue", and a list.
_CLOSING = re.compile(
    r"\b(?P<keyword>(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?)"
    rf"(?P<rest>[\s:*_\[(<]{{1,20}}(?:issues? +)?{_REFERENCE}(?:,? *(?:and +)?(?:issues? +)?{_REFERENCE}){{0,20}})",
    re.I,
)
_DENIED = re.compile(r"(?:\b(?:not|never|without|partly|partially|cannot)|n['\u2019]t)(?: \w+)? $", re.I)
_QUOTED = re.compile(
    r"^ {0,3}(```|~~~)(?s:.*?)(?:^ {0,3}\1|\Z)|`[^`\n]*`|^ {0,3}>.*|<!--(?s:.*?)(?:-->|\Z)", re.M
)
_BLOCK = re.compile(r"^ {0,3}(`{3,}|~{3,}) *(?:git)?commit[\w -]*\n(?s:(.*?))(?:^ {0,3}\1|\Z)", re.M | re.I)
_REPORT = re.compile(
    r"(?:I|I'\w+|We|Done|All|Here|Summary|OK|Okay|Sure|Great|Perfect|The|This|It)\b|\W", re.I
)
_SIGN_OFF = re.compile(r"\W*(?:[\w-]+-(?:by|to|id|of)|idkmesh-[\w-]+|cc|author|committer)\s*:", re.I)
_TRAILER = re.compile(r"(?!BREAKING-CHANGE)\w+(?:-\w+)+\s*:")
_NOT_PROSE = re.compile(r"#(?:\s|$)|---")
_SKIPS_CI = re.compile(r" ?\[(?:(?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.I)
_AUTOSQUASH = re.compile(r"^(?:(?:fixup|squash|amend)! *)+")
_RUN_TRAILER = "Idkmesh-Run: "


def closed_by(work: WorkUnit) -> tuple[str, ...]:
    """The task's phrases such as "Fixes #956", unless they are quoted or denied.

    A task from a forge's issue has none: anyone may have written it, and the pull request closes that issue.
    """
    if work.source and work.source.hosted:
        return ()
    text = _QUOTED.sub("\n.\n", work.text)
    found = (each for each in _CLOSING.finditer(text) if not _DENIED.search(text[: each.start()][-40:]))
    phrases = (f"{each['keyword'].capitalize()} {_plain(each['rest'])}" for each in found)
    return tuple(dict.fromkeys(phrases))[:_MAX_CLOSED]


def _plain(rest: str) -> str:
    return " ".join(rest.lstrip(" \t\n:*_[(<").split())


def _references(text: str) -> set[str]:
    return {each.lower() for each in re.findall(_REFERENCE, text, re.I)}


def written_by_agent(closing_words: str | None, committed: str | None = None) -> str | None:
    """The message that the agent marked as one, or else gave to `git commit`.

    Failing both, its closing words serve if they start with a line that reads as a commit's subject.
    """
    words = (closing_words or "").replace("\r\n", "\n").strip()
    if (block := _BLOCK.search(words)) and block[2].strip():
        return textwrap.dedent(block[2])
    subject, _, body = words.partition("\n")
    is_subject = len(subject) <= _SUBJECT_WIDTH and not _REPORT.match(subject) and not subject.endswith(":")
    return committed or (words if is_subject and len(subject) > 8 and body[:1] in ("", "\n") else None)


def without_message(closing_words: str) -> str:
    """The closing words without the block that the agent marked as its commit message."""
    return _BLOCK.sub("", closing_words.replace("\r\n", "\n"), count=1).strip()


def writing_run(d: Delegation, run: Run) -> Run:
    """The run whose agent wrote this run's commit. It is an earlier one if the commit was moved or handed in again."""
    if not run.dispatch.is_submission:
        return run
    lines = (run.commit_message or "").split("\n")
    return next((each for each in d.runs if f"{_RUN_TRAILER}{each.id}" in lines), run)


def _harmless(words: str, closes: Sequence[str]) -> str:
    # Invisible characters go first, so that none can hide a keyword from the rules below.
    words = "\n".join(words[:MAX_CHARACTERS].splitlines())
    words = "".join(
        each for each in words if each in "\n\t" or unicodedata.category(each) not in ("Cc", "Cf", "Cs")
    )
    while _SKIPS_CI.search(words):
        words = _SKIPS_CI.sub("", words)
    lines = (
        line.rstrip()
        for line in words.split("\n")
        if not _SIGN_OFF.match(line) and not _NOT_PROSE.match(line)
    )
    subject, _, body = "\n".join(lines).strip().partition("\n")
    subject = _AUTOSQUASH.sub("", subject)
    if len(subject) > _LONGEST_SUBJECT:
        subject, body = (
            f"{subject[: _SUBJECT_WIDTH - 3]}...",
            f"{textwrap.fill(subject, _SUBJECT_WIDTH)}\n{body}",
        )
    paragraphs = [each.strip("\n") for each in re.split(r"\n{2,}", body) if each.strip()]
    prose = [each for each in paragraphs if not all(map(_TRAILER.match, each.split("\n")))]
    allowed = _references(" ".join(closes))

    def reworded(found: re.Match[str]) -> str:
        if _references(found["rest"]) <= allowed:
            return found[0]
        return ("Refs" if found[0][0].isupper() else "refs") + found["rest"]

    return _CLOSING.sub(reworded, "\n\n".join((subject, *prose))) if subject else ""


def message_for(dispatch: Dispatch, written: str | None = None) -> str:
    """The message of a run's commit: the agent's, or else that of the candidate under revision, or else the title."""
    offered = (_harmless(words, dispatch.closes) for words in (written, dispatch.earlier_message) if words)
    text = next(filter(None, offered), None) or textwrap.shorten(
        dispatch.title, _SUBJECT_WIDTH, placeholder="..."
    )
    closed = _references(" ".join(each["rest"] for each in _CLOSING.finditer(text)))
    missing = "\n".join(phrase for phrase in dispatch.closes if not _references(phrase) <= closed)
    return "\n\n".join(filter(None, (text, missing, f"{_RUN_TRAILER}{dispatch.run}\n")))


def earlier_message(d: Delegation) -> str | None:
    """The message that a run inherits if it continues the present candidate. A person's own is not inherited."""
    message = d.candidate_run and d.candidate_run.commit_message
    # The last commit of a merged candidate may be a step's, whose trailer names another delegation's run.
    inherited = message if d.plan.start_from and message and f"{_RUN_TRAILER}{d.id}-r" in message else None
    if (
        d.request.step
    ):  # A step's title may be a planner's words, so it must be made harmless like an agent's message.
        is_resolution = d.merged_parts and d.plan.start_from == d.merged_parts.work
        return (None if is_resolution else inherited) or d.request.work.title
    return inherited


def proposed_message(d: Delegation, run: Run) -> str:
    """The message that approving the run's candidate would commit.

    A message that a person wrote at an earlier approval stays until an agent writes a new one.
    """
    own = run.commit_message or message_for(run.dispatch)
    if (landing := d.landing) and landing.message:
        edited = d.run(landing.run)
        replaced = edited.commit_message or message_for(edited.dispatch)
        if replaced.partition(_RUN_TRAILER)[0] == own.partition(_RUN_TRAILER)[0]:
            return landing.message
    return (closing_nothing(own) if d.source.hosted else own).strip()
