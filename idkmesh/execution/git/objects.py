"""The mirror's two git object directories ("stores").

`history` holds every commit that was imported from the user. The repository in the folder `git` holds the candidates,
and reads `history` as an alternate. No sandbox sees either store; the module `histories` builds the stores for
sandboxes. Neither store has refs, so git never collects garbage and no ref's lock file can go stale.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.git.names import quoted
from idkmesh.execution.git.process import Git, environment, lines
from idkmesh.util.disk import locked, read_words, write_atomically

_COMMIT_CACHE_SIZE = 256


@dataclass(frozen=True)
class CommitObject:
    """A commit's tree id, committer time and parents."""

    tree: str
    time: int
    parents: tuple[str, ...]


_commits: dict[tuple[Path, str], CommitObject] = {}


def object_format(object_id: str) -> str:
    return "sha256" if len(object_id) == 64 else "sha1"


def repository_config(commit: str, *, bare: bool) -> str:
    return (
        f"[core]\n\trepositoryformatversion = 1\n\tbare = {str(bare).lower()}\n"
        f"[extensions]\n\tobjectformat = {object_format(commit)}\n"
    )


class Objects:
    """The folders of one mirror, and low-level access to the git objects in them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.history = self.folder / "history"
        self.histories = self.folder / "histories"
        self.settings = self.folder / "settings"
        self.git_dir = self.folder / "git"
        self.private = self.git_dir / "objects"
        self.shallow = self.git_dir / "shallow"
        self.lfs = self.folder / "lfs"
        self.imports = self.folder / "imports"
        self.scratch_root = self.folder / "scratch"

    @cached_property
    def git(self) -> Git:
        """Runs git on the mirror, ignoring the user's and the system's git configuration."""
        env = {
            name: value for name, value in environment().items() if name not in ("HOME", "XDG_CONFIG_HOME")
        }
        git = Git(self.folder, env).with_env(
            GIT_DIR=self.git_dir,
            XDG_CONFIG_HOME=self.settings,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_ATTR_NOSYSTEM="1",
        )
        return git.with_config("core.fsync=objects", "core.fsyncMethod=batch", "pack.compression=1")

    def writing_to(self, store: Path, *, reading: Sequence[Path] = ()) -> Git:
        """Runs git with `store` as its object directory, and the stores in `reading` as alternates."""
        return with_stores(self.git, store, reading)

    def exists(self) -> bool:
        return (self.git_dir / "HEAD").exists()

    def create(self, commit: str) -> None:
        """Create the stores if they do not exist. `commit` only determines the hash algorithm."""
        if self.exists():
            return
        for folder in (self.history / "pack", self.private / "pack", self.git_dir / "refs", self.imports):
            folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.private / "info" / "alternates", b"../../history\n")
        write_atomically(self.git_dir / "config", repository_config(commit, bare=True).encode())
        write_atomically(self.git_dir / "HEAD", b"ref: refs/heads/none\n")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self.scratch_root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch_root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    async def commit(self, commit: str) -> CommitObject:
        key = (self.folder, commit)
        if key not in _commits:
            found = ""
            if self.git_dir.exists():
                options = ("--no-walk", "--ignore-missing", "--no-commit-header", "--format=%T,%ct,%P")
                found = await self.git.text("rev-list", *options, "--stdin", stdin=lines([commit]))
            if not found:
                raise self.missing(commit)
            tree, time, parents = found.split(",")
            self.remember(commit, CommitObject(tree, int(time or 0), tuple(parents.split())))
        return _commits[key]

    def remember(self, commit: str, described: CommitObject) -> None:
        if len(_commits) > _COMMIT_CACHE_SIZE:
            _commits.clear()
        _commits[self.folder, commit] = described

    def missing(self, commit: str) -> IdkmeshError:
        return IdkmeshError(
            f"Commit {commit} is neither in {self.folder} nor in your repository. "
            "Fetch it into the repository and try again, or run the task again.",
            FailureCode.NOT_FOUND,
        )

    async def blobs(self, object_ids: Iterable[str]) -> dict[str, bytes]:
        return await read_blobs(self.git, object_ids)

    async def sizes(self, object_ids: Iterable[str]) -> dict[str, int]:
        return await read_sizes(self.git, object_ids)

    def is_imported(self, commit: str) -> bool:
        return (self.imports / commit).exists()

    def record_import(self, commit: str, tags: bytes = b"") -> None:
        write_atomically(self.imports / commit, tags)

    def tags_of(self, imported: str) -> bytes:
        """The tags that the commit reaches, as the lines of a `packed-refs` file."""
        return (self.imports / imported).read_bytes()

    async def nearest_import(self, commit: str) -> str | None:
        """The nearest imported commit among `commit` and its first-parent ancestors."""
        if self.is_imported(commit):
            return commit
        if (parents := (await self.commit(commit)).parents) and self.is_imported(parents[0]):
            return parents[0]
        ancestors = await self.git.text("rev-list", "--first-parent", "--max-count=1000", commit, "--")
        return next(filter(self.is_imported, ancestors.split()), None)

    async def add_shallow(self, commits: Iterable[str]) -> None:
        """Record commits whose parents are missing, as in a shallow clone."""
        if new := set(commits) - set(read_words(self.shallow)):
            async with locked(self.git_dir):
                write_atomically(self.shallow, lines(sorted(new.union(read_words(self.shallow)))))

    async def copy(self, revisions: Iterable[str], *, source: Sequence[Path], into: Path) -> None:
        """Pack the objects that `revisions` reach into the store `into`, skipping those that `source` lacks.

        The source is used only as an alternate, so its configuration does not apply and nothing is fetched.
        """
        (into / "pack").mkdir(parents=True, exist_ok=True)
        git = self.writing_to(into, reading=source)
        with self.scratch() as scratch:
            with (scratch / "list").open("wb") as listed:
                options = ("--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
                await git("rev-list", *options, stdin=lines(revisions), stdout=listed)
            if (scratch / "list").stat().st_size:
                await git(
                    "pack-objects", "--quiet", "--window=0", into / "pack" / "pack", stdin=scratch / "list"
                )

    def adopt(self, quarantine: Path, into: Path) -> None:
        """Move packs to another store. Git sees a pack as soon as its .idx file exists, so that file is moved last."""
        for suffix in ("pack", "idx"):
            for file in (quarantine / "pack").glob(f"*.{suffix}"):
                file.rename(into / "pack" / file.name)


async def read_blobs(git: Git, object_ids: Iterable[str]) -> dict[str, bytes]:
    wanted = set(object_ids)
    output = await git("cat-file", "--batch", "--buffer", stdin=lines(wanted)) if wanted else b""
    blobs, position = {}, 0
    while position < len(output):
        start = output.index(b"\n", position) + 1
        object_id, *found = output[position:start].decode().split()
        position = start
        if found != ["missing"]:
            position += int(found[1]) + 1
            blobs[object_id] = output[start : position - 1]
    return blobs


async def read_sizes(git: Git, object_ids: Iterable[str]) -> dict[str, int]:
    """The size of each object, by id. Missing objects are left out."""
    wanted = set(object_ids)
    listed = await git.text("cat-file", "--batch-check", "--buffer", stdin=lines(wanted)) if wanted else ""
    rows = (line.split() for line in listed.splitlines())
    return {row[0]: int(row[2]) for row in rows if len(row) == 3}


def with_stores(git: Git, store: Path, alternates: Sequence[Path]) -> Git:
    joined = os.fsdecode(b":".join(map(quoted, alternates)))
    return git.with_env(GIT_OBJECT_DIRECTORY=store, GIT_ALTERNATE_OBJECT_DIRECTORIES=joined)
