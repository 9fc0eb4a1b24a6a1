"""A service keeps the environment that it started with, which surprises people."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress

import psutil

from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.workers.embedded.service_info import running

_RESTART = "Restart it from this shell: `idkmesh down`, then `idkmesh up`. Open work goes on."


def late_exports(installation: Installation, references: Iterable[str]) -> list[str]:
    """A sentence for each secret variable that this shell has and the running service does not."""
    names = {
        reference[4:].strip() for reference in references if reference.startswith("env:")
    } & os.environ.keys()
    if not names or (theirs := _of_the_service(installation.home)) is None:
        return []
    return [
        f"{name} was {'changed' if name in theirs else 'exported'} after the service started, so the service "
        f"does not see it. {_RESTART}"
        for name in sorted(names)
        if theirs.get(name) != os.environ[name]
    ]


def late_programs(home: Home, programs: Iterable[str]) -> list[str]:
    """The same for each program that only this shell's PATH has."""
    here = [program for program in programs if shutil.which(program)]
    if not here or (theirs := _of_the_service(home)) is None:
        return []
    return [
        f"`{program}` is on this shell's PATH, but not on the one that the service started with. {_RESTART}"
        for program in here
        if not shutil.which(program, path=theirs.get("PATH", os.defpath))
    ]


def _of_the_service(home: Home) -> dict[str, str] | None:
    if (presence := running(home)) and (keeper := presence.keeper.find()):
        with suppress(psutil.Error):
            return keeper.environ()
    return None
