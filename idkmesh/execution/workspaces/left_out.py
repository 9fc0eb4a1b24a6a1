"""Collects what an agent left in its checkout that does not reach the candidate, for the reviewer to see."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum

from idkmesh.execution.git.names import parents, printable
from idkmesh.execution.workspaces.caches import is_throwaway
from idkmesh.execution.workspaces.tree import CHECKOUT

_NAMED_IN_A_FOLDER = 5


class LeftOutReason(StrEnum):
    """Why a path is not in the candidate."""

    IGNORED = "ignored by .gitignore"
    CACHE = "dependencies or a cache"
    REPOSITORY = "a nested repository's own data"
    SPECIAL = "a pipe, socket or device"
    EMPTY = "an empty folder"
    GENERATED = "made by setup or build"
    GRANTED = "a granted file"


class LeftOut:
    """The paths of a checkout that are not in the candidate, each with the reason."""

    def __init__(self) -> None:
        self._why: dict[str, LeftOutReason] = {}

    def add(self, why: LeftOutReason, paths: Iterable[str]) -> None:
        self._why |= dict.fromkeys(paths, why)

    def described(self, is_tracked: Callable[[str], bool], secrets: Sequence[str]) -> list[str]:
        """One line for each path, or for a folder with many such paths. Caches such as __pycache__ are omitted."""
        groups: dict[tuple[str, LeftOutReason], list[str]] = defaultdict(list)
        for path, why in self._why.items():
            if not any(map(is_throwaway, path.split("/"))):
                untracked = [folder for folder in parents(path) if not is_tracked(folder)]
                groups[untracked[-1] if untracked else path.rpartition("/")[0], why].append(path)
        found = []
        for (folder, why), paths in groups.items():
            names = paths if len(paths) <= _NAMED_IN_A_FOLDER else [f"{folder}/"]
            many = "" if names is paths else f"{len(paths):,} paths, "
            for name in names:
                shown = name.removeprefix(CHECKOUT) or "./"
                if any(secret in shown for secret in secrets):
                    shown = "a name that holds a secret"
                found.append(f"{printable(shown)} ({many}{why})")
        return sorted(found)
