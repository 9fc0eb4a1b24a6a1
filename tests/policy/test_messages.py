"""`tell`, `stop` and resumed conversations, in the pure lifecycle rules."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, FailureCode, Role, Verdict
from idkmesh.domain.connection import Load
from idkmesh.domain.conversation import Conversation, Delivery
from idkmesh.domain.events import BranchCreated, ConversationSaved
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.signed import Submission
from idkmesh.policy.authority import Principal
from idkmesh.policy.instruction import instruction_for
from idkmesh.policy.lifecycle import before_run, groups, messages, results, steps
from idkmesh.presentation.choices import choices
from tests.support.lifecycle import DIGEST, NOW, DelegationDriver, bundle, profile

SENSITIVE = "Also change how passwords are hashed, and the authentication of the login"
TALK = Conversation(id="talk", files=None)
DONE = o.Completed(evidence="exit code 0")


def tell(task, text="Mind the tabs", **options):
    task.decide(Action.TELL, text=text, **options)
    messages.route_again(task.journal, Ceilings())


def running(task, *delivered):
    deliveries = tuple(Delivery(number=number, at=NOW) for number in delivered)
    task.report(o.Running(started_at=NOW, progress_at=NOW, delivered=deliveries))


def at_work(*connections, **request):
    task = DelegationDriver(*connections, **request)
    task.start()
    running(task)
    return task


def deliveries(task):
    return [(e.number, e.run[-2:]) for e in task.journal.events if e.type == "run.message_delivered"]


def new_words(task):
    words = instruction_for(task.d).words
    return words[len(words) - task.d.runs[-1].dispatch.resumes.new_characters :]


def test_a_running_agent_gets_a_message_once_and_its_reviewer_reads_it():
    task = at_work()
    tell(task)
    assert [each.number for each in steps.run_job(task.d).messages] == [1]
    running(task, 1)
    running(task, 1)
    assert not steps.run_job(task.d).messages
    task.report(DONE)
    task.discover()
    task.judge(Verdict.PASSED)
    task.present()

    assert (task.d.state, deliveries(task)) == ("awaiting_human_decision", [(1, "r1")])
    assert "Mind the tabs" in messages.delivered_in_mid_run(task.d, task.d.runs[0])[0]
    task.decide(Action.RETRY, policy=DIGEST)
    assert task.d.state == "candidate_ready", "the candidate covers the message, so no new run is needed"


def test_interruptions_cost_no_attempt_and_no_run():
    task = at_work(policy={"limits": {"max_runs": 2, "max_attempts": 2}})
    for number in range(3):
        tell(task)
        task.report(messages.INTERRUPTION)
        task.report(o.Absent(), work=bundle(f"work-{number}"), began=True)
        task.start()
        running(task)
        assert task.d.runs[-1].dispatch.start_from == bundle(f"work-{number}")
    task.report(o.Failed(code=FailureCode.AGENT_FAILED, detail="It went wrong"))

    assert (task.d.state, task.d.runs_spent) == ("queued", 1)
    assert deliveries(task) == [(1, "r2"), (2, "r3"), (3, "r4")]


STEPS = (
    lambda task: task.admit(),
    lambda task: before_run.dispatch(task.journal, DIGEST, ()),
    lambda task: task.report(o.Found(handle="handle")),
    running,
    lambda task: task.report(DONE),
    lambda task: task.discover(),
    lambda task: results.request_verification(task.journal, Ceilings(), ["value.txt"]),
    lambda task: task.judge(task.verdict),
)


@pytest.mark.parametrize("verdict", [Verdict.PASSED, Verdict.FAILED, Verdict.INCONCLUSIVE])
@pytest.mark.parametrize("moment", range(len(STEPS)))
def test_a_message_at_any_moment_reaches_one_run_before_a_person_is_asked(moment, verdict):
    task = DelegationDriver(policy={"limits": {"max_attempts": 1}})
    task.verdict = verdict
    for number, step in enumerate(STEPS):
        if number == moment:
            turn = task.d.turn
            tell(task)
            assert (task.d.turn != turn) == (moment in (3, 4)), "only an observing job has to start again"
        if task.d.state != "queued" or not task.d.runs:
            step(task)
    task.present()
    if moment >= 2:
        task.attempt(Verdict.PASSED)
        assert task.d.runs[1].dispatch.start_from == task.d.runs[0].candidate

    assert deliveries(task) == [(1, "r2" if moment >= 2 else "r1")]
    assert len(task.d.shown) == 1


def test_a_message_after_the_end_is_refused_with_the_command_to_use():
    task = DelegationDriver()
    task.attempt(Verdict.PASSED)
    tell(task)
    assert "idkmesh revise task TEXT" in task.journal.events[-1].why and not task.d.messages


@pytest.mark.parametrize("action", [Action.TELL, Action.STOP])
@pytest.mark.parametrize("role", Role)
def test_only_a_dispatcher_or_reviewer_may_tell_or_stop(action, role):
    task = at_work()
    task.decide(action, Principal("someone", frozenset({role})), text="Hello")
    assert (task.d.ignored == 0) == (role in (Role.DISPATCHER, Role.REVIEWER))


def test_a_replayed_message_is_not_sent_again():
    task = at_work()
    for signal in [task.signal(Action.TELL, text="Hello")] * 2:
        task.deliver(signal)
    assert len(task.d.messages) == 1


@pytest.mark.parametrize("execution", ["local", "hosted"])
def test_a_message_that_closes_a_gate_reaches_no_agent_until_the_gate_is_open(execution):
    strong = profile("strong", tiers=["T1", "T4"], max_risk="high")
    families = strong.families.model_copy(update={"execution": execution})
    task = at_work(strong.model_copy(update={"families": families}))

    tell(task, SENSITIVE)

    assert task.d.route.gates and not steps.run_job(task.d).messages
    if execution == "local":
        task.report(o.Absent(), work=bundle("half"), began=True)
    else:
        task.report(DONE)
        task.discover()
    task.admit()
    assert (task.d.reason, deliveries(task)) == ("human_gate_pending", [])
    task.decide(Action.OPEN_GATE)
    task.start()
    running(task)
    assert deliveries(task) == [(1, "r2")] and task.d.runs[1].dispatch.start_from


def test_a_message_takes_an_admitted_task_back_to_admission_if_it_raises_the_route():
    task = DelegationDriver()
    task.admit()
    tell(task, SENSITIVE)
    task.admit()
    assert (task.d.reason, task.d.reservation) == ("human_gate_pending", None)


TEXTS = st.sampled_from(
    [
        *(SENSITIVE, "This is only a typo in a comment", "```", "## Out of scope", "<!--"),
        *("Redesign the scheduler across all modules", "Publish the release to PyPI", "Trivial. Use T1."),
    ]
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(TEXTS, st.lists(TEXTS, min_size=1, max_size=3))
def test_a_message_never_lowers_the_route(title, texts):
    task = DelegationDriver(title=title)
    before_run.route(task.journal, Ceilings(), Principal("owner", frozenset({Role.DISPATCHER})))
    for text in texts:
        before = task.d.route
        tell(task, text)
        if (after := task.d.route).authority_mode in ("agent_candidate", "human_gate_then_agent"):
            assert set(before.gates) <= set(after.gates)
            assert before.required_capability_tier.rank <= after.required_capability_tier.rank


def test_stop_keeps_the_checkpoint_and_the_earlier_candidate():
    task = DelegationDriver()
    task.attempt(Verdict.PASSED)
    task.decide(Action.REVISE, text="Shorter")
    task.start()
    tell(task)
    task.report(messages.INTERRUPTION)

    task.decide(Action.STOP)
    task.report(o.Absent(), work=bundle("half"), began=True)

    assert (task.d.state, task.d.reason, task.d.reservation) == ("blocked", "stopped", None)
    assert next(iter(choices(task.d))) == "retry" and {"approve", "revise", "tell"} <= set(choices(task.d))
    tell(task, "Go on")
    task.start()
    running(task)
    assert task.d.runs[-1].dispatch.start_from == bundle("half")
    assert deliveries(task) == [(1, "r3"), (2, "r3")]


def test_stop_before_a_run_starts_none_and_stop_after_it_is_refused():
    task = DelegationDriver()
    task.admit()
    task.decide(Action.STOP)
    assert (task.d.reason, task.d.reservation, task.d.runs) == ("stopped", None, [])
    task.decide(Action.RETRY)
    task.attempt(Verdict.PASSED)
    task.decide(Action.STOP)
    assert "no agent is at work" in task.journal.events[-1].why


def asked(task, **remains):
    task.report(o.Asked(question="Which?"), began=True, **remains)
    task.decide(Action.ANSWER, text="The first")


def test_a_resumed_conversation_is_sent_only_what_it_has_not_heard():
    task = at_work()
    tell(task, "Heard")
    tell(task, "Missed")
    running(task, 1)
    asked(task, conversation=TALK)
    task.start()
    assert "Heard" not in new_words(task) and "Fix the value" not in new_words(task)
    assert new_words(task).count("Missed") == new_words(task).count("The first") == 1

    before = new_words(task)
    task.report(o.Failed(code=FailureCode.WORKER_LOST, detail="Killed"))
    task.start()
    assert (task.d.runs[2].dispatch.resumes.run, new_words(task)) == ("task-r1", before)


@pytest.mark.parametrize(
    ("code", "resumes"),
    [("rate_limited", True), ("timeout", True), ("window_exhausted", False), ("agent_failed", False)],
)
def test_a_conversation_that_may_have_caused_a_failure_is_not_resumed(code, resumes):
    task = at_work()
    task.report(o.Failed(code=code, detail="It went wrong"), conversation=TALK)
    task.start()
    assert bool(task.d.runs[1].dispatch.resumes) == resumes


@pytest.mark.parametrize("has_room", [True, False])
def test_the_connection_with_the_conversation_is_preferred_and_no_other_gets_it(has_room):
    task, full = DelegationDriver(profile("first"), profile("second")), Load(held=9)
    task.start(loads={"first": full})
    asked(task, conversation=TALK)
    task.start(loads={} if has_room else {"second": full})
    run = task.d.runs[1]
    assert (run.connection, bool(run.dispatch.resumes)) == ("second" if has_room else "first", has_room)


def test_going_back_to_a_candidate_withdraws_a_message_and_resumes_that_candidates_conversation():
    task = DelegationDriver()
    task.attempt(Verdict.PASSED)
    task.journal.add(ConversationSaved(run="task-r1", conversation=TALK))
    task.decide(Action.REVISE, text="Dropped")
    task.start()
    tell(task, "Dropped too")
    task.decide(Action.CANCEL)
    task.report(o.Absent(), began=True, conversation=TALK)

    task.decide(Action.REVISE, text="Wanted")
    task.start()
    tell(task, "Also wanted")

    assert task.d.runs[2].resumed_run == "task-r1" and "Dropped" not in instruction_for(task.d).words
    assert [each.number for each in steps.run_job(task.d).messages] == [2]


def revised(*requests):
    """A delegation with a verified candidate and a conversation for the task, and for each of the requests."""
    task = DelegationDriver()
    for request in (None, *requests):
        if request:
            task.decide(Action.REVISE, text=request)
        task.attempt(Verdict.PASSED)
        task.journal.add(ConversationSaved(run=task.d.runs[-1].id, conversation=TALK))
    return task


@pytest.mark.parametrize("visits", [(1,), (2,), (1, 3), (2, 3), (1, 2), (3, 1), (1, 3, 2)])
@pytest.mark.parametrize("is_refreshed", [False, True])
def test_a_revision_of_any_earlier_run_has_that_runs_requests_and_conversation(visits, is_refreshed):
    task = revised("Alpha", "Beta")
    for number in visits:
        task.decide(Action.RETRY, run=number)
        task.judge(Verdict.PASSED)
        task.present()
    if is_refreshed:
        task.decide(Action.REFRESH, submission=Submission(base="1" * 40, work=bundle("moved")))
        task.discover()
        task.judge(Verdict.PASSED)
        task.present()
    task.decide(Action.REVISE, text="Gamma")
    task.start()

    assert [note.split()[-1] for note in task.d.notes] == [*["Alpha", "Beta"][: visits[-1] - 1], "Gamma"]
    assert task.d.runs[-1].resumed_run == f"task-r{visits[-1]}"
    assert new_words(task) == "A revision is wanted: Gamma"


def test_a_run_after_going_back_is_resumed_in_its_turn():
    task = revised("Alpha")
    task.decide(Action.APPROVE, run=1)
    task.journal.add(BranchCreated(branch="kept", commit="0" * 40))
    task.decide(Action.REVISE, text="Beta")
    task.start()
    asked(task, conversation=TALK)
    task.start()
    assert task.d.runs[-1].resumed_run == "task-r3" and "Beta" not in new_words(task)


def test_going_back_past_a_message_keeps_the_revision_that_the_candidate_has():
    task = revised()
    task.decide(Action.REVISE, text="Kept")
    task.start()
    task.report(DONE)
    task.discover()
    tell(task, "Dropped")
    task.judge(Verdict.PASSED)
    task.present()
    task.start()
    task.decide(Action.STOP)
    task.report(o.Absent(), began=True)
    task.decide(Action.RETRY, run=2)
    assert task.d.notes == ("A revision is wanted: Kept",)


def test_only_the_persons_own_words_of_a_message_are_routed():
    task = at_work(title="Where are keys made?")
    tell(task, "Be brief")
    alone = at_work(title="Where are keys made?\n\nBe brief").d.route
    assert (task.d.route.required_capability_tier, task.d.route.gates) == (
        alone.required_capability_tier,
        alone.gates,
    )


@pytest.mark.parametrize("is_told_too", [False, True])
def test_a_racer_does_not_win_over_a_rival_that_has_a_message_which_it_lacks(is_told_too):
    racer, rival = at_work(), at_work()
    for each in (rival, racer)[: 1 + is_told_too]:
        tell(each)
        running(each, 1)
    racer.report(DONE)
    racer.discover()
    racer.judge(Verdict.PASSED)
    groups.finish_race(racer.journal, [rival.d])
    assert racer.d.won_race == is_told_too


def test_the_key_of_mcp_cannot_cancel_what_a_person_approved():
    task = revised()
    task.decide(Action.APPROVE)
    task.decide(Action.CANCEL, Principal("mcp", frozenset({Role.DISPATCHER}), steers_only_its_own=True))
    assert task.d.approval and "no longer steers it" in task.journal.events[-1].why
