"""The user's repository. Nothing here writes to it or runs one of its hooks."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from idkmesh.domain.errors import UsageError
from idkmesh.execution.git.names import original, printable
from idkmesh.execution.git.process import Git, GitFailed, environment, split_records

_NOT_IN_LFS = (".", ":(exclude,attr:filter=lfs)")
_USER_SETTINGS = ("GIT_CONFIG_", "GIT_AUTHOR_", "GIT_CEILING_DIRECTORIES")


@dataclass(frozen=True)
class GitUser:
    """The name and email address of a commit's author."""

    name: str
    email: str


def _git_in(folder: Path) -> Git:
    """Runs git with the user's configuration, but with hooks, index refreshes and fetches disabled."""
    git = Git(folder, environment(_USER_SETTINGS)).with_env(GIT_OPTIONAL_LOCKS="0", GIT_ALLOW_PROTOCOL="")
    return git.with_config(f"core.hooksPath={os.devnull}", "core.fsmonitor=", "gc.auto=0")


@dataclass(frozen=True)
class Repository:
    """The user's git repository, with read-only queries."""

    root: Path
    """The top of the work tree."""
    git_dir: Path
    """The common git directory. All linked work trees share it, so it identifies the repository."""

    @classmethod
    async def find(cls, folder: Path) -> "Repository":
        try:
            found = await _git_in(folder).text(
                "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"
            )
        except GitFailed as error:
            if "not a git repository" in error.detail or "work tree" in error.detail:
                raise UsageError(
                    f"{folder} is not in the work tree of a git repository. "
                    "Change to your project's folder, or run `git init` and make a commit."
                ) from None
            raise UsageError(f"git cannot open the repository at {folder}: {error.detail}") from None
        root, _, git_dir = found.partition("\n/")
        return cls(Path(root), Path("/", git_dir).resolve())

    @property
    def git(self) -> Git:
        return _git_in(self.root)

    async def resolve(self, ref: str = "HEAD") -> str:
        """The commit that `ref` names."""
        if commit := await self._parse(f"{original(ref)}^{{commit}}"):
            return commit
        if ref == "HEAD":
            raise UsageError(f"The repository at {self.root} has no commit yet. Commit your files first.")
        raise UsageError(f"{ref!r} names no commit in {self.root}. Give a branch, a tag or a commit id.")

    async def branch_of(self, ref: str = "HEAD") -> str | None:
        """The local branch that `ref` names; None for a detached HEAD, a tag or a commit id."""
        name = await self._parse(original(ref), "--symbolic-full-name")
        return printable(name.removeprefix("refs/heads/")) if name.startswith("refs/heads/") else None

    async def reaches(self, commit: str, ancestor: str) -> bool:
        """Whether `ancestor` is in the history of `commit`."""
        return not (await self.git.run("merge-base", "--is-ancestor", ancestor, commit, ok=(0, 1, 128)))[0]

    async def merge_base(self, commit: str, *others: str) -> str | None:
        """The newest ancestor that `commit` shares with any of the others."""
        return (await self.git("merge-base", commit, *others, ok=(0, 1, 128))).decode().strip() or None

    async def refs_with(self, commit: str) -> list[str]:
        """The branches, remote-tracking branches and tags that contain the commit."""
        kinds = ("refs/heads", "refs/remotes", "refs/tags")
        listed = await self.git(
            "for-each-ref", f"--contains={commit}", "--format=%(refname)", *kinds, ok=(0, 129)
        )
        return printable(os.fsdecode(listed)).splitlines()

    async def was_tip(self, branch: str, commit: str) -> bool:
        """Whether the branch's reflog shows that the branch once pointed at the commit."""
        tips = await self.git(
            "rev-list", "--walk-reflogs", f"refs/heads/{original(branch)}", "--", ok=(0, 128)
        )
        return commit.encode() in tips.split()

    async def branch_tips(self) -> dict[str, str]:
        return (await self.branches())[0]

    async def branches(self) -> tuple[dict[str, str], str | None]:
        """The tip of each branch, and the branch that is checked out."""
        listed = await self.git("for-each-ref", "--format=%(HEAD)%(objectname)%(refname)", "refs/heads")
        pairs = (os.fsdecode(line).split("refs/heads/", 1) for line in listed.splitlines())
        marked = {printable(name): commit for commit, name in pairs}
        current = next((name for name, commit in marked.items() if commit[0] == "*"), None)
        return {name: commit[1:] for name, commit in marked.items()}, current

    async def name_conflict(self, branch: str) -> str | None:
        """Why a new branch cannot have this name, or None if it can."""
        tips = await self.branch_tips()
        if branch in tips:
            return f"the branch {branch} exists"
        if other := next((t for t in tips if t.startswith(f"{branch}/") or branch.startswith(f"{t}/")), None):
            return f"git cannot keep a branch {branch} beside the branch {other}"
        # `git merge NAME` would take a tag of that name in place of the branch.
        return f"{branch} already names a tag or a commit" if await self._parse(original(branch)) else None

    async def checked_out(self) -> set[str]:
        """The branches that are checked out in any work tree."""
        listed = printable(await self.git.text("worktree", "list", "--porcelain"))
        return set(re.findall(r"^branch refs/heads/(.+)$", listed, re.M))

    async def is_dirty(self, ignore: Sequence[str] = ()) -> bool:
        """Whether any file is uncommitted or untracked, apart from the paths in `ignore`."""
        excluded = (f":(exclude){path}" for path in ignore)
        return bool(await self.git("status", "--porcelain", "--untracked-files=normal", "--", ".", *excluded))

    async def uncommitted_sizes(self) -> dict[str, int]:
        """The size of each edited or untracked file that is not ignored and not in LFS."""
        untracked = await self.git("ls-files", "-z", "--others", "--exclude-standard", "--", *_NOT_IN_LFS)
        edited = await self.git("diff-index", "-z", "--name-only", "HEAD", "--", *_NOT_IN_LFS)
        files = {path: self.root / path for path in split_records(untracked + edited)}
        return {path: file.lstat().st_size for path, file in files.items() if file.is_file()}

    async def identity(self) -> GitUser | None:
        git = self.git.with_config("user.useConfigOnly=true")
        author = await git("var", "GIT_AUTHOR_IDENT", ok=(0, 128))
        found = re.match(r"(.+) <(.*)>", author.decode(errors="replace"))
        return GitUser(found[1], found[2]) if found else None

    async def _parse(self, revision: str, *options: str) -> str:
        if "\0" in revision or revision.startswith(("-", "^")):
            return ""
        code, output = await self.git.run(
            "rev-parse", "--quiet", "--verify", *options, "--end-of-options", revision, ok=(0, 1, 128)
        )
        return "" if code else os.fsdecode(output).removesuffix("\n")
