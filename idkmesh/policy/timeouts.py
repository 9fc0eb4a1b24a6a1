"""The time limits of a run.

Pickup, total time and progress are timed separately, so a stuck agent is also stopped.
"""

from datetime import datetime, timedelta

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.jobs import Dispatch, Pause
from idkmesh.domain.observation import Observation, Overdue, Running, Waiting
from idkmesh.domain.text import format_duration

STOP_SECONDS = 10


def host_silence_limit(dispatch: Dispatch) -> timedelta | None:
    """How long a host must be silent before its agent has certainly stopped: the recovery window and a
    margin.
    """
    if not dispatch.binding:
        return None
    return timedelta(seconds=dispatch.binding.recovery_seconds + dispatch.policy.limits.lease + STOP_SECONDS)


def past_deadline(dispatch: Dispatch) -> str:
    return f"The run reached its `timeout` of {format_duration(dispatch.policy.limits.timeout)}"


def overdue(
    dispatch: Dispatch, seen: Observation, now: datetime, pause: Pause | None = None
) -> Overdue | None:
    limits, paused = dispatch.policy.limits, pause.seconds if pause else 0
    resumed = (pause.until or now) if pause else None
    match seen:
        case Waiting() if (now - (resumed or dispatch.dispatched_at)).total_seconds() > limits.pickup:
            detail = (
                f"No worker took the run up within its `pickup` limit of {format_duration(limits.pickup)}"
            )
            return Overdue(code=FailureCode.CAPACITY_UNAVAILABLE, detail=detail)
        case Running() if (now - seen.started_at).total_seconds() - paused > limits.timeout:
            return Overdue(code=FailureCode.TIMEOUT, detail=past_deadline(dispatch))
        case Running() if (
            now - max(seen.progress_at, resumed or seen.progress_at)
        ).total_seconds() > limits.progress:
            limit = format_duration(limits.progress)
            detail = f"The agent was alive but showed nothing new for its `progress` limit of {limit}"
            return Overdue(code=FailureCode.TIMEOUT, detail=detail)
    return None
