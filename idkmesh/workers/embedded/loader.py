"""Runs Temporal's program through the system's dynamic loader, which makes the server start much sooner.

At every start, Temporal computes the MD5 of its own executable, only to label its internal workers. The pinned
program has 600 MB, so that takes three quarters of the start. Under the loader, Linux names the loader as the
process's executable, and the loader is small.
"""

import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_INTERP = 3
# A smaller program may be a version manager's shim, which finds the real program by its own executable's name.
_LEAST_BYTES = 100 * 1024**2


def loader_of(program: Path) -> Path | None:
    """The dynamic loader that a program asks for. None for a script, a static program or another system's format."""
    with suppress(OSError, ValueError, struct.error), program.open("rb") as file:
        header = file.read(64)
        if not header.startswith(_ELF_64_LITTLE_ENDIAN):
            return None
        table, entry_size, entries = struct.unpack_from("<Q14xHH", header, 32)
        for entry in range(entries):
            file.seek(table + entry * entry_size)
            kind, offset, size = struct.unpack("<I4xQ16xQ", file.read(40))
            if kind == _PT_INTERP:
                file.seek(offset)
                return Path(file.read(size).rstrip(b"\0").decode())
    return None


@contextmanager
def through_loader(program: Path) -> Iterator[list[Path]]:
    """Yield a command that runs `program` through its loader, or directly if that is not possible.

    The loader is reached by a temporary link with the program's name, so that `top` still shows that name.
    """
    command = [program]
    with ExitStack() as stack:
        with suppress(OSError):
            if program.stat().st_size >= _LEAST_BYTES and (loader := loader_of(program)) and loader.exists():
                link = Path(stack.enter_context(TemporaryDirectory()), program.name)
                link.symlink_to(loader)
                command.insert(0, link)
        yield command
