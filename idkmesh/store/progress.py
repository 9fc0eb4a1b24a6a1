"""The files through which a verifier shows its progress to the other processes of its home."""

import time
from contextlib import suppress
from pathlib import Path

from idkmesh.domain.progress import CheckProgress, Progress
from idkmesh.store.home import Home

# A verifier rewrites its file more often than this, so an older file was left by a verifier that died.
_STALE_SECONDS = 10


def progress_file(home: Home, delegation_id: str, *, of_base: bool) -> Path:
    return home.folder("checking") / f"progress-{delegation_id}-{'base' if of_base else 'candidate'}.json"


def read_progress(home: Home, delegation_id: str, *, of_base: bool) -> tuple[CheckProgress, ...]:
    file = progress_file(home, delegation_id, of_base=of_base)
    with suppress(OSError, ValueError):
        if time.time() - file.stat().st_mtime < _STALE_SECONDS:
            return Progress.model_validate_json(file.read_bytes()).checks
    return ()
