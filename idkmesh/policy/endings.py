"""Reads why an agent ended without a change, from its closing words."""

import re
from collections.abc import Mapping

from idkmesh.domain.codes import BlockReason, FailureCode
from idkmesh.domain.run import Run
from idkmesh.policy.commit_message import without_message

HOW_TO_END = (
    "If the task needs no change or is not one change, change nothing, and begin your closing words with "
    '"Cannot reproduce:", "Already fixed:" or "Too broad:", followed by your reasons.'
)

_PHRASES: Mapping[BlockReason, str] = {
    BlockReason.ALREADY_FIXED: r"already (?:been )?(?:fixed|done|implemented|resolved)",
    BlockReason.CANNOT_REPRODUCE: r"(?:can ?not|can['\u2019]t|could ?n[o'\u2019]t|unable to) reproduce",
    BlockReason.TOO_BROAD: r"too (?:broad|big|large)",
}
_CLAIMS_SUCCESS = re.compile(r"\b(?:done|fixed|implemented|completed?|finished|pass(?:es|ed)?)\b", re.I)
_NEGATION = re.compile(r"\b(?:no|not|nothing|cannot|unable|but)\b|n['\u2019]t\b", re.I)

# The endings that are findings about the task, and not failures of the agent.
FINDINGS = tuple(_PHRASES)
REASONS = (*FINDINGS, BlockReason.NO_CHANGE)


def declared(words: str | None) -> BlockReason | None:
    """The ending that the words begin with, in the form that the instruction asks for.

    Such an ending counts even if the agent left files behind, such as a script that tried to reproduce a bug.
    """
    start = re.sub(r"[*_#>`\"]", "", (words or "")[:200]).strip()
    return next(
        (reason for reason, phrase in _PHRASES.items() if re.match(rf"{phrase} *(?:[:.\n]|$)", start, re.I)),
        None,
    )


def explained(words: str | None) -> BlockReason | None:
    """Why an agent that changed nothing did so. None if it said nothing, or only claimed to have done the task."""
    if not (words := without_message(words or "")):
        return None
    found = ((re.search(phrase, words, re.I), reason) for reason, phrase in _PHRASES.items())
    if mentions := [(match.start(), reason) for match, reason in found if match]:
        return min(mentions)[1]
    return None if _CLAIMS_SUCCESS.search(words) and not _NEGATION.search(words) else BlockReason.NO_CHANGE


def of_run(run: Run) -> BlockReason | None:
    """The reason that a failed run's agent gave for making no change, if it gave one."""
    if run.failure is FailureCode.CANDIDATE_MISSING:
        return declared(run.summary) or explained(run.summary)
    return declared(run.summary) if run.failure is FailureCode.AGENT_FAILED else None
