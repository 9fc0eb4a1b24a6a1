"""Applies connectors' reports to a leased run. A run advances only on a report, never on silence alone."""

from collections.abc import Sequence

from idkmesh.domain import events as e
from idkmesh.domain import observation as o
from idkmesh.domain.codes import BlockReason, FailureCode
from idkmesh.domain.connection import ConnectionProfile
from idkmesh.domain.reducer import Journal
from idkmesh.domain.run import Run
from idkmesh.domain.states import LEASED_STATES, NEEDS_A_PERSON, RunState, State
from idkmesh.policy.escalation import WINDOWS, escalate, resumed
from idkmesh.policy.lifecycle import messages

NEVER_STARTED = o.Failed(code=FailureCode.WORKER_LOST, detail="The worker stopped before the agent started")


def accept(journal: Journal, report: o.Report, connections: Sequence[ConnectionProfile]) -> None:
    """Apply a report, or record it as ignored if its run, fencing token or kind no longer fits."""
    run = journal.delegation.live_run
    if not run or run.id != report.run:
        why = "its run is over"
    elif report.token != run.token:
        why = f"it holds lease {report.token}, and the present one is {run.token}"
    elif not _apply_report(journal, run, report, connections):
        why = f"a {run.state} run does not take it"
    else:
        return
    journal.ignore("report", f"`{report.news.kind}` from {report.run} is stale: {why}")


def expire_lease(journal: Journal, turn: int) -> None:
    """Expire the lease after the observing activity was lost, unless the delegation has changed since `turn`."""
    run = journal.delegation.live_run
    if run and run.state in LEASED_STATES and journal.delegation.turn == turn:
        journal.add(e.LeaseExpired(run=run.id, token=run.token))


def lose_host(journal: Journal, turn: int, connections: Sequence[ConnectionProfile]) -> None:
    """Give the run up after its host has been silent so long that the supervisor must have stopped the agent."""
    d = journal.delegation
    if d.turn == turn and (binding := d.runs[-1].dispatch.binding):
        lose_run(journal, f"The host {binding.host} is gone", connections)


def lose_run(journal: Journal, why: str, connections: Sequence[ConnectionProfile]) -> None:
    """Fail the last run, which is known to have stopped and of which only the checkpoint is left."""
    d, run = journal.delegation, journal.delegation.runs[-1]
    lost = o.Failed(code=FailureCode.WORKER_LOST, detail=why)
    if not d.live_run:
        journal.add(
            e.CandidateMissing(run=run.id, failure=lost.code, detail=lost.detail, remains=o.Remains())
        )
        journal.add(escalate(d, run, lost, connections, journal.now))
    elif d.cancelling or run.overdue:
        record_stopped(journal, run, o.Remains(), connections)
    else:
        fail(journal, run, lost, o.Remains(), connections)


def send_answer(journal: Journal) -> bool:
    """Record that the pending answer is being sent. Only the one caller that gets True may send it."""
    run = journal.delegation.live_run
    if not (run and run.is_paused and run.pause and run.pause.answer):
        return False
    journal.add(e.AnswerSent(run=run.id))
    return True


def request_stop(journal: Journal, by: str) -> None:
    """Stop the live run for a person. If no run has started yet, block the delegation so that none starts."""
    if run := journal.delegation.live_run:
        cause = o.Overdue(code=FailureCode.STOPPED, detail=f"{by} stopped the run")
        journal.add(e.StopRequested(run=run.id, overdue=cause))
    else:
        journal.add(
            e.Blocked(reason=FailureCode.STOPPED, detail=f"{by} stopped it before its next run began.")
        )


def _apply_report(
    journal: Journal, run: Run, report: o.Report, connections: Sequence[ConnectionProfile]
) -> bool:
    stopping = journal.delegation.cancelling or run.overdue is not None
    leased = run.state in LEASED_STATES
    match report.news:
        case _ if run.is_paused and run.pause and run.pause.answer:
            return False  # Take no report until the pending answer has been sent.
        case o.Unknown(detail=detail):
            _record_unknown_outcome(journal, run, detail)
        case o.Absent() if stopping:
            record_stopped(journal, run, report.remains, connections)
        case _ if stopping:
            return False
        case o.Found(handle=handle) if not leased:
            journal.add(e.Leased(run=run.id, token=run.token + 1, handle=handle))
        case o.Absent() if not leased and not run.is_paused:
            fail(journal, run, NEVER_STARTED, report.remains, connections)
        case o.Failed() as failure if leased or run.state is RunState.DISPATCHED:
            fail(journal, run, failure, report.remains, connections)
        case _ if not leased:
            return False
        case o.Running(checkpoint=checkpoint, usage=usage, delivered=delivered):
            if run.state is RunState.LEASED:
                journal.add(e.RunStarted(run=run.id))
            messages.record_deliveries(journal, run, delivered)
            if checkpoint and checkpoint != run.checkpoint:
                journal.add(e.Checkpointed(run=run.id, checkpoint=checkpoint, usage=usage))
        case o.Paused() as paused:
            _pause(journal, run, paused)
        case o.Silent():
            journal.add(e.LeaseExpired(run=run.id, token=run.token))
        case o.Overdue() as overdue:
            journal.add(e.StopRequested(run=run.id, overdue=overdue))
        case o.Completed(evidence=evidence, usage=usage):
            journal.add(
                e.AgentCompleted(
                    run=run.id, token=run.token, evidence=evidence, usage=_billed_usage(run, usage)
                )
            )
        case o.Asked() as asked:
            _ask(journal, run, asked, report.remains)
        case _:
            return False
    return True


