"""How a local driver describes its agent program to the code that runs it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from idkmesh.connectors.protocol import AgentDriver, Driver
from idkmesh.domain.model import EnvName
from idkmesh.domain.observation import Ending, Usage
from idkmesh.domain.operator import SandboxKind
from idkmesh.util.files import expanded

if TYPE_CHECKING:
    from idkmesh.domain.jobs import Dispatch
    from idkmesh.execution.channel import Channel
    from idkmesh.execution.host import Host
    from idkmesh.execution.run_folder import RunFolder
    from idkmesh.execution.supervisor import Sidecar


@dataclass(frozen=True)
class AttachedFile:
    """An attachment on disk. The sandbox shows it at the same path, read-only."""

    path: Path
    media_type: str
    is_image: bool


@dataclass(frozen=True)
class Resume:
    """A conversation whose session files are in place, and the prompt that continues the conversation."""

    id: str
    prompt: str


@dataclass(frozen=True, kw_only=True)
class ProgramContext:
    """What a driver needs to build its `Program` for one run.

    `instruction_file`, `home` and `checkout` are paths inside the sandbox. `secrets` maps each reference to its value.
    """

    host: Host
    others: Mapping[str, Driver]
    dispatch: Dispatch
    folder: RunFolder
    secrets: Mapping[str, str] = field(repr=False)
    instruction: str
    instruction_file: str
    home: str
    checkout: str = ""
    attachments: tuple[AttachedFile, ...] = ()
    resume: Resume | None = None


@dataclass(frozen=True, kw_only=True)
class Program:
    """The command that runs as the agent, with its extra environment and readable paths."""

    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    read: tuple[Path, ...] = ()
    forwards: Mapping[int, Path] = field(default_factory=dict)
    """Maps a loopback port in the sandbox to a Unix socket on the host."""
    sidecar: Sidecar | None = None
    channel: Channel | None = None
    """Speaks to the program on its standard input and output. Without one, standard input is the instruction."""
    afresh: tuple[tuple[str, ...], Channel] | None = None
    """The command and channel to run next if `channel` cannot resume its conversation."""


class ProgramDriver(AgentDriver):
    """The keys and methods of a local driver that `LocalAgent` uses. Subclass `LocalDriver`, not this class."""

    read: tuple[str, ...] = ()
    env: dict[EnvName, str] = {}
    network: Literal["none", "public"] = "none"
    sandbox: SandboxKind | None = None

    async def program(self, setting: ProgramContext) -> Program:
        raise NotImplementedError

    def exposed(self, resolved: Mapping[str, str]) -> list[str]:
        """The secret values that the program is given. A model's key is not among them, since the gateway holds it."""
        return [resolved[self.secret]] if self.secret else []

    def closing_words(self, folder: RunFolder) -> str:
        """The agent's last message in its log. It is used when the agent left `$IDKMESH_SUMMARY` empty."""
        return ""

    def session_paths(self) -> tuple[str, ...]:
        """Where the program keeps its conversation: below the exchange folder or, after "~/", below its home."""
        return ()

    def usage(self, folder: RunFolder) -> Usage:
        return Usage()

    def ending(self, folder: RunFolder, by_exit: Ending) -> Ending:
        """Refine how the run ended. `by_exit` is the result that follows from the exit status alone."""
        return by_exit

    @property
    def readable(self) -> tuple[Path, ...]:
        return tuple(expanded(path) for path in self.read)
