"""Parsing `/idkmesh VERB` on a comment's first line. Verbs and options are the command line's, without the id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from idkmesh.domain.codes import Action
from idkmesh.domain.errors import UsageError
from idkmesh.policy.decision_table import Option, action_for, options_of, verbs

PREFIX = "/idkmesh"
RUN = "run"

_CONNECTION = Option("connection", "Use only this connection.", str)
_ASK = Option("ask", "Answer the issue in words, and change nothing.", bool)
_PLAN = Option("plan", "Have an agent split the issue into steps first.", bool)
_SUBJECT = Option("subject", "The candidate that you saw.", str)
_START = re.compile(rf"\s*{PREFIX}(?!\S)[ \t]*(\S*)", re.I)
_OPTION = re.compile(r"[ \t]+(--[\w-]+)")
_VALUE = re.compile(r'(?:=|[ \t]+)(?:"([^"]+)"|(\S+))')


@dataclass(frozen=True)
class Command:
    """A parsed comment command. `options` maps each flag to its value, which is empty for a switch."""

    verb: str
    options: Mapping[str, str] = field(default_factory=dict)
    text: str = ""

    @property
    def action(self) -> Action:
        return action_for(self.verb, self.options)


def _grammar() -> dict[str, list[Option]]:
    """Each verb with its options."""
    return {RUN: [_CONNECTION, _ASK, _PLAN]} | {
        verb: [_SUBJECT, *options_of(verb)] if spec.needs_current_view else options_of(verb)
        for verb, spec in verbs().items()
    }


def verb_of(body: str) -> str | None:
    """The comment's verb, or None if the comment does not start with `/idkmesh`."""
    found = _START.match(body)
    return found and found[1].lower()


def parse(body: str) -> Command:
    found, options = _START.match(body), {}
    assert found
    verb, position = found[1].lower(), found.end()
    if verb not in (grammar := _grammar()):
        raise UsageError(f"that is not a command; choose from {', '.join(grammar)}")
    known = {option.flag: option for option in grammar[verb]}
    while option := _OPTION.match(body, position):
        name, position = option[1], option.end()
        if name not in known:
            raise UsageError(f"{verb} takes {', '.join(known) or 'no option'}")
        options[name] = ""
        if known[name].kind is not bool:
            if not (value := _VALUE.match(body, position)):
                raise UsageError(f"{name} needs a value")
            options[name], position = value[1] or value[2], value.end()
    rest = body[position:]
    if (verb != RUN and verbs()[verb].text) or any(known[name].takes_text for name in options):
        return Command(verb, options, re.sub(r'^"([^"]*)"$', r"\1", rest.strip()))
    # Refuse other words on the line, so that "approve once CI is green" is not taken as an approval.
    if rest.partition("\n")[0].strip():
        raise UsageError(f"{verb} takes no words on its line; put remarks below it")
    return Command(verb, options)


def as_comment(command_line: str, delegation: str) -> str | None:
    """The comment that does what a suggested shell command does, or None if comments lack that verb."""
    found = re.fullmatch(rf"idkmesh ([\w-]+) {delegation}(.*)", command_line)
    return f"{PREFIX} {found[1]}{found[2]}" if found and found[1] in _grammar() else None
