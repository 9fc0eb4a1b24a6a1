"""Runs that wait for a person while alive, are refused for lack of capacity, or cannot be confirmed as
stopped.
"""

from datetime import timedelta

from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, FailureCode, Verdict
from idkmesh.domain.next_step import Step
from idkmesh.policy import timeouts
from idkmesh.policy.lifecycle import before_run, lease
from idkmesh.policy.lifecycle.steps import next_step, run_job
from idkmesh.presentation.choices import possible_actions
from idkmesh.presentation.evidence import evidence_of
from idkmesh.presentation.next_commands import next_commands
from tests.support.lifecycle import DIGEST, NOW, DelegationDriver, bundle

FOUND, RUNNING = o.Found(handle="handle"), o.Running(started_at=NOW, progress_at=NOW)
PAUSED = o.Paused(question="Which?", occasion="first", since=NOW)
FULL = o.Failed(code="capacity_unavailable", detail="At capacity")


def paused(observation=PAUSED):
    process = DelegationDriver()
    process.start()
    process.report(observation)
    return process, process.d, process.d.runs[0]


def test_the_answer_goes_once_to_the_same_run_which_goes_on_under_a_new_lease():
    process, d, run = paused()
    assert (run.state, d.reason, bool(d.reservation)) == ("WAITING_HUMAN", "question_pending", True)
    assert possible_actions(d) == [Action.ANSWER, Action.STOP, Action.CANCEL]
    process.decide(Action.ANSWER, text="Blue")
    assert (d.state, next_step(d)) == ("waiting_for_agent", Step.ANSWER)
    assert [lease.send_answer(process.journal) for _ in "ab"] == [True, False]
    assert (run_job(d).pause.answer, next_step(d)) == ("Blue", Step.RECONCILE)
    process.report(FOUND)
    process.report(o.Completed(evidence="Done"))
    process.discover()
    process.judge(Verdict.INCONCLUSIVE)
    assert (d.runs, run.token, d.notes) == ([run], 2, ("You asked: Which?\nThe answer: Blue",))
    process.decide(Action.RETRY)
    assert d.state == "candidate_ready", "its candidate is the reply to that answer"


def test_an_answer_that_was_lost_is_asked_for_again_and_not_resent():
    process, d, _ = paused()
    process.decide(Action.ANSWER, text="Blue")
    lease.send_answer(process.journal)
    process.report(FOUND)
    process.report(PAUSED)
    assert d.detail.startswith("The answer did not arrive") and not lease.send_answer(process.journal)


def test_a_plan_does_not_become_part_of_the_task():
    process, d, _ = paused(PAUSED.model_copy(update={"question": "1. Rotate the keys", "is_plan": True}))
    process.decide(Action.ANSWER, text="approve")
    assert "keys" not in d.notes[0]


def test_time_limits_do_not_count_while_a_run_waits():
    process, d, run = paused()
    for day in (1, 2):
        process.journal.now = resumed = NOW + timedelta(days=day)
        process.report(FOUND)
        # The repeated report has the old `since`, which must not count the first day twice.
        process.report(PAUSED)
    process.report(FOUND)

    def overdue(minutes, progress_at=NOW):
        seen = RUNNING.model_copy(update={"progress_at": progress_at})
        return timeouts.overdue(run.dispatch, seen, resumed + timedelta(minutes=minutes), run_job(d).pause)

    assert not overdue(14) and "progress" in overdue(16).detail
    busy = resumed + timedelta(minutes=28)
    assert not overdue(29, busy) and "timeout" in overdue(31, busy).detail


def test_a_cancellation_without_proof_keeps_the_slot_and_sends_no_answer():
    process, d, run = paused()
    process.decide(Action.ANSWER, text="Blue")
    process.decide(Action.CANCEL)
    assert next_step(d) is Step.STOP and not lease.send_answer(process.journal)
    process.report(o.Unknown(detail="No proof"))
    assert (run.state, d.reason, bool(d.reservation)) == ("UNKNOWN", "outcome_unknown", True)
    process.report(o.Absent())
    assert (run.state, d.state, d.reservation) == ("CANCELLED", "cancelled", None)


def test_a_refusal_for_capacity_uses_no_run_and_backs_off():
    process = DelegationDriver(policy={"limits": {"max_runs": 2}})
    for _ in range(12):
        process.admit()
        before_run.dispatch(process.journal, DIGEST, ())
        process.report(FULL)
        assert process.d.state == "queued"
    assert process.d.plan.not_before - NOW == timedelta(seconds=512)
    process.fail("agent_failed")
    assert process.d.state == "queued"
    process.fail("worker_lost")
    assert (process.d.reason, process.d.runs_spent) == ("runs_exhausted", 2)


def test_a_run_that_ended_on_a_question_is_not_shown_as_cancelled_once_answered():
    process = DelegationDriver()
    process.start()
    process.report(o.Asked(question="Which?"))
    process.decide(Action.ANSWER, text="That one")
    assert [attempt.outcome for attempt in evidence_of(process.d).attempts] == ["asked"]


def test_work_that_stopped_short_of_a_candidate_can_be_finished_by_hand():
    process = DelegationDriver()
    process.fail(FailureCode.BUDGET_EXHAUSTED, work=bundle("half"))
    assert next_commands(process.d)[-1][0] == "idkmesh checkout task DIR"
