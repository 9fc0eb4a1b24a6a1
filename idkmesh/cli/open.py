"""`idkmesh open`: opening the Control Tower with a single-use sign-in link."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from idkmesh.cli.options import Json
from idkmesh.cli.terminal import print_json, say


def open_tower(
    delegation: Annotated[
        str | None, typer.Argument(metavar="ID", help="Go straight to this delegation.", show_default=False)
    ] = None,
    token: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Sign in as this API token, with its roles.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    sign_out: Annotated[
        bool, typer.Option("--sign-out", help="Instead, end every browser's session.")
    ] = False,
    json: Json = False,
) -> None:
    """Open the Control Tower in your browser."""
    import asyncio
    from contextlib import suppress

    from idkmesh.domain.errors import UsageError
    from idkmesh.execution.git import Repository
    from idkmesh.service.auth import access
    from idkmesh.service.installation import Installation
    from idkmesh.store.keys import Identity

    installation = Installation()
    if sign_out:
        access.sign_out_everywhere(installation.home)
        return print_json({"signed_out": True}) if json else say("Every browser is signed out.")

    async def link() -> str:
        name, here = delegation and installation.ledger.resolve(delegation), None
        with suppress(UsageError):
            here = str((await Repository.find(Path.cwd())).root)
        caller = access.Caller(
            access.token_named(installation.home, token) if token else Identity.OWNER, here
        )
        return access.sign_in_link(installation, caller, (await installation.up()).web, name)

    url, seconds = asyncio.run(link()), int(access.LINK_LIFE.total_seconds())
    if json:
        return print_json({"url": url, "expires_in_seconds": seconds})
    print(url, flush=True)
    say(f"The link works once, within {seconds // 60} minutes.", "dim", stderr=True)
    if not no_browser and not token and sys.stdout.isatty() and _has_display():
        import webbrowser

        webbrowser.open(url)
    return None


def _has_display() -> bool:
    """Whether a graphical display exists. Without one, a text browser could open and use up the sign-in link."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
