"""What the supervisor needs to hold one run's conversation with an ACP agent."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from idkmesh.connectors.acp.updates import UpdateLog

if TYPE_CHECKING:
    from idkmesh.connectors.local.program import ProgramContext
    from idkmesh.execution.channel import Link

CHECK_COMMAND = "Check that `command` has the option for that, such as `--acp`."
NEVER_SPOKE = f"The program exited without speaking the Agent Client Protocol. {CHECK_COMMAND}"


@dataclass(frozen=True, kw_only=True)
class AcpChannel:
    """The `Channel` of an ACP agent: the run's prompt, images and MCP servers, and the session to resume."""

    checkout: str
    instruction: str
    images: Mapping[Path, str] = field(default_factory=dict)
    """The media type of each attached image."""
    mcp_servers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    resume_id: str | None = None
    resume_prompt: str = ""
    forgets_images: bool = False
    takes_messages: bool = True

    @classmethod
    def of(
        cls, setting: ProgramContext, instruction: str, mcp_servers: Mapping[str, Mapping[str, Any]]
    ) -> AcpChannel:
        return cls(
            checkout=setting.checkout,
            instruction=instruction,
            images={file.path: file.media_type for file in setting.attachments if file.is_image},
            mcp_servers=mcp_servers,
            resume_id=setting.resume.id if setting.resume else None,
            resume_prompt=setting.resume.prompt if setting.resume else "",
        )

    async def converse(self, link: Link) -> int:
        # The SDK takes a second to import. In a thread, the import delays neither heartbeats nor the agent's start.
        importing = asyncio.create_task(
            asyncio.to_thread(import_module, "idkmesh.connectors.acp.conversation")
        )
        printing = asyncio.create_task(_log_until_exit(link))
        try:
            await asyncio.wait([importing, printing], return_when=asyncio.FIRST_COMPLETED)
            if printing.done():
                UpdateLog(link.log).error(NEVER_SPOKE)
                return 1
        finally:
            printing.cancel()
        await asyncio.wait([printing])
        code: int = await importing.result().converse(self, link)
        return code


async def _log_until_exit(link: Link) -> None:
    async for line in link.lines():
        link.log(line)
