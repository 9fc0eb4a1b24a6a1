"""Which step a delegation's state calls for, and the job that a worker needs for it."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from idkmesh.domain import task_queues
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import shortened
from idkmesh.domain.jobs import CheckJob, ReviewJob, RunJob
from idkmesh.domain.next_step import Step
from idkmesh.domain.run import Run
from idkmesh.domain.states import RunState, State
from idkmesh.domain.task_queues import WorkerRole
from idkmesh.policy.lifecycle import acceptance, messages, pull_requests

VERIFIER_BACKOFF = timedelta(seconds=2)

_BY_STATE: Mapping[State, Step] = {
    State.CREATED: Step.ROUTE,
    State.QUEUED: Step.ADMIT,
    State.WAITING_FOR_STEPS: Step.QUEUE,
    State.ADMITTED: Step.DISPATCH,
    State.WORKER_COMPLETED: Step.DISCOVER,
    State.CANDIDATE_READY: Step.REQUEST_VERIFICATION,
    State.VERIFICATION_PENDING: Step.VERIFY,
    State.VERIFIED: Step.PRESENT,
    State.AWAITING_HUMAN_DECISION: Step.AWAIT_HUMAN,
    State.BLOCKED: Step.AWAIT_HUMAN,
    State.APPROVED: Step.PUBLISH,
}

# A dispatched run is reconciled, never started from here: it may already be running. Only the activity that
# records the dispatch returns `Step.START`.
_BY_RUN_STATE: Mapping[RunState, Step] = {
    RunState.DISPATCHED: Step.RECONCILE,
    RunState.LEASED: Step.OBSERVE,
    RunState.RUNNING: Step.OBSERVE,
    RunState.CHECKPOINTED: Step.OBSERVE,
    RunState.WAITING_HUMAN: Step.OBSERVE,  # A person may answer on the provider's own site.
    RunState.RECOVERING: Step.RECONCILE,
    RunState.UNKNOWN: Step.RECONCILE,
    RunState.CANCEL_REQUESTED: Step.STOP,
}

# The steps that take a run's job, and the name of each step's activity.
RUN_ACTIVITIES: Mapping[Step, str] = {
    Step.START: "start",
    Step.RECONCILE: "reconcile",
    Step.OBSERVE: "observe",
    Step.SEND_ANSWER: "answer",
    Step.STOP: "stop",
    Step.DISCOVER: "discover",
}

_TASK_BYTES = 16_000


def next_step(d: Delegation) -> Step:
    if not d.is_open:
        return Step.DONE
    if run := d.live_run:
        if run.is_paused and run.pause and run.pause.answer:
            return Step.ANSWER
        return Step.STOP if d.cancelling or run.overdue else _BY_RUN_STATE[run.state]
    if pull_requests.needs_publishing(d):
        return Step.PUBLISH
    unchecked = (d.baseline is None or d.baseline.cannot_run) and not d.request.work.is_question
    if d.state is State.ADMITTED and unchecked and (d.policy.checks or d.policy.setup or d.policy.build):
        return Step.CHECK_BASE
    if d.state is State.VERIFIED and d.candidate_run and d.candidate_run.review_order:
        return Step.REVIEW
    return _BY_STATE[d.state]


def needs_a_host(d: Delegation) -> bool:
    return d.reservation is not None and d.reservation.connection.families.execution != "hosted"


def needs_local_branch(d: Delegation) -> bool:
    return d.state is State.APPROVED and not d.branch and not d.source.hosted


def queue_for(d: Delegation, step: Step, *, is_multi_host: bool) -> str:
    if step in (Step.CHECK_BASE, Step.VERIFY):
        return WorkerRole.VERIFIER
    if step is Step.PUSH:
        return task_queues.PUBLISH
    if is_multi_host and step is Step.BIND and d.reservation:
        return task_queues.of_connection(d.reservation.connection.name)
    if is_multi_host and step is Step.REVIEW and d.candidate_run and d.candidate_run.review_order:
        return task_queues.of_connection(d.candidate_run.review_order.reviewer)
    if not is_multi_host or not d.runs or (dispatch := d.runs[-1].dispatch).is_submission:
        return WorkerRole.CONNECTOR
    return (
        task_queues.of_host(dispatch.binding.host)
        if dispatch.binding
        else task_queues.of_connection(dispatch.connection)
    )


def not_before(d: Delegation, now: datetime) -> datetime | None:
    if d.state is State.VERIFICATION_PENDING and d.candidate_run:
        return (
            now + VERIFIER_BACKOFF * d.candidate_run.verifier_outages
            if d.candidate_run.verifier_outages
            else None
        )
    return d.plan.not_before if d.state is State.QUEUED else None


def run_job(d: Delegation, step: Step | None = None) -> RunJob:
    run = d.runs[-1]
    waiting = messages.for_running_agent(d, run) if step in (Step.OBSERVE, None) else ()
    return RunJob(
        delegation=d.id,
        dispatch=run.dispatch.model_copy(update={"handle": run.handle}),
        token=run.token,
        state=run.state,
        checkpoint=run.checkpoint,
        pause=run.pause,
        messages=waiting,
        may_interrupt=bool(waiting) and messages.can_be_interrupted(run),
        activity=RUN_ACTIVITIES[step] if step else None,
    )


def _repeats_a_step(d: Delegation, run: Run) -> bool:
    """Whether the first verification of a plan's merge is of the same files as that of the plan's last step."""
    if not (d.plan_progress and run.candidate and d.is_plain_merge(run)) or d.subject in d.shown:
        return False
    return run.candidate.tree == d.plan_progress.parts[-1].work.tree


def check_job(d: Delegation) -> CheckJob:
    judging = d.candidate_run if d.state is State.VERIFICATION_PENDING else None
    return CheckJob(
        delegation=d.id,
        turn=d.turn,
        source=judging.source if judging else d.source,
        policy=d.policy,
        ignore_failing=d.request.ignore_failing,
        manifest=judging.manifest if judging else None,
        acceptance=acceptance.job_of(d) if judging else None,
        parts=d.request.parts if judging and d.is_plain_merge(judging) else (),
        repeats_a_step=bool(judging and _repeats_a_step(d, judging)),
        task=shortened("\n\n".join((d.request.work.text, *d.notes)), _TASK_BYTES) if judging else "",
    )


def base_job(d: Delegation) -> CheckJob | None:
    """The check of the base that is due beside the delegation's steps. A child leaves that check to its parent."""
    is_due = d.awaits_baseline and d.is_open and not d.request.parent
    return CheckJob(delegation=d.id, source=d.source, policy=d.policy) if is_due else None


def review_job(d: Delegation) -> ReviewJob:
    run = d.candidate_run
    assert run and run.review_order and run.manifest and run.verification and run.reroute
    return ReviewJob(
        delegation=d.id,
        reviewer=run.review_order.reviewer,
        allowance_usd=run.review_order.allowance_usd,
        order=run.review_order.number,
        instruction=run.dispatch.instruction,
        messages=shortened("\n\n".join(messages.delivered_in_mid_run(d, run)), _TASK_BYTES),
        route=run.reroute,
        manifest=run.manifest,
        verification=run.verification,
    )
