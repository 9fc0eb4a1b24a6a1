"""Commands that only read. They work with the service down."""

import sys
from typing import Annotated

import typer

from idkmesh.cli.options import Id, Json, RunNumber
from idkmesh.cli.terminal import console, escape_controls, notice, print_json, say

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "bright_white"}


def show(delegation: Id, json: Json = False) -> None:
    """Show a delegation: its state, its evidence, and what to type next."""
    import asyncio

    from idkmesh.cli.present import present
    from idkmesh.service.delegations.progress import progress_of
    from idkmesh.service.delegations.views import refreshed
    from idkmesh.service.installation import Installation

    installation = Installation()
    d, merge = asyncio.run(refreshed(installation, installation.find(delegation)))
    present(d, json=json, merge=merge, progress=progress_of(installation, d))


def events(delegation: Id, json: Json = False) -> None:
    """Print a delegation's history."""
    from idkmesh.presentation.event_text import event_text
    from idkmesh.service.installation import Installation

    installation = Installation()
    d = installation.find(delegation)
    for entry in installation.ledger.entries(d.id):
        if json:
            print_json(entry.model_dump(mode="json"))
        else:
            moment = f"{entry.at.astimezone():%Y-%m-%d %H:%M:%S}"
            say(f"{entry.seq:>3}  {moment}  {entry.type:<27} {event_text(d, entry.event())[0]}".rstrip())


def diff(
    delegation: Id,
    run: RunNumber = None,
    since: Annotated[
        int | None, typer.Option(metavar="N", help="Only what changed since the Nth run's candidate.")
    ] = None,
    json: Json = False,
) -> None:
    """Print the candidate's diff. Piped output is the exact patch, for `git apply`."""
    import shutil

    from idkmesh.presentation.runs import diff_caption, superseded
    from idkmesh.service.delegations import comparisons
    from idkmesh.service.delegations.views import diff_file
    from idkmesh.service.installation import Installation

    installation = Installation()
    d = installation.find(delegation)
    chosen, file = diff_file(installation.artifacts, d, run)
    caption = diff_caption(d, chosen)
    if since is not None:
        import asyncio

        comparison = asyncio.run(comparisons.compare(installation, d, since, run))
        file, caption = comparison.patch, f"{comparison.caption} {superseded(d, chosen) or ''}".strip()
    comparisons.mark_seen(installation.home, d, comparisons.OWNER, chosen)
    if json:
        assert chosen.candidate
        about = {"run": chosen.id, "subject": chosen.candidate.digest, "since": since}
        text = file.read_bytes().decode(errors="replace")
        return print_json(about | {"superseded": superseded(d, chosen), "diff": text})
    if len(d.runs) > 1 or since is not None or superseded(d, chosen):
        notice(caption)
    if chosen is d.candidate_run and d.state == "verification_pending":
        from idkmesh.presentation.progress import progress_line
        from idkmesh.service.delegations.progress import progress_of

        so_far = (f"  {progress_line(each)}" for each in progress_of(installation, d))
        notice("\n".join(("This change has no verdict yet.", *so_far)))
    with file.open("rb") as patch:
        if not sys.stdout.isatty():
            return shutil.copyfileobj(patch, sys.stdout.buffer)
        for line in patch:
            print_diff_line(line.decode(errors="replace"))
    return None


def print_diff_line(line: str) -> None:
    colour = None if console().no_color else _DIFF_COLOURS.get(line[:1])
    typer.secho(escape_controls(line).removesuffix("\n"), fg=colour)


def logs(
    delegation: Id,
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Keep printing until the delegation ends or needs a person."),
    ] = False,
    run: RunNumber = None,
    json: Json = False,
) -> None:
    """Print what the agents wrote."""
    from idkmesh.service.delegations.logs import transcripts
    from idkmesh.service.installation import Installation

    installation = Installation()
    found = transcripts(installation, installation.find(delegation), run, follow=follow)
    if json:
        return print_json([{"run": each.id, "log": "\n".join(lines)} for each, lines in found])
    for each, lines in found:
        say(f"{each.id} on {each.connection}", "bold", stderr=True)
        for line in lines:
            print(escape_controls(line), flush=follow)
    return None
