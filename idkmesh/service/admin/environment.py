"""Detecting that this shell's environment differs from the one that the running service started with."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from idkmesh.workers.embedded.service_info import running

RESTART = "Restart it from this shell: `idkmesh down`, then `idkmesh up`. Open work goes on."


def connection_warnings(installation: Installation, repository: Path) -> list[str]:
    """What to tell someone who starts a task in `repository` about the enabled connections."""
    drivers = [driver for driver in installation.registry.drivers.values() if driver.enabled]
    own = dict.fromkeys(message for driver in drivers for message in driver.notices(repository))
    return [
        *own,
        *env_var_warnings(installation.home, [driver.secret for driver in drivers if driver.secret]),
    ]


def env_var_warnings(home: Home, references: Iterable[str]) -> list[str]:
    """A warning for each secret variable of this shell that is unset or different in the running service."""
    names = {
        reference[4:].strip() for reference in references if reference.startswith("env:")
    } & os.environ.keys()
    if not names or (service_env := service_environment(home)) is None:
        return []
    return [
        f"{name} was {'changed' if name in service_env else 'exported'} after the service started, so the service "
        f"does not see it. {RESTART}"
        for name in sorted(names)
        if service_env.get(name) != os.environ[name]
    ]


def path_warnings(home: Home, programs: Iterable[str]) -> list[str]:
    """A warning for each program that is on this shell's PATH but not on the running service's."""
    here = [program for program in programs if shutil.which(program)]
    if not here or (service_env := service_environment(home)) is None:
        return []
    return [
        f"`{program}` is on this shell's PATH, but not on the one that the service started with. {RESTART}"
        for program in here
        if not shutil.which(program, path=service_env.get("PATH", os.defpath))
    ]


def service_environment(home: Home) -> dict[str, str] | None:
    if (service := running(home)) and (supervisor := service.keeper.find()):
        with suppress(psutil.Error):
            return supervisor.environ()
    return None
