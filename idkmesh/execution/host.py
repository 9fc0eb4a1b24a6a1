"""A worker's access to its own machine: configuration, artifacts, a sandbox and checkouts.

The code for mirrors and checkouts is imported on first use, since a probe of a connection needs only the sandbox.
"""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from idkmesh.domain.operator import OperatorConfig, SandboxKind
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.work import Source
from idkmesh.execution.grants import RepositoryAccess, refuse_own_ports
from idkmesh.execution.proxy.own_ports import OwnPorts, port_in
from idkmesh.execution.sandbox import Limits, Network, Sandbox, Service, working_sandbox
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home
from idkmesh.util.files import expanded

if TYPE_CHECKING:
    from idkmesh.execution.git import Mirror
    from idkmesh.execution.workspaces import Recipe, Workspace, Workspaces
    from idkmesh.store.encryption import Cipher

SANDBOX_CACHE_SECONDS = 2

Speedups = Literal["auto", "off", "always"]


@dataclass(frozen=True)
class Host:
    """One machine's home and config.toml, and the sandbox, mirrors and checkouts that follow from them."""

    home: Home
    config: OperatorConfig
    speedups: Speedups = "auto"
    """Whether the verifier runs likely tests first, runs side by side and uses shards.

    `auto` does so for slow checks. Tests and benchmarks set the other values, to compare the verdicts.
    """
    _sandboxes: dict[SandboxKind, tuple[Sandbox, float]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts.of(self.home, self.config.cluster)

    @cached_property
    def cipher(self) -> Cipher:
        from idkmesh.store.encryption import Cipher  # A run's supervisor does not need this library.

        return Cipher(self.home, self.artifacts)

    async def sandbox(self, kind: SandboxKind | None = None) -> Sandbox:
        """A working sandbox.

        The result is cached briefly, because a run asks often and finding the host's toolchains takes as long as
        starting a command.
        """
        kind = kind or self.config.sandbox
        sandbox, found_at = self._sandboxes.get(kind, (None, 0.0))
        if not sandbox or time.monotonic() - found_at > SANDBOX_CACHE_SECONDS:
            sandbox = await working_sandbox(kind)
            self._sandboxes[kind] = sandbox, time.monotonic()
        return sandbox

    def mirror(self, source: Source) -> Mirror:
        from idkmesh.execution.git import Mirror

        return Mirror(self.home.mirror_folder(source.project))

    async def workspaces(self, source: Source, sandbox: SandboxKind | None = None) -> Workspaces:
        from idkmesh.execution.workspaces import Workspaces

        return Workspaces(self.mirror(source), await self.sandbox(sandbox))

    def public_network(self) -> Network | None:
        """Access to the public internet, or None if the operator's ceilings forbid that."""
        allowed = self.config.ceilings.network == "public"
        return Network(allow_hosts=self.config.grants.hosts) if allowed else None

    def network_of_setup(self, workspace: Workspace) -> Network | None:
        """Network access to only the hosts that the base's setup command contacted. None if it contacted no host."""
        network = self.public_network() if workspace.setup_hosts else None
        return replace(network, only_hosts=frozenset(workspace.setup_hosts)) if network else None

    def repository_access(self, source: Source) -> RepositoryAccess:
        allowed = RepositoryAccess.of(self.config, source)
        refuse_own_ports(allowed.ports, self._own_ports, "this repository's `ports` in config.toml")
        return allowed

    @property
    def _own_ports(self) -> OwnPorts:
        service, cluster = self.config.service, self.config.cluster
        addresses = (cluster.address or os.environ.get("TEMPORAL_ADDRESS"), cluster.ui) if cluster else ()
        ports = (*map(port_in, filter(None, (*addresses, service.web_url))), service.web_port)
        return OwnPorts(self.home.root / "service", tuple(filter(None, ports)))

    def recipe(self, source: Source, policy: ProjectPolicy) -> Recipe:
        """How to build and confine a checkout: the project's policy, capped by the operator's ceilings."""
        from idkmesh.execution.workspaces import Recipe

        ceilings, requested, allowed = self.config.ceilings, policy.limits, self.repository_access(source)
        for name, service in policy.services.items():
            refuse_own_ports(service.ports, self._own_ports, f"[services.{name}] in idkmesh.toml")
        return Recipe(
            setup=policy.setup,
            setup_inputs=policy.setup_inputs,
            build=policy.build,
            env=policy.env,
            timeout_seconds=requested.setup_timeout,
            network=self.public_network(),
            limits=Limits(
                memory_bytes=min(ceilings.memory, requested.memory or ceilings.memory),
                processes=min(ceilings.processes, requested.processes or ceilings.processes),
                disk_bytes=min(ceilings.disk, requested.disk or ceilings.disk),
                output_bytes=min(ceilings.output, requested.output or ceilings.output),
            ),
            hide=(self.home.root, Path(source.repository)),
            read=tuple(expanded(path) for path in self.config.grants.read),
            project_commands=tuple(
                filter(None, (policy.setup, policy.build, *(check.run for check in policy.checks.values())))
            ),
            services=tuple(
                Service(name, each.run, each.ready, float(each.timeout), each.ports)
                for name, each in sorted(policy.services.items())
            ),
            indexes=allowed.indexes,
            withheld=allowed.withheld,
            files=allowed.files,
            host_ports=allowed.ports,
            own_ports=self._own_ports,
        )
