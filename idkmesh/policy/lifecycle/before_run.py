"""From a stored request to a recorded dispatch: route, admit, check the base."""

from collections.abc import Sequence
from dataclasses import replace

from idkmesh.domain import events as e
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.cluster import HostBinding
from idkmesh.domain.codes import Authority, BlockReason, FailureCode, Rejection, Role, Tier
from idkmesh.domain.connection import BATCH_BUDGET, Admission, ConnectionProfile, Families, Kind, Reservation
from idkmesh.domain.conversation import without_heading
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import Baseline
from idkmesh.domain.jobs import SUBMITTED, Dispatch
from idkmesh.domain.model import canonical, digest_of
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.reducer import Journal
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.signed import Submission
from idkmesh.domain.states import State
from idkmesh.domain.work import WorkUnit
from idkmesh.policy import admission, commit_message, routing
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.authority import Principal, denial
from idkmesh.policy.escalation import down_in
from idkmesh.policy.lifecycle.holds import hold
from idkmesh.policy.resuming import resumable_run, resumption
from idkmesh.policy.routing.raising import strictest


def work_with_notes(d: Delegation, notes: Sequence[str] | None = None) -> WorkUnit:
    """The task, followed by `notes`, which are by default all the person's revisions, answers and messages."""
    work, notes = d.request.work, d.notes if notes is None else notes
    return work.model_copy(update={"body": "\n\n".join((work.body, *notes))}) if notes else work


def route_of(d: Delegation, ceilings: Ceilings, paths: Sequence[str] = ()) -> RoutingDecision:
    """The task's route. It is at least as strict as the route before each message, which can thus only raise it."""
    counts = (*(message.note for message in d.messages), None)
    notes = [without_heading(note) for note in d.notes]  # idkmesh's own words must not raise the route.
    works = (work_with_notes(d, notes[:count]) for count in counts)
    route = strictest([routing.route(work, d.policy, ceilings, paths=paths) for work in works])
    if not (link := d.request.step):
        return route
    # A step opens no pull request of its own, and its wording cannot lift a restriction on the whole task.
    is_external = route.requirements.external_processing and link.external_processing
    needs = {"candidate_types": ("artifact_bundle",), "external_processing": is_external}
    return route.model_copy(update={"requirements": route.requirements.model_copy(update=needs)})


def route(journal: Journal, ceilings: Ceilings, starter: Principal | None) -> None:
    d = journal.delegation
    if d.state is not State.CREATED:
        return
    genuine = d.start.message.request == d.request.fingerprint()
    is_authorised = d.route or d.request.step  # Only the transaction of an authorised whole creates a step.
    if not is_authorised and (why := denial(starter if genuine else None, (Role.DISPATCHER,), d.policy)):
        detail = (
            f"The request was not started: {why}. See `[keys]` in config.toml and `[roles]` in idkmesh.toml."
        )
        journal.add(e.Abandoned(reason=FailureCode.AUTHORIZATION_ERROR, detail=detail))
    else:
        journal.add(e.Routed(route=route_of(d, ceilings)))


def tier_of(d: Delegation) -> Tier | None:
    tiers = (d.route.required_capability_tier if d.route else None, d.plan.tier)
    return max(filter(None, tiers), key=lambda tier: tier.rank, default=None)


def _promised_connection(d: Delegation) -> str | None:
    """The connection that the preview showed to the user, which the first run must use.

    None once a run has started, or once admission has found that connection unusable.
    """
    promised, last = d.request.first_connection, d.admission
    if d.runs or (last and promised not in (last.selected, *last.waiting_for)):
        return None
    return promised


def admission_context_of(d: Delegation, ceilings: Ceilings, observed: AdmissionContext) -> AdmissionContext:
    """Add this delegation's own tier, gates, budget and retry plan to what was observed of the connections."""
    assert d.route
    racers = d.request.race.size if d.request.race else 1
    cap = d.request.parent.allowance_usd if d.request.parent else d.route.requirements.spend_usd_max
    budget = min(cap, ceilings.spend_usd_max) / racers - d.cost_usd
    if d.plan_progress:
        budget = min(budget + d.plan_progress.cost_usd, d.plan_budget_usd - d.cost_usd)
    context = replace(
        observed,
        duty=d.duty,
        tier=tier_of(d),
        closed_gates=d.closed_gates(d.route),
        repository=d.source.repository,
        named=d.request.connection or _promised_connection(d),
        avoid=d.plan.avoid,
        troubled=d.plan.troubled,
        has_conversation=run.connection if (run := resumable_run(d)) else None,
        down=frozenset() if d.plan.not_before else down_in(d),
        budget_usd=budget,
        external_processing=ceilings.external_processing,
    )
    held = d.held_for_writer_usd
    return replace(context, budget_usd=context.affordable_usd - held) if held else context


def admit(journal: Journal, connections: Sequence[ConnectionProfile], context: AdmissionContext) -> None:
    d = journal.delegation
    if d.state is not State.QUEUED:
        return
    assert d.route
    decided = admission.admit(d.route, connections, context)
    waiting = [c for c in connections if c.name in decided.waiting_for]
    if (
        (shared := d.request.shared_budget)
        and waiting
        and all(any(p.limit == BATCH_BUDGET for p in context.budgets_held_by_others(c)) for c in waiting)
    ):
        kind = "plan" if d.request.step else "batch"
        hold(journal, shared, f"running work has reserved what is left of the {kind}'s budget")
    elif decided.selected:
        chosen = next(c for c in connections if c.name == decided.selected)
        reservation = Reservation(connection=chosen, allowance_usd=context.allowance(chosen))
        journal.add(e.AdmissionDecided(admission=decided, reservation=reservation))
    elif not decided.waiting_for:
        journal.add(e.AdmissionDecided(admission=decided))
        journal.add(blocked_by_admission(d.route, decided, connections, context))
    elif not d.admission or d.admission.waiting_for != decided.waiting_for:
        journal.add(e.AdmissionDecided(admission=decided))


