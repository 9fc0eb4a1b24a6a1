"""The results so far of a delegation's checks."""

from datetime import UTC, datetime

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.next_step import Step
from idkmesh.domain.progress import CheckProgress
from idkmesh.domain.states import State
from idkmesh.service.installation import Installation
from idkmesh.store.progress import read_progress


def progress_of(installation: Installation, d: Delegation) -> tuple[CheckProgress, ...]:
    """The base's runs and then the candidate's. Of a verifier on another host, only the expected time is known."""
    if not d.is_open or (d.state is State.AWAITING_HUMAN_DECISION and not d.awaits_baseline):
        return ()
    # Imported late, because it loads most of `policy.lifecycle`.
    from idkmesh.policy.lifecycle.steps import next_step

    step, home = next_step(d), installation.home
    checks_base = d.awaits_baseline or step is Step.CHECK_BASE
    base = read_progress(home, d.id, of_base=True) if checks_base else ()
    if step is not Step.VERIFY:
        return base
    own = read_progress(home, d.id, of_base=False)
    if own or not (installation.is_multi_host and d.baseline and d.baseline.checks):
        return (*base, *own)
    seconds = round((datetime.now(UTC) - d.since).total_seconds(), 1)
    left = sum(check.seconds for check in d.baseline.checks) - seconds
    slowest = max(d.baseline.checks, key=lambda check: check.seconds)
    estimate = round(left, 1) if left > 0 else None
    return (CheckProgress(check=slowest.name, purpose="candidate", seconds=seconds, seconds_left=estimate),)
