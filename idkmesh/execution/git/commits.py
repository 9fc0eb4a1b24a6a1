"""Writes a commit from a few edits. The time taken depends on the edits, not on the size of the tree."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from pathlib import Path

from idkmesh.execution.git.entries import id_of, mode_of
from idkmesh.execution.git.names import quoted
from idkmesh.execution.git.objects import CommitObject, Objects
from idkmesh.execution.git.repository import GitUser
from idkmesh.util.disk import in_thread

IDKMESH = GitUser("idkmesh", "idkmesh@localhost")


@dataclass(frozen=True)
class Content:
    """A file's git mode and content. The content is in memory or in a file."""

    mode: str
    data: bytes | Path

    def open(self) -> BytesIO | BufferedReader:
        return self.data.open("rb") if isinstance(self.data, Path) else BytesIO(self.data)

    @property
    def size(self) -> int:
        return self.data.stat().st_size if isinstance(self.data, Path) else len(self.data)


Edit = Content | str | None
"""The change to one path: new content, an existing git entry, or None to remove the path."""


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
    """Write a commit on `parent`, with the files of `start` plus `edits`. None if it equals the parent's tree.

    `time` defaults to the parent's time, so that the same arguments give the same commit.
    """
    before = await objects.commit(parent)
    time = before.time if time is None else time
    text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
    header = b'commit refs/scratch\nmark :1\ncommitter %s %d +0000\ndata %d\n%sfrom %s\nM 040000 %s ""\n' % (
        _signature(author or IDKMESH),
        time,
        len(text),
        text,
        parent.encode(),
        (await objects.commit(start)).tree.encode(),
    )
    # Make fast-import write loose objects, not a pack. Two identical packs, written concurrently or after a kill,
    # would need the same .keep file, and the second write would fail.
    git = objects.git.with_config("fastimport.unpackLimit=2000000000")
    with objects.scratch() as scratch:
        await in_thread(_write_stream, scratch / "stream", header, edits)
        commit, root = (
            await git.text("fast-import", "--quiet", "--depth=0", stdin=scratch / "stream")
        ).split("\n")
    objects.remember(commit, CommitObject(tree := id_of(root.rstrip()), time, (parent,)))
    return None if tree == before.tree else commit


async def squashed(objects: Objects, base: str, commit: str, edits: Mapping[str, Edit] | None = None) -> str:
    """Squash `commit`, after `edits`, into one commit on `base`, keeping its author and message.

    Returns `base` if the result changes nothing.
    """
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
        # Reset the scratch ref, so that fast-import writes no ref.
        stream.write(b'\nget-mark :1\nls :1 ""\nreset refs/scratch\n')


def _signature(author: GitUser) -> bytes:
    name, email = (re.sub(r"[<>\x00-\x1f]", "", part).strip() for part in (author.name, author.email))
    return f"{name or IDKMESH.name} <{email}>".encode(errors="replace")