def blocked_by_admission(
    route: RoutingDecision,
    decided: Admission,
    connections: Sequence[ConnectionProfile],
    context: AdmissionContext,
) -> e.Blocked:
    """The event that blocks a delegation which no connection may take.

    The closest match supplies the reason.
    """
    if route.authority_mode is Authority.HUMAN_REQUIRED:
        detail = "Only a person or an outside party can supply what this task needs, so no agent was started."
        return e.Blocked(reason=Rejection.HUMAN_REQUIRED, detail=detail)
    if route.authority_mode is Authority.DETERMINISTIC:
        detail = "A script maintains this state. Run that script; no agent was started."
        return e.Blocked(reason=BlockReason.DETERMINISTIC, detail=detail)
    if context.closed_gates:
        detail = f"A person must open the gate ({', '.join(context.closed_gates)}) before an agent starts."
        return e.Blocked(reason=Rejection.HUMAN_GATE_PENDING, detail=detail)
    agents = {
        c.name for c in connections if c.name == context.named or (not context.named and c.kind is Kind.AGENT)
    }
    rejected = sorted((r for r in decided.rejected if r.connection in agents), key=lambda r: len(r.reasons))
    if not rejected:
        lack = (
            f"`{context.named}` is not configured. Add it"
            if context.named
            else "No agent is configured. Add one"
        )
        detail = f"{lack} to config.toml; `idkmesh doctor` shows how."
        return e.Blocked(reason=BlockReason.NO_CONNECTION, detail=detail)
    lines = "".join(f"\n  {r.connection}: {'; '.join(r.details)}" for r in rejected)
    reason = next(code for code in rejected[0].reasons if code is not Rejection.CAPACITY_UNAVAILABLE)
    return e.Blocked(reason=reason, detail=f"No connection may take this task.{lines}")


def record_baseline(journal: Journal, baseline: Baseline) -> None:
    """Record the results of the checks on the base.

    If the checks cannot run on the second try either, block the delegation before any money is spent on an
    agent.
    """
    second_try = journal.delegation.baseline is not None
    journal.add(e.BaseChecked(baseline=baseline))
    if baseline.cannot_run and second_try:
        journal.add(e.Blocked(reason=BlockReason.CHECKS_CANNOT_RUN, detail=baseline.cannot_run))


def dispatch(
    journal: Journal, instruction: str, credentials: tuple[str, ...], binding: HostBinding | None = None
) -> None:
    d, tier = journal.delegation, tier_of(journal.delegation)
    assert d.reservation and tier
    order = _new_dispatch(journal, d.reservation.connection, d.plan.start_from, instruction)
    granted = {"credentials": credentials, "allowance_usd": d.reservation.allowance_usd, "binding": binding}
    order = order.model_copy(update={**granted, "resumes": resumption(d, d.reservation.connection)})
    journal.add(e.Dispatched(dispatch=order, tier=tier))


def take_submission(journal: Journal, submission: Submission, instruction: str) -> None:
    d = journal.delegation
    if submission.conflicts:
        journal.add(
            e.BaseMoved(base=submission.base, conflicted=submission.work, conflicts=submission.conflicts)
        )
        return
    if submission.base != d.source.base:
        journal.add(e.BaseMoved(base=submission.base))
    # A rebased candidate keeps the families of the agent that wrote it, so that its reviewer is still
    # independent.
    people = Families(provider=SUBMITTED, model=SUBMITTED, agent=SUBMITTED, execution="local")
    families = d.candidate_run.profile.families if d.candidate_run else people
    profile = ConnectionProfile(
        name=SUBMITTED, driver=SUBMITTED, revision=families.fingerprint(), kind=Kind.AGENT, families=families
    )
    order = _new_dispatch(journal, profile, submission.work, instruction)
    journal.add(e.Submitted(dispatch=order, profile=profile, tier=tier_of(d) or Tier.T0))


def _new_dispatch(
    journal: Journal, connection: ConnectionProfile, start_from: CandidateReference | None, instruction: str
) -> Dispatch:
    d = journal.delegation
    assert d.route
    run, link, merged = f"{d.id}-r{len(d.runs) + 1}", d.request.step, d.merged_parts
    # Include a digest of the run's inputs in the dispatch id. Drivers find existing work by this id, and run
    # numbers repeat after the ledger is restored from a backup, so the number alone could match another run's
    # work.
    asked = [d.start.nonce, connection.name, instruction, d.source.base, start_from and start_from.commit]
    return Dispatch(
        id=f"{run}-{digest_of(canonical(asked))[-8:]}",
        delegation=d.id,
        run=run,
        connection=connection.name,
        duty=d.duty,
        step=d.step_key,
        earlier_steps=merged.work if link and merged else None,
        parts=merged.parts if merged and not link else (),
        implementation=connection.driver,
        work_unit=d.request.work.fingerprint(),
        title=d.request.work.title[:200],
        closes=link.closes if link else commit_message.closed_by(d.request.work),
        earlier_message=commit_message.earlier_message(d),
        source=d.source,
        start_from=start_from,
        instruction=instruction,
        notes=len(d.notes),
        is_question=d.request.work.is_question,
        attachments=d.request.work.attachments,
        requirements=d.route.requirements,
        policy=d.policy,
        dispatched_at=journal.now,
    )
