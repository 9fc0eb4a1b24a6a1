"""The guard of each decision: it returns the state that the decision leads to, or raises `Refused`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from idkmesh.domain.codes import BlockReason, FailureCode, Rejection, Verdict
from idkmesh.domain.errors import Refused
from idkmesh.domain.states import NEEDS_A_PERSON, RunState, State

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.signed import Decision


class Transition(NamedTuple):
    """The state that an accepted decision leads to, if any, and the gates that it opens."""

    then: State | None
    gates: tuple[str, ...] = ()


def _require_waiting_for_person(d: Delegation) -> None:
    if d.live_run and d.live_run.is_paused and d.state is State.BLOCKED:
        raise Refused(f"its agent is waiting; use `idkmesh answer {d.id} TEXT` or `idkmesh cancel {d.id}`")
    if d.live_run and d.state is State.BLOCKED:
        raise Refused(f"its last run may still be going on; settle that with `idkmesh reconcile {d.id}`")
    if d.state not in NEEDS_A_PERSON and not d.is_in_review:
        raise Refused(f"it is {d.state}, and not waiting for a person")


def approve(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    if not (run := d.candidate_run):
        hint = "; to open its gate, add --gate" if d.reason == Rejection.HUMAN_GATE_PENDING else ""
        raise Refused(f"it has no candidate{hint}")
    if gates := d.closed_gates(run.reroute):
        raise Refused(
            f"the gate ({', '.join(gates)}) is closed; open it with `idkmesh approve {d.id} --gate`"
        )
    if d.reason == BlockReason.HEAD_UNREADABLE:
        raise Refused("its pull request has commits that could not be read")
    is_overridden = decision.override and decision.text.strip()
    takes_test_edits = decision.test_changes and run.doubts_only_test_edits
    if d.is_in_review or run.is_verified or is_overridden or takes_test_edits:
        return Transition(State.APPROVED)
    if run.doubts_only_test_edits:
        raise Refused("its candidate edits existing tests; if the task asks for that, add --test-changes")
    why = "its candidate is not verified"
    if decision.test_changes and run.verification and run.verification.doubts_only_test_edits:
        why = "its route calls for an independent review, which only a verified candidate gets"
    elif decision.test_changes:
        why = "its edits to existing tests are not the only doubt about its candidate"
    raise Refused(f"{why}; to take it all the same, add --override REASON")


def open_gate(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    waiting = d.reason == Rejection.HUMAN_GATE_PENDING
    # A revision is routed before its agent runs, so the closed gate may belong to the revision and not to the
    # older candidate.
    if waiting and (gates := d.closed_gates(d.route)) and not _candidate_covers_all_notes(d):
        return Transition(State.CREATED, gates)
    if d.candidate_run and (gates := d.closed_gates(d.candidate_run.reroute)):
        return Transition(State.VERIFIED if waiting else None, gates)
    raise Refused("no gate is closed")


def _candidate_covers_all_notes(d: Delegation) -> bool:
    """Whether a candidate was made after the last revision or answer."""
    return any(run.candidate for run in d.runs[d.noted_after :])


def reject(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    return Transition(State.REJECTED)


def revise(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    if not decision.text.strip():
        raise Refused("`revise` needs a message that says what to change")
    return Transition(State.CREATED)


def answer(d: Delegation, decision: Decision) -> Transition:
    if d.reason != BlockReason.QUESTION_PENDING or d.cancelling:
        raise Refused("no question is waiting")
    if not decision.text.strip():
        raise Refused("`answer` needs a message")
    return Transition(State.WAITING_FOR_AGENT if d.live_run else State.CREATED)


def can_stop(d: Delegation) -> bool:
    # A local branch is created at once, but publishing on a forge can hang or wait out an outage.
    is_final = d.state is State.APPROVED and not d.source.hosted
    return d.is_in_review or d.can_be_resumed or (d.is_open and not is_final)


def cancel(d: Delegation, decision: Decision) -> Transition:
    if not can_stop(d):
        raise Refused(f"it is already {d.state}")
    return Transition(None)


def retry(d: Delegation, decision: Decision) -> Transition:
    if d.can_be_resumed and d.resume_point:
        if decision.policy:
            raise Refused(f"it is cancelled; undo that with a plain `idkmesh retry {d.id}` first")
        return Transition(d.resume_point.state)
    _require_waiting_for_person(d)
    if d.reason == BlockReason.QUESTION_PENDING:
        raise Refused(f"the agent waits for `idkmesh answer {d.id} TEXT`")
    if d.reason == BlockReason.BRANCH_NOT_MADE and not decision.policy:
        return Transition(State.APPROVED if d.approval else State.CANDIDATE_READY)
    if d.awaits_discovery:
        return Transition(State.WORKER_COMPLETED)
    unjudged = d.reason in (Verdict.VERIFIER_UNAVAILABLE, Verdict.MISSING_EVIDENCE, Verdict.INCONCLUSIVE)
    # Only submitted work blocks with this reason. `retry` verifies it again, and only `revise` hands it to an
    # agent.
    is_submitted = d.reason == FailureCode.VERIFICATION_FAILED
    if _candidate_covers_all_notes(d) and (decision.policy or unjudged or is_submitted):
        return Transition(State.CANDIDATE_READY)
    if d.reason == Rejection.HUMAN_GATE_PENDING and not decision.policy:
        raise Refused(f"it waits for `idkmesh approve {d.id} --gate`")
    if d.state is not State.BLOCKED:
        raise Refused("it is not blocked; use --refresh-policy to judge it again, or `revise` for a new run")
    return Transition(State.CREATED)


def strikable(d: Delegation) -> list[str]:
    """The acceptance tests that keep the newest candidate from passing, and that a person can waive with `strike`."""
    result = d.candidate_run.verification if d.candidate_run else None
    names = []
    for each in result.acceptance if result else ():
        names += [failure.test for failure in each.failures]
        names += [test.test for test in each.uncounted if each.author == "person"]
    return [name for name in names if not any(_covers(struck, name) for struck in d.struck_tests)]


def _covers(name: str, test: str) -> bool:
    from idkmesh.domain.acceptance import covers  # Imported late, because it loads pydantic.

    return covers(name, test)


def strike(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    result = d.candidate_run.verification if d.candidate_run else None
    if not result or not (names := strikable(d)):
        raise Refused("no acceptance test is failing")
    cases = [failure.case for each in result.acceptance for failure in each.failures]
    files = [file.path for tests in d.acceptance_tests for file in tests.files]
    name = decision.text.strip()
    if not name or not (name in files or any(_covers(name, test) for test in (*names, *cases))):
        raise Refused(f"no failing acceptance test has that name; choose from {', '.join(names)}")
    return Transition(State.CANDIDATE_READY)


def add_tests(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    if not d.candidate_run or not d.candidate_run.addable_tests:
        raise Refused("no acceptance test passes with its candidate, or the candidate has them already")
    return Transition(None)


def reconcile(d: Delegation, decision: Decision) -> Transition:
    if not d.live_run or d.live_run.state is not RunState.UNKNOWN:
        raise Refused("no run has an unknown outcome")
    return Transition(None)


def submit(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    if not decision.submission:
        raise Refused("it names no commit")
    return Transition(State.CREATED if decision.submission.conflicts else None)
