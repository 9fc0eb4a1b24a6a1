"""A package.json, and the members of a workspace."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from idkmesh.service.onboarding.files import Files, Table, at, members, string, strings, table

_DEPENDENCY_LISTS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_COMPILES = re.compile(r"\b(build|compile|generate|tsc|tsup|tshy|babel|rollup|esbuild|webpack|unbuild)\b")
_MAX_NESTING = 8


@dataclass(frozen=True)
class Package:
    """A Node package, as its package.json describes it."""

    files: Files
    folder: str = ""
    """The package's folder, relative to the root of its workspace."""

    @cached_property
    def manifest(self) -> Table:
        return self.files.json("package.json")

    def script(self, name: str) -> str:
        return string(self.manifest, "scripts", name)

    @cached_property
    def dependencies(self) -> dict[str, str]:
        lists = (table(self.manifest, key) for key in _DEPENDENCY_LISTS)
        return {name: string(wanted) for each in lists for name, wanted in each.items()}

    @property
    def copied_dependencies(self) -> list[str]:
        local = (
            each.removeprefix("file:") for each in self.dependencies.values() if each.startswith("file:")
        )
        return [posixpath.join(self.folder, path) for path in local]

    @property
    def lacks_entry_point(self) -> bool:
        """Whether an entry point (`main`, `exports` or `bin`) is missing from the sources, and so must be built."""
        entries = (path for key in ("main", "exports", "bin") for path in _leaves(at(self.manifest, key)))
        paths = (posixpath.normpath(path.partition("*")[0]) for path in entries)
        return any(not self.files.starting(path) for path in paths if path != ".")

    @property
    def build_script(self) -> str | None:
        """The package.json script to run before the checks, on the base and on each candidate.

        Installing runs `prepare` and `postinstall` too, but only on the base. If one of those compiles the code, it
        must run again for each candidate.
        """
        on_install = (name for name in ("prepare", "postinstall") if _COMPILES.search(self.script(name)))
        wanted = self.script("build") and self.lacks_entry_point
        return next(on_install, "build" if wanted else None)


def _leaves(value: object, depth: int = _MAX_NESTING) -> Iterator[str]:
    if depth:
        yield from strings(value)
        for inner in table(value).values():
            yield from _leaves(inner, depth - 1)


def workspace_members(top: Package) -> list[Package]:
    """The workspace's packages, ordered so that each comes after those that it depends on."""
    patterns = (
        strings(top.files.yaml("pnpm-workspace.yaml"), "packages")
        or strings(top.manifest, "workspaces")
        or strings(top.manifest, "workspaces", "packages")
    )
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")]
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    folders = members(top.files, "package.json", wanted, [*unwanted, "**/node_modules/**"])
    found = {folder: Package(top.files.under(folder), folder) for folder in folders}
    named = {string(each.manifest, "name"): folder for folder, each in found.items()}
    needs = {
        folder: [named[name] for name in each.dependencies if name in named] for folder, each in found.items()
    }
    try:
        return [found[folder] for folder in TopologicalSorter(needs).static_order()]
    except CycleError:
        return list(found.values())
