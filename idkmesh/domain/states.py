"""The state machines of delegations and runs.

Only listed transitions are valid, and the docs' diagrams come from them.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar


class State(StrEnum):
    """The state of a delegation."""

    CREATED = "created"
    QUEUED = "queued"
    ADMITTED = "admitted"
    DISPATCHED = "dispatched"
    WAITING_FOR_AGENT = "waiting_for_agent"
    WAITING_FOR_STEPS = "waiting_for_steps"
    WORKER_COMPLETED = "worker_completed"
    CANDIDATE_READY = "candidate_ready"
    VERIFICATION_PENDING = "verification_pending"
    VERIFIED = "verified"
    VERIFICATION_FAILED = "verification_failed"
    AWAITING_HUMAN_DECISION = "awaiting_human_decision"
    APPROVED = "approved"
    INTEGRATED = "integrated"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    FAILED = "failed"
    BLOCKED = "blocked"
    ANSWERED = "answered"
    FINISHED = "finished"
    """Another delegation has taken over the result: that of a test writer, a step, or a change that was combined."""


class RunState(StrEnum):
    """The state of one run."""

    DISPATCHED = "DISPATCHED"
    LEASED = "LEASED"
    RUNNING = "RUNNING"
    CHECKPOINTED = "CHECKPOINTED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCEL_REQUESTED = "CANCEL_REQUESTED"
    CANCELLED = "CANCELLED"
    EXHAUSTED = "EXHAUSTED"
    WAITING_HUMAN = "WAITING_HUMAN"
    UNKNOWN = "UNKNOWN"
    RECOVERING = "RECOVERING"


S, R = State, RunState

DELEGATION_TRANSITIONS: Mapping[State, tuple[State, ...]] = {
    S.CREATED: (S.QUEUED, S.BLOCKED, S.CANCELLED, S.FAILED),
    S.QUEUED: (S.ADMITTED, S.WAITING_FOR_STEPS, S.WORKER_COMPLETED, S.BLOCKED, S.CANCELLED, S.FINISHED),
    S.ADMITTED: (S.DISPATCHED, S.QUEUED, S.BLOCKED, S.CANCELLED, S.FINISHED),
    S.DISPATCHED: (S.WAITING_FOR_AGENT, S.QUEUED, S.BLOCKED, S.CANCELLED),
    S.WAITING_FOR_AGENT: (S.WORKER_COMPLETED, S.QUEUED, S.BLOCKED, S.CANCELLED),
    S.WAITING_FOR_STEPS: (S.QUEUED, S.BLOCKED, S.CANCELLED),
    S.WORKER_COMPLETED: (S.CANDIDATE_READY, S.ANSWERED, S.QUEUED, S.BLOCKED, S.CANCELLED, S.FINISHED),
    S.CANDIDATE_READY: (S.VERIFICATION_PENDING, S.QUEUED, S.BLOCKED, S.CANCELLED, S.FINISHED),
    S.VERIFICATION_PENDING: (S.VERIFIED, S.VERIFICATION_FAILED, S.QUEUED, S.BLOCKED, S.CANCELLED),
    S.VERIFIED: (S.AWAITING_HUMAN_DECISION, S.QUEUED, S.BLOCKED, S.CANCELLED),
    S.VERIFICATION_FAILED: (S.QUEUED, S.WORKER_COMPLETED, S.BLOCKED),
    S.AWAITING_HUMAN_DECISION: (
        *(S.CREATED, S.WORKER_COMPLETED, S.CANDIDATE_READY, S.BLOCKED),
        *(S.APPROVED, S.INTEGRATED, S.REJECTED, S.CANCELLED, S.FINISHED),
    ),
    S.BLOCKED: (
        *(S.CREATED, S.QUEUED, S.WAITING_FOR_AGENT, S.WORKER_COMPLETED, S.CANDIDATE_READY, S.VERIFIED),
        *(S.WAITING_FOR_STEPS, S.APPROVED, S.INTEGRATED, S.REJECTED, S.CANCELLED, S.FINISHED),
    ),
    S.APPROVED: (
        *(S.INTEGRATED, S.FINISHED, S.BLOCKED),
        # Until the change is merged, a person can still revise, refresh or close it.
        *(S.CREATED, S.WORKER_COMPLETED, S.CANDIDATE_READY, S.REJECTED, S.CANCELLED),
    ),
    S.INTEGRATED: (),
    S.REJECTED: (),
    # A delegation leaves this state only if the cancellation was unsigned, or stopped a revision of a verified change.
    S.CANCELLED: (
        *(S.CREATED, S.WORKER_COMPLETED, S.CANDIDATE_READY, S.VERIFICATION_PENDING, S.VERIFIED),
        *(S.WAITING_FOR_STEPS, S.AWAITING_HUMAN_DECISION, S.BLOCKED, S.APPROVED, S.REJECTED),
    ),
    S.FAILED: (),
    S.ANSWERED: (),
    S.FINISHED: (),
}

_UNDER_LEASE = (
    *(R.SUCCEEDED, R.FAILED, R.EXHAUSTED, R.WAITING_HUMAN),
    *(R.RECOVERING, R.CANCEL_REQUESTED, R.UNKNOWN),
)

RUN_TRANSITIONS: Mapping[RunState, tuple[RunState, ...]] = {
    R.DISPATCHED: (R.LEASED, R.FAILED, R.UNKNOWN, R.CANCEL_REQUESTED),
    R.LEASED: (R.RUNNING, *_UNDER_LEASE),
    R.RUNNING: (R.CHECKPOINTED, *_UNDER_LEASE),
    R.CHECKPOINTED: (R.CHECKPOINTED, *_UNDER_LEASE),
    R.RECOVERING: (R.LEASED, R.FAILED, R.UNKNOWN, R.CANCEL_REQUESTED),
    R.UNKNOWN: (R.LEASED, R.FAILED, R.EXHAUSTED, R.CANCELLED, R.CANCEL_REQUESTED),
    R.CANCEL_REQUESTED: (R.CANCELLED, R.EXHAUSTED, R.FAILED, R.UNKNOWN),
    R.WAITING_HUMAN: (R.LEASED, R.RECOVERING, R.UNKNOWN, R.CANCEL_REQUESTED, R.CANCELLED),
    R.SUCCEEDED: (),
    R.FAILED: (),
    R.CANCELLED: (),
    R.EXHAUSTED: (),
}

LEASED_STATES = frozenset({R.LEASED, R.RUNNING, R.CHECKPOINTED})
# In these states external work may be running, so the run keeps its slot. See also `Run.is_paused`.
LIVE_STATES = LEASED_STATES | {R.DISPATCHED, R.RECOVERING, R.UNKNOWN, R.CANCEL_REQUESTED}
ENDED_STATES = frozenset({S.INTEGRATED, S.REJECTED, S.CANCELLED, S.FAILED, S.ANSWERED, S.FINISHED})
# In these states a worker has a job for the delegation, although no run holds a slot.
AT_WORK = frozenset({S.WORKER_COMPLETED, S.VERIFICATION_PENDING, S.VERIFIED})
NEEDS_A_PERSON = frozenset({S.AWAITING_HUMAN_DECISION, S.BLOCKED})

StateT = TypeVar("StateT", State, RunState)


class InvalidTransition(Exception):
    """A bug in idkmesh: a transition that the table does not allow. The transaction is rolled back."""


def transition(table: Mapping[StateT, tuple[StateT, ...]], origin: StateT, target: StateT) -> StateT:
    if target not in table[origin]:
        raise InvalidTransition(f"{origin} cannot become {target}")
    return target
