"""Git LFS pointers and stores. idkmesh does not run `git lfs`, which would obey a candidate's `.lfsconfig`."""

import hashlib
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from idkmesh.execution.git.repository import Repository
from idkmesh.util.disk import replacing

POINTER_LIMIT = 1024
_VERSION = "version https://git-lfs.github.com/spec/v1"
_POINTER = re.compile(re.escape(_VERSION.encode()) + rb"\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*")


@dataclass(frozen=True)
class Pointer:
    """The small file that git stores in place of an LFS object: the object's SHA-256 and size."""

    digest: str
    size: int

    @classmethod
    def parse(cls, data: bytes) -> "Pointer | None":
        found = _POINTER.fullmatch(data)
        return cls(found[1].decode(), int(found[2])) if found else None

    @classmethod
    def to(cls, file: Path) -> "Pointer":
        """The pointer to this file's content."""
        with file.open("rb") as stream:
            return cls(hashlib.file_digest(stream, "sha256").hexdigest(), stream.tell())

    def encode(self) -> bytes:
        return f"{_VERSION}\noid sha256:{self.digest}\nsize {self.size}\n".encode()

    def file_in(self, store: Path) -> Path:
        return store / "objects" / self.digest[:2] / self.digest[2:4] / self.digest


async def store_of(repository: Repository, git_dir: Path) -> Path:
    """Where the user's LFS objects are, for the repository or submodule at `git_dir`."""
    configured = await repository.git.with_env(GIT_DIR=git_dir).text("config", "--default=lfs", "lfs.storage")
    return git_dir / configured


def add(file: Path, pointer: Pointer, store: Path) -> None:
    if not pointer.file_in(store).exists():
        with replacing(pointer.file_in(store)) as temporary:
            shutil.copyfile(file, temporary)


def copy(pointers: Iterable[Pointer], source: Path, store: Path) -> bool:
    """Copy the objects that `source` has. True if `store` then has them all."""
    complete = True
    for pointer in pointers:
        if pointer.file_in(source).exists():
            add(pointer.file_in(source), pointer, store)
        complete &= pointer.file_in(store).exists()
    return complete
