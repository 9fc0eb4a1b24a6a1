"""From every open state, some decision keeps the verified work."""

import pytest

from idkmesh.domain import events as e
from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, FailureCode, Verdict
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.reducer import Journal, apply
from idkmesh.domain.signed import Submission
from idkmesh.domain.states import DELEGATION_TRANSITIONS, ENDED_STATES, State
from idkmesh.policy.instruction import instruction_for
from idkmesh.policy.lifecycle import before_run, decisions, results
from idkmesh.presentation.choices import choices
from idkmesh.presentation.evidence import evidence_of
from tests.support.lifecycle import DIGEST, NOW, PERSON, DelegationDriver, bundle

NEWER = "1" * 40
MOVED = Submission(base=NEWER, work=bundle("moved"))
CONFLICTED = MOVED.model_copy(update={"conflicts": ("value.txt",)})
COMPLETED = o.Completed(evidence="exit code 0")
REVISION = [
    lambda p: p.decide(Action.REVISE, text="Again"),
    lambda p: before_run.route(p.journal, Ceilings(), PERSON),
    lambda p: before_run.admit(p.journal, p.connections, p.admission_context()),
    lambda p: before_run.dispatch(p.journal, DIGEST, ()),
    lambda p: p.report(o.Found(handle="handle")),
    lambda p: p.report(COMPLETED),
    lambda p: p.discover(),
    lambda p: results.request_verification(p.journal, Ceilings(), ["value.txt"]),
    lambda p: p.judge(Verdict.PASSED),
    lambda p: p.present(),
]


def approve(p, **options):
    p.decide(Action.APPROVE, **options)
    assert p.d.state is State.APPROVED, p.journal.events[-1]
    p.journal.add(e.BranchCreated(branch=p.d.wanted_branch, commit=p.d.approved_work.commit))


def fail_to_the_end(p):
    while p.d.state is not State.BLOCKED:
        p.attempt(Verdict.FAILED)


PATHS = {
    **{f"revision, step {length}": REVISION[:length] for length in range(len(REVISION) + 1)},
    "failed revision": [REVISION[0], fail_to_the_end],
    "inconclusive revision": [REVISION[0], lambda p: p.attempt(Verdict.INCONCLUSIVE)],
    "crashed revision": [REVISION[0], lambda p: p.fail(FailureCode.AGENT_FAILED)],
    "question": [*REVISION[:5], lambda p: p.report(o.Asked(question="Which?"))],
    "paused": [*REVISION[:5], lambda p: p.report(o.Paused(question="Which?", occasion="a", since=NOW))],
    "unknown outcome": [*REVISION[:5], lambda p: p.report(o.Unknown(detail="No reply"))],
    "refresh": [lambda p: p.decide(Action.REFRESH, submission=MOVED)],
    "conflicting refresh": [lambda p: p.decide(Action.REFRESH, submission=CONFLICTED)],
    "revision of an approved change": [approve, *REVISION[:5]],
    "approved": [approve],
}


def after(path):
    p = DelegationDriver()
    p.attempt(Verdict.PASSED)
    for step in path:
        step(p)
    return p


def replayed(p):
    first, *rest = p.journal.events
    rebuilt = Journal.begin(first, NOW).delegation
    for event in rest:
        apply(rebuilt, event, NOW)
    return rebuilt


def test_the_paths_reach_every_open_state():
    # A failed verification is followed by the next state in the same transaction, so no decision ever meets it.
    # A delegation that waits for a plan's steps has tests of its own.
    open_states = (
        set(DELEGATION_TRANSITIONS) - ENDED_STATES - {State.VERIFICATION_FAILED, State.WAITING_FOR_STEPS}
    )
    assert {after(path).d.state for path in PATHS.values()} == open_states


@pytest.mark.parametrize("path", PATHS)
def test_the_verified_run_can_be_approved_from_every_open_state(path):
    p = after(PATHS[path])
    verified = p.d.runs[0]
    if "reject" not in choices(p.d):
        for _ in range(2 if p.d.live_run else 1):  # A second click must not make the cancellation final.
            p.decide(Action.CANCEL)
        if p.d.live_run:
            p.report(o.Absent())
        assert (p.d.state, p.d.reason, p.d.candidate_run) == ("cancelled", "revision_cancelled", verified)
        assert next(iter(choices(p.d))) == "approve"
    approve(p, run=1, branch="kept")
    assert (p.d.approved_work, p.d.source.base) == (verified.candidate, verified.source.base)
    assert (evidence_of(p.d).run, evidence_of(p.d).verdict, p.d.reason) == (1, Verdict.PASSED, None)
    assert replayed(p) == p.d


