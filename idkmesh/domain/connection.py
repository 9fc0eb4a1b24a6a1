"""The inputs of admission (connections, load and budgets) and its result."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from idkmesh.domain.codes import Duty, Rejection, Risk, Tier
from idkmesh.domain.model import Digest, Model
from idkmesh.domain.route import CandidateType
from idkmesh.domain.text import dollars

BATCH_BUDGET = "--budget"
# The token counts of a typical run, used to compare a metered price with a flat one when ranking connections.
# Nothing is billed by them.
TYPICAL_INPUT_TOKENS, TYPICAL_OUTPUT_TOKENS = 200_000, 10_000


class Kind(StrEnum):
    """What a connection leads to: a coding agent, a model API or a forge."""

    AGENT = "agent"
    MODEL = "model"
    SOURCE = "source"


class Billing(StrEnum):
    """How a connection is paid for."""

    FREE = "free"
    SUBSCRIPTION = "subscription"
    PER_RUN = "per_run"
    METERED = "metered"
    UNPRICED = "unpriced"

    @property
    def is_paid(self) -> bool:
        return self not in (Billing.FREE, Billing.SUBSCRIPTION)


class Families(Model):
    """The provider, model and agent families that a connection belongs to.

    Connections that share a family tend to make the same mistakes.
    """

    provider: str
    model: str
    agent: str
    execution: Literal["local", "remote", "hosted"]


class ConnectionProfile(Model):
    """The capabilities, limits and cost of a connection, as admission compares them with a task."""

    name: str
    driver: str
    revision: Digest
    kind: Kind
    families: Families
    enabled: bool = True
    duties: tuple[Duty, ...] = (Duty.CHANGE,)
    tiers: tuple[Tier, ...] = (Tier.T1, Tier.T2, Tier.T3)
    max_risk: Risk = Risk.MEDIUM
    max_concurrency: int = 2
    task_classes: tuple[str, ...] | None = None
    tools: tuple[str, ...] = ()
    candidate_types: tuple[CandidateType, ...] = ("artifact_bundle",)
    repositories: tuple[str, ...] | None = None
    external: bool = False
    billing: Billing = Billing.FREE
    cost_usd_per_run: float = 0
    max_runs_per_day: int | None = None
    paid_fallback: bool = False


class Fault(Model):
    """One reason why a connection cannot take a task. `detail` says what is wrong and how to fix it."""

    code: Rejection
    detail: str
    outage: bool = Field(default=False, description="A server is down, and may come back without help.")

    @property
    def is_temporary(self) -> bool:
        """Whether the connection is only full or down, so that a task should queue for it.

        Any other fault rules the connection out.
        """
        return self.outage or self.code is Rejection.CAPACITY_UNAVAILABLE


class Price(Model):
    """What a paid connection costs. For a metered one, `usd_per_run` is an estimate from its rates."""

    usd_per_run: float
    input_usd_per_million: float | None = None
    output_usd_per_million: float | None = None

    @classmethod
    def metered(cls, input_rate: float, output_rate: float) -> "Price":
        estimate = (input_rate * TYPICAL_INPUT_TOKENS + output_rate * TYPICAL_OUTPUT_TOKENS) / 1e6
        return cls(
            usd_per_run=round(estimate, 9),
            input_usd_per_million=input_rate,
            output_usd_per_million=output_rate,
        )

    def __str__(self) -> str:
        if self.input_usd_per_million is None or self.output_usd_per_million is None:
            return f"{dollars(self.usd_per_run)} a run"
        rates = f"{dollars(self.input_usd_per_million)} in, {dollars(self.output_usd_per_million)} out"
        return f"about {dollars(self.usd_per_run)} a run ({rates} per million tokens)"


class Load(Model):
    """A connection's current use and recent record, as counted in the ledger."""

    # Slots in use.
    held: int = 0
    # How many of those slots test writers hold.
    held_by_writers: int = 0
    # Delegations that are earlier in the connection's queue.
    ahead: int = 0
    runs_today: int = 0
    # Recent runs that either succeeded or failed because of the agent. Runs that hit an outage are left out.
    judged: int = 0
    # How many of the judged runs failed.
    blamed: int = 0
    degraded: bool = False


class Budget(Model):
    """The money spent and reserved under one cap: a day's or a batch's."""

    limit: str = "spend_usd_max_per_day"
    cap: float
    spent: float = 0
    reserved: float = 0
    highest_task_cost: float = Field(
        default=0, description="In a batch, the highest cost of any one task so far."
    )


class Rejected(Model):
    """A connection that admission did not accept, with every reason."""

    connection: str
    reasons: tuple[Rejection, ...]
    details: tuple[str, ...]
    temporary: bool = Field(default=False, description="The connection is only full, or its server is down.")

    @property
    def is_temporary(self) -> bool:
        """Whether the connection is only full or down.

        Older records lack `temporary`, so check the reason too.
        """
        return self.temporary or self.reasons == (Rejection.CAPACITY_UNAVAILABLE,)


class RouteSet(Model):
    """The agent and the independent reviewer chosen for a task that requires a review."""

    primary: str
    reviewer: str | None


class Admission(Model):
    """The result of admission: the selected connection, or what the delegation waits for."""

    selected: str | None = None
    eligible: tuple[str, ...] = ()
    rejected: tuple[Rejected, ...] = ()
    waiting_for: tuple[str, ...] = Field(
        default=(), description="Names of connections, or of a hold's queue."
    )
    hold: str | None = Field(default=None, description="Why the task waits even if a connection is free.")
    route_set: RouteSet | None = None
    prices: dict[str, Price] = Field(
        default={}, description="The price of each paid connection that was ranked."
    )

    def priced(self, name: str) -> str:
        """The connection's name, with its price if it has one."""
        return f"{name}, {self.prices[name]}" if name in self.prices else name


class Reservation(Model):
    """A slot and a spending allowance, held from admission until the run is known to have ended."""

    connection: ConnectionProfile
    allowance_usd: float
