"""`idkmesh review`: going through the delegations that wait for a person, with one key for each decision."""

import sys
from typing import TYPE_CHECKING

import typer

from idkmesh.cli.terminal import notice, say
from idkmesh.domain.errors import IdkmeshError

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.service.delegations.decisions import DecisionRequest
    from idkmesh.store.artifacts import Artifacts

DIFF_LINES = 300


def review() -> None:
    """Go through every delegation that waits for you, oldest first."""
    import asyncio

    from idkmesh.cli.present import present
    from idkmesh.domain.states import NEEDS_A_PERSON
    from idkmesh.service.delegations import decisions
    from idkmesh.service.delegations.views import refreshed
    from idkmesh.service.installation import Installation

    installation, decided = Installation(), 0
    waiting = installation.ledger.summaries(tuple(NEEDS_A_PERSON))[::-1]
    try:
        for number, row in enumerate(waiting, 1):
            d, merge = asyncio.run(refreshed(installation, installation.ledger.get(row["id"])))
            if d.state not in NEEDS_A_PERSON:
                continue
            say(f"\n──── {number} of {len(waiting)} ────", "bold")
            present(d, json=False, merge=merge, hints=False)
            _print_diff(installation.artifacts, d, DIFF_LINES)
            while request := _ask(installation.artifacts, d):
                try:
                    # The decision is signed for the state that was shown, so a newer candidate is never approved
                    # unseen.
                    request = asyncio.run(decisions.prepare(installation, d, request))
                    now = asyncio.run(
                        decisions.send(installation, d, decisions.sign(installation, d, request))
                    )
                except IdkmeshError as error:
                    notice(str(error))
                    continue
                say(
                    f"{now.id} is {now.state}" + (f", on the branch {now.branch}" if now.branch else ""),
                    "green",
                )
                decided += 1
                break
    except EOFError:
        pass
    say(f"\nYou decided on {decided} of {len(waiting)}." if waiting else "Nothing waits for you.")


def _print_diff(artifacts: "Artifacts", d: "Delegation", max_lines: int | None) -> None:
    from itertools import islice

    from idkmesh.cli.read import print_diff_line
    from idkmesh.service.delegations.views import diff_file

    if d.candidate_run:
        say("")
        with diff_file(artifacts, d)[1].open("rb") as patch:
            for line in islice(patch, max_lines):
                print_diff_line(line.decode(errors="replace"))
            if patch.read(1):
                say(f"Those are the first {max_lines} lines; press d for all.", "yellow")


def _read(prompt: str, *, one_key: bool = False) -> str:
    print(prompt, end=" ", flush=True)
    if one_key and sys.stdin.isatty():
        print(key := typer.getchar()[:1].strip())
        return key
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()


def _ask(artifacts: "Artifacts", d: "Delegation") -> "DecisionRequest | None":
    """Ask for a decision. Returns None if the user skips the delegation, and raises EOFError if they quit."""
    from idkmesh.service.auth.access import OWNER
    from idkmesh.service.delegations.choices import choices_of, request_for_choice

    choices = [choice for choice in choices_of(OWNER, d).values() if choice.menu]
    offered = {str(choice.menu).partition("[")[2][0]: choice for choice in choices}
    diff = ["[d]iff"] if d.candidate_run else []
    menu = "  ".join([*(str(choice.menu) for choice in choices), *diff, "[s]kip", "[q]uit"])
    while (key := _read(f"\n{menu} >", one_key=True).lower()) != "s":
        if key == "q":
            raise EOFError
        if key == "d":
            _print_diff(artifacts, d, None)
        elif choice := offered.get(key):
            if not choice.needs_text:
                return request_for_choice(choice.name, d.subject, d.evidence)
            if text := _read(f"{choice.asks} >"):
                return request_for_choice(choice.name, d.subject, d.evidence, text)
    return None
