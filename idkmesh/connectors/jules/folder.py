"""The local cache of a Jules session's state. It only reduces API requests: the results are the same without it."""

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

Stored = TypeVar("Stored", bound=Model)


class LaunchState(Model):
    """The result of the single request that creates a run's session."""

    may_send: bool = True
    session: str | None = None
    refusal: Failed | None = None
    """Set once it is certain that there is no session, and never will be."""


class Checkpoint(Model):
    """The last checkpoint of a session, and the fingerprint of the patch that it was made from."""

    patch: str = ""
    made_at: float = 0
    work: CandidateReference | None = None


class SessionFolder:
    """The files in which one Jules run's state is cached."""

    def __init__(self, path: Path) -> None:
        files = RunFolder(path)
        self.path, self.launch_file, self.log = path, files.start_record, files.log
        self.state_file, self.checkpoint, self.remains = (
            path / f"{name}.json" for name in ("story", "checkpoint", "remains")
        )
        self._due = path / "due"

    @asynccontextmanager
    async def locked_launch(self) -> AsyncIterator[LaunchState]:
        """Lock the folder, and yield the launch state."""
        async with locked(self.path):
            yield read(self.launch_file, LaunchState) or LaunchState()

    def sent_marker(self, number: int) -> Path:
        """A file that exists once a person's message may have been sent, since Jules would accept it twice."""
        return self.path / f"message-{number}.sent"

    def seconds_until_due(self) -> float:
        """The time until the next poll. It never exceeds the requested delay, even if the clock has been changed."""
        since, seconds = map(float, read_words(self._due) or ("0", "0"))
        return min(max(since + seconds - time.time(), 0), seconds)

    def delay_next_poll(self, seconds: float) -> None:
        write_atomically(self._due, f"{time.time()} {seconds}".encode())

    async def save_state(self, state: SessionState) -> None:
        text = state.log().encode()
        written = self.log.read_bytes() if self.log.exists() else b""
        # Write the log in place, since `logs -f` holds the file open.
        unchanged_bytes = len(written) if text.startswith(written) else 0
        with self.log.open("ab" if unchanged_bytes else "wb") as log:
            log.write(text[unchanged_bytes:])
        await write(self.state_file, state)


def read(file: Path, shape: type[Stored]) -> Stored | None:
    return shape.model_validate_json(file.read_bytes()) if file.exists() else None


async def write(file: Path, value: Stored) -> Stored:
    await in_thread(write_durably, file, value.model_dump_json(exclude_defaults=True).encode())
    return value
