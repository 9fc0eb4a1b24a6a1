"""Decides what follows a failed run. `RESPONSES` maps each failure code to the function that handles it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from idkmesh.domain.codes import BlockReason, FailureCode, Rejection, Tier, Verdict
from idkmesh.domain.connection import Billing, ConnectionProfile
from idkmesh.domain.delegation import Delegation, RetryPlan
from idkmesh.domain.events import Blocked, Escalated
from idkmesh.domain.observation import Failed
from idkmesh.domain.run import Run
from idkmesh.policy import endings
from idkmesh.policy.admission import equivalence_key, top_tier, without_unasked_paid

FIRST_BACKOFF_SECONDS = 2
MAX_BACKOFF_SECONDS = 24 * 3600
# A subscription's quota takes hours to reset, and each try before then uses up a run.
QUOTA_WAIT_SECONDS = 3600

F = FailureCode


@dataclass(frozen=True)
class FailedRun:
    """A run that just failed, with the other connections that could take the task over."""

    delegation: Delegation
    run: Run
    failure: Failed
    others: Sequence[ConnectionProfile]
    now: datetime

    def count(self, codes: frozenset[FailureCode]) -> int:
        return sum(run.failure in codes and not run.was_not_told for run in self.delegation.round)

    def retry(self, why: str, plan: RetryPlan) -> Escalated:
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
    """The delegation's retry plan, changed to start from the run's checkpoint if there is a new one."""
    plan = delegation.plan.model_copy(update={"not_before": None, "troubled": None})
    if not run.checkpoint or run.checkpoint == plan.start_from:
        return plan
    note = (
        f"This run resumes from the last checkpoint of an earlier run, which {why}. Its work is in the files."
    )
    kept = tuple(line for line in plan.context if not line.startswith("This run resumes"))
    return plan.model_copy(update={"start_from": run.checkpoint, "context": (*kept, note)})


def down_in(delegation: Delegation) -> frozenset[str]:
    """The connections that have had an outage since a person last acted."""
    return frozenset(run.connection for run in delegation.round if run.failure in OUTAGES)


def _has_equivalent(failed: FailedRun) -> bool:
    """Whether an equivalent connection can take over the task.

    A busy connection counts only if the failed one ran out of credit, because waiting does not fix that
    failure.
    """
    d, level, down = (
        failed.delegation,
        equivalence_key(failed.run.profile, failed.run.tier),
        down_in(failed.delegation),
    )
    had_capacity = d.admission.eligible if d.admission else ()
    return any(
        c.name in had_capacity or failed.failure.code is F.QUOTA_EXHAUSTED
        for c in failed.others
        if c.name not in down
        and c.families.model not in d.plan.avoid
        and equivalence_key(c, failed.run.tier) == level
    )


def _retry_after_outage(failed: FailedRun) -> Escalated | Blocked:
    plan = resumed(failed.delegation, failed.run, "was cut short by its provider")
    plan = plan.model_copy(update={"troubled": failed.run.connection})
    if _has_equivalent(failed):
        return failed.retry("trying an equivalent connection", plan)
    pause: float = FIRST_BACKOFF_SECONDS * 2 ** min(failed.count(OUTAGES) - 1, 8)
    if failed.failure.code is F.QUOTA_EXHAUSTED and failed.run.profile.billing is Billing.SUBSCRIPTION:
        pause = QUOTA_WAIT_SECONDS
    elif failed.failure.code is F.QUOTA_EXHAUSTED and not failed.failure.retry_after_seconds:
        return failed.block(F.QUOTA_EXHAUSTED, "Add credit or raise the provider's limit, then retry.", plan)
    pause = min(failed.failure.retry_after_seconds or pause, MAX_BACKOFF_SECONDS)
    plan = plan.model_copy(update={"not_before": failed.now + timedelta(seconds=pause)})
    return failed.retry(f"waiting {pause:.0f} s, on the same tier", plan)


def _resume(failed: FailedRun) -> Escalated | Blocked:
    plan = resumed(failed.delegation, failed.run, "was interrupted")
    return failed.retry(
        "resuming from the last checkpoint" if failed.run.checkpoint else "starting a new run", plan
    )


def _retry_once(failed: FailedRun) -> Escalated | Blocked:
    plan = resumed(failed.delegation, failed.run, "lost its environment")
    if failed.count(ENVIRONMENT) > 1:
        return failed.block(failed.failure.code, "It happened twice. Fix the cause, then retry.", plan)
    return failed.retry("trying once more on the same tier", plan)


def _continue_once(failed: FailedRun) -> Escalated | Blocked:
    plan = resumed(failed.delegation, failed.run, "ran out of time or context")
    if failed.count(WINDOWS) > 1:
        return failed.block(
            failed.failure.code,
            "A second run did not finish: split the task with a plan, or raise `[limits]`.",
            plan,
        )
    return failed.retry("a new run goes on from the last checkpoint", plan)


def _block_for_operator(failed: FailedRun) -> Escalated | Blocked:
    return failed.block(
        failed.failure.code, "Fix that, then retry.", resumed(failed.delegation, failed.run, "was stopped")
    )


def _out_of_budget(failed: FailedRun) -> Escalated | Blocked:
    d = failed.delegation
    if d.request.shared_budget and d.cost_usd < failed.run.dispatch.requirements.spend_usd_max:
        # The run was limited to a share of a batch's or plan's money. Queue again, and admission decides whether more
        # is left.
        return failed.retry(
            f"it asks the {'plan' if d.request.step else 'batch'} for more",
            resumed(d, failed.run, "used up its share of the budget"),
        )
    unspent = d.writer.allowance_usd / d.writer.shared_by - d.writer.cost_usd if d.writer else 0
    if len(d.runs) == 1 and not d.held_for_writer_usd and unspent > failed.run.dispatch.allowance_usd / 10:
        plan = resumed(d, failed.run, "used up its share of the budget")
        return failed.retry("it gets what the test writer did not spend", plan)
    advice = "The work so far is kept. Raise `spend_usd_max`, then retry with --refresh-policy."
    return failed.block(
        Rejection.PROJECT_SPEND_EXCEEDED, advice, resumed(failed.delegation, failed.run, "used up its budget")
    )


def _failure_signature(run: Run) -> tuple[object, ...]:
    verification = run.verification.failure_signature if run.verification else None
    return run.profile.families.model, run.failure, verification


def _plan_after_bad_attempt(failed: FailedRun, *, tier: Tier, avoid: tuple[str, ...]) -> RetryPlan:
    """Plan the next run after a failure that the agent caused.

    An agent of the same model family continues from the failed candidate. The candidate is discarded if
    another family takes over, or if the agent tampered with the checks.
    """
    run, verification = failed.run, failed.run.verification
    fixes = bool(verification and not verification.tampered and run.profile.families.model not in avoid)
    where = "Its changes are in the files." if fixes else "Its changes were discarded."
    output = (verification.feedback if verification else failed.failure.output).strip()
    note = f"An earlier attempt was not accepted: {failed.failure.detail.rstrip('.')}. {where}\n\n{output}".strip()
    if not verification and run.failure is F.CANDIDATE_MISSING:
        # The run made no candidate and so has no new feedback. Repeat the earlier feedback, which it did not
        # act on.
        earlier = failed.delegation.plan.context[:1] if not failed.delegation.plan.start_from else ()
        return RetryPlan(
            tier=tier, avoid=avoid, start_from=failed.delegation.origin, context=(*earlier, note)
        )
    return RetryPlan(
        tier=tier,
        avoid=avoid,
        start_from=run.candidate if fixes else failed.delegation.origin,
        context=(note,),
    )


def _repair_whole(failed: FailedRun) -> Escalated:
    """The steps passed separately and their merge fails. No agent made the merge, so no attempt is used up."""
    plan = _plan_after_bad_attempt(failed, tier=failed.run.tier, avoid=())
    return failed.retry("the merged steps fail together, so an agent gets the failing output", plan)


def _retry_or_escalate(failed: FailedRun) -> Escalated | Blocked:
    limits, tier, avoid = failed.delegation.policy.limits, failed.run.tier, failed.delegation.plan.avoid
    blamed = [
        run
        for run in failed.delegation.round
        if not run.dispatch.is_submission and run.failure in BLAMED and not run.was_not_told
    ]
    same = _plan_after_bad_attempt(failed, tier=tier, avoid=avoid)
    if failed.run.was_not_told:
        return failed.retry(
            "the agent was not told that this fails on the base, so no attempt is counted", same
        )
    if len(blamed) >= limits.max_attempts:
        return failed.block(BlockReason.ATTEMPTS_EXHAUSTED, f"All {len(blamed)} attempts are spent.", same)

    passed_over = tuple(dict.fromkeys((*avoid, failed.run.profile.families.model)))
    fresh = [c for c in failed.others if c.families.model not in passed_over]
    twice_alike = len(blamed) > 1 and _failure_signature(blamed[-1]) == _failure_signature(blamed[-2])
    if twice_alike and any(tier in c.tiers for c in fresh):
        plan = _plan_after_bad_attempt(failed, tier=tier, avoid=passed_over)
        return failed.retry("one family failed twice alike, so another tries", plan)
    if sum(run.tier is tier for run in blamed) < limits.max_attempts_per_tier:
        return failed.retry("a new run gets the failing output", same)

    for higher in (candidate for candidate in Tier if candidate.rank > tier.rank):
        if any(higher in c.tiers for c in fresh):
            plan = _plan_after_bad_attempt(failed, tier=higher, avoid=passed_over)
            return failed.retry(f"the attempts at {tier} are spent, so the task goes up to {higher}", plan)
    advice = f"The attempts at {tier} are spent, and no stronger connection is left."
    return failed.block(BlockReason.ATTEMPTS_EXHAUSTED, advice, same)


def _after_no_change(failed: FailedRun) -> Escalated | Blocked:
    """An agent that changed nothing and gave no reason gets one more run, on the same tier."""
    d, words = failed.delegation, failed.run.summary
    plan = _plan_after_bad_attempt(failed, tier=failed.run.tier, avoid=d.plan.avoid)
    is_first = failed.count(frozenset({F.CANDIDATE_MISSING})) == 1
    if (
        is_first
        and not failed.run.dispatch.is_question
        and failed.count(BLAMED) < d.policy.limits.max_attempts
    ):
        return failed.retry("it did not say why, so it gets one more run", plan)
    printed = "\n\n".join(dict.fromkeys(filter(None, (failed.failure.output.strip(), words))))
    advice = f"It last printed:\n\n{printed}" if printed else "It printed nothing."
    return failed.block(BlockReason.ATTEMPTS_EXHAUSTED, advice, plan)


RESPONSES: Mapping[FailureCode, Callable[[FailedRun], Escalated | Blocked]] = {
    **dict.fromkeys(FailureCode, _block_for_operator),
    **dict.fromkeys(OUTAGES, _retry_after_outage),
    **dict.fromkeys(ENVIRONMENT, _retry_once),
    **dict.fromkeys(WINDOWS, _continue_once),
    **dict.fromkeys(BLAMED, _retry_or_escalate),
    F.CANDIDATE_MISSING: _after_no_change,
    F.WORKER_LOST: _resume,
    F.BUDGET_EXHAUSTED: _out_of_budget,
}


def escalate(
    delegation: Delegation, run: Run, failure: Failed, connections: Sequence[ConnectionProfile], now: datetime
) -> Escalated | Blocked:
    if delegation.plan_progress and delegation.is_plain_merge(run) and failure.code is F.VERIFICATION_FAILED:
        return _repair_whole(FailedRun(delegation, run, failure, (), now))
    if run.dispatch.is_submission:
        work = "a combination" if delegation.is_plain_merge(run) else "submitted work"
        advice = f"No agent is called for {work} unless you ask for one with `revise`."
        return Blocked(reason=failure.code, detail=f"{failure.detail.rstrip('.')}. {advice}")
    ending, words = endings.of_run(run), f"The agent's own words, unchecked:\n\n{run.summary}"
    if delegation.plan.repair_of and failure.code in BLAMED:
        # This run was started to pass a model's acceptance tests. Those tests can be wrong, so block for a
        # person instead of paying for another run.
        disputed = delegation.run(delegation.plan.repair_of).verification
        detail = f"{disputed.summary if disputed else ''} The repair run did not help: {failure.detail}"
        plan = RetryPlan(tier=delegation.plan.tier, avoid=delegation.plan.avoid, start_from=delegation.origin)
        detail += f"\n\n{words}" if ending else ""
        return Blocked(reason=Verdict.INCONCLUSIVE, detail=detail, plan=plan)
    if ending:
        return Blocked(reason=ending, detail=words, plan=resumed(delegation, run, "did not finish the task"))
    failed = FailedRun(delegation, run, failure, _alternatives(delegation, run, connections), now)
    response = RESPONSES[failure.code](failed)
    if isinstance(response, Escalated) and delegation.runs_spent >= delegation.policy.limits.max_runs:
        return failed.block(
            BlockReason.RUNS_EXHAUSTED, f"All {delegation.runs_spent} runs are spent.", response.plan
        )
    return response


def _alternatives(
    delegation: Delegation, run: Run, connections: Sequence[ConnectionProfile]
) -> list[ConnectionProfile]:
    """The other connections that the last admission found suitable, even if they were full or down."""
    admission = delegation.admission
    if delegation.request.connection or not admission:
        return []
    full = (r.connection for r in admission.rejected if r.is_temporary)
    fit = {*admission.eligible, *full}
    usable = without_unasked_paid([c for c in connections if c.name in fit and top_tier(c) >= run.tier.rank])
    return [c for c in usable if c.name != run.connection]
