"""`idkmesh review`: going through the delegations that wait for a person, with one key for each decision."""

import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import typer

from idkmesh.cli.harmless_rule import offer_rule_if_opened
from idkmesh.cli.options import RepositoryFilter, known_repository, stored_name
from idkmesh.cli.terminal import notice, say
from idkmesh.domain.errors import IdkmeshError
from idkmesh.policy.decision_table import BRANCH, MESSAGE, RUN, Choice

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.merging import MergePreview
    from idkmesh.service.delegations.decisions import DecisionRequest
    from idkmesh.service.installation import Installation

DIFF_LINES = 300
# The keys of `review` itself. The others belong to choices of the decision table.
OWN_KEYS = {
    "d": "[d]iff",
    "w": "[w]hole change",
    "m": "edit [m]essage and branch",
    "s": "[s]kip",
    "q": "[q]uit",
}


def review(repository: RepositoryFilter = None) -> None:
    """Go through every delegation that waits for you: those of this repository first, and the oldest first."""
    from idkmesh.domain.states import NEEDS_A_PERSON
    from idkmesh.presentation.repositories import short_names
    from idkmesh.service.delegations.views import refreshed
    from idkmesh.service.installation import Installation
    from idkmesh.store.summaries import repositories, summaries

    installation, decided, here = Installation(), 0, stored_name(".")
    ledger, names = installation.ledger, short_names(repositories(installation.ledger.database))
    found = summaries(
        ledger.database, only_waiting=True, repository=repository and known_repository(repository, names)
    )
    waiting = sorted(found, key=lambda row: (row["repository"] != here, row["created_at"]))
    try:
        for number, row in enumerate(waiting, 1):
            d, merge = asyncio.run(refreshed(installation, ledger.get(row["id"])))
            if d.state in NEEDS_A_PERSON or d.keeps_candidate:
                where = names.get(row["repository"], row["repository"])
                say(f"\n──── {number} of {len(waiting)}, in {where} ────", "bold")
                decided += _Review(installation, d, merge).decide()
    except EOFError:
        pass
    say(f"\nYou decided on {decided} of {len(waiting)}." if waiting else "Nothing waits for you.")


