"""Checks a change's paths, symbolic links and size against the project's policy."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from pathspec import GitIgnoreSpec

from idkmesh.domain.evidence import Ground
from idkmesh.domain.project import ChangePolicy
from idkmesh.policy.verdicts.findings import Findings

_MAX_LINK_HOPS = 40


def matching(patterns: Collection[str], paths: Iterable[str]) -> set[str]:
    """The paths that these .gitignore-style patterns select."""
    return set(_compiled(tuple(patterns)).match_files(paths)) if patterns else set()


@lru_cache
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(patterns)


def check_paths(
    findings: Findings, policy: ChangePolicy, paths: Collection[str], files: int, size: int
) -> None:
    findings.note_any(Ground.PROTECTED_PATH, _protected(policy.protected_paths, paths))
    if policy.allowed:
        findings.note_any(Ground.PATH_NOT_ALLOWED, set(paths) - matching(policy.allowed, paths))
    if files > policy.max_changed_files:
        findings.note(Ground.TOO_LARGE, f"{files} files; max_changed_files is {policy.max_changed_files}")
    if size > policy.max_change_size:
        findings.note(Ground.TOO_LARGE, f"{size} bytes; max_change_size is {policy.max_change_size}")


def _protected(patterns: Collection[str], paths: Collection[str]) -> set[str]:
    # Ignore case, as macOS and Windows do. Also protect parent folders, which a link could replace.
    folded = matching([pattern.lower() for pattern in patterns], {path.lower() for path in paths})
    folders = {
        "/".join(parts[:depth])
        for pattern in patterns
        for parts in [pattern.lower().strip("/").split("/")]
        for depth in range(1, len(parts))
    }
    return {path for path in paths if path.lower() in folded or path.lower() in folders}


def escaping_links(links: Mapping[str, str]) -> set[str]:
    """Of a tree's links (path -> target), those that lead out of it or into its git folder."""
    return {path for path in links if _escapes(path, links)}


def _escapes(path: str, links: Mapping[str, str]) -> bool:
    here: list[str] = []
    ahead = path.split("/")[::-1]
    hops = 0
    while ahead and hops < _MAX_LINK_HOPS:
        part = ahead.pop()
        if part.lower() == ".git" or (part == ".." and not here):
            return True
        if part == "..":
            here.pop()
        elif (target := links.get("/".join([*here, part]))) is not None:
            if target.startswith("/"):
                return True
            hops += 1
            ahead += target.split("/")[::-1]
        elif part not in ("", "."):
            here.append(part)
    return False
