"""Disabled connections.

Each is recorded as a file, so that a preview can see it without opening the ledger.
"""

import os
from contextlib import suppress
from datetime import UTC, datetime

from idkmesh.domain.model import Model
from idkmesh.store.home import Home
from idkmesh.util.files import sync_folder, write_durably

_FOLDER = "disabled"


class Disabling(Model):
    """Who disabled a connection, and when."""

    by: str
    at: datetime


def disabled_names(home: Home) -> frozenset[str]:
    """The names of the disabled connections. This runs before every step, so it avoids pathlib's overhead."""
    with suppress(FileNotFoundError):
        files = os.listdir(f"{home.root}/{_FOLDER}")  # noqa: PTH208
        return frozenset(file.removesuffix(".json") for file in files if file.endswith(".json"))
    return frozenset()


def switched_at(home: Home) -> int:
    """When any connection was last disabled or enabled, so that callers can notice even a change that was undone."""
    with suppress(FileNotFoundError):
        return (home.root / _FOLDER).stat().st_mtime_ns
    return 0


def disabling(home: Home, name: str) -> Disabling | None:
    with suppress(FileNotFoundError, ValueError):
        return Disabling.model_validate_json((home.root / _FOLDER / f"{name}.json").read_bytes())
    return None


def disable(home: Home, name: str, by: str) -> None:
    note = Disabling(by=by, at=datetime.now(UTC))
    write_durably(home.folder(_FOLDER) / f"{name}.json", note.model_dump_json().encode())


def enable(home: Home, name: str) -> None:
    folder = home.folder(_FOLDER)
    (folder / f"{name}.json").unlink(missing_ok=True)
    sync_folder(folder)
