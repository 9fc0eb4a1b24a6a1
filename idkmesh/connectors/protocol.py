"""The interfaces that drivers implement. Third parties register a `Driver` under `idkmesh.drivers` entry points."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol, runtime_checkable

from pydantic import Field

from idkmesh.domain.codes import Duty, Risk, Tier
from idkmesh.domain.connection import Billing, ConnectionProfile, Families, Fault, Kind, Price
from idkmesh.domain.hosted import web_address
from idkmesh.domain.model import Dollars, Model, Name, SecretReference
from idkmesh.util.files import expanded

if TYPE_CHECKING:
    from idkmesh.domain.conversation import AgentMessage
    from idkmesh.domain.jobs import Dispatch, ReviewJob
    from idkmesh.domain.observation import FindResult, Found, Observation, Remains
    from idkmesh.domain.review import Review
    from idkmesh.execution.host import Host


RESTART_FOR_PATH = "If your PATH has it by now, run `idkmesh down`, then `idkmesh up`"
TRUST_PROBE_SECONDS = 60


class Driver(Model):
    """One `[connections.NAME]` table of config.toml. A subclass adds its own keys and implements the methods.

    Reading the configuration imports every driver that it names, so heavy imports belong inside methods.
    """

    driver: str
    enabled: bool = True
    secret: SecretReference | None = None

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        """Describe the connection to routing and admission.

        Raises ValueError, with the remedy, if this table is invalid or conflicts with another connection.
        """
        raise NotImplementedError

    def secrets(self, others: Mapping[str, Driver]) -> tuple[str, ...]:
        """References to every secret that the connection needs."""
        return (self.secret,) if self.secret else ()

    @property
    def secret_runs_a_command(self) -> bool:
        return (self.secret or "").startswith("cmd:")

    def programs(self) -> tuple[str, ...]:
        """The names of the programs that the connection needs on the service's PATH."""
        return ()

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        """The faults that prevent use of the connection now. The caller has checked that its secrets resolve."""
        raise NotImplementedError

    def trust_probe_seconds(self, others: Mapping[str, Driver]) -> float:
        """How long admission may reuse a probe that found no fault."""
        return TRUST_PROBE_SECONDS

    async def ping(self, others: Mapping[str, Driver], *, with_key: bool) -> list[Fault]:
        """A cheap outage check for listings, which runs no command and sends nothing outside the private network."""
        return []

    def metered_price(self, others: Mapping[str, Driver]) -> Price | None:
        """The price of a connection that is billed by the token. The lookup can be slow, so the profile omits it."""
        return None

    def notices(self, root: Path) -> list[str]:
        """What to tell a user who starts a task in the repository at `root`, such as files that will not be loaded."""
        return []

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        """A line for `connections probe`, such as the model's identity."""
        return ""


class Agent(Protocol):
    """Starts, follows and stops the external work of a run, whether the agent is local or hosted.

    Any method may be called again, also by another process. An `IdkmeshError` is a definite answer. Any other
    exception means that the outcome is unknown.
    """

    async def start(self, dispatch: Dispatch) -> Found:
        """Start the work, at most once for this dispatch. An `IdkmeshError` means that nothing started."""

    async def find(self, dispatch: Dispatch) -> FindResult:
        """Look for the work. `Absent` promises that no delayed or running `start` call will start anything."""

    async def observe(self, dispatch: Dispatch) -> Observation:
        """Wait about a second for the work to end, then report its state. Also renews the worker's lease."""

    async def cancel(self, dispatch: Dispatch) -> bool:
        """Stop the work. True only with proof that it is not running and will not start."""

    async def collect(self, dispatch: Dispatch) -> Remains:
        """Return the files, logs and usage of work that has ended. Every call returns the same answer."""


@runtime_checkable
class Answerable(Protocol):
    """An agent whose work can pause for a person's answer, which `observe` reports as `Paused`."""

    async def answer(self, dispatch: Dispatch, occasion: str, text: str) -> None:
        """Send the answer at most once, and only if the work still waits on the question that `occasion` identifies."""


@runtime_checkable
class Tellable(Protocol):
    """An agent that may be able to take a person's message while it works."""

    async def tell(self, dispatch: Dispatch, message: AgentMessage) -> bool:
        """Pass the message on at most once, however often this is called. False if this run takes no messages.

        The message counts as delivered only when `Running.delivered` or `Remains.delivered` lists its number.
        """


def _normalized_repository(repository: str) -> str:
    """Normalise a folder or URL from `repositories` to the form of `Source.repository`, so they can be compared."""
    if "://" in repository:
        return web_address(repository)
    return str(expanded(repository).resolve())


class AgentDriver(Driver):
    """The keys that every agent connection takes."""

    duties: Annotated[tuple[Duty, ...], Field(min_length=1)] | None = None
    tiers: Annotated[tuple[Tier, ...], Field(min_length=1)] = (Tier.T1, Tier.T2, Tier.T3)
    max_risk: Risk = Risk.MEDIUM
    max_concurrency: Annotated[int, Field(ge=1, strict=True)] = 2
    task_classes: tuple[str, ...] | None = None
    tools: tuple[str, ...] = ()
    repositories: tuple[str, ...] | None = None
    family: Name | None = None
    external: bool = False
    cost_usd_per_run: Dollars = 0
    max_runs_per_day: Annotated[int, Field(ge=1)] | None = None

    def agent(self, host: Host, others: Mapping[str, Driver]) -> Agent:
        raise NotImplementedError

    def default_duties(self) -> tuple[Duty, ...]:
        """The duties of a connection that does not set `duties`."""
        return (Duty.CHANGE,)

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        family = self.family or name
        return ConnectionProfile(
            name=name,
            driver=self.driver,
            revision=self.fingerprint(),
            kind=Kind.AGENT,
            families=Families(provider=family, model=family, agent=family, execution="local"),
            enabled=self.enabled,
            duties=self.duties or self.default_duties(),
            tiers=self.tiers,
            max_risk=self.max_risk,
            max_concurrency=self.max_concurrency,
            task_classes=self.task_classes,
            tools=self.tools,
            repositories=self.repositories and tuple(map(_normalized_repository, self.repositories)),
            external=self.external,
            billing=Billing.PER_RUN if self.cost_usd_per_run else Billing.FREE,
            cost_usd_per_run=self.cost_usd_per_run,
            max_runs_per_day=self.max_runs_per_day,
        )


class ModelDriver(Driver):
    """A model connection. It is not an agent, but it can review a candidate."""

    async def review(self, host: Host, job: ReviewJob) -> Review:
        raise NotImplementedError
