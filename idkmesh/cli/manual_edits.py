"""`checkout`, `submit` and `refresh`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.delegate import Detach
from idkmesh.cli.options import Id, Json, RunNumber
from idkmesh.cli.run_output import follow_and_present
from idkmesh.cli.terminal import notice, print_json, say
from idkmesh.domain.codes import Action

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.signed import Submission
    from idkmesh.service.installation import Installation


def checkout(
    delegation: Id,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    run: RunNumber = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="A checkpoint, as `events` names it.")
    ] = None,
    json: Json = False,
) -> None:
    """Put a candidate, or else the last checkpoint, in a new work tree."""
    import asyncio

    from idkmesh.cli.present import print_next
    from idkmesh.service.delegations import manual_edits
    from idkmesh.service.installation import Installation

    installation = Installation()
    d = installation.find(delegation)
    commit = asyncio.run(
        manual_edits.checkout(installation.ledger, installation.registry, d, folder, run, checkpoint)
    )
    if json:
        return print_json({"id": d.id, "folder": str(folder.absolute()), "commit": commit})
    say(f"{folder} has {commit[:12]}. What you run there runs outside the sandbox.")
    submit_it = (f"idkmesh submit {d.id} {quote(str(folder))}", "verify what you have committed there")
    return print_next([submit_it, (f"git worktree remove {quote(str(folder))}", "when you are done")])


def submit(
    delegation: Id,
    ref: Annotated[
        str, typer.Argument(metavar="REF", help="A commit, or the folder that `checkout` made.")
    ] = "HEAD",
    include_dirty: Annotated[
        bool, typer.Option("--include-dirty", help="Take uncommitted changes too.")
    ] = False,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Have your own edits verified as the next candidate. No agent runs."""
    from idkmesh.service.delegations.manual_edits import own_edits

    _submit_and_follow(
        delegation,
        lambda i, d: own_edits(i.registry, d, Path.cwd(), ref, include_dirty=include_dirty),
        Action.SUBMIT,
        detach,
        json,
    )


def refresh(
    delegation: Id,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Default: the tip of the task's branch.")
    ] = None,
    detach: Detach = False,
    json: Json = False,
) -> None:
    """Move the candidate to the current base and verify it again. An agent is called only on a conflict."""
    from idkmesh.service.delegations.manual_edits import on_newer_base

    _submit_and_follow(delegation, lambda i, d: on_newer_base(i, d, base), Action.REFRESH, detach, json)


def _submit_and_follow(
    prefix: str,
    make: Callable[["Installation", "Delegation"], Awaitable["Submission | None"]],
    action: Action,
    detach: bool,
    json: bool,
) -> None:
    import asyncio

    from idkmesh.service.delegations import decisions
    from idkmesh.service.delegations.merges import refuse_if_merged
    from idkmesh.service.installation import Installation

    async def send() -> int:
        installation = Installation()
        d = before = installation.find(prefix)
        await refuse_if_merged(installation, d)
        if submission := await make(installation, d):
            signal = decisions.sign(installation, d, decisions.DecisionRequest(action, submission=submission))
            d = await decisions.send(installation, d, signal)
        else:
            notice("The candidate is on the current base already.")
        return await follow_and_present(installation, d, json=json, detach=detach, after=before.seq)

    raise typer.Exit(asyncio.run(send()))
