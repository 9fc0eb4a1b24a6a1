"""The files through which workers hand a person's messages to a run's supervisor, and learn what became of them.

The sandbox cannot see these files. Each is written once, so a worker that repeats a call delivers nothing twice.
"""

from dataclasses import dataclass
from pathlib import Path

from idkmesh.util.files import write_durably, write_once


@dataclass(frozen=True)
class Message:
    """A person's words for a running agent. Numbers rise in the order in which the messages were sent."""

    number: int
    text: str


@dataclass(frozen=True)
class Mailbox:
    """The messages of one local run, and the id of the conversation that holds them."""

    run_folder: Path

    @property
    def _folder(self) -> Path:
        return self.run_folder / "messages"

    def open(self) -> None:
        """Declare that the run's program takes messages while it works."""
        self._folder.mkdir(exist_ok=True)

    def close(self) -> None:
        """Declare that the program takes no messages after all."""
        (self._folder / "closed").touch()

    def post(self, message: Message) -> bool:
        """Leave the message for the supervisor. False if the run's program takes no messages."""
        if is_open := self._folder.is_dir() and not (self._folder / "closed").exists():
            write_once(self._folder / f"{message.number}.text", message.text.encode())
        return is_open

    def next_after(self, number: int) -> Message | None:
        later = [int(file.stem) for file in self._folder.glob("[0-9]*.text") if int(file.stem) > number]
        if not later:
            return None
        return Message(min(later), (self._folder / f"{min(later)}.text").read_bytes().decode())

    def confirm(self, number: int) -> None:
        write_once(self._folder / f"{number}.delivered", b"")

    def delivered(self) -> dict[int, float]:
        """The Unix time at which the agent received each message, by the message's number."""
        return {int(file.stem): file.stat().st_mtime for file in self._folder.glob("[0-9]*.delivered")}

    def name_conversation(self, conversation: str) -> None:
        write_durably(self.run_folder / "conversation", conversation.encode(errors="replace"))

    def conversation(self) -> str | None:
        return self._read("conversation")

    def record_fresh_start(self, why: str) -> None:
        write_durably(self.run_folder / "afresh", why.encode(errors="replace"))

    def why_afresh(self) -> str | None:
        """Why the run did not resume the conversation that it was given, if it did not."""
        return self._read("afresh")

    def _read(self, name: str) -> str | None:
        file = self.run_folder / name
        return file.read_bytes().decode() if file.exists() else None
