"""Work that waits for other delegations. It waits apart from connections' queues, and so holds nobody up."""

from idkmesh.domain.connection import Admission
from idkmesh.domain.events import AdmissionDecided
from idkmesh.domain.reducer import Journal


def hold_queue(name: str) -> str:
    return f"hold:{name}"


def hold(journal: Journal, name: str, why: str) -> bool:
    """Until the batch or the delegation of that name changes."""
    held = Admission(waiting_for=(hold_queue(name),), hold=why)
    if journal.delegation.admission != held:
        journal.add(AdmissionDecided(admission=held))
    return True
