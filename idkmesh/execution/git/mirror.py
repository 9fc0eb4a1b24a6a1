"""The mirror: idkmesh's own copy of the needed commits of one repository, which also stores its candidates."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.execution.git import branches, bundles, diffs
from idkmesh.execution.git.commit_checks import refuse_borrowed_content
from idkmesh.execution.git.commits import Content, Edit, write_commit
from idkmesh.execution.git.dirty import commit_dirty_files
from idkmesh.execution.git.entries import EXECUTABLE, FILE, id_of, mode_of
from idkmesh.execution.git.importing import Importer
from idkmesh.execution.git.lfs import Pointer
from idkmesh.execution.git.limits import ChangeLimits
from idkmesh.execution.git.listing import list_commit
from idkmesh.execution.git.names import all_printable, is_repository_path, original
from idkmesh.execution.git.objects import Objects
from idkmesh.execution.git.repository import Repository


class Mirror:
    r"""Imports, stores and compares the commits of one repository.

    Commits are given as full ids. In paths, both arguments and results, a byte that is not UTF-8 is written `\xNN`.
    """

    def __init__(self, folder: Path) -> None:
        self.objects = Objects(folder)
        self.folder = self.objects.folder

    async def import_commit(self, repository: Repository, commit: str) -> None:
        """Copy a commit with its history, tags, submodules and LFS objects, as far as the user has them."""
        await Importer(self.objects, repository).import_commit(commit)

    async def import_dirty(self, repository: Repository, base: str, hidden: Collection[str] = ()) -> str:
        """A commit on `base` with the user's uncommitted files; `base` itself if there are none."""
        importer = Importer(self.objects, repository)
        await importer.import_commit(base)
        commit = await commit_dirty_files(self.objects, repository, base, hidden)
        if commit != base:
            await importer.import_parts(commit)
        return commit

    async def import_parts(self, repository: Repository, commit: str) -> None:
        """Copy the submodules and LFS objects of a commit that only the mirror has."""
        await Importer(self.objects, repository).import_parts(commit)

    async def has(self, commit: str) -> bool:
        objects = self.objects
        return objects.is_imported(commit) or (objects.exists() and bool(await objects.sizes([commit])))

    async def tree_of(self, commit: str) -> str:
        return (await self.objects.commit(commit)).tree

    async def write_bundle(self, base: str | None, commit: str, destination: Path) -> None:
        """Bundle the commits from `base` to `commit`. With no base, the bundle has the whole history."""
        await bundles.write_bundle(self.objects, base, commit, destination)

    async def read_bundle(self, bundle: Path, base: str | None) -> str:
        """Validate and store an untrusted bundle, and return its head.

        With no `base`, the head is imported as a base.
        """
        return await bundles.read_bundle(self.objects, bundle, base)

    async def read_agents_bundle(self, bundle: Path, base: str, start: str, limits: ChangeLimits) -> str:
        """Like `read_bundle`, with the extra checks for an agent's work.

        `start` is the commit that the agent was given.
        """
        supplied: list[Pointer] = []
        commit = await bundles.read_bundle(self.objects, bundle, base, limits, supplied)
        await refuse_borrowed_content(self.objects, commit, given={base, start}, supplied=supplied)
        return commit

    async def changes(self, base: str, commit: str) -> list[diffs.FileChange]:
        return await diffs.changes(self.objects, base, commit)

    async def write_diff(self, base: str, commit: str, destination: Path) -> None:
        """Write the change as a patch for `git apply`, including binary files."""
        await diffs.write_diff(self.objects, base, commit, destination)

    async def list_files(self, commit: str) -> list[str]:
        return all_printable((await list_commit(self.objects, commit)).files)

    async def empty_submodules(self, commit: str) -> list[str]:
        """The submodules whose content the mirror lacks. They are empty folders in a checkout."""
        submodules = (await list_commit(self.objects, commit)).submodules
        return all_printable(
            [path for path, entry in submodules.items() if not self.objects.is_imported(id_of(entry))]
        )

    async def read_files(self, commit: str, paths: Iterable[str]) -> dict[str, bytes]:
        """The content of each path that exists. A symlink gives its target, and an LFS file gives its pointer."""
        files = (await list_commit(self.objects, commit)).files
        ids = {path: id_of(entry) for path in paths if (entry := files.get(original(path)))}
        blobs = await self.objects.blobs(ids.values())
        return {path: blobs[object_id] for path, object_id in ids.items()}

    async def graft(self, commit: str, files: Mapping[str, str | bytes | None]) -> str:
        """Make a child of `commit` with some files replaced. Returns `commit` itself if nothing changes.

        A value in `files` is the new content (bytes), None to remove the file, or another commit to take the file
        from (str). A file that the other commit lacks is removed. The same arguments give the same commit.
        """
        present = (await list_commit(self.objects, commit)).files
        edits: dict[str, Edit] = {}
        for name, source in sorted(files.items()):
            path = original(name)
            if not is_repository_path(path):
                raise UsageError(
                    f"{name!r} is not a path in the repository. Give it relative to the top folder."
                )
            if isinstance(source, bytes):
                is_script = mode_of(present[path]) == EXECUTABLE if path in present else source[:2] == b"#!"
                edits[path] = Content(EXECUTABLE if is_script else FILE, source)
            else:
                edits[path] = source and (await list_commit(self.objects, source)).entry(path)
        grafted = await write_commit(
            self.objects, edits, start=commit, parent=commit, message="Graft for checks"
        )
        return grafted or commit

    async def create_branch(
        self, repository: Repository, name: str, commit: str, replaces: str | None = None
    ) -> None:
        """Add the commit and one branch to the user's repository. An existing branch is moved only from `replaces`."""
        await branches.create_branch(self.objects, repository, name, commit, replaces)

    async def merges_cleanly(self, repository: Repository, commit: str, branch: str) -> bool | None:
        """Whether the commit merges into the branch without conflict.

        None if the branch is gone or git is before 2.38.
        """
        return await branches.merges_cleanly(self.objects, repository, commit, branch)

    async def is_merged(self, repository: Repository, base: str, commit: str, branch: str) -> bool:
        """Whether `branch` has the change, by a merge, squash, rebase or cherry-pick."""
        return await branches.is_merged(self.objects, repository, base, commit, branch)
