from dataclasses import dataclass, field
from pathlib import Path

import pytest

from idkmesh.execution.git import Mirror, Repository
from idkmesh.execution.sandbox import Sandbox, working_sandbox
from idkmesh.execution.workspaces import Recipe, Workspaces
from tests.support.repos import commit_files, make_repo


@dataclass
class Project:
    """A user's repository, its mirror, and the real sandbox."""

    folder: Path
    sandbox: Sandbox
    recipe: Recipe = field(default_factory=Recipe)

    def __post_init__(self):
        self.root, self.log = self.folder / "my repo", self.folder / "log"
        self.mirror = Mirror(self.folder / "the mirror")

    @property
    def workspaces(self):
        """A new pool object on every call, as after a restart."""
        return Workspaces(Mirror(self.mirror.folder), self.sandbox)

    async def commit(self, files):
        """Commit `files`, and make the new commit the base."""
        if self.root.exists():
            commit_files(self.root, files)
        else:
            make_repo(self.root, files)
        self.repository = await Repository.find(self.root)
        self.base = await self.repository.resolve()
        await self.mirror.import_commit(self.repository, self.base)

    async def prepare(self, commit=None, holder="run"):
        options = {"base": self.base, "commit": commit or self.base, "recipe": self.recipe, "log": self.log}
        return await self.workspaces.prepare(holder, **options)

    async def shell(self, workspace, line):
        log = self.folder / "shell.log"
        log.unlink(missing_ok=True)
        ended = await self.sandbox.run(workspace.launch(["sh", "-ec", line], log=log))
        assert ended.code == 0, log.read_text(errors="replace")
        return log.read_text(errors="replace").strip()

    async def candidate(self, line, commit=None, **options):
        """The candidate of an agent that runs the shell command `line`."""
        workspace = await self.prepare(commit)
        await self.shell(workspace, line)
        return await workspace.snapshot(message="Fix it", author=None, **options)

    async def changed(self, commit):
        """The new content of each changed path, or None for a removed path."""
        changes = await self.mirror.changes(self.base, commit)
        paths = [path for change in changes for path in (change.old_path, change.path) if path]
        return dict.fromkeys(paths) | await self.mirror.read_files(commit, paths)

    def times_logged(self, text):
        return self.log.read_text().count(text)

    @staticmethod
    def contents(folder):
        """Every path but `.git`, with its mode and content."""

        def content(path):
            return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

        paths = (path for path in folder.rglob("*") if path.relative_to(folder).parts[0] != ".git")
        return {str(path.relative_to(folder)): (path.lstat().st_mode, content(path)) for path in paths}


@pytest.fixture
async def project(tmp_path):
    return Project(tmp_path, await working_sandbox())
