"""Connections as admission sees them, and its answer."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from idkmesh.domain.codes import Duty, Rejection, Risk, Tier
from idkmesh.domain.model import Digest, Model
from idkmesh.domain.route import CandidateType
from idkmesh.domain.text import dollars

BATCH_BUDGET = "--budget"
# The size of run at which a metered price is compared with a flat one. It ranks connections, and bills nothing.
TYPICAL_INPUT_TOKENS, TYPICAL_OUTPUT_TOKENS = 200_000, 10_000


class Kind(StrEnum):
    AGENT = "agent"
    MODEL = "model"
    SOURCE = "source"


class Billing(StrEnum):
    FREE = "free"
    SUBSCRIPTION = "subscription"
    PER_RUN = "per_run"
    METERED = "metered"
    UNPRICED = "unpriced"

    @property
    def is_paid(self) -> bool:
        return self not in (Billing.FREE, Billing.SUBSCRIPTION)


class Families(Model):
    """Two connections that share a family are likely to share their mistakes."""

    provider: str
    model: str
    agent: str
    execution: Literal["local", "remote", "hosted"]


class ConnectionProfile(Model):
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
    """A failed gate; `detail` says what is wrong and how to fix it."""

    code: Rejection
    detail: str
    outage: bool = Field(default=False, description="A server is down, and may come back without help.")

    @property
    def is_temporary(self) -> bool:
        """A task queues for a connection whose faults are all temporary. Any other fault blocks it."""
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
    """What the ledger knows of a connection at one instant."""

    held: int = 0
    ahead: int = 0
    runs_today: int = 0
    judged: int = 0
    blamed: int = 0
    degraded: bool = False


class Budget(Model):
    """The spend under one cap: a day's, or a batch's."""

    limit: str = "spend_usd_max_per_day"
    cap: float
    spent: float = 0
    reserved: float = 0
    dearest: float = Field(default=0, description="In a batch: the most that one task has cost.")


class Rejected(Model):
    connection: str
    reasons: tuple[Rejection, ...]
    details: tuple[str, ...]
    temporary: bool = Field(default=False, description="It only lacks room, or its server is down.")

    @property
    def is_temporary(self) -> bool:
        """Also right for a record that was stored without `temporary`."""
        return self.temporary or self.reasons == (Rejection.CAPACITY_UNAVAILABLE,)


class RouteSet(Model):
    """Who takes part in peak-tier work, beside the verifier and the person."""

    primary: str
    reviewer: str | None


class Admission(Model):
    selected: str | None = None
    eligible: tuple[str, ...] = ()
    rejected: tuple[Rejected, ...] = ()
    waiting_for: tuple[str, ...] = Field(default=(), description="Connections, or the queue of a hold.")
    hold: str | None = Field(default=None, description="Why it waits although a connection may have room.")
    route_set: RouteSet | None = None
    prices: dict[str, Price] = Field(default={}, description="Of the paid connections that were ranked.")

    def priced(self, name: str) -> str:
        """The connection's name, with its price if it has one."""
        return f"{name}, {self.prices[name]}" if name in self.prices else name


class Reservation(Model):
    """A slot and an allowance, held from admission until the run is proven over."""

    connection: ConnectionProfile
    allowance_usd: float
