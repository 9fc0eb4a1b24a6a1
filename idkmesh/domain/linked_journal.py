"""The interface through which one transaction changes several related delegations."""

from abc import ABC, abstractmethod

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.reducer import Journal


class LinkedJournal(Journal, ABC):
    """A journal whose transaction can also change the delegation's parent, its children and the others in its race."""

    @abstractmethod
    def related(self, delegation_id: str) -> "LinkedJournal":
        """The journal of another delegation. Its events are stored in the same transaction."""

    @abstractmethod
    def rivals(self) -> list[Delegation]:
        """The other delegations in this delegation's race, as they were stored before this transaction."""

    @abstractmethod
    def create_child(self, journal: Journal) -> None:
        """Store a new delegation in this transaction."""
