"""Builds the verifier's acceptance test job, and plans the one extra run for a candidate that fails the tests."""

from idkmesh.domain import events as e
from idkmesh.domain.acceptance import AcceptanceJob
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.delegation import Delegation, RetryPlan
from idkmesh.domain.reducer import Journal
from idkmesh.domain.run import Run
from idkmesh.domain.signed import Submission
from idkmesh.policy.lifecycle.before_run import take_submission

_TASK_CHARACTERS = 50_000
OUTDATED = " The tests were written before your later words. If those words outdate a test, strike that test."


def job_of(d: Delegation) -> AcceptanceJob | None:
    if not d.acceptance_tests:
        return None
    task = d.request.work.text[:_TASK_CHARACTERS]
    return AcceptanceJob(sets=d.acceptance_tests, task=task, struck=d.struck_tests, shown=d.shown_cases)


def _fails_a_models_tests(run: Run) -> bool:
    results = run.verification.acceptance if run.verification else ()
    return any(each.failed and each.author == "model" for each in results)


def may_be_outdated(d: Delegation, run: Run) -> bool:
    """Whether the run fails a model's tests whose writer did not see a later message, answer or revision."""
    return _fails_a_models_tests(run) and d.has_words_after_writer


def repair(d: Delegation, run: Run) -> e.Escalated | None:
    """One more run for a candidate that fails a model's tests, if the delegation has not had it yet.

    The tests may be wrong, so the run stays on the same tier and `run` does not count as a failed attempt.
    """
    result = run.verification
    # A repair run for outdated tests would ask the agent to undo what the person asked for since.
    if not result or not _fails_a_models_tests(run) or may_be_outdated(d, run):
        return None
    # Start no repair run for a candidate that a person has already seen. Such a candidate is only being
    # verified again, which must not spend money.
    is_submitted = run.dispatch.is_submission and not (d.plan_progress and d.is_plain_merge(run))
    if d.has_had_repair or is_submitted or d.subject in d.shown:
        return None
    if d.runs_spent >= d.policy.limits.max_runs:
        return None
    note = (
        f"An earlier attempt passes the project's checks. Its changes are in the files.\n\n{result.feedback}"
    )
    plan = RetryPlan(
        tier=run.tier, avoid=d.plan.avoid, start_from=run.candidate, context=(note,), repair_of=run.id
    )
    why = "one repair run gets a failing case of each acceptance test that the change missed"
    return e.Escalated(cause=FailureCode.VERIFICATION_FAILED, why=why, plan=plan)


def undo_repair(journal: Journal) -> None:
    """Submit the candidate from before the repair run again. Called when the repair run made the change worse."""
    d = journal.delegation
    assert d.plan.repair_of
    disputed = d.run(d.plan.repair_of)
    assert disputed.candidate
    submission = Submission(base=disputed.source.base, work=disputed.candidate)
    take_submission(journal, submission, disputed.dispatch.instruction)