@pytest.mark.parametrize("start", ["approved", "cancelled revision"])
@pytest.mark.parametrize(
    ("action", "fields", "state"),
    [
        (Action.REFRESH, {"submission": MOVED}, State.WORKER_COMPLETED),
        (Action.REFRESH, {"submission": CONFLICTED}, State.CREATED),
        (Action.SUBMIT, {"submission": MOVED}, State.WORKER_COMPLETED),
        (Action.REVISE, {"text": "Otherwise"}, State.CREATED),
        (Action.RETRY, {"run": 1}, State.CANDIDATE_READY),
        (Action.REJECT, {}, State.REJECTED),
        (Action.CANCEL, {}, State.CANCELLED),
    ],
)
def test_every_way_forward_stays_open(start, action, fields, state):
    p = after([approve] if start == "approved" else [*REVISION[:3], lambda p: p.decide(Action.CANCEL)])
    p.decide(action, **fields)
    assert (p.d.state, p.d.approval, p.d.branch, p.d.resume_point, p.d.reason) == (
        state,
        None,
        None,
        None,
        None,
    )
    assert "Again" not in instruction_for(p.d).words and replayed(p) == p.d


def test_after_a_failed_revision_the_verified_run_is_offered():
    p = after(PATHS["failed revision"])
    assert choices(p.d)["approve_run"].command == "approve --run 1"
    for number, why in ((2, "not verified"), (0, "has no candidate"), (99, "these runs have one: 1, 2")):
        p.decide(Action.APPROVE, run=number)
        assert why in p.journal.events[-1].why and p.d.state is State.BLOCKED


def test_a_revision_that_passes_can_still_be_set_aside_for_the_run_before_it():
    p = after(REVISION)
    assert list(choices(p.d))[:2] == ["approve", "approve_run"]
    p.decide(Action.CANCEL)
    assert p.d.has_ended


def test_a_run_that_passed_under_another_policy_is_judged_again():
    p = after(PATHS["failed revision"])
    stricter = decisions.DecisionAttachments(policy=ProjectPolicy(checks={"new": {"run": "false"}}))
    decisions.decide(p.journal, p.signal(Action.RETRY, policy=DIGEST), PERSON, stricter, p.connections)
    p.judge(Verdict.INCONCLUSIVE)
    p.decide(Action.APPROVE, run=1)
    assert "retry task --run 1" in p.journal.events[-1].why
    assert "approve_run" not in choices(p.d) and choices(p.d)["go_back"].command == "retry --run 1"
    p.decide(Action.RETRY, run=1)
    p.judge(Verdict.PASSED)
    p.present()
    approve(p)
    assert p.d.approval.run == "task-r1"


def test_evidence_is_superseded_while_a_revision_runs_and_says_if_it_gave_nothing():
    p = after(REVISION[:5])
    assert (evidence_of(p.d).run, evidence_of(p.d).superseded) == (1, "Superseded: another run is under way.")
    p.report(o.Failed(code=FailureCode.AGENT_FAILED, detail="It died"))
    while p.d.state is not State.BLOCKED:
        p.fail(FailureCode.AGENT_FAILED)
    evidence = evidence_of(p.d)
    assert not evidence.superseded and "still the change of run 1" in evidence.attention[0].summary
    assert "approve" in choices(p.d)


@pytest.mark.parametrize(
    "name", ["", "a b", "a..b", "-f", "HEAD", "idkmesh", "a/", "a.lock", "refs/tags/v1", "a\u202eb", "@{-1}"]
)
def test_a_bad_branch_name_approves_nothing(name):
    p = after([])
    p.decide(Action.APPROVE, branch=name)
    assert "not a valid branch name" in p.journal.events[-1].why and not p.d.approval


def test_an_approval_cannot_bring_other_files():
    p = after([])
    p.decide(Action.APPROVE, commit=bundle("other"))
    assert "does not have the candidate's files" in p.journal.events[-1].why
