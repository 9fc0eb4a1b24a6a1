"""Makes a delegation wait for a batch or for another delegation.

Such a wait, called a hold, has its own queue, so it does not delay the tasks in a connection's queue.
"""

from idkmesh.domain.connection import Admission
from idkmesh.domain.events import AdmissionDecided
from idkmesh.domain.reducer import Journal


def hold_queue(name: str) -> str:
    return f"hold:{name}"


def hold(journal: Journal, name: str, why: str) -> bool:
    """Make the delegation wait until the batch or delegation called `name` changes. Always returns True."""
    held = Admission(waiting_for=(hold_queue(name),), hold=why)
    if journal.delegation.admission != held:
        journal.add(AdmissionDecided(admission=held))
    return True
