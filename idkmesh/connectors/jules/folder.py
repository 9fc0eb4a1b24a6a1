"""What this home remembers of a session. It spares requests; a home without it comes to the same answers."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from idkmesh.connectors.jules.session_state import SessionState
from idkmesh.domain.candidate import CandidateReference
from idkmesh.domain.model import Model
from idkmesh.domain.observation import Failed
from idkmesh.execution.run_folder import RunFolder
from idkmesh.util.disk import in_thread, locked, read_words, write_atomically
from idkmesh.util.files import write_durably

Kept = TypeVar("Kept", bound=Model)


class LaunchState(Model):
    """What became of the one create."""

    may_send: bool = True
    session: str | None = None
    refusal: Failed | None = None
    """Set once it is certain that there is no session, and never will be."""


class Checkpoint(Model):
    patch: str = ""
    made_at: float = 0
    work: CandidateReference | None = None


class SessionFolder:
    def __init__(self, path: Path) -> None:
        files = RunFolder(path)
        self.path, self.fate, self.log = path, files.fate, files.log
        self.story, self.checkpoint, self.remains = (
            path / f"{name}.json" for name in ("story", "checkpoint", "remains")
        )
        self._due = path / "due"

    @asynccontextmanager
    async def held(self) -> AsyncIterator[LaunchState]:
        async with locked(self.path):
            yield read(self.fate, LaunchState) or LaunchState()

    def seconds_until_due(self) -> float:
        """Never more than was asked for, whatever has happened to the clock."""
        since, seconds = map(float, read_words(self._due) or ("0", "0"))
        return min(max(since + seconds - time.time(), 0), seconds)

    def rest(self, seconds: float) -> None:
        write_atomically(self._due, f"{time.time()} {seconds}".encode())

    async def keep_story(self, story: SessionState) -> None:
        text = story.log().encode()
        shown = self.log.read_bytes() if self.log.exists() else b""
        # In place, since `logs -f` holds the file open.
        kept = len(shown) if text.startswith(shown) else 0
        with self.log.open("ab" if kept else "wb") as log:
            log.write(text[kept:])
        await write(self.story, story)


def read(file: Path, shape: type[Kept]) -> Kept | None:
    return shape.model_validate_json(file.read_bytes()) if file.exists() else None


async def write(file: Path, value: Kept) -> Kept:
    await in_thread(write_durably, file, value.model_dump_json(exclude_defaults=True).encode())
    return value
