"""Content-addressed storage for bundles, diffs, logs and instructions."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING

from idkmesh.domain.candidate import Attestation
from idkmesh.domain.cluster import Cluster
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.store.home import Home
from idkmesh.util.files import staged_file, sync_folder

if TYPE_CHECKING:
    from idkmesh.store.bucket import Bucket


class ArtifactDamaged(IdkmeshError):
    """An artifact is missing, or its content does not match its digest."""

    def __init__(self, digest: str, fault: str) -> None:
        super().__init__(
            f"The artifact {digest} {fault}. Run `idkmesh ledger verify` to see what else is affected.",
            FailureCode.RESULT_NORMALIZATION_ERROR,
        )


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _object_name(digest: str) -> str:
    return digest.replace(":", "/")


class Artifacts:
    """The artifact store.

    Every method blocks on I/O, and only `put` and `read` hold a whole artifact in memory.
    """

    def __init__(self, folder: Path, bucket: "Bucket | None" = None) -> None:
        """If `bucket` is given, the artifacts are stored there, and `folder` is only this host's cache of them."""
        self._folder = folder
        self.bucket = bucket

    @classmethod
    def of(cls, home: Home, cluster: Cluster | None) -> "Artifacts":
        if not (cluster and cluster.artifacts):
            return cls(home.folder("artifacts"))
        from idkmesh.store.bucket import Bucket

        return cls(home.folder("artifact-cache"), Bucket(cluster.artifacts))

    def put(self, content: bytes) -> str:
        return self._store(io.BytesIO(content))

    def put_file(self, path: Path) -> str:
        with path.open("rb") as file:
            return self._store(file)

    def attest(
        self,
        path: Path,
        *,
        kind: str,
        producer: str,
        revision: str,
        command: str | None = None,
        result: str | None = None,
    ) -> Attestation:
        digest = self.put_file(path)
        return Attestation(
            kind=kind,
            digest=digest,
            size=self.size(digest),
            producer=producer,
            source_revision=revision,
            captured_at=datetime.now(UTC),
            command=command,
            result=result,
        )

    def path(self, digest: str) -> Path:
        """The path of a file with this digest. Raises `ArtifactDamaged` if the file is missing or altered."""
        local = self._local_path(digest)
        if self.bucket and not (local.is_file() and _digest_of_file(local) == digest):
            return self.original(digest)
        if self.is_left_behind(digest):
            message = (
                f"The artifact {digest} is not here. Logs and old checkpoints stay where they were made."
            )
            raise IdkmeshError(message, FailureCode.NOT_FOUND)
        if not local.is_file():
            raise ArtifactDamaged(digest, "is missing")
        if _digest_of_file(local) != digest:
            raise ArtifactDamaged(digest, "does not match its digest")
        return local

    def read(self, digest: str) -> bytes:
        return self.path(digest).read_bytes()

    def size(self, digest: str) -> int:
        """The artifact's size in bytes. A local copy is not read, so damage to it goes unnoticed here."""
        local = self._local_path(digest)
        return (local if local.is_file() else self.path(digest)).stat().st_size

    def original(self, digest: str) -> Path:
        """Like `path`, but always download from the bucket instead of using the cache."""
        if not self.bucket:
            return self.path(digest)
        with tempfile.TemporaryFile(dir=self._folder) as content:
            if not self.bucket.download(_object_name(digest), content):
                raise ArtifactDamaged(digest, "is missing")
            content.seek(0)
            if self._write_local(content) != digest:
                raise ArtifactDamaged(digest, "does not match its digest")
        return self._local_path(digest)

    def leave_behind(self, digests: Iterable[str]) -> None:
        """Record that these artifacts were deliberately left out of an import, as logs are.

        Imported events still refer to them, so their absence would otherwise be reported as damage.
        """
        for digest in digests:
            if not self._local_path(digest).is_file():
                self._left_behind_marker(digest).parent.mkdir(exist_ok=True)
                self._left_behind_marker(digest).touch()

    def is_left_behind(self, digest: str) -> bool:
        return self._left_behind_marker(digest).exists() and not self._local_path(digest).is_file()

    def _left_behind_marker(self, digest: str) -> Path:
        return self._folder / "left-behind" / hashlib.sha256(digest.encode()).hexdigest()

    def stored(self) -> Iterator[tuple[str, Path]]:
        """The digest and path of each artifact in the local folder."""
        for local in self._folder.glob("??/*"):
            yield f"sha256:{local.parent.name}{local.name}", local

    def sweep(self, keep: Container[str], before: float) -> list[int]:
        """Delete the artifacts that are older than `before` and not in `keep`, and return their sizes.

        Locally cached copies of a bucket's artifacts are deleted at that age even if they are in `keep`.
        """
        sizes = []
        for digest, file in self.stored():
            if (self.bucket or digest not in keep) and (status := file.stat()).st_mtime < before:
                file.unlink(missing_ok=True)
                sizes.append(status.st_size)
        for name, size, written in self.bucket.listing("sha256") if self.bucket else ():
            if self.bucket and name.replace("/", ":") not in keep and written < before:
                self.bucket.delete(name)
                sizes.append(size)
        return sizes

    def _local_path(self, digest: str) -> Path:
        name = bytes.fromhex(digest.removeprefix("sha256:")).hex()
        return self._folder / name[:2] / name[2:]

    def _store(self, content: IO[bytes]) -> str:
        digest = self._write_local(content)
        if self.bucket:
            self.bucket.upload(_object_name(digest), self._local_path(digest))
        return digest

    def _write_local(self, content: IO[bytes]) -> str:
        with staged_file(self._folder) as file:
            shutil.copyfileobj(content, file)
            file.flush()
            (staged := Path(file.name)).chmod(0o400)
            os.fsync(file.fileno())
            digest = _digest_of_file(staged)
            local = self._local_path(digest)
            local.parent.mkdir(mode=0o700, exist_ok=True)
            staged.replace(local)
        sync_folder(local.parent)
        return digest
