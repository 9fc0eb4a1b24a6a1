"""The `Sandbox` protocol, with the types that describe a command and its result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.proxy.indexes import Index
from idkmesh.execution.proxy.own_ports import OwnPorts

MIB = 1024**2
GIB = 1024**3

WritableFolder = Literal["checkout", "home", "exchange"]
StopReason = Literal["timeout", "memory", "processes", "disk"]


@dataclass(frozen=True)
class Limits:
    """The most memory, processes, disk and output that one command may use."""

    memory_bytes: int = 8 * GIB
    processes: int = 2048
    disk_bytes: int = 20 * GIB
    """How much the checkout, home, temporary and exchange folders may grow in total."""
    output_bytes: int = 16 * MIB


@dataclass(frozen=True)
class Network:
    """Permission to reach public hosts through idkmesh's proxy."""

    allow_hosts: tuple[str, ...] = ()
    """Private hosts that the operator listed."""
    only_hosts: frozenset[str] | None = None
    """If set, the command can reach only these hosts."""
    inspects_tls: bool = False
    """Whether the proxy terminates TLS for the indexes and `only_hosts`, so that it sees their errors."""


@dataclass(frozen=True)
class Service:
    """A server, such as a database, that runs in the sandbox beside the command."""

    name: str
    run: str
    ready: str
    timeout_seconds: float = 60
    ports: Sequence[int] = ()
    """The TCP ports that the service listens on. Used only by backends that share the host's loopback."""


@dataclass(frozen=True)
class Streams:
    """A descriptor that a command reads as standard input, and a function that receives its standard output."""

    stdin: int
    receive: Callable[[bytes], None]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One command to run in a sandbox, with everything that it may see and reach."""

    command: Sequence[str]
    checkout: Path
    """The command's working directory, which is writable."""
    home: Path
    """The command's `HOME`, which is writable."""
    log: Path
    """Standard output and error, appended as they arrive."""
    timeout_seconds: float
    stdin: Path | None = None
    streams: Streams | None = None
    """If set, it replaces `stdin`, and the log gets only standard error."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Added to `PATH`, `HOME` and the like. Values may be secret, so they never go on a command line."""
    exchange: Path | None = None
    """A writable folder outside the checkout: for reports, the instruction, an agent's question."""
    read: Sequence[Path] = ()
    """More host paths that the command may read, at the same location. They are visible even in a hidden folder."""
    project_commands: Sequence[str] = ()
    """The project's setup, build and check commands.

    The host programs that they use are made visible, so that an agent can run these commands too.
    """
    hide: Sequence[Path] = ()
    """Host paths that the command must not see, even if they are in a toolchain, in a `read` folder or on `PATH`."""
    network: Network | None = None
    indexes: Sequence[Index] = ()
    """The package indexes that package managers are configured to use.

    If `network` is set, the proxy allows these indexes and adds their credentials.
    """
    withheld: Sequence[Index] = ()
    """Package indexes that only other repositories may use. The proxy adds no credential to requests for them."""
    services: Sequence[Service] = ()
    """Servers to start first. The command and its time limit start once all of them are ready."""
    host_ports: Sequence[int] = ()
    """Loopback ports of the host that the command can reach, under the same port numbers."""
    own_ports: OwnPorts = field(default_factory=OwnPorts)
    forwards: Mapping[int, Path] = field(default_factory=dict)
    """Maps a loopback port in the sandbox to the host's unix socket that its connections are forwarded to."""
    redact: Sequence[str] = field(default=(), repr=False)
    """Secret values that are replaced in the log."""
    limits: Limits = Limits()


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int | None
    """None when a limit stopped the command; 128 + N when signal N did."""
    stopped_by: StopReason | None
    seconds: float
    hosts: frozenset[str] = frozenset()
    """The hosts that the command reached through the proxy."""
    refused_hosts: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    """Refused hosts, rejected credentials and hidden programs, each with its remedy."""
    outages: frozenset[str] = frozenset()
    """Package indexes that the proxy saw fail and not recover, each with how it failed."""
    had_working_server: bool = False
    """Whether the command reached some server that did not fail."""


def start_failure(cause: str) -> IdkmeshError:
    return IdkmeshError(f"The sandbox could not start: {cause}", FailureCode.SANDBOX_FAILURE)


class Sandbox(Protocol):
    """Runs commands in isolation. Each backend implements this."""

    @property
    def name(self) -> str: ...

    @property
    def fixed_paths(self) -> bool:
        """False when folders appear to the command at their host paths."""
        ...

    def inside(self, place: WritableFolder, host_path: Path) -> str:
        """The path at which the command sees the host folder `host_path`."""
        ...

    def fingerprint(self, lines: Iterable[str]) -> str:
        """A hash for cache keys.

        It changes with the backend, the package index settings, and the versions of common toolchains and of the
        programs in the shell commands `lines`.
        """
        ...

    async def run(self, launch: Launch) -> Exit:
        """Run the command. No process of the launch is left on return, or when the task is cancelled.

        Raises `IdkmeshError` (`sandbox_failure`) when the sandbox or a service could not start. A missing
        program is the command's failure: exit code 127 and a line in the log.
        """
        ...
