"""`/idkmesh VERB` on a comment's first line. The verbs and options are the command line's, without the id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from idkmesh.domain.errors import UsageError
from idkmesh.domain.signed import Action

PREFIX = "/idkmesh"
RUN = "run"

OPTIONS: Mapping[str, tuple[str, ...]] = {
    RUN: ("--connection",),
    "approve": ("--subject", "--gate", "--override"),
    "reject": ("--subject",),
    "revise": ("--subject",),
    "answer": ("--subject",),
    "cancel": (),
    "retry": ("--subject", "--refresh-policy"),
    "reconcile": ("--subject", "--stopped"),
}
_WITH_A_VALUE = ("--connection", "--subject")
_WITH_WORDS = ("revise", "answer", "reject", "--override")
_START = re.compile(rf"\s*{PREFIX}(?!\S)[ \t]*(\S*)", re.I)
_OPTION = re.compile(r"[ \t]+(--[\w-]+)")
_VALUE = re.compile(r"(?:=|[ \t]+)(\S+)")


@dataclass(frozen=True)
class Command:
    verb: str
    options: Mapping[str, str] = field(default_factory=dict)
    text: str = ""

    @property
    def action(self) -> Action:
        return Action.OPEN_GATE if "--gate" in self.options else Action(self.verb)


def verb_of(body: str) -> str | None:
    """None unless the comment is addressed to us."""
    found = _START.match(body)
    return found and found[1].lower()


def parse(body: str) -> Command:
    found, options = _START.match(body), {}
    assert found
    verb, position = found[1].lower(), found.end()
    if verb not in OPTIONS:
        raise UsageError(f"that is not a command; choose from {', '.join(OPTIONS)}")
    while option := _OPTION.match(body, position):
        name, position = option[1], option.end()
        if name not in OPTIONS[verb]:
            raise UsageError(f"{verb} takes {', '.join(OPTIONS[verb]) or 'no option'}")
        options[name] = ""
        if name in _WITH_A_VALUE:
            if not (value := _VALUE.match(body, position)):
                raise UsageError(f"{name} needs a value")
            options[name], position = value[1], value.end()
    rest = body[position:]
    if {verb, *options} & {*_WITH_WORDS}:
        return Command(verb, options, re.sub(r'^"([^"]*)"$', r"\1", rest.strip()))
    # "approve once CI is green" is not an approval.
    if rest.partition("\n")[0].strip():
        raise UsageError(f"{verb} takes no words on its line; put remarks below it")
    return Command(verb, options)


def as_comment(command_line: str, delegation: str) -> str | None:
    """What to write on GitHub for one of the command line's suggestions, if it has that verb."""
    found = re.fullmatch(rf"idkmesh (\w+) {delegation}(.*)", command_line)
    return f"{PREFIX} {found[1]}{found[2]}" if found and found[1] in OPTIONS else None
