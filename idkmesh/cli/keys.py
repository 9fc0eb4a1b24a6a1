"""`keys list` and `keys add`."""

from typing import Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import print_json, say
from idkmesh.domain.codes import Role

app = typer.Typer(help="List and add the keys whose signatures this home trusts.", no_args_is_help=True)


@app.command("list")
def list_all(json: Json = False) -> None:
    """Print this home's public keys, for others to add, and the keys that this home trusts."""
    from idkmesh.service.installation import Installation
    from idkmesh.store.keys import principal_of

    installation = Installation()
    own = {name: (public, principal_of(name).roles) for name, public in installation.keys.public.items()}
    others = {name: (key.public, key.roles) for name, key in installation.registry.config.keys.items()}
    rows = [
        {"name": name, "public": public, "roles": sorted(roles), "own": keys is own}
        for keys in (own, others)
        for name, (public, roles) in keys.items()
    ]
    if json:
        return print_json(rows)
    for title, keys in (("This home's", own), ("Trusted", others)):
        say(title if keys else f"{title}: no others", "bold")
        for name, (public, roles) in keys.items():
            say(f"  {name:<12} {public}  {', '.join(sorted(roles))}")
    return None


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    public: Annotated[
        str,
        typer.Argument(
            metavar="KEY", help="The public key, as `idkmesh keys list` prints it on the other machine."
        ),
    ],
    role: Annotated[list[Role], typer.Option(help="May be repeated.")],
    json: Json = False,
) -> None:
    """Trust a teammate's or a host's key with these roles. To revoke it, delete its table from config.toml."""
    from idkmesh.service.admin.enrolment import enrol
    from idkmesh.service.installation import Installation

    enrol(Installation(), name, public, role)
    return (
        print_json({"name": name, "roles": role}) if json else say(f"{name} is trusted as {', '.join(role)}.")
    )
