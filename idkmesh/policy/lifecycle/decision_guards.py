"""The guard of each decision: it returns the state that the decision leads to, or raises `Refused`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from idkmesh.domain.codes import BlockReason, FailureCode, Rejection, Verdict
from idkmesh.domain.errors import Refused
from idkmesh.domain.states import NEEDS_A_PERSON, RunState, State
from idkmesh.policy.lifecycle.earlier_runs import chosen_run, is_still_verified

if TYPE_CHECKING:
    from idkmesh.domain.delegation import Delegation
    from idkmesh.domain.run import Run
    from idkmesh.domain.signed import Decision

# What `git check-ref-format --branch` refuses, and names that git would read as another kind of ref. A branch
# named `idkmesh` would keep git from making any `idkmesh/ID`.
_BAD_BRANCH = re.compile(
    r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(?:^|/)\.|\.lock(?:/|$)|[./]$|^[-/+]|^(?:@|HEAD|idkmesh|)$|^refs/"
)


class Transition(NamedTuple):
    """The state that an accepted decision leads to, if any, and the gates that it opens."""

    then: State | None
    gates: tuple[str, ...] = ()


def _require_waiting_for_person(d: Delegation) -> None:
    if d.live_run and d.live_run.is_paused and d.state is State.BLOCKED:
        raise Refused(f"its agent is waiting; use `idkmesh answer {d.id} TEXT` or `idkmesh cancel {d.id}`")
    if d.live_run and d.state is State.BLOCKED:
        raise Refused(f"its last run may still be going on; settle that with `idkmesh reconcile {d.id}`")
    if d.state not in NEEDS_A_PERSON and not (d.is_in_review or d.is_on_local_branch or d.keeps_candidate):
        is_revising = d.is_open and d.candidate_run and any(run.is_verified for run in d.runs)
        hint = f"; `idkmesh cancel {d.id}` stops the work and keeps the verified candidate" * bool(
            is_revising
        )
        raise Refused(f"it is {d.state}, and not waiting for a person{hint}")


def _check_landing(d: Delegation, decision: Decision, run: Run) -> None:
    """Refuse a branch name or a commit that cannot be used."""
    assert run.candidate
    if decision.branch is not None and (
        _BAD_BRANCH.search(decision.branch) or not decision.branch.isprintable()
    ):
        raise Refused(f"{decision.branch!r} is not a valid branch name; choose another")
    if decision.commit and decision.commit.tree != run.candidate.tree:
        raise Refused("its commit does not have the candidate's files")
    if (published := d.publication) and decision.branch not in (None, published.pull_request.branch):
        raise Refused(f"its pull request already has the branch {published.pull_request.branch}")
    if decision.message and is_pushed(d, run):
        raise Refused("its commit is already on the pull request; edit the message there when you merge")


def is_pushed(d: Delegation, run: Run) -> bool:
    """Whether the run's commit is on a pull request, so that its message can no longer change."""
    if not d.publication:
        return bool(run.candidate and run.candidate.pull_request)
    return bool(run.candidate and d.publication.candidate == run.candidate.commit)


