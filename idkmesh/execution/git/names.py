"""Converts and checks file names.

Git's file names are bytes. This package decodes them with `os.fsdecode`, and escapes any bytes that are not UTF-8
before returning a name to its callers.
"""

import os
import re
from collections.abc import Collection, Iterator

_UNPRINTABLE = re.compile(r"[\udc80-\udcff]|\\(?=x)")
_ESCAPE = re.compile(rb"\\x(5c|[89a-f][0-9a-f])")
_NEEDS_QUOTING = re.compile(rb'["\\\x00-\x1f]')
# Every spelling that some file system treats as ".git".
_DOT_GIT = re.compile(r"(?:^|\\)(?:\.git|git~1)[. ]*(?:$|[:\\])", re.IGNORECASE)
_IGNORABLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def all_printable(names: Collection[str]) -> list[str]:
    """`printable` for each name. Testing them together is several times faster in a large repository."""
    joined = "".join(names)
    return list(names) if joined.isascii() and "\\" not in joined else list(map(printable, names))


def printable(name: str) -> str:
    r"""Write each byte that is not UTF-8 as `\xNN`. `original` reverses the conversion."""
    if name.isascii() and "\\" not in name:  # A fast path, since this runs for every path in a repository.
        return name
    return _UNPRINTABLE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", name)


def original(name: str) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), os.fsencode(name)))


def quoted(path: str | os.PathLike[str]) -> bytes:
    """Quote a path in the C style that git accepts in line-based input."""
    return b'"%s"' % _NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], os.fsencode(path))


def is_dot_git(name: str) -> bool:
    return bool(_DOT_GIT.search(_IGNORABLE.sub("", name)))


def is_repository_path(path: str) -> bool:
    return "\0" not in path and not any(
        part in ("", ".", "..") or is_dot_git(part) for part in path.split("/")
    )


def parents(path: str) -> Iterator[str]:
    """The folders above a relative path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path
