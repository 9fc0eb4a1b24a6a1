"""The `ledger` commands, and `gc`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import notice, print_json, say

if TYPE_CHECKING:
    from idkmesh.service.github_actions.backup import Transfer

Remote = Annotated[str, typer.Argument(metavar="REMOTE", help="A git remote's name, or its URL.")]

ledger = typer.Typer(help="Audit the ledger, and back it up.", no_args_is_help=True)


@ledger.command()
def verify(json: Json = False) -> None:
    """Find any changed, missing or reordered event, and any changed or missing artifact."""
    from dataclasses import asdict

    from idkmesh.service.installation import Installation
    from idkmesh.store.audit import audit

    installation = Installation()
    found = audit(installation.ledger, installation.artifacts)
    if json:
        print_json({"ok": not found.faults, **asdict(found)})
    else:
        for fault in found.faults:
            say(fault, "red")
        verdict = (
            f"{len(found.faults)} fault(s). Restore the home from a backup" if found.faults else "All intact"
        )
        say(
            f"{found.delegations} delegations, {found.events} events, {found.artifacts} artifacts. {verdict}."
        )
    raise typer.Exit(1 if found.faults else 0)


@ledger.command()
def export(
    delegation: Annotated[
        str | None, typer.Argument(metavar="ID", help="Default: all.", show_default=False)
    ] = None,
    json: Annotated[
        bool, typer.Option("--json", help="Print one array instead of one event on each line.")
    ] = False,
) -> None:
    """Print every event with its digests, as one JSON object on each line."""
    from idkmesh.service.installation import Installation

    stored = Installation().ledger
    names = [stored.resolve(delegation)] if delegation else stored.ids()
    entries = (entry.model_dump(mode="json") for name in names for entry in stored.entries(name))
    if json:
        return print_json(list(entries))
    for entry in entries:
        print_json(entry)
    return None


@ledger.command()
def push(
    remote: Remote = "origin",
    everything: Annotated[
        bool, typer.Option("--all", help="Back up the delegations of every repository.")
    ] = False,
    json: Json = False,
) -> None:
    """Back this repository's delegations up to a git ref: encrypted, signed and without logs."""
    import asyncio

    from idkmesh.service.github_actions import backup
    from idkmesh.service.installation import Installation

    _print_transfer(
        asyncio.run(backup.push(Installation(), Path.cwd(), remote, everything=everything)), "Pushed", json
    )


@ledger.command("import")
def import_(remote: Remote = "origin", json: Json = False) -> None:
    """Import the delegations that `ledger push` or an Actions job stored on the git ref."""
    import asyncio

    from idkmesh.service.github_actions import backup
    from idkmesh.service.installation import Installation

    _print_transfer(asyncio.run(backup.pull(Installation(), Path.cwd(), remote)), "Imported", json)


def _print_transfer(transfer: "Transfer", verb: str, json: bool) -> None:
    from dataclasses import asdict

    if json:
        print_json(asdict(transfer))
    else:
        say(f"{verb} {len(transfer.moved)} delegation(s); {transfer.unchanged} had nothing new.")
        for name in transfer.diverged:
            notice(f"{name} has one history here and another on the ref. Both were left as they are.")
        for note in transfer.notes:
            notice(note)
    raise typer.Exit(1 if transfer.diverged else 0)


def gc(json: Json = False) -> None:
    """Free disk space. Evidence, candidates, checkpoints and running work are never removed."""
    import asyncio
    from dataclasses import asdict

    from idkmesh.service.admin.housekeeping import collect_garbage
    from idkmesh.service.installation import Installation

    freed = asyncio.run(collect_garbage(Installation()))
    if json:
        return print_json(asdict(freed))
    return say(
        f"Freed {freed.bytes / 1024**2:.1f} MB: idle checkouts, "
        f"{freed.runs} run folder(s), {freed.artifacts} artifact(s)."
    )
