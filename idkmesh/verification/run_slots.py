"""Limits how many checks this process runs side by side, over all of its verifications."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum


class Priority(IntEnum):
    """The order in which waiting runs get a slot."""

    LIKELY_TESTS = 0
    CANDIDATE = 1
    SHARD = 2
    BASE_TESTS = 3
    PROOF = 4
    ACCEPTANCE = 5
    MORE_LIKELY_TESTS = 6
    SPARE_CHECKOUTS = 7


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(eq=False)
class RunSlots:
    """One verification's use of the slots.

    A verification always gets one slot, so that none waits for another. It gets more while fewer than `limit` are
    taken in the whole process. While its base is being checked, that run counts as its one slot.
    """

    limit: int
    held: int = 0
    waits_for_the_base: bool = False

    def free(self) -> int:
        return self.limit - len(_holders)

    def may_take_one(self) -> bool:
        return self.free() > 0 or not (self.held or self.waits_for_the_base)

    @contextmanager
    def waiting_for_the_base(self) -> Iterator[None]:
        self.waits_for_the_base = True
        try:
            yield
        finally:
            self.waits_for_the_base = False
            _grant()

    @asynccontextmanager
    async def wait_for_one(self, priority: Priority) -> AsyncIterator[None]:
        """Hold one more slot, for a run that goes beside the others."""
        granted = asyncio.get_running_loop().create_future()
        _waiting.append((priority, self, granted))
        _grant()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():  # The slot was granted just before the cancellation.
                self._release()
            raise
        async with self._holding():
            yield

    @asynccontextmanager
    async def take_now(self) -> AsyncIterator[None]:
        """Count a run that must not wait, unless its task holds a slot already."""
        if _task_holds_a_slot.get():
            yield
            return
        self._acquire()
        async with self._holding():
            yield

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Give up this task's slot, if it has one, while the task only waits for other runs."""
        if has_one := _task_holds_a_slot.get():
            self._release()
        try:
            yield
        finally:
            if has_one:
                self._acquire()

    @asynccontextmanager
    async def _holding(self) -> AsyncIterator[None]:
        token = _task_holds_a_slot.set(True)
        try:
            yield
        finally:
            _task_holds_a_slot.reset(token)
            self._release()

    def _acquire(self) -> None:
        self.held += 1
        _holders.append(self)

    def _release(self) -> None:
        self.held -= 1
        _holders.remove(self)
        # Grant later, so that a task that goes straight on to its next run keeps its slot.
        asyncio.get_running_loop().call_soon(_grant)


_task_holds_a_slot = ContextVar("task_holds_a_slot", default=False)
_holders: list[RunSlots] = []
_waiting: list[tuple[Priority, RunSlots, asyncio.Future[None]]] = []


def _grant() -> None:
    _waiting.sort(key=lambda waiter: waiter[0])
    for _, slots, granted in _waiting:
        if not granted.done() and slots.may_take_one():
            slots._acquire()
            granted.set_result(None)
    _waiting[:] = [waiter for waiter in _waiting if not waiter[2].done()]
