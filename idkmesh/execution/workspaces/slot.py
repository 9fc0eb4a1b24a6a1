"""One pooled checkout with its home, and the record of what it holds."""

import hashlib
import marshal
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.execution.workspaces.folder_stamps import Stamps
from idkmesh.execution.workspaces.stamps import Survey, seal, stamp_of
from idkmesh.execution.workspaces.tree import CHECKOUT, HOME, Part, Plan
from idkmesh.util.disk import write_atomically

_REMEMBERED_SLOTS = 2
# Long enough for a candidate to reach the verifier. A checkout that idles may be touched from the host.
_SURVEY_SECONDS = 3


@dataclass
class SlotState:
    """A path whose stamp is still the one here holds what the plan says."""

    plan: Plan = field(default_factory=dict)
    stamps: Stamps = field(default_factory=dict)
    indexes: dict[str, str] = field(default_factory=dict)
    """The commit in each part's index."""

    def copy(self) -> "SlotState":
        return SlotState(dict(self.plan), dict(self.stamps), dict(self.indexes))

    def encode(self) -> bytes:
        """A few long strings are written several times faster than many short ones."""
        texts = map("\0".join, (self.plan, self.plan.values(), self.stamps))
        return marshal.dumps((*texts, list(self.stamps.values()), self.indexes), 2)

    @classmethod
    def decode(cls, content: bytes) -> "SlotState":
        *texts, stamps, indexes = marshal.loads(content)
        paths, planned, stamped = (text.split("\0") for text in texts)
        return cls(dict(zip(paths, planned, strict=True)), dict(zip(stamped, stamps, strict=True)), indexes)


@dataclass
class _Memory:
    """What this process knows of a slot, while the state file is the one that it wrote."""

    file_stamp: int
    state: SlotState
    survey: Survey = field(default_factory=dict)
    surveyed_at: float = 0


_memories: dict[Path, _Memory] = {}


class Slot:
    """Only `checkout`, `home` and (read-only) `history` are ever shown to a sandbox."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / "files"
        self.checkout = self.root / CHECKOUT
        self.home = self.root / HOME
        self.history = folder / "history"
        self.ready_file = folder / "ready.json"
        self.baseline_file = folder / "baseline"
        self._state_file = folder / "state"

    def claim_file(self, holder: str) -> Path:
        return self.folder / f"claim-{_digest(holder)}"

    def holder(self) -> str | None:
        for file in self.folder.glob("claim-*"):
            with suppress(FileNotFoundError):
                return file.read_text()
        return None

    def index_file(self, part: Part) -> Path:
        return self.folder / "indexes" / _digest(part.prefix)

    def _memory(self) -> _Memory | None:
        with suppress(FileNotFoundError, KeyError):
            if (memory := _memories[self.folder]).file_stamp == stamp_of(self.folder, self._state_file.name):
                return memory
        return None

    def load(self) -> SlotState:
        if memory := self._memory():
            return memory.state.copy()
        try:
            return SlotState.decode(self._state_file.read_bytes())
        except (FileNotFoundError, EOFError, ValueError):
            return SlotState()

    def save(self, state: SlotState) -> None:
        write_atomically(self._state_file, state.encode())
        _memories.pop(self.folder, None)
        _memories[self.folder] = _Memory(stamp_of(self.folder, self._state_file.name), state.copy())
        for oldest in list(_memories)[:-_REMEMBERED_SLOTS]:
            _memories.pop(oldest, None)
        self.seal()

    def leave_survey(self, survey: Survey) -> None:
        if memory := self._memory():
            memory.survey, memory.surveyed_at = survey, time.time()

    def fresh_survey(self) -> Survey:
        memory = self._memory()
        return memory.survey if memory and 0 <= time.time() - memory.surveyed_at < _SURVEY_SECONDS else {}

    def seal(self) -> None:
        seal(self.folder / "clock")

    def forget(self) -> None:
        self._state_file.unlink(missing_ok=True)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
