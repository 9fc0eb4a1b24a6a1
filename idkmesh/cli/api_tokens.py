"""`idkmesh tokens api`: the tokens that may call the HTTP API."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import notice, print_json, say
from idkmesh.domain.codes import Role

if TYPE_CHECKING:
    from idkmesh.store.access import ApiToken

app = typer.Typer(help="Add, list and revoke tokens for the HTTP API.", no_args_is_help=True)

TokenName = Annotated[
    str, typer.Argument(help="The name of the token's holder in the history and in `[roles]`.")
]


@app.command()
def add(
    name: TokenName,
    role: Annotated[
        list[Role] | None,
        typer.Option(
            metavar="ROLE",
            help="proposer, dispatcher, reviewer or integrator; may be repeated. Default: read-only.",
        ),
    ] = None,
    repository: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A repository that the token may read and work in: a folder, or the web address of one whose "
            "issues are delegated. May be repeated. Default: the current one.",
        ),
    ] = None,
    all_repositories: Annotated[
        bool, typer.Option("--all-repositories", help="Give the token every repository, now and in future.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Create a token and print it. The token is shown only once."""
    import asyncio

    from idkmesh.domain.errors import UsageError
    from idkmesh.domain.hosted import web_address
    from idkmesh.execution.git import Repository
    from idkmesh.service.auth import access
    from idkmesh.service.installation import Installation

    def canonical_name(location: str) -> str:
        if "://" in location:
            return web_address(location)
        return str(asyncio.run(Repository.find(Path(location).absolute())).root)

    try:
        roots = list(map(canonical_name, repository or ["."]))
    except UsageError:
        if repository:
            raise
        roots = []
    token, secret = access.add_token(
        Installation(), name, role or (), roots, all_repositories=all_repositories
    )
    if as_json:
        return print_json(token.model_dump(mode="json", exclude={"digest"}) | {"token": secret})
    print(secret)
    return notice(f"Only its hash is kept, so it is not shown again. {_rights(token)}.")


@app.command("list")
def list_tokens(as_json: Json = False) -> None:
    """Show the tokens, with their roles and repositories."""
    from idkmesh.store.access import ApiTokens
    from idkmesh.store.home import Home

    tokens = ApiTokens(Home.from_environment()).all()
    if as_json:
        return print_json([token.model_dump(mode="json", exclude={"digest"}) for token in tokens])
    for token in tokens:
        say(f"{token.name}  added {token.created_at:%Y-%m-%d}  {_rights(token)}")
    return None if tokens else notice("There is no API token. Make one with `idkmesh tokens api add NAME`.")


@app.command()
def revoke(name: TokenName, as_json: Json = False) -> None:
    """Revoke a token, and sign out the browsers that were signed in with it."""
    from idkmesh.service.auth import access
    from idkmesh.service.installation import Installation

    access.revoke_token(Installation().home, name)
    return print_json({"name": name, "revoked": True}) if as_json else say(f"Revoked the API token {name}.")


def _rights(token: "ApiToken") -> str:
    roles = ", ".join(token.roles) or "none, so it only reads"
    granted = "all" if token.all_repositories else ", ".join(token.repositories)
    return f"Roles: {roles}. Repositories: {granted or 'none, so it sees no delegation'}"
