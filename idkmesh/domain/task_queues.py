"""Task queues, by their names within a deployment."""

from enum import StrEnum


class WorkerRole(StrEnum):
    """Each role has a queue of its name."""

    CONTROL = "control"
    CONNECTOR = "connector"
    VERIFIER = "verifier"


# Control hosts serve this queue too, because publishing needs the ledger and the forge's token.
PUBLISH = "publish"


def of_connection(name: str) -> str:
    """With several hosts: those that have this connection."""
    return f"connection.{name}"


def of_host(name: str) -> str:
    return f"host.{name}"
