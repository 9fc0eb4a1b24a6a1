"""Writes a commit from a few edits, at a cost that follows the edits and not the tree."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from pathlib import Path

from idkmesh.execution.git.entries import id_of, mode_of
from idkmesh.execution.git.names import quoted
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.repository import GitUser
from idkmesh.util.disk import in_thread

IDKMESH = GitUser("idkmesh", "idkmesh@localhost")


@dataclass(frozen=True)
class Content:
    mode: str
    data: bytes | Path

    def open(self) -> BytesIO | BufferedReader:
        return self.data.open("rb") if isinstance(self.data, Path) else BytesIO(self.data)

    @property
    def size(self) -> int:
        return self.data.stat().st_size if isinstance(self.data, Path) else len(self.data)


Edit = Content | str | None
"""New content, a listing's entry, or removal."""


async def write_commit(
    objects: Objects,
    edits: Mapping[str, Edit],
    *,
    start: str,
    parent: str,
    message: str,
    author: GitUser | None = None,
    time: int | None = None,
) -> str | None:
    """A commit on `parent` with the tree of `start` after `edits`; None if that is the parent's tree.

    With no `time` it takes the parent's, so that equal arguments give the same commit.
    """
    before = await objects.commit(parent)
    text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
    header = b'commit refs/scratch\nmark :1\ncommitter %s %d +0000\ndata %d\n%sfrom %s\nM 040000 %s ""\n' % (
        _signature(author or IDKMESH),
        before.time if time is None else time,
        len(text),
        text,
        parent.encode(),
        (await objects.commit(start)).tree.encode(),
    )
    # Loose objects, since equal packs written at once, or after a kill, would collide on their .keep file.
    git = objects.git.with_config("fastimport.unpackLimit=2000000000")
    with objects.scratch() as scratch:
        await in_thread(_write_stream, scratch / "stream", header, edits)
        commit, root = (
            await git.text("fast-import", "--quiet", "--depth=0", stdin=scratch / "stream")
        ).split("\n")
    return None if id_of(root.rstrip()) == before.tree else commit


async def squashed(objects: Objects, base: str, commit: str, edits: Mapping[str, Edit] | None = None) -> str:
    """One commit on `base` with the author, message and tree of `commit`, after `edits`. `base` if that is empty."""
    described = await objects.git("log", "-1", "--format=%an%x00%ae%x00%B", commit, "--")
    name, email, message = described.decode(errors="replace").split("\0", 2)
    author, time = GitUser(name, email), (await objects.commit(commit)).time
    written = await write_commit(
        objects, edits or {}, start=commit, parent=base, message=message, author=author, time=time
    )
    return written or base


def _write_stream(file: Path, header: bytes, edits: Mapping[str, Edit]) -> None:
    with file.open("wb") as stream:
        stream.write(header)
        # Removals go first: a folder may have become a file, or a file a folder.
        stream.writelines(b"D %s\n" % quoted(path) for path, edit in edits.items() if edit is None)
        for path, edit in edits.items():
            if isinstance(edit, str):
                stream.write(b"M %s %s %s\n" % (mode_of(edit).encode(), id_of(edit).encode(), quoted(path)))
            elif edit:
                stream.write(b"M %s inline %s\ndata %d\n" % (edit.mode.encode(), quoted(path), edit.size))
                with edit.open() as source:
                    shutil.copyfileobj(source, stream)
                stream.write(b"\n")
        # The reset leaves no ref to write.
        stream.write(b'\nget-mark :1\nls :1 ""\nreset refs/scratch\n')


def _signature(author: GitUser) -> bytes:
    name, email = (re.sub(r"[<>\x00-\x1f]", "", part).strip() for part in (author.name, author.email))
    return f"{name or IDKMESH.name} <{email}>".encode(errors="replace")
