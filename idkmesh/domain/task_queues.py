"""The names of Temporal task queues, without the deployment's prefix."""

from enum import StrEnum


class WorkerRole(StrEnum):
    """What a worker process does. Each role polls the task queue of the same name."""

    CONTROL = "control"
    CONNECTOR = "connector"
    VERIFIER = "verifier"


# Control hosts serve this queue too, because publishing needs the ledger and the forge's token.
PUBLISH = "publish"


def of_connection(name: str) -> str:
    """The queue that every host with this connection polls, in a multi-host deployment."""
    return f"connection.{name}"


def of_host(name: str) -> str:
    return f"host.{name}"
