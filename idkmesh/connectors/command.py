"""The `command` driver: any program, run in the checkout with the instruction on standard input."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from idkmesh.connectors.gateway.driver import GatewayDriver
from idkmesh.connectors.local.command_line import (
    CommandLine,
    missing_program,
    paths_to_run,
    refuse_shell_line,
    with_home,
)
from idkmesh.connectors.local.program import Program, ProgramContext
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.connection import ConnectionProfile, Fault
from idkmesh.domain.model import EnvName

if TYPE_CHECKING:
    from idkmesh.execution.host import Host

# For each protocol, the environment variables that the provider's own SDK reads: (base URL variables, path to
# append to the gateway's URL, API key variable).
_VARIABLES = {
    "chat": (("OPENAI_BASE_URL", "OPENAI_API_BASE"), "/v1", "OPENAI_API_KEY"),
    "messages": (("ANTHROPIC_BASE_URL",), "", "ANTHROPIC_API_KEY"),
    "gemini": (("GOOGLE_GEMINI_BASE_URL",), "", "GEMINI_API_KEY"),
}


class CommandDriver(GatewayDriver):
    """A connection that runs any local program as the agent."""

    command: CommandLine
    secret_env: EnvName | None = Field(
        default=None, description="The variable in which the program gets `secret`."
    )

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        if self.secret_env and not self.secret:
            raise ValueError("`secret_env` needs a `secret` to put there. Add one.")
        refuse_shell_line(self.command)
        return super().profile(name, others)

    def programs(self) -> tuple[str, ...]:
        return () if "/" in self.command[0] else self.command[:1]

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        return await super().probe(host, others) + missing_program(self.command)

    async def program(self, setting: ProgramContext) -> Program:
        command, read = with_home(self.command), paths_to_run(self.command)
        secret_env = (
            {self.secret_env: setting.secrets[self.secret]} if self.secret_env and self.secret else {}
        )
        if not (upstream := self.upstream(setting)):
            return Program(command=command, env=secret_env, read=read)
        access = self.access(setting, upstream)
        url_variables, path, key_variable = _VARIABLES[upstream.protocols[0]]
        env = dict.fromkeys(url_variables, access.url + path)
        env |= {key_variable: access.token, "IDKMESH_MODEL": upstream.model or ""}
        return access.program(command, secret_env | env, read)
