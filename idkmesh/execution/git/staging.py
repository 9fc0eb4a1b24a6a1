"""Turns files into the blobs that the user's `git add` would store.

Git applies line endings, `ident` and `working-tree-encoding`, and this module writes LFS pointers. Git sees only
copies of the files, in a folder that no sandbox can write, and has no filter program configured.
"""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from idkmesh.execution.git import lfs
from idkmesh.execution.git.commits import Content, Edit
from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.entries import SYMLINK, make_entry
from idkmesh.execution.git.filters import normalization_error
from idkmesh.execution.git.listing import attributes
from idkmesh.execution.git.objects import Objects, object_format, read_blobs
from idkmesh.execution.git.process import Git, GitFailed, records, split_records
from idkmesh.util.disk import in_thread

ENCODING = "working-tree-encoding"
_LINE_ENDINGS = ("text", "eol", "crlf")


def entry_of(content: Content, like: str) -> str:
    """The git entry of `content`, without conversion. `like` is any object id, and selects the hash algorithm."""
    digest = hashlib.new(object_format(like), b"blob %d\0" % content.size)
    with content.open() as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return make_entry(content.mode, digest.hexdigest())


@dataclass(frozen=True)
class Blob:
    """A changed file and its git tree entry. If `pointer` is set, git stores the pointer and LFS stores the content."""

    entry: str
    content: Content
    pointer: lfs.Pointer | None = None


@dataclass(frozen=True)
class Stage:
    """A folder with copies of changed files, and of the ignore and attribute files above them."""

    objects: Objects
    folder: Path
    commit: str

    def _git(self, index: Path | None = None) -> Git:
        git = self.objects.git.in_work_tree(self.folder, index or self.folder / ".git" / "no-index")
        return git.with_config("core.safecrlf=false", "core.fsync=none")

    async def ignored(self, paths: Collection[str]) -> set[str]:
        # The ./ prefix stops git from reading a name as pathspec magic.
        asked = records(f"./{path}" for path in paths)
        answer = await self._git()("check-ignore", "--no-index", "-z", "--stdin", stdin=asked, ok=(0, 1))
        return {path.removeprefix("./") for path in split_records(answer)}

    async def attributes(self, paths: Collection[str]) -> dict[str, dict[str, str]]:
        """The attributes that can change what is stored, for each path that has any."""
        found = await attributes(self._git(), paths, "filter", "ident", ENCODING, *_LINE_ENDINGS)
        default = {"text": "auto"} if Conversion.load(self.objects).autocrlf else {}
        return {path: each for path in paths if (each := default | found.get(path, {}))}

    async def check_out(self, entries: Mapping[str, str]) -> None:
        """Write stored blobs into the folder as a checkout would have them."""
        with self.objects.scratch() as scratch:
            git = self._git(scratch / "index")
            await _fill_index(git, entries)
            await git("checkout-index", "--force", "--all")

    async def convert(self, blobs: Mapping[str, Blob], before: Mapping[str, str]) -> dict[str, Blob]:
        """Convert the blobs that attributes may alter, and return only those. Nothing is stored.

        `before` has the git entries that the blobs replace.
        """
        found = await self.attributes([path for path, blob in blobs.items() if blob.content.mode != SYMLINK])
        large = {path for path, each in found.items() if each.get("filter") == "lfs"}
        altered = await in_thread(lambda: {path: self._pointer(path, blobs[path]) for path in large})
        paths = await in_thread(lambda: [p for p in found.keys() - large if self._may_change(p, found[p])])
        if paths:
            added = await self._add(paths, {path: before[path] for path in paths if path in before})
            for path, data in added.items():
                content = Content(blobs[path].content.mode, data)
                altered[path] = Blob(entry_of(content, self.commit), content)
        return altered

    async def store(self, blobs: Mapping[str, Blob]) -> dict[str, Edit]:
        """Add the LFS content to the mirror, and return the edits for `write_commit`."""
        edits: dict[str, Edit] = {}
        for path, blob in blobs.items():
            edits[path] = blob.content
            if blob.pointer:
                await in_thread(lfs.add, self.folder / path, blob.pointer, self.objects.lfs)
                edits[path] = Content(blob.content.mode, blob.pointer.encode())
        return edits

    def _may_change(self, path: str, found: Mapping[str, str]) -> bool:
        if found.get("ident") == "set" or ENCODING in found:
            return True
        return found.get("text") != "unset" and b"\r\n" in (self.folder / path).read_bytes()

    async def _add(self, paths: list[str], before: Mapping[str, str]) -> dict[str, bytes]:
        """Run `git add` into a temporary store, and return each path's stored content.

        The index starts with the old entries, because `text=auto` keeps CRLF in a file that already has it.
        """
        with self.objects.scratch() as scratch:
            (scratch / "objects").mkdir()
            stores = self.objects.writing_to(scratch / "objects", reading=[self.objects.private]).env
            git = self._git(scratch / "index")
            git = git.with_env(**stores)
            await _fill_index(git, before)
            try:
                await git("update-index", "--add", "--replace", "-z", "--stdin", stdin=records(paths))
            except GitFailed as error:
                raise normalization_error(
                    f"`git add` refuses a changed file under the repository's attributes ({error.detail}). "
                    "Save it in the encoding that they name."
                ) from None
            rows = (row.partition("\t") for row in split_records(await git("ls-files", "--stage", "-z")))
            ids = {path: entry.split()[1] for entry, _, path in rows}
            contents = await read_blobs(git, ids.values())
        return {path: contents[each] for path, each in ids.items()}

    def _pointer(self, path: str, blob: Blob) -> Blob:
        file, content = self.folder / path, blob.content
        if content.size == 0 or (content.size < lfs.POINTER_LIMIT and lfs.Pointer.parse(file.read_bytes())):
            return blob
        pointer = lfs.Pointer.to(file)
        return Blob(entry_of(Content(content.mode, pointer.encode()), self.commit), content, pointer)


async def _fill_index(git: Git, entries: Mapping[str, str]) -> None:
    if entries:
        rows = records(f"{entry}\t{path}" for path, entry in entries.items())
        await git("update-index", "-z", "--index-info", stdin=rows)
