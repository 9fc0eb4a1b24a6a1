"""The stable codes that events, JSON output and connectors share."""

from enum import StrEnum


class Ranked(StrEnum):
    """An ordered enum, whose members are declared from lowest to highest."""

    @property
    def rank(self) -> int:
        return list(type(self)).index(self)


class Tier(Ranked):
    """How capable an agent must be for a task. T0 is a script's work, and T4 is the hardest."""

    T0 = "T0"
    T1 = "T1"
    T2 = "T2"
    T3 = "T3"
    T4 = "T4"


class Risk(Ranked):
    """How much harm a wrong change could do."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Authority(StrEnum):
    """Who may do a task: only a person, a script, an agent after a person's go-ahead, or an agent."""

    HUMAN_REQUIRED = "human_required"
    DETERMINISTIC = "deterministic"
    HUMAN_GATE = "human_gate_then_agent"
    AGENT = "agent_candidate"


class Duty(StrEnum):
    """What a run is for: making the change, writing its acceptance tests, or planning its steps."""

    CHANGE = "change"
    TESTS = "tests"
    PLAN = "plan"


class Action(StrEnum):
    """A kind of decision. Each has a row in `policy/decision_table.py`."""

    APPROVE = "approve"
    OPEN_GATE = "open_gate"
    REJECT = "reject"
    REVISE = "revise"
    ANSWER = "answer"
    CANCEL = "cancel"
    RETRY = "retry"
    RECONCILE = "reconcile"
    SUBMIT = "submit"
    STRIKE = "strike"
    ADD_TESTS = "add_tests"
    PLAN = "plan"
    APPROVE_PLAN = "approve_plan"
    EDIT_PLAN = "edit_plan"
    TELL = "tell"
    STOP = "stop"
    REFRESH = "refresh"


class Role(StrEnum):
    """A permission that a key, an API token or a forge's user can hold."""

    PROPOSER = "proposer"
    DISPATCHER = "dispatcher"
    WORKER = "worker"
    VERIFIER = "verifier"
    REVIEWER = "reviewer"
    INTEGRATOR = "integrator"


class Verdict(StrEnum):
    """The verifier's conclusion about a candidate."""

    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    MISSING_EVIDENCE = "missing_evidence"
    VERIFIER_UNAVAILABLE = "verifier_unavailable"


class FailureCode(StrEnum):
    """Why a run or a connector call failed."""

    CONFIGURATION_ERROR = "configuration_error"
    AUTHENTICATION_ERROR = "authentication_error"
    AUTHORIZATION_ERROR = "authorization_error"
    POLICY_DENIED = "policy_denied"
    SOURCE_NOT_CONNECTED = "source_not_connected"
    RATE_LIMITED = "rate_limited"
    QUOTA_EXHAUSTED = "quota_exhausted"
    PROVIDER_UNAVAILABLE = "provider_unavailable"
    CAPACITY_UNAVAILABLE = "capacity_unavailable"
    WORKER_LOST = "worker_lost"
    SANDBOX_FAILURE = "sandbox_failure"
    TOOL_FAILURE = "tool_failure"
    AGENT_FAILED = "agent_failed"
    REASONING_FAILED = "reasoning_failed"
    TIMEOUT = "timeout"
    WINDOW_EXHAUSTED = "window_exhausted"
    BUDGET_EXHAUSTED = "budget_exhausted"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    """The run was stopped, so that the next run's instruction can carry a person's message."""
    STOPPED = "stopped"
    CANDIDATE_MISSING = "candidate_missing"
    RESULT_NORMALIZATION_ERROR = "result_normalization_error"
    VERIFICATION_FAILED = "verification_failed"
    CONFLICT = "conflict"
    NOT_FOUND = "not_found"
    HUMAN_GATE_PENDING = "human_gate_pending"


class Rejection(StrEnum):
    """Which admission gate a connection failed."""

    CONNECTOR_DISABLED = "connector_disabled"
    CONNECTOR_UNAVAILABLE = "connector_unavailable"
    CONNECTOR_KIND_NOT_ALLOWED = "connector_kind_not_allowed"
    DUTY_UNSUPPORTED = "duty_unsupported"
    INSUFFICIENT_CAPABILITY_TIER = "insufficient_capability_tier"
    TASK_CLASS_UNSUPPORTED = "task_class_unsupported"
    RISK_NOT_ALLOWED = "risk_not_allowed"
    REQUIRED_TOOL_MISSING = "required_tool_missing"
    SANDBOX_UNAVAILABLE = "sandbox_unavailable"
    CANDIDATE_TYPE_UNSUPPORTED = "candidate_type_unsupported"
    SECRET_UNAVAILABLE = "secret_unavailable"
    EXTERNAL_PROCESSING_FORBIDDEN = "external_processing_forbidden"
    PROJECT_SPEND_EXCEEDED = "project_spend_exceeded"
    CAPACITY_UNAVAILABLE = "capacity_unavailable"
    SOURCE_NOT_CONNECTED = "source_not_connected"
    HUMAN_GATE_PENDING = "human_gate_pending"
    HUMAN_REQUIRED = "human_required"


class BlockReason(StrEnum):
    """Why a delegation is blocked, for the causes that `FailureCode`, `Rejection` and `Verdict` do not cover."""

    DETERMINISTIC = "deterministic"
    NO_CONNECTION = "no_connection"
    QUESTION_PENDING = "question_pending"
    CANNOT_REPRODUCE = "cannot_reproduce"
    ALREADY_FIXED = "already_fixed"
    TOO_BROAD = "too_broad"
    NO_CHANGE = "no_change"
    OUTCOME_UNKNOWN = "outcome_unknown"
    ATTEMPTS_EXHAUSTED = "attempts_exhausted"
    RUNS_EXHAUSTED = "runs_exhausted"
    CHECKS_CANNOT_RUN = "checks_cannot_run"
    PLAN_PENDING = "plan_pending"
    STEP_BLOCKED = "step_blocked"
    PREDECESSOR_CLOSED = "predecessor_closed"
    BRANCH_NOT_MADE = "branch_not_made"
    BASE_OUTDATED = "base_outdated"
    FORGE_PERMISSION_MISSING = "forge_permission_missing"
    HEAD_UNREADABLE = "head_unreadable"
    MERGED_MEANWHILE = "merged_meanwhile"
    UNSIGNED_CANCELLATION = "unsigned_cancellation"
    REVISION_CANCELLED = "revision_cancelled"


UNDOABLE_CANCELLATIONS = (BlockReason.UNSIGNED_CANCELLATION, BlockReason.REVISION_CANCELLED)
"""The only reasons that a `cancelled` delegation can have. They mean that `retry` can undo the cancellation."""
