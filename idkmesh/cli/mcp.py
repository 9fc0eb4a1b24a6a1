"""`idkmesh mcp`."""

from pathlib import Path
from typing import Annotated

import typer


def mcp(
    repository: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The repository to work in. Default: the current one.")
    ] = None,
) -> None:
    """Serve MCP on standard input and output, so that an editor or agent can delegate."""
    from idkmesh.cli.mcp_server import server_for
    from idkmesh.service.delegations.for_agents import AgentClient

    server_for(AgentClient((repository or Path.cwd()).absolute())).run()
