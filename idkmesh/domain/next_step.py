"""The only data that a workflow holds about its delegation.

The rest stays in the ledger, out of Temporal's history.
"""

from datetime import datetime
from enum import StrEnum

from idkmesh.domain.jobs import CheckJob, ReviewJob, RunJob
from idkmesh.domain.model import Model
from idkmesh.domain.signed import Signed
from idkmesh.domain.states import State


class Phase(StrEnum):
    """The seven steps of a delegation as the manual names them, and the publishing of an approved change."""

    ROUTE = "route"
    ADMIT = "admit"
    DISPATCH = "dispatch"
    AWAIT_WORKER = "await_worker"
    DISCOVER = "discover"
    VERIFY = "verify"
    AWAIT_HUMAN = "await_human"
    PUBLISH = "publish"


class Step(StrEnum):
    """One action of the workflow within a phase. Recorded histories hold these values."""

    ROUTE = "route"
    ADMIT = "admit"
    QUEUE = "queue"
    CHECK_BASE = "check_base"
    BIND = "bind"
    DISPATCH = "dispatch"
    START = "start"
    RECONCILE = "reconcile"
    OBSERVE = "observe"
    ANSWER = "answer"
    SEND_ANSWER = "send_answer"
    STOP = "stop"
    DISCOVER = "discover"
    AWAIT_TESTS = "await_tests"
    REQUEST_VERIFICATION = "request_verification"
    VERIFY = "verify"
    REVIEW = "review"
    PRESENT = "present"
    AWAIT_HUMAN = "await_human"
    PUBLISH = "publish"
    PUSH = "push"
    DONE = "done"

    @property
    def phase(self) -> Phase:
        """The phase that this step belongs to. `DONE` has no phase."""
        return _PHASE_OF[self]


_STEPS_IN = {
    Phase.ROUTE: (Step.ROUTE,),
    Phase.ADMIT: (Step.ADMIT, Step.QUEUE),
    Phase.DISPATCH: (Step.CHECK_BASE, Step.BIND, Step.DISPATCH, Step.START),
    Phase.AWAIT_WORKER: (Step.RECONCILE, Step.OBSERVE, Step.ANSWER, Step.SEND_ANSWER, Step.STOP),
    Phase.DISCOVER: (Step.DISCOVER,),
    Phase.VERIFY: (Step.AWAIT_TESTS, Step.REQUEST_VERIFICATION, Step.VERIFY, Step.REVIEW, Step.PRESENT),
    Phase.AWAIT_HUMAN: (Step.AWAIT_HUMAN,),
    Phase.PUBLISH: (Step.PUBLISH, Step.PUSH),
}
_PHASE_OF = {step: phase for phase, steps in _STEPS_IN.items() for step in steps}


class NextStep(Model):
    """The workflow's next step, with the signed job that a worker needs for that step."""

    state: State
    step: Step
    turn: int
    details: str = ""
    queue: str = ""
    tier: str | None = None
    connection: str | None = None
    not_before: datetime | None = None
    run_job: Signed[RunJob] | None = None
    check_job: Signed[CheckJob] | None = None
    review_job: Signed[ReviewJob] | None = None
    base_job: Signed[CheckJob] | None = None
    """The check of the base that runs beside the steps, for as long as the baseline is provisional."""
