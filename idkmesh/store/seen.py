"""Records which candidates of a delegation each person has looked at.

The record only chooses which diff to open on. It is kept in files, so that reading a diff never waits for the ledger.
"""

from contextlib import suppress
from pathlib import Path

from idkmesh.domain.errors import IdkmeshError
from idkmesh.domain.model import digest_of
from idkmesh.store.home import Home


def _file(home: Home, delegation: str, person: str) -> Path:
    return home.folder("seen") / f"{delegation}-{digest_of(person.encode())[-16:]}"


def digests(home: Home, delegation: str, person: str) -> set[str]:
    with suppress(OSError, IdkmeshError):
        return set(_file(home, delegation, person).read_text(errors="replace").split())
    return set()


def add(home: Home, delegation: str, person: str, digest: str) -> None:
    """Record the candidate's digest. On a full or read-only disk, nothing is recorded."""
    if digest not in digests(home, delegation, person):
        with suppress(OSError, IdkmeshError), _file(home, delegation, person).open("a") as file:
            file.write(f"\n{digest}\n")
