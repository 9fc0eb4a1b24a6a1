"""Names that clients and the workflow share. Open workflows depend on the values, so never change one."""

from enum import StrEnum

WORKFLOW = "Delegation"


class Signal(StrEnum):
    """The workflow's signals. Anyone who reaches Temporal can send them, so only a signed `decide` has authority."""

    DECIDE = "decide"
    ROOM_MADE = "room_made"
    WORKER_RESTARTED = "worker_restarted"
    LEDGER_CHANGED = "ledger_changed"


class SearchAttribute(StrEnum):
    """The keywords by which Temporal's Web UI can filter delegations."""

    STATE = "IdkmeshState"
    TIER = "IdkmeshTier"
    CONNECTION = "IdkmeshConnection"


class PublicText(str):
    """Text that Temporal stores unencrypted for its Web UI. It may hold ids and states, and no task text."""

    __slots__ = ()


def queue_name(deployment: str, queue: str) -> str:
    return f"{deployment}.{queue}"


def deployment_of(queue: str) -> str:
    return queue.partition(".")[0]
