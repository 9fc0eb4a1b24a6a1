"""Copies the user's commits into the mirror, reading their object folders directly."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.execution.git import lfs
from idkmesh.execution.git.conversion import Conversion
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.entries import ATTRIBUTES, SUBMODULE, id_of
from idkmesh.execution.git.histories import HistoryBuilder, repack
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.process import lines
from idkmesh.execution.git.repository import Repository
from idkmesh.util.aio import gather_or_cancel
from idkmesh.util.disk import in_thread, locked, read_words, write_atomically

_PACKS_BEFORE_REPACK = 50
# A file named `COMMIT.complete` records that a commit is fully imported. The file has this content if the commit has
# no submodule and no LFS file.
_PLAIN = b"plain"


class Importer:
    """Copies commits, with their submodules and LFS objects, from one repository into its mirror."""

    def __init__(self, objects: Objects, repository: Repository) -> None:
        self._objects = objects
        self._repository = repository

    async def import_commit(self, commit: str) -> None:
        objects = self._objects
        conversion, _ = await gather_or_cancel(self._conversion(), self._import_once(commit))
        if conversion == Conversion.load(objects) and self._complete_marker(commit).exists():
            return
        async with locked(objects.imports):
            conversion.save(objects)
            if await self._is_still_plain(commit):
                write_atomically(self._complete_marker(commit), _PLAIN)
            # Mark the import as complete only if every submodule and LFS object was found. Otherwise the next call
            # looks again, as the user may have fetched the missing ones by then.
            elif await self._import_parts(commit, self._repository.git_dir, self._repository.root):
                listing = await list_commit(self._objects, commit)
                write_atomically(
                    self._complete_marker(commit), b"" if listing.submodules or listing.uses_lfs else _PLAIN
                )

    async def _conversion(self) -> Conversion:
        """The user's current line-ending and attribute settings, or the saved ones if the repository is gone."""
        exists = self._repository.root.is_dir()
        return await Conversion.of(self._repository) if exists else Conversion.load(self._objects)

    async def _import_once(self, commit: str) -> None:
        if not self._objects.is_imported(commit) and not self._complete_marker(commit).exists():
            async with locked(self._objects.imports):
                if not self._objects.is_imported(commit):
                    await self._import_history(commit, self._repository.git_dir)

    async def import_parts(self, commit: str) -> None:
        """Copy only the submodules and LFS objects, for a commit that was created in the mirror."""
        async with locked(self._objects.imports):
            await self._import_parts(commit, self._repository.git_dir, self._repository.root)
            self._complete_marker(commit).touch()

    async def _is_still_plain(self, commit: str) -> bool:
        """True if the previous import had no submodule or LFS file, and the diff to `commit` cannot have added any.

        Reading the diff is faster than listing the whole commit.
        """
        for earlier in read_words(self._objects.imports / "recent")[-2:-1]:
            if (
                self._complete_marker(earlier).exists()
                and self._complete_marker(earlier).read_bytes() == _PLAIN
            ):
                changes = await raw_changes(self._objects, earlier, commit)
                return not any(
                    each.new_mode == SUBMODULE or each.path.endswith(ATTRIBUTES) for each in changes
                )
        return False

    def _complete_marker(self, commit: str) -> Path:
        return self._objects.imports / f"{commit}.complete"

    async def _import_history(self, commit: str, git_dir: Path) -> None:
        objects, root = self._objects, self._repository.root
        git = self._repository.git.with_env(GIT_DIR=git_dir, GIT_WORK_TREE=root)
        objects.create(commit)
        await objects.add_shallow(read_words(git_dir / "shallow"))
        builder = HistoryBuilder(objects, git_dir / "objects")
        listing = ("for-each-ref", f"--merged={commit}", "--format=%(objectname) %(refname)", "refs/tags")
        tags, exists = await gather_or_cancel(git(*listing, ok=(0, 128, 129)), builder.build(commit))
        if not exists:
            raise UsageError(f"Commit {commit} is not in {root}. Fetch it, or choose another base.")
        if builder.is_partial and not await builder.complete_tree(commit, objects.histories / commit):
            raise UsageError(
                f"{root} is a partial clone that lacks files of commit {commit[:12]}. "
                f"Fetch them with `git archive {commit[:12]} >/dev/null`, then try again."
            )
        await builder.build_tags(commit, tags)
        objects.record_import(commit, tags)
        write_atomically(
            objects.imports / "recent", lines([*read_words(objects.imports / "recent")[-1:], commit])
        )
        await repack(objects, objects.history, _PACKS_BEFORE_REPACK)

    async def _in_history(self, commit: str, *others: Path) -> bool:
        git = self._objects.writing_to(self._objects.history, reading=others)
        return await git("cat-file", "-t", commit, ok=(0, 128)) == b"commit\n"

    async def _import_parts(self, commit: str, git_dir: Path, work_tree: Path) -> bool:
        """Copy the LFS objects and submodule commits that the user has. True if none is missing."""
        listing = await list_commit(self._objects, commit)
        complete = True
        if listing.lfs:
            store = await lfs.store_of(self._repository, git_dir)
            complete = await in_thread(lfs.copy, listing.lfs.values(), store, self._objects.lfs)
        for path, entry in listing.submodules.items():
            complete &= await self._import_submodule(id_of(entry), work_tree / path)
        return complete

    async def _import_submodule(self, commit: str, work_tree: Path) -> bool:
        for git_dir in await asyncio.to_thread(lambda: list(self._git_dirs(work_tree))):
            if await self._in_history(commit, git_dir / "objects"):
                if not self._objects.is_imported(commit):
                    await self._import_history(commit, git_dir)
                return await self._import_parts(commit, git_dir, work_tree)
        return False

    def _git_dirs(self, work_tree: Path) -> Iterator[Path]:
        """The git directories that may hold a submodule's objects: its checkout's, or else all of `.git/modules`."""
        link = work_tree / ".git"
        if link.is_dir():
            yield link
        elif link.is_file():
            yield work_tree / os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
        else:
            for folder, children, files in os.walk(self._repository.git_dir / "modules"):
                if "HEAD" in files and "objects" in children:
                    children[:] = ["modules"]
                    yield Path(folder)
