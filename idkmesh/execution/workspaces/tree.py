"""The paths that a checkout of a commit contains, including those of the submodules that the mirror has."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from idkmesh.execution.git.entries import id_of
from idkmesh.execution.git.listing import Listing, list_commit
from idkmesh.execution.git.objects import Objects

# The two top folders of a pooled checkout. Every path in this package starts with one of them.
CHECKOUT, HOME = "checkout/", "home/"

ContentPlan = dict[str, str]
"""Maps each path in a pooled checkout to a string that identifies its intended content, such as a git entry.

Equal strings mean equal content.
"""
FOLDER = "folder"


@dataclass(frozen=True)
class Part:
    """The repository itself, or one submodule."""

    prefix: str
    commit: str
    listing: Listing


@dataclass(frozen=True)
class Tree:
    """A commit and its available submodules. Every path starts with `checkout/` or `home/`."""

    commit: str
    parts: tuple[Part, ...]
    """The repository and its submodules, with each repository listed before the submodules that it contains."""

    @classmethod
    async def of(cls, objects: Objects, commit: str) -> "Tree":
        parts = [Part(CHECKOUT, commit, await list_commit(objects, commit))]
        for part in parts:
            for path, entry in part.listing.submodules.items():
                if objects.is_imported(inner := id_of(entry)):
                    parts.append(Part(f"{part.prefix}{path}/", inner, await list_commit(objects, inner)))
        return _cached_tree(commit, tuple(parts))

    @cached_property
    def files(self) -> dict[str, str]:
        return {
            part.prefix + path: entry for part in self.parts for path, entry in part.listing.files.items()
        }

    @cached_property
    def submodules(self) -> set[str]:
        return {part.prefix + path for part in self.parts for path in part.listing.submodules}

    @cached_property
    def folders(self) -> set[str]:
        inner = {part.prefix + path for part in self.parts for path in part.listing.folders}
        return inner | self.submodules | {CHECKOUT[:-1], HOME[:-1]}

    @cached_property
    def git_dirs(self) -> set[str]:
        return {f"{part.prefix}.git" for part in self.parts}

    def tracks(self, path: str) -> bool:
        return path in self.files or path in self.folders


_cached_tree = lru_cache(maxsize=2)(Tree)
"""Caches two trees, because a base and its candidate are each requested several times and are slow to build."""
