"""The secret values that one run was given. They are saved because a secret may change before the run ends."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.fernet import Fernet

from idkmesh.execution.run_folder import RunFolder
from idkmesh.store.home import Home
from idkmesh.util.files import write_durably, write_once


class ResolvedSecrets:
    """Stores a run's secret values, encrypted, until the run's files have been searched for leaks of them."""

    def __init__(self, home: Home, folder: RunFolder) -> None:
        self._home = home
        self._file: Path = folder.path / "handed"

    def keep(self, values: Sequence[str]) -> None:
        if values:
            write_durably(self._file, self._cipher().encrypt(json.dumps(values).encode()))

    def values(self) -> list[str]:
        with suppress(FileNotFoundError):
            sealed = self._file.read_bytes()
            return list(json.loads(self._cipher().decrypt(sealed)))
        return []

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)

    def _cipher(self) -> Fernet:
        return Fernet(write_once(self._home.folder("keys") / "sealing.key", Fernet.generate_key()))
