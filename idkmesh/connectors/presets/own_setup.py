"""The operator's own instructions, skills and MCP servers, which presets and the `acp` driver pass to their agent."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from idkmesh.connectors.gateway.driver import GatewayDriver
from idkmesh.connectors.local.command_line import missing_program
from idkmesh.connectors.local.program import ProgramContext
from idkmesh.connectors.presets.mcp_servers import McpServer, ServerName
from idkmesh.connectors.presets.repo_instructions import personal_instructions, repo_instructions
from idkmesh.connectors.presets.skills import checked_skills, copy_skills
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.connection import ConnectionProfile, Fault
from idkmesh.util.files import expanded

if TYPE_CHECKING:
    from idkmesh.execution.host import Host

_LISTED_SKILLS = "\n# Skills\n\nIf one of these fits the task, read it and follow it:\n\n"


class OwnSetupDriver(GatewayDriver):
    """A local driver that takes the keys `instructions`, `skills` and `mcp_servers`."""

    instructions: str | None = None
    skills: str | None = None
    mcp_servers: dict[ServerName, McpServer] = {}

    @property
    def _mcp_secrets(self) -> tuple[str, ...]:
        return tuple(reference for server in self.mcp_servers.values() for reference in server.references)

    def secrets(self, others: Mapping[str, Driver]) -> tuple[str, ...]:
        return (*super().secrets(others), *self._mcp_secrets)

    def exposed(self, resolved: Mapping[str, str]) -> list[str]:
        return [*super().exposed(resolved), *(resolved[reference] for reference in self._mcp_secrets)]

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        for server_name, server in self.mcp_servers.items():
            try:
                server.check(has_network=self.network == "public")
            except ValueError as error:
                raise ValueError(f"mcp_servers.{server_name}: {error}") from None
        return super().profile(name, others)

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        if self.instructions:
            personal_instructions(self.instructions)
        if self.skills:
            await asyncio.to_thread(checked_skills, expanded(self.skills))
        commands = (server.command for server in self.mcp_servers.values() if server.command)
        return await super().probe(host, others) + [f for each in commands for f in missing_program(each)]

    def resolved_servers(self, setting: ProgramContext) -> dict[str, dict[str, Any]]:
        return {name: server.resolved(setting.secrets) for name, server in self.mcp_servers.items()}

    def server_paths(self) -> tuple[Path, ...]:
        return tuple(path for server in self.mcp_servers.values() for path in server.paths())

    async def full_instruction(
        self, setting: ProgramContext, reads: Collection[str] = (), skills_at: str | None = None
    ) -> str:
        """Copy the skills, and write the instruction with all that the program would not find by itself.

        `skills_at` is where the program looks for skills, below its settings folder. Without it, they are listed.
        """
        instruction = await repo_instructions(setting, reads, self.instructions)
        if self.skills:
            place = f"agent/{skills_at or 'skills'}"
            names = await asyncio.to_thread(
                copy_skills, expanded(self.skills), setting.folder.exchange / place
            )
            inside = PurePosixPath(setting.instruction_file).parent / place
            if not skills_at:
                instruction += _LISTED_SKILLS + "".join(f"- {inside / name}/SKILL.md\n" for name in names)
        (setting.folder.exchange / "instruction.md").write_text(instruction, encoding="utf-8")
        return instruction
