"""Works out which paths are visible, and turns the result into bubblewrap's mount arguments."""

# This module uses os.path, which is faster than pathlib and treats a folder that cannot be entered as missing.
# ruff: noqa: PTH110, PTH112, PTH114, PTH115

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

_MAX_LINKS = 40


@dataclass
class VisiblePaths:
    """Host paths to make visible at the same location in the sandbox.

    They are stored with symlinks resolved, so that a symlink cannot expose a hidden path.
    """

    shown: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)

    def add(self, path: str | Path) -> None:
        if real := self.follow(path):
            self.shown.add(real)

    def follow(self, path: str | Path) -> str | None:
        """Resolve `path`, and record the symlinks on the way so that they exist inside. None if it is missing."""
        links: dict[str, str] = {}
        real, rest = "", list(reversed(str(Path(path).absolute()).split("/")))
        followed = 0
        while rest and followed <= _MAX_LINKS:
            name = rest.pop()
            step = f"{real}/{name}"
            if name == "..":
                real = real.rpartition("/")[0]
            elif name in ("", "."):
                continue
            elif os.path.islink(step):
                followed += 1
                links[step] = target = os.readlink(step)
                rest += reversed(target.split("/"))
                real = "" if target.startswith("/") else real
            else:
                real = step
        if rest or not os.path.exists(real or "/"):
            return None
        self.links |= links
        return real or "/"


def within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def visibility(
    usual: VisiblePaths, explicit: VisiblePaths, hidden: Iterable[str], masked: Iterable[str]
) -> tuple[dict[str, bool], dict[str, str]]:
    """Return whether each path is visible in the sandbox, and the symlinks to create there.

    The rule for the deepest enclosing path wins, except that only `explicit` paths are visible inside a `hidden`
    folder. `masked` paths are credentials and sockets, which are visible only if `explicit` names them exactly.
    """
    hidden = [real for path in hidden if os.path.exists(real := os.path.realpath(path))]
    shows = {path: True for path in usual.shown if not within(path, hidden)}
    shows |= dict.fromkeys(masked, False) | dict.fromkeys(explicit.shown, True) | dict.fromkeys(hidden, False)
    links = {link: to for link, to in usual.links.items() if not within(link, hidden)} | explicit.links
    return shows, links


def mount_arguments(
    usual: VisiblePaths, explicit: VisiblePaths, hidden: Iterable[str], masked: Iterable[str]
) -> list[str]:
    shows, links = visibility(usual, explicit, hidden, masked)

    def parent_shows(path: str) -> bool:
        return next((shows[parent] for parent in parents(path) if parent in shows), False)

    arguments, remounts = [], []
    for path in sorted(shows):
        if shows[path] == parent_shows(path):
            continue
        if shows[path]:
            arguments += ["--ro-bind-try", path, path]
        elif os.path.isdir(path):
            arguments += ["--tmpfs", path]
            remounts += ["--remount-ro", path]
        elif os.path.exists(path):
            arguments += ["--dev-bind", os.devnull, path]
    for link, target in links.items():
        if not parent_shows(link):
            arguments += ["--symlink", target, link]
    return arguments + remounts


def bound_sockets() -> set[str]:
    """The paths of the host's unix sockets.

    The sandbox must hide them, because a command can connect to a socket even on a read-only mount.
    """
    rows = [row.split(maxsplit=7) for row in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n")]
    paths = {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}
    return {os.path.realpath(path) for path in paths}


def parents(path: str) -> Iterator[str]:
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path
