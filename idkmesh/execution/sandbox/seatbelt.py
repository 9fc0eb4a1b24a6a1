"""The macOS backend. It runs a command as the `none` backend does, but under a restrictive Seatbelt profile."""

import os
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from idkmesh.execution.sandbox.backend import LaunchResources, SandboxFactory, writable_folders
from idkmesh.execution.sandbox.bare import Bare
from idkmesh.execution.sandbox.launch import Launch
from idkmesh.execution.sandbox.mounts import visibility
from idkmesh.execution.sandbox.profile import profile

SANDBOX_EXEC = Path("/usr/bin/sandbox-exec")


@dataclass(frozen=True, repr=False)
class Seatbelt(Bare):
    """Runs a command under `sandbox-exec`, with a profile written for that launch."""

    name = "seatbelt"
    hides_host = True
    program: Path

    def _temporary(self, scratch: Path, stack: AsyncExitStack) -> str:
        """Return a short symlink to the temporary folder, with no spaces.

        Commands create unix sockets there, and a socket's path may have only 103 bytes.
        """
        link = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="idkmesh-", dir="/tmp")), "t")
        link.symlink_to(scratch / "tmp")
        return str(link)

    def _environment(self, launch: Launch) -> dict[str, str]:
        return super()._environment(launch) | {"LANG": "en_US.UTF-8"}  # Older systems have no C.UTF-8.

    def _confinement(self, launch: Launch, resources: LaunchResources) -> list[str]:
        usual, explicit = self._views(
            launch, [resources.scratch / name for name in resources.port_forwards.files]
        )
        writable = [*writable_folders(launch).values(), Path(resources.temporary)]
        real = [path for folder in writable if (path := explicit.follow(folder))]
        shows, links = visibility(usual, explicit, map(os.fspath, launch.hide), self.toolchains.masked)
        text = profile(
            shows=shows,
            links=links,
            writable=real,
            reach=[*launch.forwards, *launch.host_ports, *filter(None, [resources.port_forwards.proxy_port])],
            serve=[port for service in launch.services for port in service.ports],
            verifies_tls=launch.network is not None,
            shares_memory=bool(launch.services),
        )
        file = resources.scratch / "profile.sb"
        file.write_text(text, encoding="utf-8")
        return [str(self.program), "-f", str(file)]


async def find(progress: bool) -> list[SandboxFactory]:
    return [partial(Seatbelt, program=SANDBOX_EXEC)]


def remedy() -> str:
    return (
        "Seatbelt is used only once it passes. It cannot start inside another sandbox, such as an agent's: "
        "run idkmesh from a plain terminal, or in a Linux VM"
    )
