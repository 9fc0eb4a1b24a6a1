"""Having a model write a task's acceptance tests.

The writer is a child delegation with the duty `tests`, so it is admitted, leased and recovered like any other.
Its parent plans it at admission, creates it at dispatch, and waits for it before verification.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from idkmesh.domain import events as e
from idkmesh.domain.acceptance import AcceptanceTests
from idkmesh.domain.codes import Duty, FailureCode
from idkmesh.domain.connection import ConnectionProfile
from idkmesh.domain.delegation import Delegation, WriterOutcome, WriterPlan
from idkmesh.domain.jobs import Discovery
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.reducer import Journal
from idkmesh.domain.request import Parent, Request
from idkmesh.domain.route import RoutingDecision
from idkmesh.domain.run import Run
from idkmesh.domain.run_outcome import found_nothing_to_test
from idkmesh.domain.signed import Signed, Start
from idkmesh.domain.states import RunState, State
from idkmesh.domain.work import WorkUnit
from idkmesh.policy import admission
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.lifecycle import before_run, decisions
from idkmesh.policy.plans.reading import as_checklist
from idkmesh.policy.routing.behaviour import kind_without_behaviour

BUDGET_SHARE = 0.25
START_PATIENCE = timedelta(seconds=30)
"""How long a finished candidate waits for a writer that has not started."""


def why_not_wanted(work: WorkUnit, policy: ProjectPolicy) -> str | None:
    """Why the task or policy rules out writing acceptance tests, or None. Ignores which agents are available."""
    if work.is_question:
        return "the task is a question"
    if policy.policy.acceptance == "off":
        return '`policy.acceptance` is "off"'
    if not policy.checks:
        return "idkmesh.toml has no check that could run them"
    kind = kind_without_behaviour(work)
    return f"the task is {kind}, and changes no behaviour" if kind else None


def choose(
    route: RoutingDecision,
    connections: Sequence[ConnectionProfile],
    context: AdmissionContext,
    implementers: Sequence[ConnectionProfile],
    racers: int = 1,
) -> WriterPlan | WriterOutcome:
    """Choose the test writer's connections and budget, or say why there can be no writer.

    `context` is the admission context of a single implementer, even in a race.
    """
    whole = replace(context, budget_usd=context.budget_usd * racers).affordable_usd
    flat_prices = racers * max(each.cost_usd_per_run for each in implementers)
    context = replace(
        context,
        duty=Duty.TESTS,
        tier=route.required_capability_tier,
        budget_usd=min(whole * BUDGET_SHARE, whole - flat_prices),
        avoid=tuple(each.families.model for each in implementers),
        named=None,
        troubled=None,
    )
    writers = [each for each in connections if Duty.TESTS in each.duties]
    # If a subscription connection is available, use a paid connection as the writer only if `paid_fallback`
    # allows it, or if the connection lacks the duty `change`.
    allowed = admission.without_unasked_paid([*implementers, *writers])
    offered = [each for each in writers if each in allowed or Duty.CHANGE not in each.duties]
    faults = {each.name: admission.faults_of(each, _writer_route(route), context) for each in offered}
    if not (fit := admission.preferred(offered, faults, context)):
        reasons = {name: "; ".join(fault.detail for fault in found) for name, found in faults.items()}
        unasked = "it is paid, and the subscription does not set `paid_fallback`"
        return _no_connection({each.name: reasons.get(each.name, unasked) for each in writers})
    allowance = context.allowance(fit[0])
    names = tuple(
        each.name for each in fit if not each.billing.is_paid or each.cost_usd_per_run <= allowance > 0
    )
    return WriterPlan(connections=names, allowance_usd=allowance, shared_by=racers)


def _no_connection(reasons: dict[str, str]) -> WriterOutcome:
    listed = "".join(f" {name}: {why}." for name, why in reasons.items())
    return WriterOutcome(why_none="no_connection", detail=f"No connection could write them.{listed}")


def _writer_route(route: RoutingDecision) -> RoutingDecision:
    """The task's route, changed to need no review and no pull request. A pull request would publish the tests."""
    needs = {"candidate_types": ("artifact_bundle",), "independent_review": False}
    return route.model_copy(update={"requirements": route.requirements.model_copy(update=needs)})


