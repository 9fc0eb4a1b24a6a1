"""The statistics on delegations that the CLI, the API and the Control Tower all show."""

from datetime import date, datetime
from typing import Annotated

from pydantic import Field

from idkmesh.domain.model import Model

Rate = Annotated[float | None, Field(description="From 0 to 1; null when there is nothing to count.")]


class Totals(Model):
    """Counts and costs over all delegations in the report."""

    delegations: int
    accepted: int
    merged: int
    not_accepted: int
    answered: int = 0
    open: int
    accepted_rate: Rate
    cost_usd: float
    cost_per_accepted_usd: float | None
    duplicates_prevented: int


class Queue(Model):
    """The open delegations of one tier, by what they wait for."""

    tier: str
    queued: int
    at_work: int
    needs_a_person: int


class Block(Model):
    """The delegations that are blocked for one reason."""

    reason: str
    delegations: int
    longest_seconds: float


class Yield(Model):
    """The success rates and cost of the ended runs of one connection or tier."""

    name: str
    runs: int
    verified: int
    verified_rate: Rate
    accepted: int
    accepted_rate: Rate
    cost_usd: float
    cost_per_accepted_usd: float | None


class ProofAcceptance(Model):
    """What people decided about the verified candidates that had one level of proof."""

    proof: str
    verified: int
    decided: int
    accepted: int
    accepted_rate: Rate


class Failures(Model):
    """The runs that failed for one cause, and what followed them."""

    cause: str
    runs: int
    retried: int
    escalated: int
    stopped: int


class WaitingOnPeople(Model):
    """How long delegations have waited for a person."""

    waiting_now: int
    longest_now_seconds: float | None
    answered: int
    median_seconds: float | None
    p90_seconds: float | None
    total_seconds: float


class ReviewCoverage(Model):
    """How many candidates that required an independent review got one."""

    required: int
    reviewed: int
    coverage_rate: Rate


class Disagreement(Model):
    """How often two judges of a candidate, such as the verifier and a person, disagreed."""

    between: str
    cases: int
    out_of: int
    rate: Rate


class Family(Model):
    """One model family's share of the runs and of the accepted changes."""

    family: str
    runs: int
    accepted: int
    share_of_accepted: Rate


class Day(Model):
    """The outcomes and cost of one day's delegations."""

    day: date
    accepted: int
    not_accepted: int
    open: int
    cost_usd: float


class Outcomes(Model):
    """The whole report.

    Queues, blocks and `waiting_now` are current; the rest covers delegations created after `since`.
    """

    generated_at: datetime
    since: datetime | None
    repository: str | None
    totals: Totals
    queue_by_tier: tuple[Queue, ...]
    blocked_by_authority: tuple[Block, ...]
    blocked_otherwise: tuple[Block, ...]
    by_connection: tuple[Yield, ...]
    by_tier: tuple[Yield, ...]
    by_proof: tuple[ProofAcceptance, ...]
    failures: tuple[Failures, ...]
    waiting_on_people: WaitingOnPeople
    independent_review: ReviewCoverage
    disagreement: tuple[Disagreement, ...]
    families: tuple[Family, ...]
    days: tuple[Day, ...]
