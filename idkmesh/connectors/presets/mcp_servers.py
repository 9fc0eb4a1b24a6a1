"""The MCP servers that the operator gives a connection, and how each agent program is told of them."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from idkmesh.connectors.local.command_line import CommandLine, paths_to_run, refuse_shell_line, with_home
from idkmesh.connectors.models.drivers import BaseUrl, require_encryption
from idkmesh.domain.model import EnvName, Model, SecretReference

ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$")]
McpFormat = Literal["claude-code", "codex", "copilot-cli"]


class McpServer(Model):
    """One `[connections.NAME.mcp_servers.SERVER]` table: a program to run in the sandbox, or a server's URL."""

    command: CommandLine | None = None
    env: dict[EnvName, str] = {}
    secrets: dict[EnvName, SecretReference] = {}
    """Variables of the program whose values are secrets."""
    url: BaseUrl | None = None
    secret: SecretReference | None = None
    """The bearer token for `url`."""

    def check(self, *, has_network: bool) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give it a `command` or a `url`, but not both.")
        if self.command:
            refuse_shell_line(self.command)
            if self.secret:
                raise ValueError('`secret` goes with a `url`. Write `secrets = { VARIABLE = "env:NAME" }`.')
        elif self.env or self.secrets:
            raise ValueError("`env` and `secrets` go with a `command`. A bearer token belongs in `secret`.")
        elif not has_network:
            raise ValueError('the agent cannot reach its `url`. Add `network = "public"` to the connection.')
        if self.url and self.secret:
            require_encryption(self.url)

    @property
    def references(self) -> tuple[str, ...]:
        return (*self.secrets.values(), *([self.secret] if self.secret else ()))

    def _arguments(self) -> tuple[str, ...]:
        """The command with its program's whole path, since the sandbox's PATH omits the user's programs."""
        program, *rest = with_home(self.command or ("",))
        return (program if "/" in program else shutil.which(program) or program, *rest)

    def paths(self) -> tuple[Path, ...]:
        return paths_to_run(self._arguments()) if self.command else ()

    def resolved(self, values: Mapping[str, str]) -> dict[str, Any]:
        """The server in the common format of `.mcp.json`, with the values of its secrets."""
        if self.url:
            headers = {"Authorization": f"Bearer {values[self.secret]}"} if self.secret else {}
            return {"type": "http", "url": self.url, "headers": headers}
        program, *arguments = self._arguments()
        env = self.env | {name: values[reference] for name, reference in self.secrets.items()}
        return {"type": "stdio", "command": program, "args": arguments, "env": env}


def in_format(name: McpFormat, servers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The table of a program's settings file that holds these resolved servers."""
    if name == "codex":
        renamed = {"headers": "http_headers"}
        return {
            "mcp_servers": {
                server: {renamed.get(key, key): value for key, value in keys.items() if key != "type"}
                for server, keys in servers.items()
            }
        }
    extra = {"tools": ["*"]} if name == "copilot-cli" else {}
    return {"mcpServers": {server: {**keys, **extra} for server, keys in servers.items()}}
