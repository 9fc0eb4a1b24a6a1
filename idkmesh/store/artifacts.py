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
from idkmesh.util.files import sync_folder

if TYPE_CHECKING:
    from idkmesh.store.bucket import Bucket


class ArtifactDamaged(IdkmeshError):
    def __init__(self, digest: str, fault: str) -> None:
        super().__init__(
            f"The artifact {digest} {fault}. Run `idkmesh ledger verify` to see what else is affected.",
            FailureCode.RESULT_NORMALIZATION_ERROR,
        )


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _object(digest: str) -> str:
    return digest.replace(":", "/")


class Artifacts:
    """Every method blocks on the disk; memory stays flat except in `put` and `read`."""

    def __init__(self, folder: Path, bucket: "Bucket | None" = None) -> None:
        """With a bucket, the folder is only this host's cache of it."""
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
            size=self._place(digest).stat().st_size,
            producer=producer,
            source_revision=revision,
            captured_at=datetime.now(UTC),
            command=command,
            result=result,
        )

    def path(self, digest: str) -> Path:
        """A file with exactly this content. Raises `ArtifactDamaged` otherwise."""
        place = self._place(digest)
        if self.bucket and not (place.is_file() and _digest_of_file(place) == digest):
            return self.original(digest)
        if self.is_left_behind(digest):
            words = f"The artifact {digest} is not here. Logs and old checkpoints stay where they were made."
            raise IdkmeshError(words, FailureCode.NOT_FOUND)
        if not place.is_file():
            raise ArtifactDamaged(digest, "is missing")
        if _digest_of_file(place) != digest:
            raise ArtifactDamaged(digest, "does not match its digest")
        return place

    def read(self, digest: str) -> bytes:
        return self.path(digest).read_bytes()

    def original(self, digest: str) -> Path:
        """Like `path`, but no cache may answer."""
        if not self.bucket:
            return self.path(digest)
        with tempfile.TemporaryFile(dir=self._folder) as content:
            if not self.bucket.download(_object(digest), content):
                raise ArtifactDamaged(digest, "is missing")
            content.seek(0)
            if self._keep(content) != digest:
                raise ArtifactDamaged(digest, "does not match its digest")
        return self._place(digest)

    def leave_behind(self, digests: Iterable[str]) -> None:
        """Imported events name these, and they never travel. So their absence is no damage."""
        for digest in digests:
            if not self._place(digest).is_file():
                self._note(digest).parent.mkdir(exist_ok=True)
                self._note(digest).touch()

    def is_left_behind(self, digest: str) -> bool:
        return self._note(digest).exists() and not self._place(digest).is_file()

    def _note(self, digest: str) -> Path:
        return self._folder / "left-behind" / hashlib.sha256(digest.encode()).hexdigest()

    def stored(self) -> Iterator[tuple[str, Path]]:
        """Those in the folder."""
        for place in self._folder.glob("??/*"):
            yield f"sha256:{place.parent.name}{place.name}", place

    def sweep(self, keep: Container[str], before: float) -> list[int]:
        """Remove the other artifacts that are older than `before`, and any cache of that age. Returns their sizes."""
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

    def _place(self, digest: str) -> Path:
        name = bytes.fromhex(digest.removeprefix("sha256:")).hex()
        return self._folder / name[:2] / name[2:]

    def _store(self, content: IO[bytes]) -> str:
        digest = self._keep(content)
        if self.bucket:
            self.bucket.upload(_object(digest), self._place(digest))
        return digest

    def _keep(self, content: IO[bytes]) -> str:
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".staged-") as staging:
            staged = Path(staging, "content")
            with staged.open("wb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                os.fsync(file.fileno())
            digest = _digest_of_file(staged)
            place = self._place(digest)
            place.parent.mkdir(mode=0o700, exist_ok=True)
            staged.chmod(0o400)
            staged.replace(place)
        sync_folder(place.parent)
        return digest