def plan(
    journal: Journal,
    rivals: Sequence[Journal],
    connections: Sequence[ConnectionProfile],
    context: AdmissionContext,
) -> None:
    """Plan the test writer if the implementer is about to be admitted. The delegations of a race share one writer."""
    d = journal.delegation
    assert d.route
    if leader := next(
        (r.delegation for r in rivals if r.delegation.writer or r.delegation.writer_outcome), None
    ):
        return _share(journal, leader.writer, leader.writer_outcome)
    selected = admission.admit(d.route, connections, context).selected
    if not selected or why_not_wanted(before_run.work_with_notes(d), d.policy):
        return None
    names = {selected, *(rival.delegation.request.connection for rival in rivals)}
    implementers = [each for each in connections if each.name in names]
    chosen = choose(d.route, connections, context, implementers, d.request.race.size if d.request.race else 1)
    for each in (journal, *rivals):
        record_choice(each, chosen)
    return None


def record_choice(parent: Journal, chosen: WriterPlan | WriterOutcome) -> None:
    _share(parent, *((chosen, None) if isinstance(chosen, WriterPlan) else (None, chosen)))


def _share(parent: Journal, writer: WriterPlan | None, outcome: WriterOutcome | None) -> None:
    if writer and writer != parent.delegation.writer:
        parent.add(e.WriterUpdated(writer=writer))
    if outcome and outcome != parent.delegation.writer_outcome:
        parent.add(e.AcceptanceWritten(outcome=outcome))


def is_due(d: Delegation) -> bool:
    """Whether to create the planned test writer now.

    Creation waits for the parent's first dispatch, because by then the checks are known to run on the base.
    """
    has_begun = (d.live_run and d.duty is Duty.CHANGE) or (d.waits_for_steps and d.baseline)
    return bool(d.writer and not d.writer.delegation and has_begun and needs_tests(d))


def create(parent: Journal) -> Journal:
    """The writer's delegation, ready for admission. It has the task and the base, and none of the parent's work."""
    d = parent.delegation
    assert d.writer and d.route and d.baseline
    link = Parent(id=d.id, connections=d.writer.connections, allowance_usd=d.writer.allowance_usd)
    work = before_run.work_with_notes(d).model_copy(update={"source": d.source, "issue": None})
    if d.request.plan and d.request.plan.plan:  # A person's own plan is part of the task. An agent's is not.
        work = work.model_copy(update={"body": f"{work.body}\n\n{as_checklist(d.request.plan.plan)}".strip()})
    request = Request(
        work=work,
        policy=d.policy,
        batch=d.request.batch,
        through_mcp=d.request.through_mcp,
        duty=Duty.TESTS,
        parent=link,
    )
    # The parent's signed start message authorises the child. Reusing its nonce keeps the child's dispatch ids
    # the same after the ledger is restored from a backup.
    message = Start(delegation=f"tests-for-{d.id}", request=request.fingerprint())
    start = Signed[Start](message=message, key="", nonce=d.start.nonce, signature="")
    child = Journal.begin(e.Created(request=request, start=start, by=d.id), parent.now)
    # The parent was dispatched, so a person has opened each of its gates.
    child.add(e.Routed(route=_writer_route(d.route).model_copy(update={"gates": ()})))
    child.add(e.BaseChecked(baseline=d.baseline))
    return child


def needs_tests(d: Delegation) -> bool:
    """Whether this parent may still verify a candidate with the writer's tests. Stopping a plan stops its writer."""
    is_stopped_plan = d.plan_progress and d.reason == FailureCode.STOPPED
    return d.is_open and not d.cancelling and not is_stopped_plan and d.can_use_a_writer


def has_waited_too_long(d: Delegation, now: datetime) -> bool:
    """Whether the parent's candidate has waited the maximum time for a writer that has not started."""
    assert d.writer
    waiting = [run for run in d.writer.runs[-1:] if run.state is not RunState.FAILED]
    if not waiting:
        return now - d.since > START_PATIENCE
    # A remote run is leased while it waits for a worker to claim it.
    is_unclaimed = waiting[0].state is RunState.LEASED and waiting[0].profile.families.execution == "remote"
    return is_unclaimed and now - max(d.since, waiting[0].dispatch.dispatched_at) > START_PATIENCE


