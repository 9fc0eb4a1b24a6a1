"""How large a change may be. A larger one is refused before any of it is stored."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.project import ChangePolicy
from idkmesh.execution.git.diffs import parse_raw
from idkmesh.execution.git.entries import SUBMODULE
from idkmesh.execution.git.names import printable
from idkmesh.execution.git.objects import read_sizes
from idkmesh.execution.git.process import Git

_MIB = 1024**2


@dataclass(frozen=True)
class ChangeLimits:
    """Hard limits on a change's size. The change policy can raise these limits, but not lower them.

    A change that exceeds only a lower policy limit is still stored, so that a person can accept it.
    """

    files: int = 20_000
    size: int = 50 * _MIB
    lfs_size: int = 512 * _MIB

    @classmethod
    def of(cls, policy: ChangePolicy) -> "ChangeLimits":
        size = policy.max_change_size
        return cls(max(cls.files, policy.max_changed_files), max(cls.size, size), max(cls.lfs_size, size))

    def check_count(self, count: int) -> None:
        if count > self.files:
            raise _refusal(f"{count:,} files, over the limit of {self.files:,}", "max_changed_files")

    def check_sizes(self, sizes: Mapping[str, int], *, in_lfs: bool = False, replaced: int = 0) -> None:
        """Raise if the change is too large.

        `sizes` gives bytes by path, and `replaced` is subtracted from their total because the base may already have
        that many bytes.
        """
        limit, total = self.lfs_size if in_lfs else self.size, sum(sizes.values())
        if total - replaced > limit:
            largest = printable(max(sizes, key=sizes.__getitem__))[:200]
            raise _refusal(
                f"{total / _MIB:,.1f} MiB{' in LFS' if in_lfs else ''}, over the limit of {limit / _MIB:,.0f} MiB "
                f"(the largest file is {largest})",
                "max_change_size",
            )

    def check_paths(self, old: Collection[str], new: Collection[str]) -> None:
        """Check the number of changed files. A removed and an added file may be one rename, so they count once."""
        self.check_count(max(len(old), len(new)))

    def check_growth(self, old: Mapping[str, str], new: Mapping[str, str], sizes: Mapping[str, int]) -> None:
        """Check the size of new and grown files.

        `old` and `new` map paths to object ids, and `sizes` is keyed by id.
        """
        known = set(old.values())
        fresh = {path: sizes.get(each, 0) for path, each in new.items() if each not in known}
        self.check_sizes(
            {path: size for path, size in fresh.items() if size >= sizes.get(old.get(path, ""), 0)}
        )

    async def check_commit(self, git: Git, base: str, commit: str) -> None:
        """Check a commit before it is copied into the mirror. `git` must be able to read the commit where it is."""
        changes = parse_raw(await git("diff-tree", "-r", "-z", base, commit, "--"))[0]
        old = {each.path: each.old_id for each in changes if each.old and each.old_mode != SUBMODULE}
        new = {each.path: each.new_id for each in changes if each.new and each.new_mode != SUBMODULE}
        self.check_paths(old, new)
        self.check_growth(old, new, await read_sizes(git, [*old.values(), *new.values()]))


def _refusal(excess: str, setting: str) -> IdkmeshError:
    return IdkmeshError(
        f"The change has {excess}, so none of it was stored. Add generated files to .gitignore, "
        f"or raise `{setting}` under [policy] in idkmesh.toml and use `idkmesh retry --refresh-policy`.",
        FailureCode.RESULT_NORMALIZATION_ERROR,
    )
