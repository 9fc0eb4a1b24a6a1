"""`labels sync`."""

from pathlib import Path
from typing import Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import print_json, say

app = typer.Typer(help="Manage the labels that show each issue's route on a forge.", no_args_is_help=True)


@app.command()
def sync(
    repository: Annotated[
        str | None, typer.Argument(metavar="OWNER/NAME", help="Default: this folder's.", show_default=False)
    ] = None,
    json: Json = False,
) -> None:
    """Create the labels, and rebuild each issue's labels and status comment from the ledger."""
    import asyncio

    from idkmesh.service.forge import issues
    from idkmesh.service.installation import Installation

    async def rebuild() -> None:
        sync = await issues.sync_for(Installation(), Path.cwd(), repository)
        done = await issues.sync_labels(sync)
        if json:
            return print_json({"repository": sync.forge.name, **done})
        return say(
            f"{sync.forge.name}: {len(done['created'])} labels made, {len(done['issues'])} issues rebuilt."
        )

    asyncio.run(rebuild())
