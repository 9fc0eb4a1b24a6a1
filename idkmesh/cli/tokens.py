"""`idkmesh tokens`: the tokens of remote workers."""

from typing import Annotated

import typer

from idkmesh.cli import api_tokens
from idkmesh.cli.options import Json
from idkmesh.cli.terminal import notice, print_json, say

app = typer.Typer(
    help="Add, list and revoke the tokens of remote workers or, with `api`, of the HTTP API.",
    no_args_is_help=True,
)
app.add_typer(api_tokens.app, name="api")

Connection = Annotated[str, typer.Argument(help='A connection with `driver = "remote"`.')]
WorkerName = Annotated[str, typer.Argument(help="The worker's name in the history.")]


@app.command()
def add(connection: Connection, name: WorkerName, as_json: Json = False) -> None:
    """Create a token for one worker and print it. The token is shown only once."""
    from idkmesh.service.auth import worker_tokens
    from idkmesh.store.home import Home

    issued = worker_tokens.add(Home.from_environment(), connection, name)
    if as_json:
        print_json(issued.model_dump(mode="json"))
        return
    print(issued.token)
    address = issued.base_url or "the web address that `idkmesh status` shows"
    notice(f"Only its hash is kept, so it is not shown again. Give it to {name}, with {address}.")


@app.command("list")
def list_tokens(as_json: Json = False) -> None:
    """Show which workers have a token."""
    from idkmesh.service.auth import worker_tokens
    from idkmesh.store.home import Home

    holders = worker_tokens.holders(Home.from_environment())
    if as_json:
        print_json([holder.model_dump(mode="json") for holder in holders])
        return
    for holder in holders:
        say(f"{holder.connection}  {holder.name}  added {holder.created_at:%Y-%m-%d %H:%M} UTC")
    if not holders:
        notice("No worker has a token. Make one with `idkmesh tokens add CONNECTION NAME`.")


@app.command()
def revoke(connection: Connection, name: WorkerName, as_json: Json = False) -> None:
    """Refuse a worker's token from now on."""
    from idkmesh.service.auth import worker_tokens
    from idkmesh.store.home import Home

    worker_tokens.revoke(Home.from_environment(), connection, name)
    if as_json:
        print_json({"connection": connection, "name": name, "revoked": True})
    else:
        say(f"Revoked the token of {name} for {connection}.")