def approve(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    if not (run := chosen_run(d, decision.run)):
        hint = "; to open its gate, add --gate" if d.reason == Rejection.HUMAN_GATE_PENDING else ""
        raise Refused(f"it has no candidate{hint}")
    _check_landing(d, decision, run)
    if d.is_on_local_branch and run is d.candidate_run:
        if not (decision.branch or decision.message):
            raise Refused(
                f"it is already approved, on the branch {d.branch}; --message or --branch makes it anew"
            )
        return Transition(State.APPROVED)
    is_ready = is_still_verified(d, run) if run.is_verified else run.verification
    is_earlier = run is not d.candidate_run
    if (is_earlier and d.closed_gates(run.reroute)) or ((is_earlier or d.keeps_candidate) and not is_ready):
        number = d.runs.index(run) + 1
        raise Refused(f"run {number} must be judged again first, with `idkmesh retry {d.id} --run {number}`")
    if gates := d.closed_gates(run.reroute):
        raise Refused(
            f"the gate ({', '.join(gates)}) is closed; open it with `idkmesh approve {d.id} --gate`"
        )
    if d.reason == BlockReason.HEAD_UNREADABLE:
        raise Refused("its pull request has commits that could not be read")
    is_overridden = decision.override and decision.text.strip()
    takes_test_edits = decision.test_changes and run.doubts_only_test_edits
    if (d.is_in_review and not is_earlier) or run.is_verified or is_overridden or takes_test_edits:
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
    if d.reason != BlockReason.QUESTION_PENDING or d.cancelling or (d.live_run and d.live_run.overdue):
        raise Refused("no question is waiting")
    if not decision.text.strip():
        raise Refused("`answer` needs a message")
    return Transition(State.WAITING_FOR_AGENT if d.live_run else State.CREATED)


def _require_own_open_work(d: Delegation) -> None:
    if d.request.parent:
        raise Refused(f"it only writes tests; name {d.request.parent.id} instead")
    if d.cancelling and d.is_open:
        raise Refused("it is being cancelled")


def tell(d: Delegation, decision: Decision) -> Transition:
    _require_own_open_work(d)
    if not decision.text.strip():
        raise Refused("`tell` needs a message")
    if d.reason == BlockReason.QUESTION_PENDING:
        raise Refused(f"the agent waits for an answer; send your words with `idkmesh answer {d.id} TEXT`")
    has_work_ahead = d.reason == FailureCode.STOPPED or not d.runs or d.undelivered
    if d.state is State.BLOCKED and not d.live_run and has_work_ahead:
        return Transition(State.CREATED)
    if (d.state in NEEDS_A_PERSON and not d.live_run) or d.is_in_review:
        raise Refused(f"its agent has finished; send your words with `idkmesh revise {d.id} TEXT`")
    if not d.is_open or d.state is State.APPROVED:
        raise Refused(f"it is already {d.state}, so no agent will read a message")
    return Transition(None)


def stop(d: Delegation, decision: Decision) -> Transition:
    _require_own_open_work(d)
    if d.live_run or d.state in (State.CREATED, State.QUEUED, State.ADMITTED):
        return Transition(None)
    closing = f"; `idkmesh cancel {d.id}` closes it" if can_stop(d) else ""
    raise Refused(f"it is {d.state}, and no agent is at work{closing}")


def can_stop(d: Delegation) -> bool:
    return not d.has_ended


def cancel(d: Delegation, decision: Decision) -> Transition:
    if not can_stop(d):
        raise Refused(f"it is already {d.state}")
    if d.state is State.APPROVED and not d.source.hosted and decision.evidence != d.evidence:
        raise Refused("it was approved meanwhile; cancel again to withdraw the approval")
    return Transition(None)


def retry(d: Delegation, decision: Decision) -> Transition:
    if decision.run is not None:
        _require_waiting_for_person(d)
        chosen_run(d, decision.run)
        return Transition(State.CANDIDATE_READY)
    if d.can_be_resumed and d.resume_point:
        if decision.policy:
            raise Refused(f"it is cancelled; undo that with a plain `idkmesh retry {d.id}` first")
        return Transition(d.resume_point.state)
    _require_waiting_for_person(d)
    if d.reason == BlockReason.QUESTION_PENDING:
        raise Refused(f"the agent waits for `idkmesh answer {d.id} TEXT`")
    if d.reason in (BlockReason.BRANCH_NOT_MADE, BlockReason.BASE_OUTDATED) and not decision.policy:
        return Transition(State.APPROVED if d.approval else State.CANDIDATE_READY)
    if d.awaits_discovery and d.state is State.BLOCKED:
        return Transition(State.WORKER_COMPLETED)
    unjudged = d.reason in (Verdict.VERIFIER_UNAVAILABLE, Verdict.MISSING_EVIDENCE, Verdict.INCONCLUSIVE)
    # Only submitted work blocks with this reason. `retry` verifies it again, and only `revise` hands it to an
    # agent.
    is_submitted = d.reason == FailureCode.VERIFICATION_FAILED
    if _candidate_covers_all_notes(d) and (decision.policy or unjudged or is_submitted):
        return Transition(State.CANDIDATE_READY)
    if d.reason == Rejection.HUMAN_GATE_PENDING and not decision.policy:
        raise Refused(f"it waits for `idkmesh approve {d.id} --gate`")
    if d.is_on_local_branch:
        raise Refused(f"it is approved; if its branch is gone, `idkmesh approve {d.id}` makes it again")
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


def refresh(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    if not d.candidate_run:
        raise Refused("it has no candidate to move")
    return submit(d, decision) if decision.submission else Transition(None)


def submit(d: Delegation, decision: Decision) -> Transition:
    _require_waiting_for_person(d)
    if d.request.work.is_question:
        raise Refused('it is a question, and takes no change; start one with `idkmesh run "TASK"`')
    if not decision.submission:
        raise Refused("it names no commit")
    return Transition(State.CREATED if decision.submission.conflicts else None)
