"""Decides whether a run continues an earlier run's conversation."""

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.connection import ConnectionProfile
from idkmesh.domain.conversation import Resumption
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.run import Run
from idkmesh.policy.escalation import BLAMED, OUTAGES

F = FailureCode

# Any other failure may come from the conversation itself, for example from its length.
_HARMLESS = frozenset(
    {
        *(None, F.INTERRUPTED, F.STOPPED, F.CANCELLED, F.WORKER_LOST, F.TIMEOUT, F.BUDGET_EXHAUSTED),
        *(F.VERIFICATION_FAILED, F.CANDIDATE_MISSING, *OUTAGES),
    }
)


def resumable_run(d: Delegation) -> Run | None:
    """The run whose conversation the next run can continue. A test writer's runs are not among `d.runs`."""
    for index, run in reversed(list(enumerate(d.runs))):
        if run.dispatch.is_submission or run.is_set_aside:
            continue
        if not _had_the_next_runs_job(d, run):
            return None
        # A failed attempt whose changes were discarded gets a fresh start, unless a person has replied to it.
        is_discarded = not run.candidate or d.plan.start_from != run.candidate
        if run.failure not in _HARMLESS or (
            run.failure in BLAMED and is_discarded and index + 1 == len(d.runs) > d.round_start
        ):
            return None
        # A run that resumed a conversation and saved none leaves the earlier conversation valid.
        return run if run.conversation else d.run(run.resumed_run) if run.resumed_run else None
    return None


def _had_the_next_runs_job(d: Delegation, run: Run) -> bool:
    """Whether `run` had the same job as the next run, so that its conversation is worth resuming.

    A planner's run does not, nor one that resolved conflicts before a step, nor one from before the plan.
    """
    is_on_the_whole = bool(d.merged_parts and not d.request.step)
    return (run.duty, run.dispatch.step, bool(run.dispatch.parts)) == (d.duty, d.step_key, is_on_the_whole)


def resumption(d: Delegation, connection: ConnectionProfile) -> Resumption | None:
    run = resumable_run(d)
    if (
        not run
        or not run.conversation
        or (run.connection, run.profile.driver) != (connection.name, connection.driver)
    ):
        return None
    news = "\n\n".join(d.notes[d.notes_heard_by(run) :])
    return Resumption(run=run.id, conversation=run.conversation, new_characters=len(news))
