"""An independent model's review of a verified candidate."""

from typing import Literal

from idkmesh.domain.model import Digest, Model
from idkmesh.domain.observation import Usage

REVIEW_TIMEOUT_SECONDS = 240


class ReviewFinding(Model):
    """One problem that the reviewer found."""

    severity: Literal["blocking", "advisory"]
    summary: str
    path: str | None = None


class Review(Model):
    """The reviewer's findings or, in `missing`, the reason why there is no review."""

    candidate: Digest
    reviewer: str | None = None
    missing: str | None = None
    lost: bool = False
    """The reviewer was asked and no readable answer arrived, so it may have objected."""
    findings: tuple[ReviewFinding, ...] = ()
    usage: Usage = Usage()

    @property
    def objects(self) -> bool:
        return any(finding.severity == "blocking" for finding in self.findings)
