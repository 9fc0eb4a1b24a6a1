"""A worker's result in the one shape that the rest of the process reads."""

from datetime import datetime
from typing import Literal

from idkmesh.domain.hosted import PullRequest
from idkmesh.domain.model import Commit, Digest, Model


class Attestation(Model):
    """A stored artifact, with who made it from what."""

    kind: str
    digest: Digest
    size: int
    producer: str
    source_revision: Commit
    captured_at: datetime
    command: str | None = None
    result: str | None = None


class CandidateReference(Model):
    """A git bundle on the pinned base. Checkpoints have the same shape, and so has a pull request's head."""

    type: Literal["artifact_bundle", "pull_request"] = "artifact_bundle"
    commit: Commit
    tree: Commit
    digest: Digest
    locator: str
    pull_request: PullRequest | None = None


class ChangedFile(Model):
    path: str
    status: str
    added: int = 0
    deleted: int = 0
    binary: bool = False
    old_path: str | None = None


class DiffSummary(Model):
    """Totals of the whole change, and its first files."""

    files: int
    added: int
    deleted: int
    listed: tuple[ChangedFile, ...]


class ResultManifest(Model):
    schema_version: Literal[1] = 1
    work_unit: Digest
    run: str
    worker: str
    base: Commit
    candidate: CandidateReference
    summary: DiffSummary
    artifacts: tuple[Attestation, ...]
    left_out: tuple[str, ...] = ()
    """Work of the agent's that the candidate does not hold, each with the reason."""

    def artifact(self, kind: str) -> Attestation:
        return next(artifact for artifact in self.artifacts if artifact.kind == kind)
