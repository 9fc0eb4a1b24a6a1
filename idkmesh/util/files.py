"""Writes that a crash cannot leave half done."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def expanded(path: str | Path) -> Path:
    """Expand `~`. Unlike pathlib, leave the `~name` of an unknown user unchanged instead of raising."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def staged_file(folder: Path) -> Iterator[IO[bytes]]:
    """A temporary file in `folder`, which the caller may rename. Otherwise it is deleted."""
    file = tempfile.NamedTemporaryFile(dir=folder, prefix=".staged-", delete=False)  # noqa: SIM115
    try:
        with file:
            yield file
    finally:
        Path(file.name).unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _fill(file: IO[bytes], content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def write_durably(path: Path, content: bytes) -> None:
    """Replace `path` with a file that only its owner can read."""
    with staged_file(path.parent) as file:
        _fill(file, content)
        Path(file.name).replace(path)
    sync_folder(path.parent)


def write_once(path: Path, content: bytes) -> bytes:
    """Write `path` unless it exists, and return its content. Among concurrent callers, exactly one writes."""
    if not path.exists():
        with staged_file(path.parent) as file, suppress(FileExistsError):
            _fill(file, content)
            os.link(file.name, path)
        sync_folder(path.parent)
    return path.read_bytes()
