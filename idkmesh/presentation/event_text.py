"""One line of text for each event, and the labels of steps and routes."""

from collections.abc import Mapping

from idkmesh.domain import events as e
from idkmesh.domain.codes import Action, FailureCode, Verdict
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import counted
from idkmesh.domain.next_step import Step
from idkmesh.domain.plan_events import PlanEvent
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.states import RunState
from idkmesh.domain.text import one_line
from idkmesh.policy import endings
from idkmesh.presentation.plans import event_line

DOING: Mapping[Step, str] = {
    Step.ADMIT: "waiting for a connection",
    Step.QUEUE: "its steps are at work",
    Step.CHECK_BASE: "running setup and the checks on the base",
    Step.RECONCILE: "starting or finding the agent",
    Step.OBSERVE: "the agent is working",
    Step.STOP: "stopping the agent",
    Step.DISCOVER: "collecting the change",
    Step.REQUEST_VERIFICATION: "waiting for any acceptance tests",
    Step.VERIFY: "verifying in a clean checkout",
    Step.REVIEW: "an independent model is reviewing",
}
_UNCOUNTED = (FailureCode.INTERRUPTED, FailureCode.STOPPED)
_AUTHORITY = {
    "agent_candidate": "an agent may attempt it",
    "human_gate_then_agent": "a person opens a gate, then an agent may attempt it",
    "human_required": "only a person can finish it",
    "deterministic": "a script maintains it",
}


def route_facts(route: RoutingDecision) -> dict[str, str]:
    """The facts that are shown above a route's explanation, by label."""
    needs = route.requirements
    facts = {
        "Tier": route.required_capability_tier or "none",
        "Authority": f"{route.authority_mode}: {_AUTHORITY[route.authority_mode]}",
        "Gates": ", ".join(route.gates),
        "Risk": route.risk_class,
        "Review": "by a model of another family, and by a person" if needs.independent_review else "",
        "Limits": f"${needs.spend_usd_max:.2f}, {needs.max_attempts} attempts, {needs.max_runs} runs",
    }
    return {name: value for name, value in facts.items() if value}


def _run(run_id: str) -> str:
    return f"Run {run_id.rpartition('-r')[2]}"


def _baseline(d: Delegation, event: e.BaseChecked) -> tuple[str, str]:
    baseline = event.baseline
    if baseline.cannot_run:
        return "The checks cannot run on the base", "red"
    if baseline.provisional or not baseline.failing:
        return baseline.summary, ""
    duty = (
        "That is ignored."
        if d.request.ignore_failing
        else "That has to pass too, if the task or the change concerns it."
    )
    return f"{baseline.summary} {duty}", "yellow"


def event_text(d: Delegation, event: e.Event) -> tuple[str, str]:
    """The event's line and its style. Lines with the style `dim` are details, which only `events` prints."""
    line, style = event_line(event) if isinstance(event, PlanEvent) else _describe(d, event)
    return one_line(line, 400), style


