"""The settings from which a project's checkout is prepared, and the explanation of a failed setup or build."""

import secrets
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Literal

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import digest_of
from idkmesh.execution.proxy.indexes import Index
from idkmesh.execution.proxy.own_ports import OwnPorts
from idkmesh.execution.sandbox import Exit, Limits, Network, Sandbox, Service
from idkmesh.execution.workspaces.granted import read_granted

Step = Literal["setup", "build"]


@dataclass(frozen=True)
class Recipe:
    """How to set up, build and confine a checkout of one project."""

    setup: str | None = None
    """A shell line that installs dependencies. Its result is reused."""
    setup_inputs: tuple[str, ...] = ()
    """Gitignore-style patterns for the files that setup reads. If there are none, every file is an input."""
    build: str | None = None
    """A shell line that runs offline on every tree."""
    env: Mapping[str, str] = field(default_factory=dict)
    timeout_seconds: float = 1800
    network: Network | None = None
    """The network that setup gets. The build gets none."""
    limits: Limits = field(default_factory=Limits)
    hide: tuple[Path, ...] = ()
    read: tuple[Path, ...] = ()
    project_commands: tuple[str, ...] = ()
    """The setup, build and check commands. The host programs that they run are visible in every sandbox launch."""
    services: tuple[Service, ...] = ()
    indexes: tuple[Index, ...] = ()
    withheld: tuple[Index, ...] = ()
    """The operator's indexes that this repository may not use."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """The source of each granted file, keyed by its path in the checkout. The files are placed after setup."""
    host_ports: tuple[int, ...] = ()
    own_ports: OwnPorts = field(default_factory=OwnPorts)

    def setup_key(self, sandbox: Sandbox) -> list[object]:
        """Everything that setup's result depends on, apart from the repository's files."""
        indexes = [[each.kind, each.url, each.default, each.scopes] for each in self.indexes]
        own = [self.setup, sorted(self.env.items()), self.setup_inputs, self.network is None]
        return [*own, indexes, sandbox.fingerprint([self.setup or ""])]

    def check_key(self, sandbox: Sandbox) -> list[object]:
        """Everything that a check's result depends on, apart from the repository's files and the check's command."""
        services = sorted(map(astuple, self.services))
        lines = [
            self.build or "",
            *(line for each in self.services for line in (each.run, each.ready)),
        ]
        files = {path: digest_of(content) for path, content in read_granted(self.files).items()}
        # The state of a server on the host is unknown, so a random key prevents reuse of the result.
        once = secrets.token_hex(8) if self.host_ports else None
        own = [self.build, services, files, once, astuple(self.limits), list(map(str, self.read))]
        return [*self.setup_key(sandbox), *own, sandbox.fingerprint(lines)]

    def granted(self) -> tuple[str, ...]:
        """Describe the granted files and ports, for the evidence."""
        files = (f"the file {path}" for path in self.files)
        return (*files, *(f"port {port} of the host" for port in self.host_ports))


class SetupFailed(IdkmeshError):
    """The `setup` or `build` command failed."""

    def __init__(
        self, message: str, *, step: Step, output: str, commit: str, outages: frozenset[str] = frozenset()
    ) -> None:
        super().__init__(message, FailureCode.SANDBOX_FAILURE)
        self.step = step
        self.outages = outages
        self.output = output
        """The end of what the step printed."""
        self.commit = commit
        """The commit that the step ran on. If that is not the base, the candidate may have caused the failure."""


def explain(step: Step, ended: Exit, recipe: Recipe) -> str:
    """Why a step failed, with each setting that would fix it."""
    if ended.stopped_by:
        where = (
            "`setup_timeout` under [limits] in idkmesh.toml"
            if ended.stopped_by == "timeout"
            else f"`{ended.stopped_by}` under [ceilings] in config.toml, and any under [limits] in idkmesh.toml"
        )
        return f"`{step}` was stopped at its {ended.stopped_by} limit. Raise {where}."
    failed = f"`{step}` exited with code {ended.code}."
    fix = "Fix it in idkmesh.toml, and try it with `idkmesh check`."
    if step == "build":
        return f"{failed} {fix}"
    if recipe.network is None:
        return f'{failed} {fix} It had no network: config.toml has `network = "none"` under [ceilings].'
    asked = ended.hosts | ended.refused_hosts
    wanted = [index for index in recipe.withheld if index.origin.host in asked]
    refused = f"The proxy refused {', '.join(sorted(ended.refused_hosts))}." if ended.refused_hosts else ""
    causes = [
        f"This repository may not use the index `{index.name}`. The operator can add it to "
        f"indexes.{index.name}.repositories in config.toml."
        for index in wanted
    ]
    # Drop the proxy's advice to allow a withheld index's host, since the host would be allowed without its
    # credential.
    causes += [
        note[0].upper() + note[1:] if note.startswith("the ") else note
        for note in ended.notes
        if not any(index.origin.authority(with_port=True) in note for index in wanted)
    ]
    if not causes and recipe.withheld:
        names = " or ".join(f"`{index.name}`" for index in recipe.withheld)
        fix += f" If it needs the index {names}, the operator can add this repository to its `repositories`."
    return " ".join(filter(None, [failed, refused, *(causes or [fix])]))
