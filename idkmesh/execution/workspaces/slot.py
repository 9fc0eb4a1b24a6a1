"""Defines a slot: one reusable checkout with its home folder, and a record of the files that the two contain."""

import hashlib
import marshal
import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from idkmesh.execution.workspaces.folder_stamps import Stamps
from idkmesh.execution.workspaces.stamps import FolderListings, stamp_of, wait_for_clock_tick
from idkmesh.execution.workspaces.tree import CHECKOUT, HOME, ContentPlan, Part
from idkmesh.util.disk import write_atomically

_CACHED_SLOTS = 2
MAX_CHANGES = 2000
_CHANGES = b"changes\n"
# For how long the next reset may reuse the folder listings made while collecting an agent's edits. The time is enough
# for a candidate to reach the verifier, and is kept short because a program on the host may modify an idle checkout.
_LISTINGS_VALID_SECONDS = 3


@dataclass
class SlotState:
    """What a reusable checkout contains.

    `stamps` has a hash of each path's metadata, and `plan` identifies its content. While a path's hash is unchanged,
    the path still has that content.
    """

    plan: ContentPlan = field(default_factory=dict)
    stamps: Stamps = field(default_factory=dict)
    indexes: dict[str, str] = field(default_factory=dict)
    """The commit that each git index holds, keyed by `Part.prefix`."""
    origin: str = ""
    """The id of the last state that was saved in full, if this one derives from it."""
    changed: frozenset[str] = frozenset()
    """The paths whose entries may differ from those of `origin`."""

    def copy(self) -> "SlotState":
        return SlotState(dict(self.plan), dict(self.stamps), dict(self.indexes), self.origin, self.changed)

    def encode(self) -> bytes:
        """Serialise the state. Paths are joined, because marshal writes one long string faster than many short ones."""
        texts = map("\0".join, (self.plan, self.plan.values(), self.stamps))
        return marshal.dumps((*texts, list(self.stamps.values()), self.indexes), 2)

    @classmethod
    def decode(cls, content: bytes) -> "SlotState":
        *texts, stamps, indexes = marshal.loads(content)
        paths, planned, stamped = (text.split("\0") for text in texts)
        return cls(dict(zip(paths, planned, strict=True)), dict(zip(stamped, stamps, strict=True)), indexes)


@dataclass
class _CachedSlot:
    """An in-memory copy of a checkout's saved state. It is valid until another process rewrites the state file."""

    file_stamp: int
    state: SlotState
    listings: FolderListings = field(default_factory=dict)
    listed_at: float = 0


_cached_slots: dict[Path, _CachedSlot] = {}


class Slot:
    """The folder of one pooled checkout. A sandbox sees only `checkout`, `home` and, read-only, `history`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / "files"
        self.checkout = self.root / CHECKOUT
        self.home = self.root / HOME
        self.history = folder / "history"
        self.ready_file = folder / "ready.json"
        self.initial_state_file = folder / "baseline"
        self._state_file = folder / "state"
        self._origin_file = folder / "full-state"

    def claim_file(self, holder: str) -> Path:
        return self.folder / f"claim-{_digest(holder)}"

    def holder(self) -> str | None:
        for file in self.folder.glob("claim-*"):
            with suppress(FileNotFoundError):
                return file.read_text()
        return None

    def index_file(self, part: Part) -> Path:
        return self.folder / "indexes" / _digest(part.prefix)

    def _cached(self) -> _CachedSlot | None:
        with suppress(FileNotFoundError, KeyError):
            if (cached := _cached_slots[self.folder]).file_stamp == stamp_of(
                self.folder, self._state_file.name
            ):
                return cached
        return None

    def load(self) -> SlotState:
        if cached := self._cached():
            return cached.state.copy()
        try:
            content = self._state_file.read_bytes()
            if not content.startswith(_CHANGES):
                return SlotState.decode(content)
            origin, changes, indexes = marshal.loads(content.removeprefix(_CHANGES))
            full = self._origin_file.read_bytes()
            if not full.startswith(origin.encode()):
                return SlotState()
            state = SlotState.decode(full[len(origin) :])
        except (FileNotFoundError, EOFError, ValueError):
            return SlotState()
        for path in changes:
            state.plan.pop(path, None)
            state.stamps.pop(path, None)
        state.plan.update((path, planned) for path, (planned, _) in changes.items() if planned is not None)
        state.stamps.update((path, stamp) for path, (_, stamp) in changes.items() if stamp is not None)
        return SlotState(state.plan, state.stamps, indexes, origin, frozenset(changes))

    def save(self, state: SlotState) -> None:
        """Save the state. For a large checkout, only its differences from an earlier, full copy are written."""
        if len(state.plan) <= MAX_CHANGES:
            state.origin, state.changed, content = "", frozenset(), state.encode()
        else:
            if not state.origin or len(state.changed) > MAX_CHANGES:
                state.origin, state.changed = secrets.token_hex(8), frozenset()
                write_atomically(self._origin_file, state.origin.encode() + state.encode())
            changes = {path: (state.plan.get(path), state.stamps.get(path)) for path in state.changed}
            content = _CHANGES + marshal.dumps((state.origin, changes, state.indexes))
        write_atomically(self._state_file, content)
        _cached_slots.pop(self.folder, None)
        _cached_slots[self.folder] = _CachedSlot(stamp_of(self.folder, self._state_file.name), state.copy())
        for oldest in list(_cached_slots)[:-_CACHED_SLOTS]:
            _cached_slots.pop(oldest, None)
        self.wait_for_clock_tick()

    def keep_listings(self, listings: FolderListings) -> None:
        """Keep the folder listings made while finding an agent's edits, so that the next reset can reuse them."""
        if cached := self._cached():
            cached.listings, cached.listed_at = listings, time.time()

    def recent_listings(self) -> FolderListings:
        cached = self._cached()
        return (
            cached.listings
            if cached and 0 <= time.time() - cached.listed_at < _LISTINGS_VALID_SECONDS
            else {}
        )

    def wait_for_clock_tick(self) -> None:
        wait_for_clock_tick(self.folder / "clock")

    def forget(self) -> None:
        self._state_file.unlink(missing_ok=True)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
