"""Makes sure that a paid model call outside any run, such as a review, is sent at most once."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from idkmesh.store.artifacts import Artifacts
from idkmesh.store.home import Home
from idkmesh.util.disk import locked
from idkmesh.util.files import sync_folder, write_durably

_POLL_SECONDS = 1
# Keeps each call's asyncio task alive after its caller is cancelled. The event loop itself holds only weak references
# to tasks.
_calls_in_flight: set[asyncio.Task[bytes | None]] = set()


class PaidCall:
    """One paid call, identified by its key.

    An `intent` file is written before the call is sent, and an `answer` file when the answer arrives. Both files are
    in idkmesh's home. In a cluster they are also in the artifact store, because a later attempt may run on another
    host.
    """

    def __init__(self, home: Home, artifacts: Artifacts, key: str) -> None:
        self._folder = home.folder("calls") / key
        self._bucket = artifacts.bucket

    async def send_once(self, send: Callable[[], Awaitable[bytes]], longest_seconds: float) -> bytes | None:
        """The answer, or None if an earlier attempt sent the call and died before the answer arrived.

        Cancelling the caller does not cancel the call, so the next attempt gets the answer.
        `longest_seconds` is how long a call on another host may still be in flight.
        """
        task = asyncio.create_task(self._send_unless_sent(send, longest_seconds))
        _calls_in_flight.add(task)
        task.add_done_callback(_calls_in_flight.discard)
        return await asyncio.shield(task)

    async def _send_unless_sent(
        self, send: Callable[[], Awaitable[bytes]], longest_seconds: float
    ) -> bytes | None:
        # The sender holds this lock for the whole call, and the kernel releases the lock if the sender dies.
        async with locked(self._folder):
            if (self._folder / "intent").exists():
                return await asyncio.to_thread(self._read, "answer")
            if intent := await asyncio.to_thread(self._read, "intent"):
                return await self._answer_from_other_host(deadline=float(intent))
            await asyncio.to_thread(self._store_intent, time.time() + longest_seconds)
            answer = await send()
            await asyncio.to_thread(self._store_answer, answer)
            return answer

    async def _answer_from_other_host(self, deadline: float) -> bytes | None:
        while not (answer := await asyncio.to_thread(self._read, "answer")) and time.time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return answer

    def _store_intent(self, deadline: float) -> None:
        # Upload to the cluster's storage before writing the local file. If the upload fails, nothing is recorded and
        # the call can be tried again.
        self._upload("intent", str(deadline).encode())
        write_durably(self._folder / "intent", str(deadline).encode())
        sync_folder(self._folder.parent)

    def _store_answer(self, answer: bytes) -> None:
        # Ignore errors in saving the answer. The call is already paid for, so the caller must get the answer even if
        # the disk is full or the cluster's storage is down.
        with suppress(OSError):
            write_durably(self._folder / "answer", answer)
        with suppress(OSError):
            self._upload("answer", answer)

    def _upload(self, name: str, content: bytes) -> None:
        if self._bucket:
            self._bucket.upload(f"calls/{self._folder.name}/{name}", content)

    def _read(self, name: str) -> bytes | None:
        if (file := self._folder / name).exists():
            return file.read_bytes()
        content = io.BytesIO()
        found = self._bucket and self._bucket.download(f"calls/{self._folder.name}/{name}", content)
        return content.getvalue() if found else None
