"""Gets a person's messages to an agent, each once.

A message is a note on the task, so every later instruction holds it. A running agent gets it from its driver. If the
driver cannot do that, the run is stopped and a new run continues. If the run ends first, another run follows.
"""

from collections.abc import Sequence

from idkmesh.domain import events as e
from idkmesh.domain.codes import FailureCode, Rejection
from idkmesh.domain.conversation import AgentMessage, Delivery
from idkmesh.domain.delegation import Delegation, RetryPlan
from idkmesh.domain.observation import Overdue, Remains
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.reducer import Journal
from idkmesh.domain.run import Run
from idkmesh.domain.states import State
from idkmesh.policy.admission import GATES, AdmissionContext
from idkmesh.policy.lifecycle.before_run import route_of, tier_of
from idkmesh.policy.routing.raising import demands

INTERRUPTION = Overdue(code=FailureCode.INTERRUPTED, detail="It was stopped to take a message")
_REROUTING = Overdue(
    code=FailureCode.INTERRUPTED, detail="It was stopped, because a message raised the route"
)

# A job passes through Temporal, which limits its size. Later messages follow once these are delivered.
_MESSAGES_IN_A_JOB = 4
_DEPEND_ON_THE_TEXT = (
    *(Rejection.CONNECTOR_KIND_NOT_ALLOWED, Rejection.INSUFFICIENT_CAPABILITY_TIER),
    *(Rejection.TASK_CLASS_UNSUPPORTED, Rejection.RISK_NOT_ALLOWED, Rejection.REQUIRED_TOOL_MISSING),
    *(Rejection.HUMAN_GATE_PENDING, Rejection.HUMAN_REQUIRED),
)


def can_be_interrupted(run: Run) -> bool:
    """False for a hosted agent, because its provider may be unable to prove that the work has stopped."""
    return run.profile.families.execution != "hosted"


def _still_fits(d: Delegation, run: Run) -> bool:
    assert d.route
    context = AdmissionContext(tier=tier_of(d), closed_gates=d.closed_gates(d.route))
    return not any(GATES[gate](run.profile, d.route, context) for gate in _DEPEND_ON_THE_TEXT)


def _sent_since(d: Delegation, run: Run) -> list[AgentMessage]:
    return [each.for_agent for each in d.undelivered if each.after_runs > d.runs.index(run)]


def for_running_agent(d: Delegation, run: Run) -> tuple[AgentMessage, ...]:
    """The messages to hand over now. None if they raise the route above what the run's connection may do."""
    waiting = _sent_since(d, run)
    return tuple(waiting[:_MESSAGES_IN_A_JOB]) if waiting and _still_fits(d, run) else ()


def delivered_in_mid_run(d: Delegation, run: Run) -> list[str]:
    return [m.for_agent.text for m in d.messages if m.run == run.id and m.after_runs > d.runs.index(run)]


def route_again(journal: Journal, ceilings: Ceilings) -> None:
    """Raise the route if a new message calls for that, and take the task from a connection that no longer fits."""
    d = journal.delegation
    if not d.undelivered or not d.route or d.state is State.CREATED:
        return
    if demands(route := route_of(d, ceilings)) == demands(d.route):
        return
    journal.add(e.Routed(route=route, by_message=True))
    if d.state is State.ADMITTED:
        journal.add(e.Requeued(why="a message raised the route"))
    elif (run := d.live_run) and can_be_interrupted(run) and not run.overdue and not _still_fits(d, run):
        journal.add(e.StopRequested(run=run.id, overdue=_REROUTING))


def record_deliveries(journal: Journal, run: Run, confirmed: Sequence[Delivery]) -> None:
    """Record the messages that an agent which has started work has: those in its instruction, and `confirmed`."""
    times = {each.number: each.at for each in confirmed}
    for message in journal.delegation.undelivered:
        in_instruction = message.after_runs <= journal.delegation.runs.index(run)
        if in_instruction or message.number in times:
            at = times.get(message.number, journal.now)
            journal.add(
                e.MessageDelivered(run=run.id, number=message.number, at=at, in_instruction=in_instruction)
            )


def record_remains(journal: Journal, run: Run, remains: Remains) -> None:
    """Record the messages that an ended run received, and the conversation that it left."""
    if run.dispatch.is_submission:
        return
    if run.handle if remains.began is None else remains.began:
        record_deliveries(journal, run, remains.delivered)
    if remains.conversation or remains.why_afresh:
        journal.add(
            e.ConversationSaved(run=run.id, conversation=remains.conversation, why_afresh=remains.why_afresh)
        )


def came_too_late(d: Delegation) -> bool:
    """Whether a message was sent after the last run began, and that run ended without the message."""
    return bool(d.runs and _sent_since(d, d.runs[-1]))


def follow_up(d: Delegation) -> e.Escalated:
    """The run that takes the messages which came too late for the last run. It continues from that run's files."""
    run = d.run(d.restored_run) if d.restored_run and d.state is not State.WORKER_COMPLETED else d.runs[-1]
    plan = d.plan.model_copy(update={"not_before": None, "troubled": None})
    result = run.verification
    if run.candidate and not (result and result.tampered):
        note = "An earlier run ended before the person's last message reached it. Its work is in the files."
        feedback = (result.feedback,) if result and result.retryable and result.feedback else ()
        plan = RetryPlan(
            tier=plan.tier, avoid=plan.avoid, start_from=run.candidate, context=(note, *feedback)
        )
    return new_run(plan)


def new_run(plan: RetryPlan) -> e.Escalated:
    why = "a new run takes the message, at the cost of no attempt"
    return e.Escalated(cause=FailureCode.INTERRUPTED, why=why, plan=plan)
