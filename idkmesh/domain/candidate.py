"""A worker's result, in the one form that later steps read whatever the driver was."""

from datetime import datetime
from typing import Literal

from idkmesh.domain.hosted import PullRequest
from idkmesh.domain.model import Commit, Digest, Model


class Attestation(Model):
    """A reference to a stored artifact, with its producer and the commit that it was made from."""

    kind: str
    digest: Digest
    size: int
    producer: str
    source_revision: Commit
    captured_at: datetime
    command: str | None = None
    result: str | None = None


class CandidateReference(Model):
    """A git bundle on the pinned base: a candidate, a checkpoint or the head of a pull request."""

    type: Literal["artifact_bundle", "pull_request"] = "artifact_bundle"
    commit: Commit
    tree: Commit
    digest: Digest
    locator: str
    pull_request: PullRequest | None = None


class ChangedFile(Model):
    """One file of a candidate's diff, with its line counts."""

    path: str
    status: str
    added: int = 0
    deleted: int = 0
    binary: bool = False
    old_path: str | None = None


class DiffSummary(Model):
    """The totals of a whole diff, and a list of its first few files."""

    files: int
    added: int
    deleted: int
    listed: tuple[ChangedFile, ...]


class ResultManifest(Model):
    """The record of one run's result: its candidate, a summary of the diff, and its artifacts."""

    schema_version: Literal[1] = 1
    work_unit: Digest
    run: str
    worker: str
    base: Commit
    candidate: CandidateReference
    summary: DiffSummary
    artifacts: tuple[Attestation, ...]
    rewritten_tests: tuple[str, ...] = ()
    """Test files that an earlier step or combined change wrote, and in which this run changed or removed lines."""
    left_out: tuple[str, ...] = ()
    """Files that the agent made but that are not in the candidate, each with the reason."""
    message: str | None = None
    """The message of the candidate's commit."""

    def artifact(self, kind: str) -> Attestation:
        return next(artifact for artifact in self.artifacts if artifact.kind == kind)
