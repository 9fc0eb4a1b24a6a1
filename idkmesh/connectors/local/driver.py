"""The base class of drivers whose agent runs on this machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from idkmesh.connectors.local.program import Program, ProgramDriver
from idkmesh.connectors.protocol import Agent, Driver
from idkmesh.domain.codes import Rejection
from idkmesh.domain.connection import ConnectionProfile, Fault
from idkmesh.domain.errors import IdkmeshError

if TYPE_CHECKING:
    from idkmesh.execution.host import Host

__all__ = ["LocalDriver", "Program"]  # Third-party drivers import both from this module.


class LocalDriver(ProgramDriver):
    """The base class of a connection whose agent runs in the sandbox. A subclass implements `program`."""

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
