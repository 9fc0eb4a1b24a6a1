"""`idkmesh job`, and `idkmesh init --github`: running in GitHub Actions with no server."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import notice, one_line, print_json, say

if TYPE_CHECKING:
    from idkmesh.service.github_actions.job import Outcome


def job(
    preview: Annotated[
        bool, typer.Option("--preview", help="Only post the route on the issue that triggered the job.")
    ] = False,
    minutes: Annotated[int, typer.Option(min=1, max=7200, help="Stop after this many minutes.")] = 100,
    json: Json = False,
) -> None:
    """Run one job of the workflows that `init --github` writes."""
    import asyncio
    import logging

    from idkmesh.service.github_actions.job import run_job

    async def work() -> None:
        outcome = await run_job(preview=preview, seconds=minutes * 60)
        _show(outcome, json)
        sys.stdout.flush()
        # The ledger is saved. Exit at once, so that a blocked thread does not keep the runner busy.
        os._exit(1 if outcome.faults else 0)

    def without_the_traceback(record: logging.LogRecord) -> bool:
        """Drop a record's traceback: the job log is public, and an exception's message can quote an agent."""
        if record.exc_info and record.exc_info[0]:
            record.msg, record.exc_info = f"{record.msg} [{record.exc_info[0].__name__}]", None
        return True

    (handler := logging.StreamHandler()).addFilter(without_the_traceback)
    # Temporal warns about each step that takes 5 s, which is normal here while the ledger is pushed.
    handler.addFilter(lambda record: "[TMPRL1104]" not in record.getMessage())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", handlers=[handler])
    asyncio.run(work())


def _show(outcome: "Outcome", json: bool) -> None:
    """Print the job's outcome, with only ids and states, since anyone can read a public repository's job log."""
    from dataclasses import asdict

    if json:
        return print_json(asdict(outcome))
    for name, state in outcome.moved.items():
        say(f"{name}: {state}")
    for fault in outcome.faults:
        notice(f"Not done: {one_line(fault, 500)}")
    if not outcome.had_the_ledger:
        return say("Another job holds the ledger's lock, and will do this job's work too.")
    return say(
        "Stopped early. The next job continues the work."
        if outcome.interrupted
        else "Nothing more is due now."
    )


def init_github(origin: str | None, *, github: bool, json: bool) -> None:
    import asyncio
    import shlex
    from pathlib import Path

    from idkmesh.cli.present import print_next
    from idkmesh.domain.errors import UsageError
    from idkmesh.service.github_actions.scaffold import CONFIG_FILE, scaffold
    from idkmesh.store.home import Home
    from idkmesh.store.ledger_ref.key import VARIABLE

    if not github:
        raise UsageError("--from is for the workflows. Add --github.")
    made = asyncio.run(scaffold(Path.cwd(), Home.from_environment(), origin, progress=sys.stderr.isatty()))
    if json:
        files = [{"path": str(file.path), "created": file.created} for file in made.files]
        key = {"name": VARIABLE, "file": made.key_file and str(made.key_file)}
        return print_json({"files": files, "secret": key, "notes": made.notes})
    for file in made.files:
        say(f"Wrote {file.path}" if file.created else f"Kept {file.path} as it is")
    for note in made.notes:
        notice(note)
    steps = [
        (f"$EDITOR {CONFIG_FILE}", "add an agent, and store its key as an Actions secret"),
        ("git add .github idkmesh.toml && git commit && git push", "to the default branch"),
    ]
    if made.key_file:
        say(f"\nThe ledger's key is in {made.key_file}. Keep a copy: GitHub never shows a secret again.")
        steps.insert(0, (f"gh secret set {VARIABLE} < {shlex.quote(str(made.key_file))}", "store the key"))
    else:
        say(f"\nThe Actions secret {VARIABLE} must hold the key whose public half is in {CONFIG_FILE}.")
    say('In the Actions settings, turn on "Allow GitHub Actions to create and approve pull requests".')
    return print_next(steps)
