"""The `command` driver: any program, run in the checkout with the instruction on standard input."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping
from os.path import isfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from idkmesh.connectors.gateway.driver import GatewayDriver
from idkmesh.connectors.local.program import Program, ProgramContext
from idkmesh.connectors.protocol import RESTART_FOR_PATH, Driver
from idkmesh.domain.codes import Rejection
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

_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl")


class CommandDriver(GatewayDriver):
    """A connection that runs any local program as the agent."""

    command: Annotated[tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...], Field(min_length=1)]
    secret_env: EnvName | None = Field(
        default=None, description="The variable in which the program gets `secret`."
    )

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        if self.secret_env and not self.secret:
            raise ValueError("`secret_env` needs a `secret` to put there. Add one.")
        if len(self.command) == 1 and re.search(r" --?\w[^/]*$", self.command[0]):
            raise ValueError('`command` is not a shell line. Give each word by itself: ["agent", "--flag"].')
        return super().profile(name, others)

    def programs(self) -> tuple[str, ...]:
        return () if "/" in self.command[0] else self.command[:1]

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        faults, program = await super().probe(host, others), self._arguments[0]
        in_the_checkout = "/" in program and not Path(program).is_absolute()
        if not in_the_checkout and not shutil.which(program):
            detail = (
                f"`{program}` is not a program on the service's PATH; install it, or give its whole path. "
                + RESTART_FOR_PATH
                if self.programs()
                else f"{program} is not a program that can be run; fix `command`"
            )
            faults.append(Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=detail))
        return faults

    async def program(self, setting: ProgramContext) -> Program:
        from idkmesh.execution.sandbox import paths_needed_by_program

        executable, *arguments = self._arguments
        # When the command is an interpreter, its script is made readable in the sandbox. Any other file among the
        # arguments stays hidden unless `read` names it.
        script = arguments[:1] if _INTERPRETER.fullmatch(Path(executable).name) else []
        script_paths = [Path(word) for word in script if word.startswith("/") and isfile(word)]  # noqa: PTH113
        program_paths = paths_needed_by_program(executable) if executable.startswith("/") else ()
        secret_env = (
            {self.secret_env: setting.secrets[self.secret]} if self.secret_env and self.secret else {}
        )
        if not (upstream := self.upstream(setting)):
            return Program(command=self._arguments, env=secret_env, read=(*program_paths, *script_paths))
        access = self.access(setting, upstream)
        url_variables, path, key_variable = _VARIABLES[upstream.protocols[0]]
        env = dict.fromkeys(url_variables, access.url + path)
        env |= {key_variable: access.token, "IDKMESH_MODEL": upstream.model or ""}
        return access.program(self._arguments, secret_env | env, (*program_paths, *script_paths))

    @property
    def _arguments(self) -> tuple[str, ...]:
        return tuple(str(Path.home() / word[2:]) if word.startswith("~/") else word for word in self.command)
