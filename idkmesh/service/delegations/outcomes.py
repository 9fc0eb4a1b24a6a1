"""The figures of `idkmesh report`: how many runs and delegations there were, with their results and cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from math import ceil
from statistics import median

from idkmesh.domain import outcomes as o
from idkmesh.domain.codes import BlockReason, FailureCode, Rejection, Verdict
from idkmesh.domain.evidence import ProofLevel
from idkmesh.domain.run_outcome import ReviewOutcome, RunOutcome
from idkmesh.domain.states import ENDED_STATES, NEEDS_A_PERSON, State
from idkmesh.store.aggregates import Group, read_aggregates
from idkmesh.store.ledger import Ledger
from idkmesh.store.scope import Scope

_BY_AUTHORITY = (
    *(Rejection.HUMAN_GATE_PENDING, Rejection.HUMAN_REQUIRED, BlockReason.DETERMINISTIC),
    *(FailureCode.AUTHORIZATION_ERROR, FailureCode.POLICY_DENIED),
)
_ACCEPTED = (State.APPROVED, State.INTEGRATED, State.FINISHED)
_NOT_ACCEPTED = (State.REJECTED, State.CANCELLED, State.FAILED)
_QUEUED = (State.CREATED, State.QUEUED)


def outcomes(
    ledger: Ledger, days: int | None = None, repository: str | None = None, scope: Scope = None
) -> o.Outcomes:
    """Compute the report. `days` limits it to that many whole UTC days, of which today is the last."""
    now = datetime.now(UTC)
    since = datetime.combine(now.date() - timedelta(days - 1), time(), UTC) if days else None
    found = read_aggregates(ledger, since, repository, scope)
    blocks = _blocks(found.open_now, now)
    begun = [group for group in found.runs if group.failure != FailureCode.CAPACITY_UNAVAILABLE]
    return o.Outcomes(
        generated_at=now,
        since=since,
        repository=repository,
        totals=_totals(found.days),
        queue_by_tier=tuple(_queue(*each) for each in _by("tier", found.open_now)),
        blocked_by_authority=tuple(block for block in blocks if block.reason in _BY_AUTHORITY),
        blocked_otherwise=tuple(block for block in blocks if block.reason not in _BY_AUTHORITY),
        by_connection=tuple(_yield(*each) for each in _by("connection", begun)),
        by_tier=tuple(_yield(*each) for each in _by("tier", begun)),
        by_proof=_by_proof(found.runs),
        failures=_failures(found.runs),
        waiting_on_people=_waiting(found.open_now, found.waits, now),
        independent_review=_coverage(found.runs),
        disagreement=_disagreement(found.runs),
        families=_families(begun),
        days=tuple(_day(*each) for each in _by("day", found.days)),
    )


def _by(column: str, groups: Iterable[Group]) -> list[tuple[str, list[Group]]]:
    found = defaultdict(list)
    for group in groups:
        found[getattr(group, column) or "none"].append(group)
    return sorted(found.items())


def _count(groups: Iterable[Group], predicate: Callable[[Group], object] = lambda _: True) -> int:
    return sum(group.number for group in groups if predicate(group))


def _cost(groups: Iterable[Group]) -> float:
    return round(sum((group.cost_usd for group in groups), 0.0), 6)


def _per(part: float, whole: int) -> float | None:
    return round(part / whole, 6) if whole else None


def _longest(groups: Sequence[Group], now: datetime) -> float:
    return round((now - datetime.fromisoformat(min(group.since for group in groups))).total_seconds())


def _count_by_ending(groups: Sequence[Group]) -> tuple[int, int, int]:
    accepted = _count(groups, lambda g: g.state in _ACCEPTED)
    not_accepted = _count(groups, lambda g: g.state in _NOT_ACCEPTED)
    return accepted, not_accepted, _count(groups, lambda g: g.state not in (*ENDED_STATES, State.APPROVED))


def _totals(days: Sequence[Group]) -> o.Totals:
    accepted, not_accepted, still_open = _count_by_ending(days)
    return o.Totals(
        delegations=_count(days),
        accepted=accepted,
        merged=_count(days, lambda g: g.state == State.INTEGRATED),
        not_accepted=not_accepted,
        answered=_count(days, lambda g: g.state == State.ANSWERED),
        open=still_open,
        accepted_rate=_per(accepted, accepted + not_accepted),
        cost_usd=_cost(days),
        cost_per_accepted_usd=_per(_cost(days), accepted),
        duplicates_prevented=sum(group.duplicates for group in days),
    )


def _day(day: str, groups: Sequence[Group]) -> o.Day:
    accepted, not_accepted, still_open = _count_by_ending(groups)
    return o.Day(
        day=date.fromisoformat(day),
        accepted=accepted,
        not_accepted=not_accepted,
        open=still_open,
        cost_usd=_cost(groups),
    )


def _queue(tier: str, groups: Sequence[Group]) -> o.Queue:
    queued = _count(groups, lambda g: g.state in _QUEUED)
    waiting = _count(groups, lambda g: g.state in NEEDS_A_PERSON)
    return o.Queue(
        tier=tier, queued=queued, at_work=_count(groups) - queued - waiting, needs_a_person=waiting
    )


def _blocks(open_now: Sequence[Group], now: datetime) -> list[o.Block]:
    found = (
        o.Block(reason=reason, delegations=_count(groups), longest_seconds=_longest(groups, now))
        for reason, groups in _by("reason", (g for g in open_now if g.state == State.BLOCKED))
    )
    return sorted(found, key=lambda block: -block.delegations)


def _is_verified(group: Group) -> bool:
    return bool(group.verdict == Verdict.PASSED)


def _is_accepted(group: Group) -> bool:
    return bool(group.fate == RunOutcome.ACCEPTED)


def _yield(name: str, groups: Sequence[Group]) -> o.Yield:
    runs, verified, accepted = _count(groups), _count(groups, _is_verified), _count(groups, _is_accepted)
    return o.Yield(
        name=name,
        runs=runs,
        verified=verified,
        verified_rate=_per(verified, runs),
        accepted=accepted,
        accepted_rate=_per(accepted, runs),
        cost_usd=_cost(groups),
        cost_per_accepted_usd=_per(_cost(groups), accepted),
    )


def _by_proof(runs: Sequence[Group]) -> tuple[o.ProofAcceptance, ...]:
    def row(proof: str, groups: Sequence[Group]) -> o.ProofAcceptance:
        decided, accepted = _count(groups, lambda g: g.fate), _count(groups, _is_accepted)
        return o.ProofAcceptance(
            proof=proof,
            verified=_count(groups),
            decided=decided,
            accepted=accepted,
            accepted_rate=_per(accepted, decided),
        )

    found = dict(_by("proof", filter(_is_verified, runs)))
    return tuple(row(level.value, found[level]) for level in ProofLevel if level in found)


def _failures(runs: Sequence[Group]) -> tuple[o.Failures, ...]:
    found = (
        o.Failures(
            cause=cause,
            runs=_count(groups),
            retried=_count(groups, lambda g: g.fate == RunOutcome.RETRIED),
            escalated=_count(groups, lambda g: g.fate == RunOutcome.ESCALATED),
            stopped=_count(groups, lambda g: g.fate not in (RunOutcome.RETRIED, RunOutcome.ESCALATED)),
        )
        for cause, groups in _by("failure", (group for group in runs if group.failure and group.number))
    )
    return tuple(sorted(found, key=lambda each: -each.runs))


def _waiting(open_now: Sequence[Group], waits: Sequence[float], now: datetime) -> o.WaitingOnPeople:
    waiting = [group for group in open_now if group.state in NEEDS_A_PERSON]
    return o.WaitingOnPeople(
        waiting_now=_count(waiting),
        longest_now_seconds=_longest(waiting, now) if waiting else None,
        answered=len(waits),
        median_seconds=round(median(waits), 1) if waits else None,
        p90_seconds=round(waits[ceil(len(waits) * 0.9) - 1], 1) if waits else None,
        total_seconds=round(sum(waits), 1),
    )


def _was_reviewed(group: Group) -> bool:
    return group.review in (ReviewOutcome.AGREED, ReviewOutcome.OBJECTED)


def _coverage(runs: Sequence[Group]) -> o.ReviewCoverage:
    required, reviewed = _count(runs, lambda g: g.review), _count(runs, _was_reviewed)
    return o.ReviewCoverage(required=required, reviewed=reviewed, coverage_rate=_per(reviewed, required))


def _disagreement(runs: Sequence[Group]) -> tuple[o.Disagreement, ...]:
    def pair(
        between: str, among: Callable[[Group], object], predicate: Callable[[Group], object]
    ) -> o.Disagreement:
        cases, out_of = _count(filter(among, runs), predicate), _count(runs, among)
        return o.Disagreement(between=between, cases=cases, out_of=out_of, rate=_per(cases, out_of))

    return (
        pair(
            "checks pass, the reviewing model objects",
            _was_reviewed,
            lambda g: g.review == ReviewOutcome.OBJECTED,
        ),
        pair("checks disagree with themselves (flaky)", lambda g: g.verdict, lambda g: g.flaky),
        pair(
            "verified, a person rejects or revises",
            lambda g: _is_verified(g) and g.fate,
            lambda g: not _is_accepted(g),
        ),
        pair("unverified, a person accepts", _is_accepted, lambda g: not _is_verified(g)),
    )


def _families(runs: Sequence[Group]) -> tuple[o.Family, ...]:
    total_accepted = _count(runs, _is_accepted)
    found = (
        o.Family(
            family=family,
            runs=_count(groups),
            accepted=_count(groups, _is_accepted),
            share_of_accepted=_per(_count(groups, _is_accepted), total_accepted),
        )
        for family, groups in _by("family", runs)
    )
    return tuple(sorted(found, key=lambda each: -each.accepted))
