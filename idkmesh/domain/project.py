"""idkmesh.toml: what a maintainer controls."""

from typing import Annotated, Literal

from pydantic import Field

from idkmesh.domain.checks import Check, PathPatterns
from idkmesh.domain.codes import Role
from idkmesh.domain.model import Bytes, Dollars, EnvName, Model, Name, Port, Seconds, ShellLine, SizeLimit
from idkmesh.domain.rules import RoutingRules

PROJECT_FILE = "idkmesh.toml"

Count = Annotated[int, Field(ge=1, le=1000, strict=True)]


class RunLimits(Model):
    """The `[limits]` table: limits on the time, attempts and resources of runs."""

    timeout: Seconds = 30 * 60
    lease: Annotated[Seconds, Field(ge=1)] = 60
    pickup: Seconds = 30 * 60
    progress: Seconds = 15 * 60
    checkpoint: Seconds = 30
    setup_timeout: Seconds = 30 * 60
    max_attempts: Count = 4
    max_attempts_per_tier: Count = 2
    max_runs: Count = 8
    # These four limits can only lower the operator's ceilings.
    memory: SizeLimit | None = None
    processes: Annotated[int, Field(ge=1)] | None = None
    disk: SizeLimit | None = None
    output: Bytes | None = None


_STORED_PROTECTED = (".github/workflows/**", f"/{PROJECT_FILE}")
_OTHER_FORGES_CI = (".gitea/workflows/**", ".forgejo/workflows/**", "/.gitlab-ci.yml", ".gitlab/ci/**")


class ChangePolicy(Model):
    """The `[policy]` table: what a change may cost and touch."""

    spend_usd_max: Dollars | None = None
    spend_usd_max_per_day: Dollars | None = None
    external_processing: bool = True
    add_dependencies: bool = Field(
        default=False, description="Whether agents may reach the hosts that setup reached."
    )
    acceptance: Literal["auto", "off"] = Field(
        default="auto", description="Whether a model writes acceptance tests for tasks that change behaviour."
    )
    protected: PathPatterns = _STORED_PROTECTED
    allowed: PathPatterns = ()
    known_failures: tuple[str, ...] = ()
    secrets_allowed_in: PathPatterns = ()
    max_changed_files: Annotated[int, Field(ge=1)] = 5000
    max_change_size: Bytes = 50 * 1024**2

    @property
    def protected_paths(self) -> tuple[str, ...]:
        """The paths that a change may not touch. By default, they include every forge's CI files.

        Those files are added here because a stored field's default must never change.
        """
        return self.protected + _OTHER_FORGES_CI * (self.protected == _STORED_PROTECTED)


class Service(Model):
    """A server, such as a database, that is started afresh for each agent run and each check."""

    run: ShellLine
    ready: ShellLine
    timeout: Seconds = 60
    ports: tuple[Port, ...] = Field(
        default=(), description="The service's ports, for a sandbox that has no network of its own."
    )


class ProjectPolicy(Model):
    """The whole of idkmesh.toml."""

    setup: ShellLine | None = None
    setup_inputs: tuple[str, ...] = ()
    build: ShellLine | None = None
    env: dict[EnvName, str] = {}
    services: Annotated[dict[Name, Service], Field(max_length=32)] = {}
    checks: dict[Name, Check] = {}
    limits: RunLimits = RunLimits()
    policy: ChangePolicy = ChangePolicy()
    routing: RoutingRules = RoutingRules()
    roles: dict[Role, tuple[str, ...]] = Field(
        default={}, description="Restricts each role to the listed keys and users."
    )
