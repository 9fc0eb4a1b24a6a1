"""Merges parts in the mirror, and writes the result as a series with one commit for each part.

A part's own commit sits directly on its base, so it does not show which other parts it contains. Each part therefore
gets a stand-in commit whose parents are the stand-ins of those parts, and git finds the right merge bases from them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from idkmesh.domain.errors import UsageError
from idkmesh.domain.plans import Part, tips_of, with_ancestors
from idkmesh.execution.git.commits import IDKMESH
from idkmesh.execution.git.diffs import raw_changes
from idkmesh.execution.git.mirror import Mirror
from idkmesh.execution.git.names import printable
from idkmesh.execution.git.process import GitFailed, split_records


class Merge(NamedTuple):
    """A commit that exists only for merging, and its files that have conflict markers."""

    commit: str
    conflicts: tuple[str, ...] = ()


class PartMerger:
    """Merges any of the given parts onto a base. The mirror must have their commits."""

    def __init__(self, mirror: Mirror, base: str, parts: Sequence[Part]) -> None:
        self._mirror = mirror
        self._base = base
        self._parts = {part.key: part for part in parts}
        self._stand_ins: dict[str, str] = {}
        self._merges: dict[tuple[str, ...], Merge] = {}

    async def merge(self, keys: Sequence[str] | None = None) -> Merge:
        """Merge the parts with these keys and those that they build on, or else all parts."""
        parts = with_ancestors(list(self._parts.values()), self._parts if keys is None else keys)
        return await self._merge(tuple(part.key for part in tips_of(parts)))

    async def _merge(self, tips: tuple[str, ...]) -> Merge:
        if not tips:
            return Merge(self._base)
        if tips not in self._merges:
            before, added = await self._merge(tips[:-1]), await self._stand_in(tips[-1])
            tree, conflicts = await self._merge_trees(before.commit, added)
            commit = await self._commit(tree, [before.commit, added], "merge")
            self._merges[tips] = Merge(commit, tuple(dict.fromkeys((*before.conflicts, *conflicts))))
        return self._merges[tips]

    async def _merge_trees(self, ours: str, theirs: str) -> tuple[str, list[str]]:
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        try:
            merged = await self._mirror.objects.git("merge-tree", *options, ours, theirs, ok=(0, 1))
        except GitFailed as error:
            raise UsageError(
                f"The changes cannot be merged ({error.detail[:200]}). This needs git 2.38 or later."
            ) from None
        tree, *conflicts = split_records(merged)
        return tree, [printable(path) for path in conflicts if path]

    async def _stand_in(self, key: str) -> str:
        if key not in self._stand_ins:
            part = self._parts[key]
            parents = [await self._stand_in(earlier) for earlier in part.after] or [part.base]
            self._stand_ins[key] = await self._commit(part.work.tree, parents, key)
        return self._stand_ins[key]

    async def merge_without_markers(self, keys: Sequence[str], final: str) -> str:
        """Like `merge`, but each conflicting file is taken from a commit in which an agent resolved the conflict.

        That commit is the start of the first part that builds on all of these parts, or else `final`.
        """
        merge, parts = await self.merge(keys), list(self._parts.values())
        if not merge.conflicts:
            return merge.commit
        resolutions = (
            part.resolution.commit
            for part in parts
            if part.resolution and set(keys) <= {each.key for each in with_ancestors(parts, part.after)}
        )
        return await self._mirror.graft(
            merge.commit, dict.fromkeys(merge.conflicts, next(resolutions, final))
        )

    async def series(self, final: str) -> str:
        """Commits from the base to the files of `final`: one for each part, and one for any other edits."""
        mirror, head, keys = self._mirror, self._base, list(self._parts)
        shown = await self._changed_paths(final)
        for count, part in enumerate(self._parts.values(), 1):
            files = await self.merge_without_markers(keys[:count], final)
            # A person approves only the final diff, so no other file may reach their history.
            if hidden := await self._changed_paths(files) - shown:
                files = await mirror.graft(files, dict.fromkeys(hidden, self._base))
            head = await self._commit_like(part.work.commit, files, head)
        is_complete = await mirror.tree_of(head) == await mirror.tree_of(final)
        return head if is_complete else await self._commit_like(final, final, head)

    async def squashed(self, files: str) -> str:
        return await self._commit(f"{files}^{{tree}}", [self._base], "Merge the earlier changes")

    async def _changed_paths(self, commit: str) -> set[str]:
        return {printable(each.path) for each in await raw_changes(self._mirror.objects, self._base, commit)}

    async def _commit_like(self, model: str, files: str, parent: str) -> str:
        """A commit on `parent` with the tree of `files`, and the author, time and message of `model`."""
        described = await self._mirror.objects.git(
            "log", "-1", "--format=%an%x00%ae%x00%ct%x00%B", model, "--"
        )
        name, email, time, message = described.decode(errors="replace").split("\0", 3)
        return await self._commit(f"{files}^{{tree}}", [parent], message, (name, email, time))

    async def _commit(
        self, tree: str, parents: Sequence[str], message: str, by: tuple[str, str, str] | None = None
    ) -> str:
        """Write a commit that depends only on the arguments, so that a repeated merge gives the same id."""
        objects = self._mirror.objects
        name, email, time = by or (IDKMESH.name, IDKMESH.email, str((await objects.commit(self._base)).time))
        fields = {"NAME": name, "EMAIL": email, "DATE": f"@{time} +0000"}
        git = objects.git.with_env(
            **{
                f"GIT_{role}_{field}": value
                for role in ("AUTHOR", "COMMITTER")
                for field, value in fields.items()
            }
        )
        options = [word for parent in parents for word in ("-p", parent)]
        return await git.text("commit-tree", *options, tree, stdin=message.strip().encode() + b"\n")
