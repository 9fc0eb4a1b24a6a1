"""What every local driver has in common. A subclass says which program to run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from idkmesh.connectors.protocol import Agent, AgentDriver, Driver
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import ConnectionProfile, Fault
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import EnvName
from idkmesh.domain.observation import Ending, Usage
from idkmesh.domain.operator import SandboxKind
from idkmesh.util.files import expanded

if TYPE_CHECKING:
    from idkmesh.domain.jobs import Dispatch
    from idkmesh.execution.host import Host
    from idkmesh.execution.run_folder import RunFolder
    from idkmesh.execution.supervisor import Sidecar


@dataclass(frozen=True, kw_only=True)
class Setting:
    """Where a program is about to run. The text paths are as the program sees them."""

    host: Host
    others: Mapping[str, Driver]
    dispatch: Dispatch
    folder: RunFolder
    secrets: Mapping[str, str] = field(repr=False)
    instruction: str
    instruction_file: str
    home: str


@dataclass(frozen=True, kw_only=True)
class Program:
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    read: tuple[Path, ...] = ()
    forwards: Mapping[int, Path] = field(default_factory=dict)
    companion: Sidecar | None = None


class LocalDriver(AgentDriver):
    read: tuple[str, ...] = ()
    env: dict[EnvName, str] = {}
    network: Literal["none", "public"] = "none"
    sandbox: SandboxKind | None = None

    async def program(self, setting: Setting) -> Program:
        raise NotImplementedError

    def exposed(self, resolved: Mapping[str, str]) -> list[str]:
        """Which of its secrets can be in the sandbox. A model's key stays behind the gateway."""
        return [resolved[self.secret]] if self.secret else []

    def usage(self, folder: RunFolder) -> Usage:
        return Usage()

    def ending(self, folder: RunFolder, by_exit: Ending) -> Ending:
        """A driver that knows more than the exit code says so here."""
        return by_exit

    @property
    def readable(self) -> tuple[Path, ...]:
        return tuple(expanded(path) for path in self.read)

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        if relative := [path for path in self.readable if not path.is_absolute()]:
            raise ValueError(f"`read` has the relative path {relative[0]}. Give the whole path.")
        tools = (*self.tools, "network") if self.network == "public" else self.tools
        return super().profile(name, others).model_copy(update={"tools": tools})

    def agent(self, host: Host, others: Mapping[str, Driver]) -> Agent:
        from idkmesh.connectors.local.agent import LocalAgent

        return LocalAgent(host, self, others)

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        faults = [
            Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=f"{path} does not exist; fix its `read`")
            for path in self.readable
            if not path.exists()
        ]
        try:
            await host.sandbox(self.sandbox)
        except IdkmeshError as error:
            faults.append(Fault(code=Rejection.SANDBOX_UNAVAILABLE, detail=str(error)))
        return faults
