"""Reading a project's files for detection. A look-up returns the type asked for, even if the file is invalid."""

import ast
import configparser
import json
import posixpath
import re
import sys
import tomllib
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase, translate
from functools import cached_property

Table = dict[str, object]


@dataclass(frozen=True)
class Files:
    """The files in and below `folder`, with paths relative to that folder."""

    paths: frozenset[str]
    read: Callable[[str], str]
    """Reads a path relative to the repository's root. Raises `ValueError` if the file is not text or too large."""
    folder: str = ""
    unreadable: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, paths: Iterable[str], read: Callable[[str], str]) -> "Files":
        # Skip names with control characters, which cannot safely go in a comment or a shell command.
        return cls(frozenset(filter(str.isprintable, paths)), read)

    def __contains__(self, path: str) -> bool:
        return path in self.paths

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.paths)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.paths:
            found.setdefault(path.rpartition("/")[2], []).append(path)
        return found

    def starting(self, prefix: str) -> list[str]:
        paths = self._sorted
        return paths[bisect_left(paths, prefix) : bisect_left(paths, prefix + chr(sys.maxunicode))]

    def under(self, folder: str) -> "Files":
        if not folder:
            return self
        inside = (path[len(folder) + 1 :] for path in self.starting(f"{folder}/"))
        return replace(self, paths=frozenset(inside), folder=self.from_top(folder))

    def from_top(self, path: str) -> str:
        return posixpath.join(self.folder, path)

    def present(self, *paths: str) -> tuple[str, ...]:
        return tuple(path for path in paths if path in self.paths)

    def named(self, *patterns: str) -> list[str]:
        """The files, at any depth, whose base name matches one of the glob patterns."""
        names = filter(re.compile("|".join(map(translate, patterns))).match, self._by_name)
        return sorted(path for name in names for path in self._by_name[name])

    def text(self, path: str) -> str:
        return string(self._parsed(path, str))

    def toml(self, path: str) -> Table:
        return table(self._parsed(path, tomllib.loads))

    def json(self, path: str) -> Table:
        return table(self._parsed(path, json.loads))

    def yaml(self, path: str) -> Table:
        return table(self._parsed(path, _yaml))

    def ini(self, path: str) -> Table:
        return table(self._parsed(path, _sections))

    def _parsed(self, path: str, parse: Callable[[str], object]) -> object:
        if path not in self.paths:
            return None
        try:
            return parse(self.read(self.from_top(path)))
        except (ValueError, RecursionError, configparser.Error):
            self.unreadable.add(self.from_top(path))
            return None


def _yaml(text: str) -> object:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # BaseLoader keeps every scalar as a string and ignores tags.
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _sections(text: str) -> Table:
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def syntax(source: str) -> Iterator[ast.AST]:
    """The syntax nodes of a script such as setup.py. It is only parsed: `init` runs none of the project's code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return iter(())


def members(files: Files, manifest: str, wanted: list[str], unwanted: list[str]) -> list[str]:
    """A workspace's members: the folders that contain `manifest` and match a `wanted` glob but no `unwanted` one."""

    def fits(folder: str, patterns: list[str]) -> bool:
        return any(
            fnmatchcase(folder, pattern) and folder.count("/") == pattern.count("/")
            if "**" not in pattern
            else any(fnmatchcase(spelling, pattern) for spelling in (folder, f"{folder}/", f"/{folder}/"))
            for pattern in map(posixpath.normpath, patterns)
        )

    folders = filter(None, map(posixpath.dirname, files.named(manifest) if wanted else ()))
    return [folder for folder in folders if fits(folder, wanted) and not fits(folder, unwanted)]


def at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def table(value: object, *keys: str) -> Table:
    found = at(value, *keys)
    return found if isinstance(found, dict) else {}


def items(value: object, *keys: str) -> list[object]:
    found = at(value, *keys)
    return found if isinstance(found, list) else []


def string(value: object, *keys: str) -> str:
    found = at(value, *keys)
    return found if isinstance(found, str) else ""


def strings(value: object, *keys: str) -> list[str]:
    """A list's strings, or a string's lines, which is how INI files write a list."""
    found = at(value, *keys)
    items = found.splitlines() if isinstance(found, str) else found if isinstance(found, list) else []
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]
