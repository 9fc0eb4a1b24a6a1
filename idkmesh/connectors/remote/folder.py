"""The files of a remote run, in its run folder. Nothing here is needed once the run is over."""

import os
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.remote import without_tokens
from idkmesh.domain.remote_offer import Offer
from idkmesh.execution.git import Mirror
from idkmesh.util.disk import locked, read_words
from idkmesh.util.files import sync_folder, write_durably

_LOG_IS_FULL = b"\n[... the log reached its limit, and the rest is left out ...]\n"


@dataclass(frozen=True)
class SourceBundle:
    """A git bundle of the base commit and its history, for a worker to download."""

    path: Path
    shallow: list[str]
    """The commits in the bundle whose parents are missing, as listed in git's `shallow` file."""


@dataclass(frozen=True)
class RemoteFolder:
    """Stores the uploads, log and source bundle of one remote run."""

    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log"

    def bundle(self, digest: str) -> Path:
        return self.path / "uploads" / digest.removeprefix("sha256:")

    def keep_bundle(self, staged: Path, digest: str, others: set[str]) -> None:
        """Store an upload, and delete all earlier ones except `others`, so that a worker cannot fill the disk."""
        target = self.bundle(digest)
        target.parent.mkdir(parents=True, exist_ok=True)
        for old in set(target.parent.iterdir()) - set(map(self.bundle, others)):
            old.unlink()
        staged.replace(target)
        for folder in (target.parent, self.path, self.path.parent):
            sync_folder(folder)

    def append_log(self, staged: Path, offer: Offer) -> int:
        """Append a chunk, and return the log's new length.

        The write starts at the length that the offer records, so a chunk that is sent twice is stored once.
        """
        limit = offer.limits.log_bytes
        if offer.log_bytes >= limit:
            return offer.log_bytes
        chunk = without_tokens(staged.read_bytes().decode("latin-1")).encode("latin-1")
        room = max(limit - len(_LOG_IS_FULL), 0) - offer.log_bytes
        if len(chunk) > room:
            chunk = (chunk[:room] + _LOG_IS_FULL)[: limit - offer.log_bytes]
        self.path.mkdir(exist_ok=True)
        with self.log.open("ab") as log:
            log.truncate(min(offer.log_bytes, log.tell()))
            log.write(chunk)
            log.flush()
            os.fsync(log.fileno())
        return offer.log_bytes + len(chunk)

    async def source(self, mirror: Mirror, base: str) -> SourceBundle:
        """The base as a bundle. It is built on the first request, since a worker with its own clone never asks."""
        folder = self.path / "source"
        bundle, boundary = folder / "bundle", folder / "shallow"
        async with locked(folder):
            if not boundary.exists():
                await mirror.write_bundle(None, base, bundle)
                if shallow_commits := set(read_words(mirror.objects.shallow)):
                    roots = await mirror.objects.git.text("rev-list", "--max-parents=0", base, "--")
                    shallow_commits.intersection_update(roots.split())
                write_durably(boundary, " ".join(sorted(shallow_commits)).encode())
        return SourceBundle(bundle, read_words(boundary))
