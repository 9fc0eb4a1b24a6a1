"""Whether a delegation needs this job, or can be left to a later one."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from idkmesh.activities import admit
from idkmesh.activities.await_worker import has_changed
from idkmesh.domain import observation as o
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.next_step import Step
from idkmesh.domain.run import Run
from idkmesh.domain.states import RunState, State
from idkmesh.policy import timeouts
from idkmesh.policy.lifecycle import steps
from idkmesh.policy.plans.merges import parts_to_merge
from idkmesh.service.delegations.watch import is_idle
from idkmesh.service.installation import Installation
from idkmesh.store.transaction import LedgerTransaction

WORTH_WAITING = timedelta(minutes=1)
# The run states that only a call of the agent's `observe` can lead to.
_OBSERVED = (RunState.RUNNING, RunState.CHECKPOINTED, RunState.WAITING_HUMAN, RunState.UNKNOWN)


def is_on_this_machine(d: Delegation) -> bool:
    """Whether the delegation's last run, or that run's result, would be lost if the job ended."""
    if not (d.live_run or d.state is State.WORKER_COMPLETED):
        return False
    return d.runs[-1].profile.families.execution != "hosted" and not d.runs[-1].dispatch.is_submission


@dataclass
class IdleCheck:
    """Decides whether the job can end and leave a delegation to the next job."""

    installation: Installation
    first_turns: dict[str, int]
    """Each delegation's `turn` when the job began."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why each of these hosted runs could not be observed."""
    _quiet_at: dict[str, int] = field(default_factory=dict)

    async def can_wait(self, d: Delegation) -> bool:
        if self._quiet_at.get(d.id) != d.turn:
            self.faults.pop(d.id, None)
        if is_on_this_machine(d) or parts_to_merge(d):
            return False
        if d.state is State.WAITING_FOR_STEPS:  # Each step is checked as a delegation of its own.
            return True
        # Leave the delegation to the next job only if a hosted agent is writing its tests. This job must keep
        # running if the writer is local or has not started.
        if d.awaits_tests:
            return any(run.is_live and run.profile.families.execution == "hosted" for run in d.writer_runs)
        if d.live_run:
            return await self._is_quiet(d, d.live_run)
        return await self._has_no_room(d) if d.state is State.QUEUED else is_idle(d)

    async def _has_no_room(self, d: Delegation) -> bool:
        if d.plan.not_before and d.plan.not_before > datetime.now(UTC) + WORTH_WAITING:
            return True
        registry = self.installation.registry
        faults = await admit.faults_for(d, registry)
        with self.installation.ledger.database.reading() as connection:
            admit.decide(trial := LedgerTransaction(d.model_copy(deep=True), connection), registry, faults)
        return not trial.events

    async def _is_quiet(self, d: Delegation, run: Run) -> bool:
        """Check a hosted run's state, once per job. Returns False if the workflow must act on that state."""
        if steps.next_step(d) is not Step.OBSERVE and run.state is not RunState.UNKNOWN:
            return False
        if run.state in (RunState.RUNNING, RunState.CHECKPOINTED) and steps.run_job(d).messages:
            return False  # Only the workflow sends a message to the agent.
        if run.state in _OBSERVED and d.turn != self.first_turns.get(d.id):
            return True
        if self._quiet_at.get(d.id) != d.turn:
            try:
                if await self._has_news(d, run):
                    return False
            except Exception as error:
                # The job log is public, and another library's error message could quote an agent.
                why = error if isinstance(error, IdkmeshError) else type(error).__name__
                self.faults[d.id] = f"{run.id} could not be looked at: {why}"
            self._quiet_at[d.id] = d.turn
        return True

    async def _has_news(self, d: Delegation, run: Run) -> bool:
        job = steps.run_job(d)
        agent = self.installation.registry.agent(job.dispatch)
        seen = await (agent.observe if run.handle else agent.find)(job.dispatch)
        if run.state is not RunState.UNKNOWN:
            assert not isinstance(seen, o.Found | o.Absent)
            return has_changed(job, seen) or bool(
                timeouts.overdue(job.dispatch, seen, datetime.now(UTC), job.pause)
            )
        if steps.next_step(d) is Step.STOP and run.handle:
            return isinstance(seen, o.Ending)
        return not isinstance(seen, o.Unknown | o.Silent)
