"""What follows a failed run. The table says how each failure is met; the functions apply the limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from idkmesh.domain.codes import BlockReason, FailureCode, Rejection, Tier
from idkmesh.domain.connection import Billing, ConnectionProfile
from idkmesh.domain.delegation import Delegation, RetryPlan, Run
from idkmesh.domain.events import Blocked, Escalated
from idkmesh.domain.observation import Failed
from idkmesh.policy.admission import equivalence_key, top_tier, without_unasked_paid

FIRST_BACKOFF_SECONDS = 2
MAX_BACKOFF_SECONDS = 24 * 3600
# A subscription's allowance comes back after hours, and asking costs a run.
ALLOWANCE_WAIT_SECONDS = 3600

F = FailureCode


@dataclass(frozen=True)
class FailedRun:
    delegation: Delegation
    run: Run
    failure: Failed
    others: Sequence[ConnectionProfile]
    now: datetime

    def count(self, codes: frozenset[FailureCode]) -> int:
        return sum(run.failure in codes for run in self.delegation.round)

    def again(self, why: str, plan: RetryPlan) -> Escalated:
        return Escalated(cause=self.failure.code, why=why, plan=plan)

    def block(self, reason: str, advice: str, plan: RetryPlan) -> Blocked:
        return Blocked(reason=reason, detail=f"{self.failure.detail.rstrip('.')}. {advice}", plan=plan)


BLAMED = frozenset(
    {
        *(F.AGENT_FAILED, F.REASONING_FAILED, F.VERIFICATION_FAILED),
        *(F.CANDIDATE_MISSING, F.RESULT_NORMALIZATION_ERROR),
    }
)
OUTAGES = frozenset({F.PROVIDER_UNAVAILABLE, F.RATE_LIMITED, F.QUOTA_EXHAUSTED, F.CAPACITY_UNAVAILABLE})
ENVIRONMENT = frozenset({F.SANDBOX_FAILURE, F.TOOL_FAILURE})
WINDOWS = frozenset({F.TIMEOUT, F.WINDOW_EXHAUSTED})


def resumed(delegation: Delegation, run: Run, why: str) -> RetryPlan:
    """The same plan, going on from whatever the run had done."""
    plan = delegation.plan.model_copy(update={"not_before": None, "troubled": None})
    if not run.checkpoint or run.checkpoint == plan.start_from:
        return plan
    note = (
        f"This run resumes from the last checkpoint of an earlier run, which {why}. Its work is in the files."
    )
    kept = tuple(line for line in plan.context if not line.startswith("This run resumes"))
    return plan.model_copy(update={"start_from": run.checkpoint, "context": (*kept, note)})


def down_in(delegation: Delegation) -> frozenset[str]:
    """The connections that have had an outage since a person last stepped in."""
    return frozenset(run.connection for run in delegation.round if run.failure in OUTAGES)


def _has_stand_in(s: FailedRun) -> bool:
    """A busy equivalent is worth its queue only when credit has run out, which no short wait fixes."""
    d, level, down = s.delegation, equivalence_key(s.run.profile, s.run.tier), down_in(s.delegation)
    had_room = d.admission.eligible if d.admission else ()
    return any(
        c.name in had_room or s.failure.code is F.QUOTA_EXHAUSTED
        for c in s.others
        if c.name not in down
        and c.families.model not in d.plan.avoid
        and equivalence_key(c, s.run.tier) == level
    )


def _wait_out(s: FailedRun) -> Escalated | Blocked:
    plan = resumed(s.delegation, s.run, "was cut short by its provider")
    plan = plan.model_copy(update={"troubled": s.run.connection})
    if _has_stand_in(s):
        return s.again("trying an equivalent connection", plan)
    pause: float = FIRST_BACKOFF_SECONDS * 2 ** min(s.count(OUTAGES) - 1, 8)
    if s.failure.code is F.QUOTA_EXHAUSTED and s.run.profile.billing is Billing.SUBSCRIPTION:
        pause = ALLOWANCE_WAIT_SECONDS
    elif s.failure.code is F.QUOTA_EXHAUSTED and not s.failure.retry_after_seconds:
        return s.block(F.QUOTA_EXHAUSTED, "Add credit or raise the provider's limit, then retry.", plan)
    pause = min(s.failure.retry_after_seconds or pause, MAX_BACKOFF_SECONDS)
    plan = plan.model_copy(update={"not_before": s.now + timedelta(seconds=pause)})
    return s.again(f"waiting {pause:.0f} s, on the same tier", plan)


def _resume(s: FailedRun) -> Escalated | Blocked:
    plan = resumed(s.delegation, s.run, "was interrupted")
    return s.again("resuming from the last checkpoint" if s.run.checkpoint else "starting a new run", plan)


def _once_more(s: FailedRun) -> Escalated | Blocked:
    plan = resumed(s.delegation, s.run, "lost its environment")
    if s.count(ENVIRONMENT) > 1:
        return s.block(s.failure.code, "It happened twice. Fix the cause, then retry.", plan)
    return s.again("trying once more on the same tier", plan)


def _next_window(s: FailedRun) -> Escalated | Blocked:
    plan = resumed(s.delegation, s.run, "ran out of time or context")
    if s.count(WINDOWS) > 1:
        return s.block(
            s.failure.code, "A second run did not finish: split the task, or raise `[limits]`.", plan
        )
    return s.again("a new run goes on from the last checkpoint", plan)


def _for_the_operator(s: FailedRun) -> Escalated | Blocked:
    return s.block(s.failure.code, "Fix that, then retry.", resumed(s.delegation, s.run, "was stopped"))


def _out_of_budget(s: FailedRun) -> Escalated | Blocked:
    d = s.delegation
    if d.request.batch and d.cost_usd < s.run.dispatch.requirements.spend_usd_max:
        # It had only a share of the batch's money. Admission knows whether there is more.
        return s.again("it asks the batch for more", resumed(d, s.run, "used up its share of the budget"))
    advice = "The work so far is kept. Raise `spend_usd_max`, then retry with --refresh-policy."
    return s.block(
        Rejection.PROJECT_SPEND_EXCEEDED, advice, resumed(s.delegation, s.run, "used up its budget")
    )


def _signature(run: Run) -> tuple[object, ...]:
    judged = run.verification.failure_signature if run.verification else None
    return run.profile.families.model, run.failure, judged


def _after_blame(s: FailedRun, *, tier: Tier, avoid: tuple[str, ...]) -> RetryPlan:
    """An agent fixes its own candidate. Another one, or one that tampered, starts clean."""
    run, judged = s.run, s.run.verification
    fixes = bool(judged and not judged.tampered and run.profile.families.model not in avoid)
    where = "Its changes are in the files." if fixes else "Its changes were discarded."
    output = (judged.feedback if judged else s.failure.output).strip()
    note = f"An earlier attempt was not accepted: {s.failure.detail.rstrip('.')}. {where}\n\n{output}".strip()
    if not judged and run.failure is F.CANDIDATE_MISSING:
        # Nothing new was learned, so the feedback that it ignored still stands.
        earlier = s.delegation.plan.context[:1] if not s.delegation.plan.start_from else ()
        return RetryPlan(tier=tier, avoid=avoid, start_from=s.delegation.origin, context=(*earlier, note))
    return RetryPlan(
        tier=tier, avoid=avoid, start_from=run.candidate if fixes else s.delegation.origin, context=(note,)
    )


def _try_harder(s: FailedRun) -> Escalated | Blocked:
    limits, tier, avoid = s.delegation.policy.limits, s.run.tier, s.delegation.plan.avoid
    blamed = [run for run in s.delegation.round if run.failure in BLAMED]
    same = _after_blame(s, tier=tier, avoid=avoid)
    if len(blamed) >= limits.max_attempts:
        return s.block(BlockReason.ATTEMPTS_EXHAUSTED, f"All {len(blamed)} attempts are spent.", same)

    passed_over = tuple(dict.fromkeys((*avoid, s.run.profile.families.model)))
    fresh = [c for c in s.others if c.families.model not in passed_over]
    twice_alike = len(blamed) > 1 and _signature(blamed[-1]) == _signature(blamed[-2])
    if twice_alike and any(tier in c.tiers for c in fresh):
        plan = _after_blame(s, tier=tier, avoid=passed_over)
        return s.again("one family failed twice alike, so another tries", plan)
    if sum(run.tier is tier for run in blamed) < limits.max_attempts_per_tier:
        return s.again("a new run gets the failing output", same)

    for higher in (candidate for candidate in Tier if candidate.rank > tier.rank):
        if any(higher in c.tiers for c in fresh):
            plan = _after_blame(s, tier=higher, avoid=passed_over)
            return s.again(f"the attempts at {tier} are spent, so the task goes up to {higher}", plan)
    advice = f"The attempts at {tier} are spent, and no stronger connection is left."
    return s.block(BlockReason.ATTEMPTS_EXHAUSTED, advice, same)


RESPONSES: Mapping[FailureCode, Callable[[FailedRun], Escalated | Blocked]] = {
    **dict.fromkeys(FailureCode, _for_the_operator),
    **dict.fromkeys(OUTAGES, _wait_out),
    **dict.fromkeys(ENVIRONMENT, _once_more),
    **dict.fromkeys(WINDOWS, _next_window),
    **dict.fromkeys(BLAMED, _try_harder),
    F.WORKER_LOST: _resume,
    F.BUDGET_EXHAUSTED: _out_of_budget,
}


def escalate(
    delegation: Delegation, run: Run, failure: Failed, connections: Sequence[ConnectionProfile], now: datetime
) -> Escalated | Blocked:
    if run.dispatch.is_submission:
        advice = "No agent is called for submitted work unless you ask for one with `revise`."
        return Blocked(reason=failure.code, detail=f"{failure.detail.rstrip('.')}. {advice}")
    setback = FailedRun(delegation, run, failure, _alternatives(delegation, run, connections), now)
    response = RESPONSES[failure.code](setback)
    if isinstance(response, Escalated) and delegation.runs_spent >= delegation.policy.limits.max_runs:
        return setback.block(
            BlockReason.RUNS_EXHAUSTED, f"All {delegation.runs_spent} runs are spent.", response.plan
        )
    return response


def _alternatives(
    delegation: Delegation, run: Run, connections: Sequence[ConnectionProfile]
) -> list[ConnectionProfile]:
    """The other connections that the last admission found fit, even if they were full or down."""
    admission = delegation.admission
    if delegation.request.connection or not admission:
        return []
    full = (r.connection for r in admission.rejected if r.is_temporary)
    fit = {*admission.eligible, *full}
    usable = without_unasked_paid([c for c in connections if c.name in fit and top_tier(c) >= run.tier.rank])
    return [c for c in usable if c.name != run.connection]
