"""Advice, reworded for the pages and the API.

Messages are written for the command line, and the ledger stores them that way. The names of buttons and fields come
from the decision table, so a new decision or option needs nothing here.
"""

import re

from idkmesh.policy.decision_table import DECISIONS
from idkmesh.presentation.choices import CHOICES

_FLAG = re.compile(r"--[a-z-]+")
# The label of the button that sends each verb with each set of flags.
_BUTTONS = {(c.command.split()[0], *_FLAG.findall(c.command)): f"“{c.label}”" for c in CHOICES.values()}
_BUTTON_BY_FLAG = {key[1]: label for key, label in _BUTTONS.items() if len(key) == 2}
_COMMAND = re.compile(r"`idkmesh ([a-z-]+)([^`]*)`")
_ADDED_FLAG = re.compile(r"\b(?:add|use|retry with) (--[a-z-]+)(?: [A-Z]{2,})?")
_PAGE_PHRASES = {
    re.compile(pattern): words
    for pattern, words in {
        r"(?:; see| See) `idkmesh (?:show|logs) [^`]+`\.?": "",
        r", or add --include-dirty": " to have them included",
        r"you run with --ignore-failing": "the task is started with “Ignore what already fails on the base”",
        r"Run it again without --after": "Start it again as a new task",
        r"see `idkmesh review`": "see the inbox",
        r"see `idkmesh connections enable [^`]+`": "see Connections",
        r"`revise`": "“Revise”",
    }.items()
}

_API_FIELDS = {
    **{
        option.flag: f'`"{option.name}": {"true" if option.kind is bool else option.metavar}`'
        + (f", with the {str(option.metavar).lower()} in `text`" if option.takes_text else "")
        for spec in DECISIONS.values()
        for option in spec.options
    },
    **{
        f"--{spec.selector}": f'`"action": "{action}"`' for action, spec in DECISIONS.items() if spec.selector
    },
    "needs a message": "it in `text`",
}


def for_pages(message: str) -> str:
    """The message, naming the button wherever it names a command or flag that a button sends."""
    if "--" not in message and "`" not in message:
        return message
    for pattern, words in _PAGE_PHRASES.items():
        message = pattern.sub(words, message)
    message = _COMMAND.sub(
        lambda found: _BUTTONS.get((found[1], *_FLAG.findall(found[2])), found[0]), message
    )
    return _ADDED_FLAG.sub(
        lambda found: f"use {_BUTTON_BY_FLAG[found[1]]}" if found[1] in _BUTTON_BY_FLAG else found[0], message
    )


def for_api(message: str) -> str:
    """The message, followed by the field to send for each flag that it names."""
    return message + "".join(
        f" Here, send {field}." for flag, field in _API_FIELDS.items() if flag in message
    )
