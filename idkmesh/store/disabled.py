"""Connections that somebody switched off. These are files, so that a preview needs no ledger to see them."""

import os
from contextlib import suppress
from datetime import UTC, datetime

from idkmesh.domain.model import Model
from idkmesh.store.home import Home
from idkmesh.util.files import sync_folder, write_durably

_FOLDER = "disabled"


class Disabling(Model):
    by: str
    at: datetime


def disabled_names(home: Home) -> frozenset[str]:
    """This is asked before every step, so it does without pathlib."""
    with suppress(FileNotFoundError):
        files = os.listdir(f"{home.root}/{_FOLDER}")  # noqa: PTH208
        return frozenset(file.removesuffix(".json") for file in files if file.endswith(".json"))
    return frozenset()


def switched_at(home: Home) -> int:
    """It moves also when a connection is switched off and on again."""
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