def _describe(d: Delegation, event: e.Event) -> tuple[str, str]:
    match event:
        case e.Created():
            return f"{event.by}: {event.request.work.title}" if event.by else event.request.work.title, "dim"
        case e.Routed(route=route, run=run):
            gates = f", gated: {', '.join(route.gates)}" if route.gates else ""
            tier = route.required_capability_tier or "no tier"
            words = f"{tier}, {route.risk_class} risk{gates}; {_AUTHORITY[route.authority_mode]}"
            if event.by_message:
                return f"The message raises the route: {words}", "yellow"
            return (f"By its paths: {words}", "" if gates else "dim") if run else (f"Routed: {words}", "")
        case e.AdmissionDecided(admission=admission) if admission.hold:
            return f"Queued: {admission.hold}", "yellow"
        case e.AdmissionDecided(admission=admission) if admission.waiting_for:
            full = next(r for r in admission.rejected if r.connection == admission.waiting_for[0])
            return f"Queued for {', '.join(admission.waiting_for)}: {full.details[0]}", "yellow"
        case e.AdmissionDecided(admission=admission):
            return f"Selected: {admission.priced(admission.selected or 'none')}", "dim"
        case e.Requeued():
            return f"Queued again: {event.why}", "yellow"
        case e.BaseChecked():
            return _baseline(d, event)
        case e.Dispatched(dispatch=dispatch):
            cost = f"up to ${dispatch.allowance_usd:.2f}" if dispatch.allowance_usd else "no charge"
            earlier = dispatch.resumes and _run(dispatch.resumes.run).lower()
            resumes = f", to resume the conversation of {earlier}" if earlier else ""
            cap = f"the delegation may spend ${dispatch.requirements.spend_usd_max:.2f}"
            return (
                f"{_run(dispatch.run)} goes to {dispatch.connection} at {event.tier} ({cost}; {cap}){resumes}",
                "",
            )
        case e.Leased():
            return f"{_run(event.run)} is under lease {event.token}", "dim" if event.token == 1 else "yellow"
        case e.RunStarted():
            return f"{_run(event.run)} is running", "dim"
        case e.Checkpointed():
            return f"{_run(event.run)} has the checkpoint {event.checkpoint.commit[:12]}", "dim"
        case e.RunPaused():
            return f"{_run(event.run)} waits for an answer, and keeps its slot", "yellow"
        case e.AnswerSent():
            return f"{_run(event.run)} is sent the answer", ""
        case e.MessageDelivered():
            how = "with its instruction" if event.in_instruction else "while it worked"
            when = f"{event.at:%H:%M:%S} UTC"
            return f"Message {event.number} was delivered to {_run(event.run).lower()} {how}, at {when}", ""
        case e.ConversationSaved(why_afresh=str(why)):
            return (
                f"{_run(event.run)} could not load the earlier conversation ({why}), and started afresh",
                "yellow",
            )
        case e.ConversationSaved():
            return f"{_run(event.run)} left a conversation that a later run can resume", "dim"
        case e.LeaseExpired():
            return f"{_run(event.run)} lost its worker, and is being re-attached", "yellow"
        case e.OutcomeUnknown():
            return f"{_run(event.run)} has an unknown outcome: {event.detail}", "yellow"
        case e.StopRequested():
            return (
                f"{_run(event.run)} is being stopped. {event.overdue.detail if event.overdue else ''}",
                "yellow",
            )
        case e.RunEnded(question=str()):
            return f"{_run(event.run)} stopped to ask a question", "yellow"
        case e.RunEnded() if d.run(event.run).was_refused_for_capacity:
            return (
                f"{_run(event.run)} was refused for lack of capacity, and does not count: {event.detail}",
                "yellow",
            )
        case e.CandidateMissing() if endings.explained(event.remains.summary):
            return f"{_run(event.run)} did not make the change, and says why", "yellow"
        case e.RunEnded() | e.CandidateMissing() if event.failure in _UNCOUNTED:
            return f"{_run(event.run)} ended, and does not count: {event.detail}", "yellow"
        case e.RunEnded() | e.CandidateMissing():
            return f"{_run(event.run)} ended with {event.failure}: {event.detail}", "red"
        case e.Answered():
            return f"{_run(event.run)} has answered", "green"
        case e.AgentCompleted():
            return f"{_run(event.run)} says that it is done", ""
        case e.Submitted() if d.is_plain_merge(d.run(event.dispatch.run)):
            return f"{_run(event.dispatch.run)} is the merge, with no agent", ""
        case e.Submitted():
            return f"{_run(event.dispatch.run)} is the submitted commit, with no agent", ""
        case e.BaseMoved():
            conflicts = (
                f"; an agent resolves conflicts in {', '.join(event.conflicts)}" if event.conflicts else ""
            )
            return f"The base is now {event.base[:12]}{conflicts}", ""
        case e.RaceWon():
            return "It won its race; the others are cancelled", "green"
        case e.CandidateDiscovered():
            return f"Candidate {event.candidate.digest[:19]}", "dim"
        case e.ResultNormalized(manifest=manifest):
            size = manifest.summary
            return f"Its candidate changes {counted(size.files, 'file')} (+{size.added} -{size.deleted})", ""
        case e.WriterUpdated(writer=writer) if writer.runs and writer.runs[-1].state is RunState.DISPATCHED:
            allowance, name = writer.runs[-1].dispatch.allowance_usd, writer.runs[-1].connection
            cost = f"up to ${allowance:.2f}" if allowance else "no charge"
            return f"{name} writes acceptance tests ({cost}); see `idkmesh logs {writer.delegation}`", ""
        case e.WriterUpdated(writer=writer):
            return f"The test writer is {writer.runs[-1].state.lower() if writer.runs else 'planned'}", "dim"
        case e.AcceptanceWritten(outcome=outcome) if tests := outcome.tests:
            return f"{tests.connection} wrote {counted(len(tests.files), 'file')} of acceptance tests", ""
        case e.AcceptanceWritten(outcome=outcome):
            return f"No acceptance tests were written. {outcome.detail}", "yellow"
        case e.VerificationRequested():
            return f"{_run(event.run)} goes to the verifier", "dim"
        case e.VerificationCompleted(result=result):
            return (
                f"Verdict {result.verdict}: {result.summary}",
                "green" if result.verdict is Verdict.PASSED else "red",
            )
        case e.ReviewRequested():
            return f"{event.order.reviewer} reviews it", ""
        case e.ReviewInterrupted():
            return "The review was cut off, and is charged its reservation", "yellow"
        case e.ReviewCompleted(review=review):
            return f"Independent review: {review.missing or counted(len(review.findings), 'finding')}", ""
        case e.Escalated():
            return f"Next: {event.why}", "yellow"
        case e.DecisionRecorded() if event.signal.message.submission:
            return f"{event.by} hands in a commit", "dim"
        case e.DecisionRecorded() if event.signal.message.action is Action.EDIT_PLAN:
            return f"{event.by} edits the plan", ""
        case e.DecisionRecorded():
            decision = event.signal.message
            earlier = f" run {decision.run}" if decision.run else ""
            return f"{event.by}: {decision.action}{earlier} {decision.text}", ""
        case e.CancelRequested(keeps=str()):
            return f"{event.by} cancels the revision, and the verified candidate is kept", "yellow"
        case e.CancelRequested():
            return f"{event.by} cancels it", "yellow"
        case e.Blocked() | e.Abandoned():
            return f"{event.reason}: {event.detail}", "dim"
        case e.BranchCreated():
            return f"{event.branch} is at {event.commit[:12]}", "dim"
        case e.Published(publication=publication):
            return f"{publication.pull_request.url} is at {publication.pull_request.head_sha[:12]}", ""
        case e.ForgeEventRecorded():
            return f"The forge reports: {event.signal.message.fact.kind.replace('_', ' ')}", ""
        case e.Declined():
            return f"{event.by} closed it", "yellow"
        case e.Integrated(as_verified=False):
            return f"Merged into {event.branch}, but not as it was verified", "yellow"
        case e.Integrated():
            return f"Merged into {event.branch}", "green"
        case e.Ignored():
            return f"Ignored ({event.kind}): {event.why}", "dim"
    return "", "dim"
