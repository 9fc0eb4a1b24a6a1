"""Terminal output. Control characters and markup in text from users and agents are shown, never interpreted."""

import json
import sys
from functools import cache
from typing import TYPE_CHECKING

from idkmesh.domain.states import State
from idkmesh.domain.text import escape_controls as escape_controls
from idkmesh.domain.text import one_line as one_line

if TYPE_CHECKING:
    from rich.console import Console

STATE_STYLES = {
    **dict.fromkeys(
        (State.AWAITING_HUMAN_DECISION, State.APPROVED, State.INTEGRATED, State.ANSWERED, State.FINISHED),
        "green",
    ),
    **dict.fromkeys((State.REJECTED, State.CANCELLED, State.FAILED), "red"),
    State.BLOCKED: "yellow",
}


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    # Use a wide console for a pipe, since wrapping would break commands and paths that people copy.
    width = None if stream.isatty() else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(escape_controls(text), style=style, soft_wrap=True)


def notice(text: str) -> None:
    say(text, "yellow", stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)