def give_up(child: Journal) -> None:
    """End a writer for which no connection or worker became free."""
    decided = child.delegation.admission
    reasons = {each.connection: each.details[0] for each in decided.rejected} if decided else {}
    waited = {each.connection: "no worker took the run" for each in child.delegation.runs if each.is_live}
    end(child, _no_connection(waited or reasons))


def end(child: Journal, outcome: WriterOutcome) -> None:
    """Record the writer's outcome, unless it has one, and stop its run."""
    if not child.delegation.writer_outcome:
        child.add(e.AcceptanceWritten(outcome=outcome))
    if child.delegation.is_open:
        decisions.cancel(child, by="idkmesh")


def failed(why: str) -> WriterOutcome:
    return WriterOutcome(why_none="writer_failed", detail=f"The writer failed: {why.rstrip('.')}.")


STOPPED = WriterOutcome(why_none="writer_failed", detail="The writer was stopped before it had finished.")


def record_discovery(child: Journal, found: Discovery) -> None:
    """End the writer with the tests that its run produced, if any. Call after `results.record_discovery`."""
    d = child.delegation
    if not d.is_open or d.live_run or not d.runs or (run := d.runs[-1]).id != found.run:
        return
    if found.tests:
        tests = AcceptanceTests(
            author="model", files=found.tests, connection=run.connection, summary=run.summary
        )
        end(child, WriterOutcome(tests=tests))
    elif not found.obstacle and not found.remains.refusal:
        words = f" Its own words: {run.summary}" if run.summary else ""
        edited = ", and its other changes are not used" if found.manifest else ""
        detail = f"{run.connection} left no new test file{edited}.{words}"
        end(child, WriterOutcome(why_none="untestable", detail=detail))


def end_if_stuck(child: Journal) -> None:
    """End the writer in cases where another delegation would retry or wait for a person. A writer gets one attempt."""
    d = child.delegation
    last = d.runs[-1] if d.runs else None
    if d.writer_outcome:
        if d.is_open and not d.cancelling:  # `retry` has undone an unsigned cancellation.
            end(child, d.writer_outcome)
    elif d.cancelling or not d.is_open:
        child.add(e.AcceptanceWritten(outcome=STOPPED))
    elif last and last.failure and not _never_started(last):
        end(child, failed(last.failure_detail or last.failure))
    elif d.state is State.BLOCKED and not last and d.admission and not d.admission.selected:
        end(
            child, _no_connection({each.connection: "; ".join(each.details) for each in d.admission.rejected})
        )
    elif d.state is State.BLOCKED:
        end(child, failed(d.detail or "it was blocked"))


def _never_started(run: Run) -> bool:
    return run.failure is FailureCode.WORKER_LOST and not run.handle and not run.cost_usd


def report(child: Delegation, parent: Journal) -> None:
    """Copy the writer's runs and outcome to a delegation that it works for."""
    if writer := parent.delegation.writer:
        runs = tuple(map(_for_display, child.runs))
        _share(parent, writer.model_copy(update={"delegation": child.id, "runs": runs}), child.writer_outcome)


def _for_display(run: Run) -> Run:
    """A copy of the writer's run for the parent to show.

    The copy leaves out commits, so that a new checkpoint does not change it and adds no event to the parent.
    """
    blank = Run(
        id=run.id, connection=run.connection, tier=run.tier, profile=run.profile, dispatch=run.dispatch
    )
    kept: tuple[str, ...] = ("token", "handle", "summary", "usage", "ended_at")
    state = RunState.RUNNING if run.state is RunState.CHECKPOINTED else run.state
    logs = tuple(each for each in run.artifacts if each.kind == "log")
    kept += () if found_nothing_to_test(run) else ("failure", "failure_detail")
    return blank.model_copy(
        update={name: getattr(run, name) for name in kept} | {"state": state, "artifacts": logs}
    )
