"""The `acp` driver: any program that speaks the Agent Client Protocol."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator

from idkmesh.connectors.acp.channel import AcpChannel
from idkmesh.connectors.command import CommandDriver
from idkmesh.connectors.local.program import Program, ProgramContext
from idkmesh.connectors.presets.own_setup import OwnSetupDriver
from idkmesh.connectors.presets.transcribed import TranscribedDriver
from idkmesh.domain.codes import Duty

_MODEL_VARIABLES = ("OPENAI_MODEL", "ANTHROPIC_MODEL", "GEMINI_MODEL")
# Where well-known agents keep their sessions.
_SESSIONS = (
    "~/.claude/projects",
    "~/.codex/sessions",
    "~/.copilot/session-state",
    "~/.gemini/tmp",
    "~/.local/share/opencode",
    "~/.qwen/projects",
)


def _below_home(path: str) -> str:
    parts = path.rstrip("/").split("/")
    if parts[0] != "~" or len(parts) < 2 or {"", ".", ".."} & set(parts):
        raise ValueError('write a path below the agent\'s home, such as "~/.agent/sessions"')
    return "/".join(parts)


class AcpDriver(OwnSetupDriver, TranscribedDriver, CommandDriver):
    """A connection that runs any ACP agent, in the sandbox and behind the gateway."""

    sessions: tuple[Annotated[str, AfterValidator(_below_home)], ...] = _SESSIONS

    def default_duties(self) -> tuple[Duty, ...]:
        return tuple(Duty)

    def session_paths(self) -> tuple[str, ...]:
        return self.sessions

    async def program(self, setting: ProgramContext) -> Program:
        channel = AcpChannel.of(setting, await self.full_instruction(setting), self.resolved_servers(setting))
        program = await super().program(setting)
        model = program.env.get("IDKMESH_MODEL")
        names = {name: model for name in _MODEL_VARIABLES if model and name not in self.env}
        return replace(
            program, env={**names, **program.env}, read=(*program.read, *self.server_paths()), channel=channel
        )