def _billed_usage(run: Run, usage: o.Usage, began: bool | None = None) -> o.Usage:
    """The usage to charge for a run. If the run reported none, the usage at its last checkpoint counts."""
    usage = run.usage_at_checkpoint if usage == o.Usage() else usage
    # Charge the flat price only if the run started. Use the driver's `began` if it is known. The run's handle
    # is only a fallback: a run can be cancelled before its handle is recorded, and an offer that no remote
    # worker claimed has a handle too.
    flat = run.profile.cost_usd_per_run if (run.handle if began is None else began) else 0
    return usage.model_copy(update={"cost_usd": max(usage.cost_usd, flat)})


def _record_unknown_outcome(journal: Journal, run: Run, detail: str) -> None:
    if run.state is not RunState.UNKNOWN:
        journal.add(e.OutcomeUnknown(run=run.id, detail=detail))
        cause = f"{run.overdue.detail}. " if run.overdue else ""
        advice = "It keeps its slot, nothing is started again, and idkmesh asks again every minute."
        journal.add(
            e.Blocked(
                reason=BlockReason.OUTCOME_UNKNOWN,
                detail=f"{cause}Nothing proves whether {run.id} is running: {detail.rstrip('.')}. {advice}",
            )
        )


def _pause(journal: Journal, run: Run, paused: o.Paused) -> None:
    is_repeat = run.pause and run.pause.answer and run.pause.occasion == paused.occasion
    lead = "The answer did not arrive, and the agent still asks" if is_repeat else "The agent asks"
    journal.add(e.RunPaused(run=run.id, paused=paused))
    journal.add(e.Blocked(reason=BlockReason.QUESTION_PENDING, detail=f"{lead}: {paused.question}"))


def _ask(journal: Journal, run: Run, asked: o.Asked, remains: o.Remains) -> None:
    messages.record_remains(journal, run, remains)
    journal.add(
        e.RunEnded(
            run=run.id,
            state=RunState.WAITING_HUMAN,
            question=asked.question,
            remains=remains,
            usage=_billed_usage(run, asked.usage),
        )
    )
    plan = resumed(journal.delegation, run, "stopped to ask a question")
    journal.add(
        e.Blocked(reason=BlockReason.QUESTION_PENDING, detail=f"The agent asks: {asked.question}", plan=plan)
    )


def fail(
    journal: Journal,
    run: Run,
    failure: o.Failed,
    remains: o.Remains,
    connections: Sequence[ConnectionProfile],
) -> None:
    exhausted = (
        failure.code in WINDOWS | {FailureCode.BUDGET_EXHAUSTED} and run.state is not RunState.DISPATCHED
    )
    _end(journal, run, RunState.EXHAUSTED if exhausted else RunState.FAILED, failure, remains)
    journal.add(escalate(journal.delegation, run, failure, connections, journal.now))


def conclude_stop(journal: Journal, stopped_run: Run | None = None) -> None:
    """End a delegation whose work has stopped: as integrated if its pull request was merged, otherwise as
    cancelled.
    """
    d = journal.delegation
    if not d.merge:
        plan = resumed(d, stopped_run, "was cancelled") if stopped_run and d.resume_point else None
        return journal.add(e.Cancelled(plan=plan))
    if d.state not in (*NEEDS_A_PERSON, State.APPROVED):
        detail = "The pull request was merged while more work was under way. That work is stopped."
        journal.add(e.Blocked(reason=BlockReason.MERGED_MEANWHILE, detail=detail))
    return journal.add(
        e.Integrated(branch=d.merge.branch, tip=d.merge.commit, as_verified=d.merged_as_verified)
    )


def record_stopped(
    journal: Journal, run: Run, remains: o.Remains, connections: Sequence[ConnectionProfile]
) -> None:
    """End a run that the driver or a person has confirmed to be stopped."""
    if journal.delegation.cancelling:
        cancelled = o.Failed(code=FailureCode.CANCELLED, detail="It was cancelled", usage=remains.usage)
        _end(journal, run, RunState.CANCELLED, cancelled, remains)
        conclude_stop(journal, run)
        return
    cause = run.overdue or o.Overdue(code=FailureCode.WORKER_LOST, detail="A person saw that it had stopped")
    failure = o.Failed(code=cause.code, detail=cause.detail, usage=remains.usage)
    if cause.code not in (FailureCode.INTERRUPTED, FailureCode.STOPPED):
        fail(journal, run, failure, remains, connections)
        return
    _end(journal, run, RunState.CANCELLED, failure, remains)
    if cause.code is FailureCode.INTERRUPTED:
        journal.add(messages.new_run(resumed(journal.delegation, run, "was stopped to take a message")))
        return
    plan = resumed(journal.delegation, run, "was stopped by the person")
    kept = "Its work so far is kept." if run.checkpoint else "It had changed nothing yet."
    journal.add(e.Blocked(reason=cause.code, detail=f"{cause.detail}. {kept}", plan=plan))


def _end(journal: Journal, run: Run, state: RunState, failure: o.Failed, remains: o.Remains) -> None:
    messages.record_remains(journal, run, remains)
    journal.add(
        e.RunEnded(
            run=run.id,
            state=state,
            failure=failure.code,
            detail=failure.detail,
            remains=remains,
            usage=_billed_usage(run, failure.usage, remains.began),
        )
    )