@dataclass
class _Review:
    """Shows one delegation, and asks for a decision on it."""

    installation: "Installation"
    d: "Delegation"
    merge: "MergePreview | None"
    since: int | None = None
    """The run whose candidate the person saw last."""
    edits: dict[str, str] = field(default_factory=dict)
    """The commit message and branch that the person typed."""

    def decide(self) -> bool:
        """Returns whether a decision was made. Raises EOFError if the person quits."""
        from idkmesh.cli.present import present
        from idkmesh.service.delegations import comparisons, decisions

        installation, d = self.installation, self.d
        present(d, json=False, merge=self.merge, hints=False)
        self.since = comparisons.last_seen(installation.home, installation.ledger, d, comparisons.OWNER)
        self._print_diff(self.since, DIFF_LINES)
        while request := self._ask():
            try:
                # The decision is signed for the state that was shown, so a newer candidate is never approved unseen.
                request = asyncio.run(decisions.prepare(installation, d, request, is_owner=True))
                now = asyncio.run(decisions.send(installation, d, decisions.sign(installation, d, request)))
            except IdkmeshError as error:
                notice(str(error))
                continue
            outcome = (
                f", on the branch {now.branch}" if now.branch else f". {now.detail}" if now.detail else ""
            )
            say(f"{now.id} is {now.state}{outcome}", "green")
            offer_rule_if_opened(d, now)
            return True
        return False

    def _print_diff(self, since: int | None, max_lines: int | None, number: int | None = None) -> None:
        from idkmesh.cli.read import print_diff_line
        from idkmesh.presentation.runs import diff_caption
        from idkmesh.service.delegations import comparisons
        from idkmesh.service.delegations.views import diff_file

        if not self.d.candidate_run:
            return
        run, file = diff_file(self.installation.artifacts, self.d, number)
        caption = diff_caption(self.d, run)
        if since:
            try:
                comparison = asyncio.run(comparisons.compare(self.installation, self.d, since))
                file, caption = comparison.patch, f"You saw run {since} last. {comparison.caption}"
            except IdkmeshError as error:
                notice(f"The change cannot be compared with that of run {since}. {error}")
        say(f"\n{caption}", "bold")
        with file.open("rb") as patch:
            for line in islice(patch, max_lines):
                print_diff_line(line.decode(errors="replace"))
            if patch.read(1):
                say(f"Those are the first {max_lines} lines; press d for all.", "yellow")
        comparisons.mark_seen(self.installation.home, self.d, comparisons.OWNER, run)

    def _ask(self) -> "DecisionRequest | None":
        """Ask for a decision. Returns None if the person skips the delegation."""
        from idkmesh.service.auth.access import OWNER
        from idkmesh.service.delegations.choices import choices_of

        choices = [choice for choice in choices_of(OWNER, self.d, self.merge).values() if choice.menu]
        offered = {str(choice.menu).partition("[")[2][0]: choice for choice in choices}
        approval = next((each for each in choices if MESSAGE in each.inputs and RUN not in each.inputs), None)
        applies = {"d": self.d.candidate_run, "w": self.since, "m": approval}
        own = [entry for key, entry in OWN_KEYS.items() if applies.get(key, True)]
        menu = "  ".join([*(str(choice.menu) for choice in choices), *own])
        while (key := _read(f"\n{menu} >", one_key=True).lower()) != "s":
            if key == "q":
                raise EOFError
            if key in ("d", "w"):
                self._print_diff(self.since if key == "d" else None, None)
            elif key == "m" and approval:
                self._edit(approval)
            elif (choice := offered.get(key)) and (request := self._fill_in(choice)):
                return request
        return None

    def _edit(self, approval: Choice) -> None:
        from idkmesh.cli.present import print_commit

        assert self.d.candidate_run
        values = {name: value for name, value in approval.values.items() if value} | self.edits
        if message := _edited(values[MESSAGE.name]):
            self.edits[MESSAGE.name] = message
        if BRANCH in approval.inputs and (branch := _read(f"Branch, or Enter for {values[BRANCH.name]} >")):
            self.edits[BRANCH.name] = branch
        print_commit(self.d, self.d.candidate_run, self.edits.get(MESSAGE.name), self.edits.get(BRANCH.name))

    def _fill_in(self, choice: Choice) -> "DecisionRequest | None":
        """Ask for what the choice needs. Returns None if the person backs out."""
        from idkmesh.cli.present import print_commit
        from idkmesh.service.delegations.choices import request_for_choice

        inputs, text = dict(self.edits), ""
        if number := choice.values.get(RUN.name):
            inputs = {RUN.name: number}
            if MESSAGE in choice.inputs:
                self._print_diff(None, None, int(number))
                print_commit(self.d, self.d.runs[int(number) - 1])
                if _read(f"Approve run {number}? [y/N] >").lower() not in ("y", "yes"):
                    return None
        if choice.needs_text and not (text := _read(f"{choice.asks} >")):
            return None
        for option in choice.inputs:
            if option.name not in choice.values:
                inputs[option.name] = _read(f"{option.help.rstrip('.')} (optional) >")
        try:
            return request_for_choice(choice.name, self.d.subject, self.d.evidence, text, inputs)
        except IdkmeshError as error:
            notice(str(error))
            return None


def _read(prompt: str, *, one_key: bool = False) -> str:
    print(prompt, end=" ", flush=True)
    if one_key and sys.stdin.isatty():
        print(key := typer.getchar()[:1].strip())
        return key
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()


def _edited(message: str) -> str:
    """The message after editing it in git's editor or, with no terminal, typing a new one. Empty keeps the old one."""
    if not sys.stdin.isatty():
        say("Type the commit message, and end it with a line that has only a dot.")
        lines = iter(lambda: (sys.stdin.readline() or ".").rstrip(), ".")
        return "\n".join(lines).strip()
    found = subprocess.run(["git", "var", "GIT_EDITOR"], capture_output=True, check=False).stdout
    editor = os.fsdecode(found).strip() or "vi"
    with TemporaryDirectory() as folder:
        (file := Path(folder, "COMMIT_EDITMSG")).write_text(f"{message}\n", encoding="utf-8")
        if (
            subprocess.run(["sh", "-c", f'{editor} "$@"', editor, file], check=False).returncode
            or not file.exists()
        ):
            notice(f"The editor `{editor}` failed, so the message is unchanged. Set `core.editor` in git.")
            return ""
        return file.read_text(encoding="utf-8", errors="replace").strip()
